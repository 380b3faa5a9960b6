"""A scene whose incoherent focal stack has a closed form, and reference optics for subframes."""

from dataclasses import replace

import numpy as np
from scipy import ndimage

from phasecast import Bench
from phasecast.scenes import srgb
from support import reference_optics
from support.subframes import compute_mean_intensity, to_shown_turns

MULTIPLEX_BENCH = Bench(80, 64, 8.0, (520.0,), 6.0, 56, 40, 0.7, 3.6, subframe_count=8)


def make_bar_image(bench, shift=0):
    """Return grey vertical bars, 16 pixels apart, moved right by `shift`."""
    columns = np.indices(bench.roi_shape)[1]
    return np.where((columns - shift) % 16 < 8, 150, 70).astype(np.uint8)


def blur_plane(bench, image, nearness_offset):
    """Return the amplitude of a plane of `image` that is `nearness_offset` out of focus."""
    # The iris's half-angle is λ·iris / (2·pitch).
    angle = bench.wavelengths_nm[0] * 1e-3 * bench.iris / 2 / bench.pitch_um
    radius_px = angle * abs(nearness_offset) * bench.depth_range_mm * 1e3 / bench.pitch_um
    subsamples = np.arange(-8 * 15.5 + 0.5, 8 * 15.5) / 8
    disc = np.hypot(subsamples[:, None], subsamples) <= max(radius_px, 0.1)
    kernel = disc.reshape(31, 8, 31, 8).sum((1, 3)) / disc.sum()
    intensity = srgb.make_amplitude_table(256)[image].astype(float) ** 2
    return ndimage.convolve(intensity, kernel, mode="nearest") ** 0.5


def score_focus_db(hologram, image, nearness, focus):
    """Return the PSNR at `focus` of a plane of `image` at `nearness`, at the stated white level."""
    bench = hologram.bench
    focused_bench = replace(bench, distance_mm=bench.get_plane_distance_mm(focus))
    intensity = compute_mean_intensity(focused_bench, to_shown_turns(hologram))
    error = np.sqrt(intensity / hologram.white_level) - blur_plane(bench, image, focus - nearness)
    return -10 * np.log10(np.mean(error**2))


def compute_pupil_intensity(hologram, centre, radius):
    """Return the middle plane through a pupil at `centre`, (y, x), in cycles per pixel."""
    bench = hologram.bench
    fy, fx = (np.fft.fftfreq(2 * side) - x for side, x in zip(bench.shape, centre, strict=True))
    pupil = np.hypot(fy[:, None], fx) <= radius
    spectra = (
        reference_optics.propagate_spectrum(bench, field, bench.wavelengths_nm[0]) * pupil
        for field in np.exp(2j * np.pi * to_shown_turns(hologram)[:, 0])
    )
    return np.mean([abs(reference_optics.sample_roi(bench, x, (0, 0))) ** 2 for x in spectra], 0)
