"""Textbook reference optics in float64 NumPy, sharing no code with the library."""

from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np
from scipy import fft


def propagate_field(bench, field, wavelength_nm, offset_px=(0, 0), square_pixels=True):
    """Propagate by the band-limited angular spectrum method, and return the ROI's field."""
    return sample_roi(
        bench, propagate_spectrum(bench, field, wavelength_nm, square_pixels), offset_px
    )


def is_near(bench):
    """Return whether a phase panel's stray light reaches the image, in any plane and colour."""
    closest_m = max(abs(bench.distance_mm) - bench.depth_range_mm / 2, 0) * 1e-3
    pitch = bench.pitch_um * 1e-6
    deflection = closest_m * min(bench.wavelengths_nm) * 1e-9 / (2 * pitch)
    span = min(bench.height + bench.roi_height, bench.width + bench.roi_width) / 2 * pitch
    return bench.iris == 1 and bench.modulation == "phase" and deflection < span


def propagate_orders(bench, field, wavelength_nm, offsets_px):
    """Return the ROI's field at each offset, as the sum of the diffraction orders -1, 0 and 1."""
    total = 0
    for order in product((-1, 0, 1), repeat=2):
        spectrum = propagate_spectrum(bench, field, wavelength_nm, order=order)
        total = total + np.array(
            [
                sample_roi(bench, spectrum, offset) * np.exp(2j * np.pi * np.dot(order, offset))
                for offset in offsets_px
            ]
        )
    return total


def propagate_spectrum(bench, field, wavelength_nm, square_pixels=True, order=(0, 0)):
    """Return the propagated spectrum, (2 * height, 2 * width). The calculation is in SI units."""
    pitch = bench.pitch_um * 1e-6
    wavelength = wavelength_nm * 1e-9
    z = bench.distance_mm * 1e-3
    padded_shape = 2 * bench.height, 2 * bench.width
    v, u = np.meshgrid(
        *(np.fft.fftfreq(n, pitch) + m / pitch for n, m in zip(padded_shape, order, strict=True)),
        indexing="ij",
        sparse=True,
    )
    transfer = np.exp(2j * np.pi * z * (np.sqrt(wavelength**-2 - u**2 - v**2) - 1 / wavelength))
    for frequency, count in zip((v, u), padded_shape, strict=True):
        transfer *= abs(frequency) < 1 / wavelength / np.sqrt((2 * z / count / pitch) ** 2 + 1)
        transfer *= abs(frequency) * pitch < 1.5 - 1e-9  # the same band on both sides
        if square_pixels:
            transfer *= np.sinc(frequency * pitch)
    if bench.iris < 1:
        transfer *= np.hypot(u, v) * pitch <= bench.iris / 2 + 1e-12
    return fft.fft2(field, padded_shape) * transfer


def sample_roi(bench, propagated_spectrum, offset_px):
    """Return the field in the region of interest, sampled at `offset_px` from its pixels."""
    row_factors, column_factors = (
        np.exp(2j * np.pi * np.fft.fftfreq(count) * offset)
        for count, offset in zip(propagated_spectrum.shape, offset_px, strict=True)
    )
    top, left = (bench.height - bench.roi_height) // 2, (bench.width - bench.roi_width) // 2
    columns = fft.ifft(propagated_spectrum * column_factors)[:, left : left + bench.roi_width]
    return fft.ifft(columns * row_factors[:, None], axis=0)[top : top + bench.roi_height]


def compute_intensity(bench, levels, has_orders=None):
    """Return the intensity, (colours, roi_height, roi_width), averaged over 2 x 2 subpixels."""
    offsets = [(-0.25, -0.25), (-0.25, 0.25), (0.25, -0.25), (0.25, 0.25)]
    fields = np.exp(2j * np.pi * levels.astype(float) / 2**bench.bits)
    if is_near(bench) if has_orders is None else has_orders:
        pairs = zip(fields, bench.wavelengths_nm, strict=True)
        return np.array([np.mean(abs(propagate_orders(bench, *x, offsets)) ** 2, 0) for x in pairs])
    spectra = (
        propagate_spectrum(bench, *pair) for pair in zip(fields, bench.wavelengths_nm, strict=True)
    )
    return np.array(
        [
            np.mean([abs(sample_roi(bench, colour_spectrum, offset)) ** 2 for offset in offsets], 0)
            for colour_spectrum in spectra
        ]
    )


