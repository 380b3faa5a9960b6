"""Overhead over a bare ONNX Runtime call, and PhaseNet's speed in torch and in ONNX Runtime."""

import os
import tempfile
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import torch

from depth import DEEP_BENCHES, load_scenes
from phasecast import Bench, Model, Renderer, export
from phasecast.methods.registry import find_method
from phasecast.networks.weight_files import get_pretrained_path
from phasecast.rendering.pipeline import build_frame
from phasecast.runtime.device import Device
from timing import Calls, time_interleaved_ms
from workloads import BENCHES, load_test_images

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

GREEN_BENCH = replace(BENCHES["colour"], wavelengths_nm=(520.0,))


def benchmark_overhead(label: str, model: Model, bench: Bench, shape: tuple[int, ...]) -> None:
    """Print the times of a bare call and a whole frame. `shape` is the graph's input shape."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model.data, options, ["CPUExecutionProvider"])
    feed = {session.get_inputs()[0].name: np.random.default_rng(0).random(shape, np.float32)}
    scene = (
        load_scenes(bench, None)[0] if model.card.takes_depth else load_test_images(bench, None)[:1]
    )
    frame = partial(Renderer(bench, model, "cpu").render, *scene)
    ms = time_interleaved_ms(
        {"bare": [partial(session.run, None, feed)], "frame": [frame]}, rounds=21
    )
    print(
        f"| {label} | {ms['bare']:.1f} | {ms['frame']:.1f} | {ms['frame'] / ms['bare'] - 1:.0%} |"
    )


@torch.inference_mode()
def benchmark_engines(preset: str, output_directory: Path) -> None:
    """Print the frame time of `preset` in ONNX Runtime, and in torch at each precision."""
    export(preset, output_directory / "ours.onnx")
    image = load_test_images(GREEN_BENCH, None)[0]
    cpu = torch.device("cpu")
    calls: dict[str, Calls] = {
        "ONNX Runtime": [
            partial(Renderer(GREEN_BENCH, output_directory / "ours.onnx", "cpu").render, image)
        ]
    }
    for dtype in dict.fromkeys([torch.float32, Device.from_name("cpu").dtype]):
        frame = build_frame(GREEN_BENCH, find_method(preset), Device(cpu, dtype))
        calls[str(dtype)] = [partial(frame, torch.tensor(image)[..., None])]
    for engine, ms in time_interleaved_ms(calls, rounds=15).items():
        print(f"| {preset} | {engine} | {ms:.0f} |")


def main() -> None:
    print("| model | bare call, ms | whole frame, ms | added |\n|---|---|---|---|")
    tensor, encoder, gan = (
        Model.load(get_pretrained_path(name, ".onnx"))
        for name in ("tensor-holography", "holo-encoder", "gan-holo")
    )
    benchmark_overhead("tensor-holography", tensor, DEEP_BENCHES["near"], (1, 4, 384, 432))
    benchmark_overhead("holo-encoder", encoder, GREEN_BENCH, (1, 2, 1080, 1920))
    direct = Model.load(encoder.data, inputs="amplitude,nearness", outputs="phase", multiple=8)
    benchmark_overhead(
        "the same graph, with no propagation",
        direct,
        replace(GREEN_BENCH, depth_range_mm=1),
        (1, 2, 1080, 1920),
    )
    benchmark_overhead("gan-holo", gan, Bench(128, 128, 8.0, (520.0,), 35.0), (1, 1, 128, 128))
    print("\n| our network | engine | ms |\n|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        for preset in ("fast", "fine"):
            benchmark_engines(preset, Path(temporary_directory))


if __name__ == "__main__":
    main()
