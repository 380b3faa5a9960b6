"""The compiled frames on a GPU: their rate on the device, in the library and at a driver."""

import argparse
from dataclasses import dataclass, replace
from statistics import median

import numpy as np
import torch

from phasecast import Renderer
from phasecast.evaluation.metrics import measure_image_quality
from phasecast.runtime.device import Device
from phasecast.scenes.rgbd_image import fit_rgbd
from phasecast_server.cli.serving_benchmark.measurement import measure_serving
from timing import measure_frame_rate
from workloads import BENCHES, load_test_images


@dataclass(frozen=True)
class Case:
    name: str
    bench_name: str
    method: str
    depth_range_mm: float = 0


CASES = (
    Case("`fast`", "colour", "fast"),
    Case("`fast` with depth", "colour", "fast", depth_range_mm=12),
    Case("`fine`", "colour", "fine"),
    Case("`fast` at 4K", "4k", "fast"),
)


@torch.inference_mode()
def measure_graph_ms(graph: torch.cuda.CUDAGraph, replay_count: int = 100) -> float:
    """Return the median time of a replay on the device."""
    events = [torch.cuda.Event(enable_timing=True) for _ in range(replay_count + 1)]
    events[0].record()
    for event in events[1:]:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return median(map(torch.cuda.Event.elapsed_time, events[:-1], events[1:], strict=True))


def measure_case(case: Case, device: str) -> str:
    """Return the table row of one case."""
    bench = replace(BENCHES[case.bench_name], depth_range_mm=case.depth_range_mm)
    images = load_test_images(bench, None)
    depths = [x[..., 0] / np.float32(255) for x in images] if case.depth_range_mm else None
    scene = images[0], depths[0] if depths else None
    renderer = Renderer(bench, case.method, device)
    renderer.start(*scene, is_video=True)()
    if not renderer.compile():
        raise SystemExit(f"{case.name} did not compile.")
    (variant,) = renderer._cuda_runners[-1].variants.values()
    device_fps = 1000 / measure_graph_ms(variant.frame.graph)  # type: ignore[attr-defined]
    library_fps = measure_frame_rate(renderer, images, depths)
    gpu_db, cpu_db = (
        measure_image_quality(
            x.start(*scene, is_video=True)(), fit_rgbd(*scene, bench.roi_shape)
        ).psnr_db
        for x in (renderer, Renderer(bench, case.method, "cpu"))
    )
    served = measure_serving(bench, case.method, device, bool(depths), duration_s=2, fps=60)
    rates = f"{device_fps:.0f} | {library_fps:.0f} | {served.max_fps:.0f}"
    ages = f"{served.age_p50_ms:.1f} | {served.age_p99_ms:.1f}"
    return f"| {case.name} | {rates} | {ages} | {gpu_db - cpu_db:+.2f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    device = parser.parse_args().device
    print(f"On {Device.from_name(device)}, with torch {torch.__version__}\n")
    rates = "frames/s on the device | by `render_each` | at the driver"
    print(f"| | {rates} | median age, ms | 99th percentile | dB over the CPU |\n{'|---' * 7}|")
    for case in CASES:
        print(measure_case(case, device), flush=True)


if __name__ == "__main__":
    main()
