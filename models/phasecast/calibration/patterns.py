"""The calibration frames that the camera captures."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np

from phasecast.errors import CalibrationError
from phasecast.hologram import Hologram
from phasecast.io.files import make_directory, write_atomically
from phasecast.optics.bench import Bench
from phasecast.optics.phase_levels import build_level_rounding
from phasecast.optics.stray_light import require_clearance

FRAME_COUNT = 64  # per wavelength
SHADING_FRAME_COUNT = (
    22  # The first frames only attenuate the beam smoothly, to register the camera.
)
_NOISE_FRAME_COUNT = 8  # The last frames are white noise.
HELD_OUT_INDICES = tuple(range(7, FRAME_COUNT, 8))


def write_patterns(bench: Bench, folder: str | Path) -> list[Path]:
    """Write 64 frames of drive levels per wavelength as PNG files, and return the sorted paths."""
    paths = []
    for name, data in generate_files(bench):
        make_directory(Path(folder))
        paths.append(Path(folder, name))
        write_atomically(paths[-1], data)
    return sorted(paths)


def generate_files(bench: Bench) -> Iterator[tuple[str, bytes]]:
    """Yield the file name and the PNG data of each frame of each wavelength."""
    names_by_colour = [
        list_frame_names(bench, colour.wavelengths_nm[0])
        for colour in select_colour_benches(bench, None)
    ]
    for index in range(FRAME_COUNT):
        png = make_hologram(replace(bench, subframe_count=1), index).to_png()
        for colour_names in names_by_colour:
            yield f"{colour_names[index]}.png", png


def select_colour_benches(bench: Bench, wavelength_nm: float | None) -> list[Bench]:
    """Return a single-colour bench of one flat subframe for `wavelength_nm`, or all if None."""
    bench.require_lensless_phase_panel("Calibration")
    flat_bench = replace(bench, depth_range_mm=0, subframe_count=1)
    require_clearance(flat_bench)
    distinct_benches = dict.fromkeys(flat_bench.split_by_colour())
    colours = [
        colour for colour in distinct_benches if wavelength_nm in (None, colour.wavelengths_nm[0])
    ]
    if not colours:
        available = ", ".join(f"{nm:g}" for nm in bench.wavelengths_nm)
        raise CalibrationError(
            f"wavelength_nm must be one of the bench's ({available}), not {wavelength_nm:g}."
        )
    return colours


def make_hologram(bench: Bench, index: int) -> Hologram:
    """Return frame `index` as a hologram, in each colour and subframe, at the panel's levels."""
    levels = np.stack([make_frame(bench, index)] * bench.colour_count)
    round_levels = build_level_rounding(bench.colour_phase_levels_turns, bench.bits)
    return Hologram(round_levels(levels), bench, drive=True)


def list_frame_names(bench: Bench, wavelength_nm: float) -> list[str]:
    """Return the frames' file names for `wavelength_nm`, without a suffix."""
    prefix = "frame" if bench.colour_count == 1 else f"{wavelength_nm:.0f}nm"
    return [f"{prefix}-{index:02}" for index in range(FRAME_COUNT)]


def compute_max_frequency(bench: Bench, index: int) -> float:
    """Return the highest spatial frequency in frame `index`'s image, in cycles per pixel.

    It increases with `index`. A coarse frame can be fitted from a poor initial model, and each
    frame brings the model close enough for the next.
    """
    coarsest = min(5 / min(bench.roi_shape), 0.1)
    progress = (index - SHADING_FRAME_COUNT + 1) / (
        FRAME_COUNT - _NOISE_FRAME_COUNT - SHADING_FRAME_COUNT
    )
    return coarsest * (0.6 / coarsest) ** min(max(progress, 0), 1)


def make_frame(bench: Bench, index: int) -> np.ndarray:
    """Return drive levels, (height, width). Peak intensity is about 3 times the bare beam's."""
    if bench.is_portrait:  # Stray light clears the image along the short side.
        return np.ascontiguousarray(make_frame(bench.swap_axes(), index).T)
    rng = np.random.default_rng(index)
    rows, columns = (1 - 2 * (np.arange(side) % 2) for side in bench.shape)
    # Alternating neighbours diffract light out of the image, as they do in a hologram.
    alternation = rows[:, None] * (columns if index % 3 == 0 else 1)
    shading = _sample_band_noise(rng, bench.shape, compute_max_frequency(bench, 0))
    if index < SHADING_FRAME_COUNT:
        drive = 0.2 + 0.6 * (index * 0.618 % 1) + alternation * (0.125 + 0.07 * np.tanh(shading))
    elif index < FRAME_COUNT - _NOISE_FRAME_COUNT:
        coarse = _sample_band_noise(rng, bench.shape, compute_max_frequency(bench, 0))
        ripple = _sample_band_noise(rng, bench.shape, compute_max_frequency(bench, index))
        fine = _sample_band_noise(rng, bench.shape, compute_max_frequency(bench, index))
        modulation_depth = 0.19 + 0.05 * np.tanh(shading) + 0.04 * fine
        drive = 0.5 + 0.1 * np.tanh(coarse) + 0.075 * ripple + alternation * modulation_depth
    else:
        drive_range = 0.8 if index % 2 else 1
        drive = 0.5 + (rng.random(bench.shape) - 0.5) * drive_range
    levels = np.rint(drive.clip(0, 1) * (2**bench.bits - 1))
    return levels.astype(np.uint8 if bench.bits <= 8 else np.uint16)


def _sample_band_noise(
    rng: np.random.Generator, shape: tuple[int, int], max_frequency: float
) -> np.ndarray:
    """Sample unit-variance noise in the two octaves below `max_frequency`."""
    radial = np.hypot(np.fft.fftfreq(shape[0])[:, None], np.fft.rfftfreq(shape[1])) / max_frequency
    spectrum = np.fft.rfft2(rng.standard_normal(shape, np.float32))
    noise = np.fft.irfft2(spectrum * (np.minimum(4 * radial, 1) * np.exp(-2 * radial**4)), shape)
    return noise / noise.std()
