"""Simulation of the light that enters an eye's pupil. It omits higher diffraction orders."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.fft import fft2, fftfreq, ifft2
from torch.nn import functional

from phasecast.evaluation.eyebox_plot import plot_eyebox
from phasecast.evaluation.panel_fields import iterate_colour_levels, iterate_panel_fields
from phasecast.hologram import Hologram
from phasecast.io.png import encode_image_png
from phasecast.optics.aberration import VaryingAberration
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.calibrated.forward_model import compute_white_level
from phasecast.optics.calibrated.imperfections import Imperfections
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.eye import Eye, compute_pupil_scales_mm
from phasecast.optics.propagation import Propagation
from phasecast.optics.subpixel_models import SUBPIXEL_OFFSETS_PX, average_intensity
from phasecast.optics.transfer_function import find_fast_length
from phasecast.optics.volume import compute_centre_padding
from phasecast.runtime.device import Device

_MARGIN_PX = 32  # around the image, for the light that the pupil blurs into it
_MAX_SHIFT_PX = 512
_MAP_SIDE = 129


class _Beam(NamedTuple):
    """One colour's light as it leaves the panel."""

    bench: Bench
    fields: Tensor  # (subframes, 1, height, width)
    imperfections: Imperfections | None = None

    def propagate_subframes(self, distance_mm: float, region: tuple[int, int]) -> Iterator[Tensor]:
        """Yield each subframe's field in `region` at `distance_mm`, (1, rows, columns)."""
        fit = self.imperfections
        if fit:
            distance_mm += float(fit.distance_error_mm)
        propagate = Propagation(
            replace(self.bench, distance_mm=distance_mm),
            self.fields.device,
            region=region,
            pupil=fit.pupil if fit else None,
            has_orders=False,
        )
        fields = map(propagate, self.fields)
        if fit and fit.has_variation:
            roi_shape = self.bench.roi_shape
            return map(VaryingAberration.from_variation(fit.variation, region, roi_shape), fields)
        return fields


def _iterate_beams(hologram: Hologram, device: torch.device) -> Iterator[_Beam]:
    if not hologram.calibration:
        yield from (_Beam(*colour) for colour in iterate_panel_fields(hologram, device))
        return
    fits = hologram.calibration.select_fits(hologram.bench)
    for (bench, levels), fit in zip(iterate_colour_levels(hologram, device), fits, strict=True):
        imperfections = fit.imperfections.to(device)
        fields = torch.stack([imperfections.compute_panel_field(x, bench.bits) for x in levels])
        gain = (WHITE_LEVEL / compute_white_level(imperfections, bench)) ** 0.5
        yield _Beam(bench, gain * fields, imperfections)


def simulate_eye_intensities(
    hologram: Hologram, eye: Eye, sweeps_mm: Sequence[Sequence[float]], device: torch.device
) -> Iterator[Iterator[Tensor]]:
    """Yield, for each colour, an iterator over the intensity that `eye` sees at each distance."""
    scales_mm = compute_pupil_scales_mm(eye.attach_eyepiece(hologram.bench))
    colours = zip(_iterate_beams(hologram, device), scales_mm, sweeps_mm, strict=True)
    for beam, scale_mm, sweep_mm in colours:
        yield (_compute_view(beam, eye, scale_mm, distance_mm) for distance_mm in sweep_mm)


