"""Time and quality on scenes with depth, compared with a network of Tensor Holography's size.

Without --scenes, `fast` and `fine` need only torch, numpy and safetensors:
    PYTHONPATH=models python benchmarks/depth.py --device cuda --methods fast fine
"""

import argparse
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from phasecast import Bench, Renderer
from phasecast.errors import MethodError
from phasecast.evaluation.metrics import measure_image_quality
from phasecast.networks.published.tensor_holography import TensorNet
from phasecast.runtime.device import Device
from phasecast.scenes.rgbd_image import RgbdImage, fit_rgbd
from timing import Calls, measure_frame_rate, time_interleaved_ms
from workloads import BENCHES, RGB_NM, load_test_images

DEEP_BENCHES = {
    "near": Bench(440, 368, 8.0, RGB_NM, 0.0, 400, 328, iris=0.7, depth_range_mm=6.0),
    "deep": Bench(512, 440, 8.0, RGB_NM, 50.0, 400, 328, iris=0.7, depth_range_mm=12.0),
    "colour": replace(BENCHES["colour"], depth_range_mm=12.0),
}
METHODS = ["fast", "fine", "layers", "gradient", "tensor-holography"]


def load_scenes(bench: Bench, scene_directory: Path | None) -> list[RgbdImage]:
    """Load the RGB-D pairs in `scene_directory`, or else synthesise them from noise images."""
    if scene_directory:
        from phasecast import read_depth, read_picture

        files = sorted(scene_directory.glob("*-depth.png"))
        images = [read_picture(str(file).removesuffix("-depth.png") + ".png") for file in files]
        depths = [read_depth(file).nearness for file in files]
    else:
        images = load_test_images(bench, None)
        depths = [(np.atleast_3d(image)[::-32, ::32, 0] % 128) / 127 for image in images]
    return [fit_rgbd(*scene, bench.roi_shape) for scene in zip(images, depths, strict=True)]


@torch.inference_mode()
def benchmark_bench(name: str, bench: Bench, args: argparse.Namespace) -> None:
    """Print one table row for each method on `bench`."""
    scenes = load_scenes(bench, args.scenes)
    device = Device.from_name(args.device).torch
    network = TensorNet(24).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    noise = torch.rand(1, 4, *bench.shape).to(device, memory_format=torch.channels_last)
    calls: dict[str, Calls] = {
        "bare network": [lambda: float(network(noise)[0, 0, 0, 0])] * len(scenes)
    }
    metric_cells = {"bare network": "| |"}
    for method in args.methods:
        renderer = Renderer(bench, method, args.device)
        try:
            psnr_db, white_level = np.mean(
                [measure_image_quality(renderer.render(*scene), scene)[:2] for scene in scenes],
                axis=0,
            )
        except MethodError:
            continue
        calls[method] = [partial(renderer.render, *scene) for scene in scenes]
        depths = [scene.depth.nearness for scene in scenes if scene.depth]
        frame_rate = measure_frame_rate(renderer, [scene.pixels for scene in scenes], depths)
        metric_cells[method] = f"{psnr_db:.1f} | {white_level:.2f} | {frame_rate:.1f}"
    for method, ms in time_interleaved_ms(calls, args.rounds).items():
        print(f"| {name} | {method} | {ms:.0f} | {metric_cells[method]} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--benches", nargs="+", choices=DEEP_BENCHES, default=list(DEEP_BENCHES))
    parser.add_argument("--methods", nargs="+", default=METHODS)
    parser.add_argument("--scenes", type=Path, help="a directory of NAME.png and NAME-depth.png")
    parser.add_argument("--rounds", type=int, default=2)
    args = parser.parse_args()
    print(f"On {Device.from_name(args.device)}\n")
    print("| bench | method | ms a frame | dB | white | frames/s |\n|---|---|---|---|---|---|")
    for name in args.benches:
        benchmark_bench(name, DEEP_BENCHES[name], args)


if __name__ == "__main__":
    main()
