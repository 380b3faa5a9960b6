"""Random benches. Small panels substitute for real ones, since the network's inputs are ratios."""

from dataclasses import replace

import numpy as np

from phasecast.optics.bench import Bench

# No result of `sample_large_bench` needs more memory than this bench.
LARGEST_BENCH = Bench(1400, 736, 8, (520,), 330)


def sample_bench(rng: np.random.Generator, row_count: int, iris_probability: float = 0.15) -> Bench:
    """Sample a three-colour bench of about `row_count` rows, on which a clean hologram exists."""
    height = int(row_count * rng.uniform(0.85, 1.15))
    width = int(height * rng.uniform(1.0, 1.9))
    border = rng.choice([0, rng.uniform(0, 4), rng.uniform(1.2, 3), 8], p=[0.3, 0.3, 0.36, 0.04])
    fresnel_zone_px = (2.4 * height) ** 0.5
    roi_height, roi_width = (
        max(side - int(2 * border * fresnel_zone_px * rng.uniform(*scale_range)), side // 2)
        for side, scale_range in ((height, (0.8, 1.1)), (width, (0.8, 1.7)))
    )
    iris = 1.0
    # The diffraction spread, relative to the minimum that clears the image without an iris.
    relative_spread = np.exp(min(rng.exponential(0.3), 2))
    if rng.random() < iris_probability:
        iris = rng.uniform(0.35, 0.95)
        relative_spread = rng.choice([0, rng.uniform(0, 1.5)], p=[0.3, 0.7])
    pitch_um = rng.uniform(3.5, 13)
    wavelengths_nm = 450 * np.array([rng.uniform(1.2, 1.6), rng.uniform(1, 1.3), 1])
    distance_mm = relative_spread * (height + roi_height) * pitch_um**2 / 450
    return Bench(
        width,
        height,
        pitch_um,
        tuple(wavelengths_nm.tolist()),
        float(distance_mm),
        roi_width,
        roi_height,
        iris,
    )


def sample_uniform_bench(rng: np.random.Generator, bench: Bench) -> Bench:
    """Return `bench`, or if its colours' optics differ, one random colour's in every channel."""
    if bench.is_uniform:
        return bench
    colour = bench.split_by_colour()[rng.integers(bench.colour_count)]
    return replace(colour, wavelengths_nm=colour.wavelengths_nm * bench.colour_count)


def sample_large_bench(rng: np.random.Generator) -> Bench:
    """Sample a bench of 320 to 640 rows with one colour, which bounds a step's memory."""
    return sample_bench(rng, int(320 * 2 ** rng.random())).split_by_colour()[rng.integers(3)]


def sample_distant_bench(rng: np.random.Generator, row_count: int) -> Bench:
    """Sample the hardest case: no border, at a distance where the aperture limits resolution."""
    height = int(row_count * rng.uniform(0.85, 1.15))
    distance_mm = height * rng.uniform(2.7, 3.6) * 8**2 / 450
    return Bench(int(height * rng.uniform(1.3, 1.9)), height, 8, (600, 520, 450), distance_mm)


def sample_depth_bench(rng: np.random.Generator, row_count: int) -> Bench:
    """Sample a bench with a depth range. Most such benches have an iris and a short distance."""
    bench = sample_bench(rng, row_count, iris_probability=0.65)
    range_mm = float(np.exp(rng.uniform(np.log(15), np.log(130)))) * bench.pitch_um**2 / 450
    distance_mm = bench.common_distance_mm + (range_mm / 2 if bench.common_iris == 1 else 0)
    return replace(bench, distance_mm=distance_mm, depth_range_mm=range_mm)


def sample_near_bench(rng: np.random.Generator, row_count: int) -> Bench:
    """Sample a one-colour bench of about `row_count` rows, too near for stray light to clear it."""
    height = int(row_count * rng.uniform(0.85, 1.15))
    width = int(height * rng.uniform(1.0, 1.8))
    fill = rng.choice([1, rng.uniform(0.7, 0.95)], p=[0.25, 0.75])
    roi_height, roi_width = (int(side * fill) for side in (height, width))
    pitch_um = rng.uniform(3.5, 13)
    spread_px = (height + roi_height) * (0.1 + 0.89 * rng.random() ** 0.8)
    distance_mm = float(spread_px * pitch_um**2 / 520)
    return Bench(width, height, pitch_um, (520,), distance_mm, roi_width, roi_height)
