"""The free-space transfer function, on the smallest grid that keeps it exact."""

import math

import torch
from torch import Tensor

from phasecast.optics.aberration import compute_pupil_phase
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.fft_convolution import Kernel

# Diffraction spreads light about this many Fresnel zones beyond the geometric ray.
_TAIL_ZONES = 3
_TAPER_PX = 16
_ORDER_COUNT = 3  # along each axis: -1, 0 and 1
_BLOCK_LINES = 64  # lines per FFT call, so that they stay in the CPU cache


def find_fast_length(min_length: int) -> int:
    """Return the first fast FFT length from `min_length`: 16 times powers of 2, 3 and 5."""
    length = -(-min_length // 16) * 16
    while (30**14) % length:
        length += 16
    return length


def compute_free_space_phase(
    wavelength_nm: float, pitch_um: float, distance_mm: Tensor | float, frequency_squared: Tensor
) -> Tensor:
    """Return the phase of plane waves relative to the axial wave, in wrapped float32 radians.

    `frequency_squared` is in (cycles per pixel)². It must be float64, because the unwrapped phase
    reaches a million radians.
    """
    wavelength_px = wavelength_nm * 1e-3 / pitch_um
    distance_px = distance_mm * 1e3 / pitch_um
    turns = distance_px * ((wavelength_px**-2 - frequency_squared) ** 0.5 - 1 / wavelength_px)
    return (2 * math.pi * turns.frac()).float()


def compute_angular_spectrum(bench: Bench, wavelength_nm: float, square_pixels: bool) -> Tensor:
    """Return the band-limited transfer function (Matsushima and Shimobaba, 2009), with the iris.

    The result is the first height + 1 rows of (2·height, 2·width), in FFT order. Light travels as
    exp(+ikz), relative to the axial plane wave. `square_pixels` includes the sinc envelope of
    pixels with a fill factor of 1.
    """
    # The function is even in both frequencies, so only one quadrant is computed.
    fy = torch.fft.rfftfreq(2 * bench.height, dtype=torch.float64)[:, None]
    fx = torch.fft.rfftfreq(2 * bench.width, dtype=torch.float64)
    max_fy = _compute_band_limit(bench, wavelength_nm, -2)
    max_fx = _compute_band_limit(bench, wavelength_nm, -1)
    passband = (fy < max_fy) & (fx < max_fx)
    if bench.common_iris < 1:
        passband &= torch.hypot(fy, fx) <= bench.common_iris / 2
    envelope = passband * (fy.sinc().float() * fx.sinc().float() if square_pixels else 1.0)
    phase = compute_free_space_phase(
        wavelength_nm, bench.pitch_um, bench.common_distance_mm, fy**2 + fx**2
    )
    quadrant = torch.complex(envelope * phase.cos(), envelope * phase.sin())
    return _mirror_spectrum(quadrant, 1)


def compute_order_spectrum(
    bench: Bench, wavelength_nm: float, offset_px: tuple[float, float]
) -> Tensor:
    """Return the transfer function of square pixels with their first diffraction orders.

    Sampling the image once a pixel, at `offset_px`, folds each order onto the panel's band. The
    result is (2·height, 2·width), in FFT order.
    """
    fy, fx = (
        torch.arange(
            math.ceil(
                2 * length * min(_compute_band_limit(bench, wavelength_nm, axis), _ORDER_COUNT / 2)
            ),
            dtype=torch.float64,
        )
        / (2 * length)
        for axis, length in zip((-2, -1), bench.shape, strict=True)
    )
    phase = compute_free_space_phase(
        wavelength_nm, bench.pitch_um, bench.common_distance_mm, fy[:, None] ** 2 + fx**2
    )
    # The phase of an evanescent wave is NaN.
    spectrum = make_phasor(phase).nan_to_num_(0)
    if bench.common_iris < 1:  # Another colour made this a near bench.
        spectrum *= torch.hypot(fy[:, None], fx) <= bench.common_iris / 2
    for frequencies, length, offset in zip((fy, fx), bench.shape, offset_px, strict=True):
        indices = torch.arange(len(frequencies))
        factors = (frequencies.sinc() * (2j * math.pi * offset * frequencies).exp()).to(spectrum)
        folded = spectrum.new_zeros(2 * length, spectrum.shape[1])
        folded.index_add_(0, indices % (2 * length), spectrum * factors[:, None])
        folded.index_add_(0, -indices[1:] % (2 * length), spectrum[1:] * factors[1:, None].conj())
        spectrum = folded.T
    return spectrum.contiguous()


def _compute_band_limit(bench: Bench, wavelength_nm: float, axis: int) -> float:
    """Return the frequency, in cycles per pixel, above which light wraps a twice-padded grid."""
    wavelength_px = wavelength_nm * 1e-3 / bench.pitch_um
    distance_px = bench.common_distance_mm * 1e3 / bench.pitch_um
    return 1 / (wavelength_px * math.hypot(distance_px / bench.shape[axis], 1))


def is_nyquist_blocked(bench: Bench, axis: int) -> bool:
    """Return whether no light at half a cycle per pixel passes along `axis`, -2 or -1."""
    return all(
        colour.common_iris < 1 or _compute_band_limit(colour, colour.wavelengths_nm[0], axis) <= 0.5
        for colour in bench.split_by_colour()
    )


def _mirror_spectrum(half: Tensor, axis: int) -> Tensor:
    """Complete an even spectrum from its non-negative frequencies along `axis`."""
    return torch.cat([half, half.narrow(axis, 1, half.shape[axis] - 2).flip(axis)], axis)


def _compute_response_radius_px(bench: Bench) -> int:
    """Return the steepest ray's lateral shift, plus a margin for its diffraction tail."""
    sine = max(bench.wavelengths_nm) * 1e-3 / bench.pitch_um / 2
    distance_px = abs(bench.common_distance_mm) * 1e3 / bench.pitch_um
    shift_px = distance_px * sine * bench.common_iris / math.sqrt(1 - 2 * sine**2)
    taper_margin_px = _TAPER_PX / 2 if bench.common_iris < 1 else 0
    return math.ceil(
        shift_px + _TAIL_ZONES * max(bench.diffraction_spreads_px) ** 0.5 + 48 + taper_margin_px
    )


def _compute_bandwidth(bench: Bench, radius_px: int) -> float:
    """Return the highest frequency, in cycles per pixel, of a response truncated at `radius_px`."""
    spread_px = max(min(bench.diffraction_spreads_px), 1)
    max_frequency = (radius_px + _TAIL_ZONES * spread_px**0.5) / spread_px
    return min(max_frequency, bench.common_iris / 2) + 16 / radius_px  # Truncation widens it.


def compute_compact_kernel(
    bench: Bench,
    region: tuple[int, int],
    min_grid_shape: tuple[int, int],
    square_pixels: bool,
    offset_px: tuple[float, float],
    pupil: Tensor | None,
    has_orders: bool = False,
) -> Kernel:
    """Restrict `compute_angular_spectrum` to light between the panel and a centred `region`.

    The impulse response is truncated to the offsets that connect the two, which saves the rest of
    the padding. Rows whose frequency is too high to connect them are dropped. With
    `has_orders`, it restricts `compute_order_spectrum` instead.
    """
    offsets = []
    tapers = []
    grid_shape = []
    colours = bench.split_by_colour()
    response_radius = max(map(_compute_response_radius_px, colours))
    response_radius *= _ORDER_COUNT if has_orders else 1
    for panel_length, roi_length, region_length, min_length in zip(
        bench.shape, bench.roi_shape, region, min_grid_shape, strict=True
    ):
        region_margin = (region_length - roi_length + 1) // 2
        max_offset = (panel_length + roi_length + 1) // 2 - 1 + region_margin
        radius = min(max_offset, response_radius, panel_length - 1)
        offsets.append(torch.arange(-radius, radius + 1))
        # An iris gives the response a long tail, and truncating that sharply would change the gain.
        taper_px = _TAPER_PX if min(bench.irises) < 1 and radius == response_radius else 1
        tapers.append(((radius + 1 - offsets[-1].abs()) / taper_px).clamp(max=1))
        grid_shape.append(find_fast_length(max(max_offset + radius + 1, min_length)))
    grid_height, grid_width = grid_shape
    if has_orders:
        spectra = (
            compute_order_spectrum(colour, colour.wavelengths_nm[0], offset_px)
            for colour in colours
        )
        rows = (_truncate_response(x, offsets[1], tapers[1], grid_width) for x in spectra)
        kernels = [_truncate_response(x.T, offsets[0], tapers[0], grid_height).T for x in rows]
        return Kernel(torch.stack(kernels).contiguous(), grid_height)
    bandwidth = max(_compute_bandwidth(colour, int(offsets[0][-1])) for colour in colours)
    passband = torch.fft.fftfreq(grid_height).abs() <= bandwidth
    y_shift, x_shift = (
        (2j * math.pi * offset * torch.fft.fftfreq(2 * length)).exp()
        for offset, length in zip(offset_px, bench.shape, strict=True)
    )
    is_even_in_x = pupil is None and not offset_px[1]  # Half of each row then suffices.
    values = []
    for colour in colours:
        spectrum = compute_angular_spectrum(colour, colour.wavelengths_nm[0], square_pixels)
        if pupil is not None:
            frequencies = (torch.fft.fftfreq(2 * length) for length in bench.shape)
            spectrum = _mirror_spectrum(spectrum, 0)
            spectrum.mul_(make_phasor(compute_pupil_phase(pupil.cpu(), *frequencies)))
        # Shift before truncating, because the shift gives light at the band edge a long tail.
        lines = _truncate_response(spectrum.mul_(x_shift), offsets[1], tapers[1], grid_width)
        if is_even_in_x:
            lines = lines[:, : grid_width // 2 + 1]
        if pupil is None:
            lines = _mirror_spectrum(lines, 0)
        lines = lines.mul_(y_shift[:, None]).T
        lines = _truncate_response(lines, offsets[0], tapers[0], grid_height).T[passband]
        values.append(_mirror_spectrum(lines, 1) if is_even_in_x else lines)
    return Kernel(torch.stack(values).contiguous(), grid_height)


def _truncate_response(spectra: Tensor, offsets: Tensor, taper: Tensor, length: int) -> Tensor:
    """Truncate each row's impulse response to `offsets`, and return its spectrum at `length`."""
    radius = len(offsets) // 2
    result = spectra.new_empty(len(spectra), length)
    buffer = spectra.new_zeros(_BLOCK_LINES, length)
    for lines, output in zip(spectra.split(_BLOCK_LINES), result.split(_BLOCK_LINES), strict=True):
        response = torch.fft.ifft(lines)
        padded = buffer[: len(lines)]
        padded[:, : radius + 1] = response[:, : radius + 1] * taper[radius:]
        padded[:, length - radius :] = response[:, response.shape[1] - radius :] * taper[:radius]
        output.copy_(torch.fft.fft(padded, norm="forward"))
    return result
