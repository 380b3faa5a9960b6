"""100 spots at 1920 x 1152, compared with slmsuite's WGS-Kim.

It needs slmsuite without its OpenCV:
    pip install --no-deps slmsuite && pip install matplotlib h5py tqdm
"""

import logging
import warnings

import numpy as np
from slmsuite.holography.algorithms import SpotHologram

from phasecast import Bench, Hologram, Renderer, Spots, measure_spots
from phasecast.hologram import quantise_turns
from timing import time_interleaved_ms

BENCH = Bench(1920, 1152, 9.2, (1064.0,), 0.0, focal_length_mm=200.0)
FFT_SIZE = 2048  # The smallest square power of two for slmsuite, whose spots lie on this grid.
STEP_UM = BENCH.pixel_um * BENCH.width / FFT_SIZE


def run_slmsuite(positions_px: np.ndarray, steps: int) -> np.ndarray:
    """Return the levels after `steps` iterations of slmsuite's WGS-Kim."""
    np.random.seed(0)
    hologram = SpotHologram(
        (FFT_SIZE, FFT_SIZE), positions_px.T + FFT_SIZE // 2, basis="knm", slm_shape=BENCH.shape
    )
    hologram.optimize("WGS-Kim", maxiter=steps, verbose=False)
    return quantise_turns([hologram.phase / (2 * np.pi)], BENCH.bits)


def score_slmsuite(levels: np.ndarray, positions_px: np.ndarray) -> tuple[float, float]:
    """Return uniformity and efficiency without the pixel envelope, which slmsuite ignores."""
    _, efficiency, powers = measure_spots(Hologram(levels, BENCH), Spots(positions_px * STEP_UM))
    powers = powers / np.sinc(positions_px / FFT_SIZE).prod(1) ** 2
    return 2 * powers.min() / (powers.max() + powers.min()), efficiency


def measure_row(name: str, positions_px: np.ndarray, renderer: Renderer) -> str:
    """Return the table row for one spot layout."""
    spots = Spots(positions_px * STEP_UM)
    # Use the smallest multiple of 10 steps that reaches 0.99 uniformity, or else 50.
    for steps in range(10, 60, 10):
        if (quality := score_slmsuite(run_slmsuite(positions_px, steps), positions_px))[0] >= 0.99:
            break
    uniformity, efficiency, _ = measure_spots(renderer.render(spots), spots)
    ms = time_interleaved_ms(
        {
            "phasecast": [lambda: renderer.render(spots)],
            "slmsuite": [lambda: run_slmsuite(positions_px, steps)],
        }
    )
    phasecast_ms = ms["phasecast"]
    baseline_ms = ms["slmsuite"]
    return (
        f"| {name} | {uniformity:.3f} | {efficiency:.3f} | {phasecast_ms:.0f} | {steps} "
        f"| {quality[0]:.3f} | {quality[1]:.3f} | {baseline_ms:.0f} "
        f"| {baseline_ms / phasecast_ms:.0f}x |"
    )


def main() -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    renderer = Renderer(BENCH, "spots")
    grid_indices = np.indices((10, 10)).reshape(2, -1).T
    layouts = {
        "10 x 10, beside the axis": 25 * grid_indices + (60, -110),
        "10 x 10, turned": grid_indices @ [[24, 7], [-7, 24]] + (120, -140),
        "hexagonal": grid_indices * (30, 26) + grid_indices[:, ::-1] % 2 * (15, 0) + (50, -120),
        "at random": np.random.default_rng(0).integers(-300, 300, (100, 2)),
    }
    print(
        "| spots | uniformity | efficiency | ms | WGS-Kim: steps | uniformity | efficiency | ms | |"
    )
    for name, positions_px in layouts.items():
        print(measure_row(name, positions_px, renderer), flush=True)


if __name__ == "__main__":
    main()
