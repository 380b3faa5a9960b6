"""Measure rendering for a TI PLM, for docs/guides/subframes.md.

python benchmarks/subframes.py                  the frame rate of `fast` and `fine` at 1280 x 800
python benchmarks/subframes.py PHOTOGRAPH...    the table of simulated quality
"""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
from PIL import Image, ImageOps

from phasecast import Bench, Hologram, Renderer
from phasecast.evaluation.metrics import measure_image_quality
from phasecast.scenes.rgbd_image import RgbdImage, fit_rgbd
from phasecast_client.panels.presets import find_panel
from phasecast_server.cli.demo.sample_chart import draw_sample_chart
from timing import measure_frame_rate

PLM_TURNS = find_panel("plm-67").phase_levels_turns
QUALITY_BENCH = Bench(384, 256, 10.8, (520.0,), 24.0, 320, 200, iris=0.7)
SPEED_BENCH = Bench(1280, 800, 10.8, (638.0, 520.0, 450.0), 80.0, 1120, 640, iris=0.7)


def to_plm_bench(bench: Bench, subframe_count: int) -> Bench:
    """Return `bench` with the PLM's levels."""
    return replace(bench, phase_levels_turns=PLM_TURNS, subframe_count=subframe_count)


def measure_quality_db(method: str, scene: RgbdImage) -> list[float]:
    """Return the PSNR with every level, with rounding afterwards, and for each subframe count."""
    ideal = Renderer(QUALITY_BENCH, method).render(*scene)
    holograms = [ideal, Hologram(ideal.levels, to_plm_bench(QUALITY_BENCH, 1))]
    for count in (1, 8, 24):
        holograms.append(Renderer(to_plm_bench(QUALITY_BENCH, count), method).render(*scene))
    return [measure_image_quality(hologram, scene).psnr_db for hologram in holograms]


def print_quality(paths: list[str]) -> None:
    """Print one row for each method. The photographs are cropped to fill the image."""
    size = QUALITY_BENCH.roi_shape[::-1]
    images = [ImageOps.fit(Image.open(path).convert("RGB"), size) for path in paths]
    scenes = [fit_rgbd(np.array(image), None, QUALITY_BENCH.roi_shape) for image in images]
    for method in ("fast", "fine", "gradient"):
        scores_db = np.mean([measure_quality_db(method, scene) for scene in scenes], 0)
        print(f"| `{method}` | {' | '.join(f'{db:.1f}' for db in scores_db)} |", flush=True)


def print_frame_rates() -> None:
    """Print the library's frame rate on the default device, which includes the download."""
    images = [draw_sample_chart(*SPEED_BENCH.roi_shape)]
    benches = {"every level": SPEED_BENCH, "8 subframes": to_plm_bench(SPEED_BENCH, 8)}
    for method, (label, bench) in product(("fast", "fine"), benches.items()):
        renderer = Renderer(bench, method)
        renderer.render(images[0])
        renderer.compile()
        rate = measure_frame_rate(renderer, images)
        print(f"{method}, {label}, on {renderer.device}: {rate:.1f} frames/s", flush=True)


if __name__ == "__main__":
    if sys.argv[1:]:
        print_quality(sys.argv[1:])
    else:
        print_frame_rates()
