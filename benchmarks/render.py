"""Time and quality of each method through the library, on the CPU or a GPU.

Without --pictures it needs only torch, numpy and safetensors:
    PYTHONPATH=models python benchmarks/render.py --device cuda
"""

import argparse
import runpy
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from phasecast import Bench, Hologram, Renderer
from phasecast.evaluation.metrics import measure_image_quality
from phasecast.runtime.device import Device
from phasecast.scenes import srgb
from phasecast.scenes.rgbd_image import fit_rgbd
from timing import measure_frame_rate, time_interleaved_ms
from workloads import BENCHES, load_test_images


def compute_amplitude(image: np.ndarray) -> np.ndarray:
    """Convert an sRGB uint8 image to linear amplitude, (colours, rows, columns)."""
    return srgb.make_amplitude_table(256)[np.atleast_3d(image).transpose(2, 0, 1)]


def score_hologram(hologram: Hologram, image: np.ndarray) -> tuple[float, float]:
    """Return the simulated PSNR in dB and the white level."""
    return measure_image_quality(hologram, fit_rgbd(image, None, hologram.bench.roi_shape))[:2]


def benchmark_bench(name: str, bench: Bench, args: argparse.Namespace) -> None:
    """Print one table row for each method on `bench`."""
    images = load_test_images(bench, args.pictures)
    renderers = {method: Renderer(bench, method, args.device) for method in args.methods}
    calls: dict[str, list[Callable[[], Hologram]]] = {
        method: [partial(renderer.render, image) for image in images]
        for method, renderer in renderers.items()
    }
    if args.peer and name == "ccnn":
        file, _, factory = args.peer.rpartition(":")
        peer = runpy.run_path(file)[factory]()
        calls["peer"] = [
            partial(lambda target: Hologram(peer.render(target), bench), compute_amplitude(image))
            for image in images
        ]
    scores = {
        method: np.mean(
            [
                score_hologram(call(), image)
                for call, image in zip(method_calls, images, strict=True)
            ],
            axis=0,
        )
        for method, method_calls in calls.items()
    }
    times_ms = time_interleaved_ms(calls)
    for method, (psnr_db, white_level) in scores.items():
        median_s = times_ms[method] / 1000
        frame_rate = (
            measure_frame_rate(renderers[method], images) if method in renderers else 1 / median_s
        )
        print(
            f"| {name} | {method} | {psnr_db:.1f} | {white_level:.2f} | {1000 * median_s:.1f} | "
            f"{frame_rate:.1f} |",
            flush=True,
        )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("--device", default="auto")
    parser.add_argument("--benches", nargs="+", choices=BENCHES, default=list(BENCHES))
    parser.add_argument("--methods", nargs="+", default=["fast", "fine", "double-phase"])
    parser.add_argument("--pictures", type=Path, help="a directory of PNGs")
    parser.add_argument(
        "--peer",
        metavar="FILE.py:CLASS",
        help="a baseline for the ccnn bench: CLASS().render maps amplitude to levels",
    )
    args = parser.parse_args()
    print(f"On {Device.from_name(args.device)}\n")
    print("| bench | method | dB | white | ms a frame | frames/s |\n|---|---|---|---|---|---|")
    for name in args.benches:
        benchmark_bench(name, BENCHES[name], args)


if __name__ == "__main__":
    main()