def _compute_view(beam: _Beam, eye: Eye, scale_mm: float, distance_mm: float) -> Tensor:
    """Return the intensity through the pupil of `eye`, focused at `distance_mm`."""
    bench = beam.bench
    # The view follows the ray to the pupil's centre, so that refocusing does not move it.
    centre_x, centre_y = np.divide(eye.pupil_mm, scale_mm).tolist()
    spread_px = (
        bench.wavelengths_nm[0] * (distance_mm - bench.common_distance_mm) / bench.pitch_um**2
    )
    shift_y, shift_x = np.clip(
        [centre_y * spread_px, centre_x * spread_px], -_MAX_SHIFT_PX, _MAX_SHIFT_PX
    ).tolist()
    rows, columns = (
        find_fast_length(side + 2 * (_MARGIN_PX + math.ceil(abs(shift_px))))
        for side, shift_px in zip(bench.roi_shape, (shift_y, shift_x), strict=True)
    )
    fy = fftfreq(rows, device=beam.fields.device)[:, None]
    fx = fftfreq(columns, device=beam.fields.device)
    radii_mm = scale_mm * torch.hypot(fy - centre_y, fx - centre_x)
    aperture = _make_disc(radii_mm, eye, scale_mm / min(rows, columns)).sqrt()
    filters = [
        aperture * make_phasor(math.tau * (fy * (y + shift_y) + fx * (x + shift_x)))
        for y, x in SUBPIXEL_OFFSETS_PX
    ]
    spectra = map(fft2, beam.propagate_subframes(distance_mm, (rows, columns)))
    intensity = average_intensity(ifft2(spectrum * x) for spectrum in spectra for x in filters)
    padding = compute_centre_padding(bench.roi_shape, (rows, columns))
    return functional.pad(intensity, [-side for side in padding])


def _make_disc(radii_mm: Tensor, eye: Eye, cell_mm: float) -> Tensor:
    """Return the fraction of each cell that lies in the pupil, from its distance to the centre."""
    return ((eye.pupil_diameter_mm / 2 - radii_mm) / cell_mm + 0.5).clamp(0, 1)


@dataclass(frozen=True, eq=False)
class EyeboxMap:
    """The fraction of the image's light that enters the pupil, for each position of its centre."""

    fractions: np.ndarray  # (y, x), of all colours together
    positions_mm: np.ndarray  # of the rows, and of the columns
    eye: Eye

    def to_png(self) -> bytes:
        """Plot the map in millimetres, with the outline of the eye's pupil."""
        return encode_image_png(plot_eyebox(self.fractions, self.positions_mm[-1], self.eye))


@torch.inference_mode()
def map_eyebox(hologram: Hologram, eye: Eye | None = None, device: str = "auto") -> EyeboxMap:
    """Compute where behind the eyepiece a pupil of the size of `eye` sees the hologram's image."""
    eye = eye or Eye()
    bench = eye.attach_eyepiece(hologram.bench)
    scales_mm = compute_pupil_scales_mm(bench)
    max_position_mm = (max(scales_mm) + eye.pupil_diameter_mm) / 2
    positions_mm = torch.linspace(-max_position_mm, max_position_mm, _MAP_SIDE)
    cell_mm = float(positions_mm[1] - positions_mm[0])
    powers = torch.zeros(_MAP_SIDE, _MAP_SIDE)
    beams = _iterate_beams(hologram, Device.from_name(device).torch)
    for beam, scale_mm in zip(beams, scales_mm, strict=True):
        fields = beam.propagate_subframes(beam.bench.common_distance_mm, bench.roi_shape)
        spectrum = average_intensity(map(fft2, fields))[0].cpu()
        # Each frequency's power is shared between the two nearest cells along each axis.
        rows, columns = (
            (1 - (positions_mm[:, None] - scale_mm * fftfreq(side)).abs() / cell_mm).relu()
            for side in bench.roi_shape
        )
        powers += rows @ spectrum @ columns.T
    disc = _make_disc(torch.hypot(positions_mm[:, None], positions_mm), eye, cell_mm)
    shape = (2 * _MAP_SIDE,) * 2
    collected = ifft2(fft2(powers, shape) * fft2(disc, shape)).real
    collected = collected[_MAP_SIDE // 2 :, _MAP_SIDE // 2 :][:_MAP_SIDE, :_MAP_SIDE]
    fractions = (collected / powers.sum().clamp_min(1e-20)).clamp(0, 1)
    return EyeboxMap(fractions.numpy(), positions_mm.numpy(), eye)