def compute_all_in_focus(bench, levels, nearness):
    """Return each pixel's intensity in the nearest of 16 planes to its `nearness`."""
    planes = np.rint(15 * nearness)
    total = 0
    for plane in np.unique(planes):
        plane_bench = replace(
            bench, distance_mm=bench.distance_mm + (plane / 15 - 0.5) * bench.depth_range_mm
        )
        total = total + (planes == plane) * compute_intensity(plane_bench, levels, is_near(bench))
    return total


def convert_to_amplitude(image):
    """Convert a uint8 sRGB image to linear amplitude, (colours, height, width)."""
    value = np.moveaxis(np.atleast_3d(image), -1, 0) / 255
    return np.sqrt(np.where(value > 0.04045, ((value + 0.055) / 1.055) ** 2.4, value / 12.92))


class Score(NamedTuple):
    """A hologram's PSNR in dB, and each colour's white level."""

    psnr_db: float
    white_levels: np.ndarray


def score_hologram(hologram, image, nearness=0.5) -> Score:
    """Measure the amplitude PSNR at each colour's least-squares gain, and the white levels."""
    bench = replace(hologram.bench, depth_range_mm=0) if np.all(nearness == 0.5) else hologram.bench
    simulated = np.sqrt(compute_all_in_focus(bench, hologram.levels, nearness))
    target = convert_to_amplitude(image)
    correlation = np.einsum("cyx,cyx->c", simulated, target)
    gain = correlation / np.einsum("cyx,cyx->c", simulated, simulated)
    error = np.mean((simulated * gain[:, None, None] - target) ** 2)
    return Score(-10 * np.log10(error), gain**-2)


def compute_plane_intensity(bench, field, nearness):
    """Return the intensity of one colour's field on the pixel grid, in the plane at `nearness`."""
    plane_bench = replace(
        bench, distance_mm=bench.distance_mm + (nearness - 0.5) * bench.depth_range_mm
    )
    if not bench.focal_length_mm:
        return abs(propagate_field(plane_bench, field, bench.wavelengths_nm[0])) ** 2
    pixel_um = bench.wavelengths_nm[0] * bench.focal_length_mm / max(bench.shape) / bench.pitch_um
    y, x = ((np.arange(size) - size // 2) * pixel_um for size in bench.roi_shape)
    row_factors, column_factors = (
        _compute_lens_kernel(plane_bench, *axis, 0)
        for axis in zip(bench.shape, (y, x), strict=True)
    )
    return abs(row_factors @ field @ column_factors.T / max(bench.shape)) ** 2


def compute_spot_powers(hologram, positions_um):
    """Return each spot's fraction of the beam's power, including the loss of square pixels."""
    bench = hologram.bench
    x, y, z = np.transpose(positions_um)
    row_factors = _compute_lens_kernel(bench, bench.height, y, z)
    column_factors = _compute_lens_kernel(bench, bench.width, x, z)
    spot_fields = ((row_factors @ compute_phasors(hologram)[0]) * column_factors).sum(1)
    return abs(spot_fields / bench.height / bench.width) ** 2


def _compute_lens_kernel(bench, size, lateral_um, axial_um):
    """Return the Fresnel kernel behind a lens, integrated over each pixel of one axis (SI)."""
    wavelength = bench.wavelengths_nm[0] * 1e-9
    f = bench.focal_length_mm / 1e3
    pitch = bench.pitch_um / 1e6
    u = (np.arange(size) - size / 2) * pitch + pitch / 2
    x = lateral_um[:, None] / 1e6
    z = np.reshape(axial_um, (-1, 1)) / 1e6 + bench.distance_mm / 1e3
    wave = np.exp(-1j * np.pi / wavelength / f * (2 * x * u + z * u**2 / f))
    return wave * np.sinc(x * pitch / wavelength / f)


def compute_phasors(hologram):
    """Return the unit complex field of a hologram's levels, (colours, height, width)."""
    return np.exp(2j * np.pi * hologram.levels.astype(float) / 2**hologram.bench.bits)


def compute_cosine_similarity(first, second):
    """Return the cosine similarity of two real arrays."""
    return np.sum(first * second) / np.linalg.norm(first) / np.linalg.norm(second)
