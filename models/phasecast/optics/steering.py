"""Steering of a smooth-phase hologram's light to the eye's pupil."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from phasecast.optics.bench import Bench
from phasecast.optics.eye import compute_pupil_scales_mm

_MAX_IRIS_FRACTION = 0.8  # of its radius. Beyond it, the iris would cut the image's detail.
# From this diffraction spread on, the tilt is rounded so that the image moves by whole pixels.
_MIN_ROUNDED_SPREAD_PX = 100


class Steering(NamedTuple):
    """A tilt of the light, and the shift of the hologram that keeps the image in position."""

    ramp: Tensor  # radians, (colours, height, width)
    shifts_px: Tensor  # of the image, from the ramp: (colours, 2), x and y

    def shift_planes(self, planes: Tensor, direction: int) -> Tensor:
        """Roll `planes`, (..., colours, height, width), by `direction` times `shifts_px`."""
        for axis, shifts_px in zip((-1, -2), self.shifts_px.unbind(1), strict=True):
            length = planes.shape[axis]
            indices = torch.arange(length, device=planes.device) - direction * shifts_px[:, None]
            indices = (indices % length).unsqueeze(-3 - axis)
            planes = planes.gather(axis, indices.expand(planes.shape))
        return planes


class PupilSteerer:
    """Computes the Steering for a pupil position, without waiting for the device."""

    def __init__(self, bench: Bench, device: torch.device) -> None:
        colours = zip(bench.wavelengths_nm, bench.distances_mm, strict=True)
        self._scales_mm, self._spreads_px, self._max_frequencies = (
            torch.tensor(values, dtype=torch.float32, device=device)[:, None]
            for values in (
                compute_pupil_scales_mm(bench),
                [nm * distance_mm / bench.pitch_um**2 for nm, distance_mm in colours],
                [_MAX_IRIS_FRACTION * iris / 2 for iris in bench.irises],
            )
        )
        self._rows, self._columns = (torch.arange(side, device=device) for side in bench.shape)

    def __call__(self, pupil_mm: Tensor) -> Steering:
        """Steer to `pupil_mm`, x and y, or to the nearest position that the iris allows."""
        frequencies = pupil_mm / self._scales_mm
        radii = frequencies.square().sum(1, keepdim=True).sqrt()
        frequencies = frequencies * (self._max_frequencies / radii.maximum(self._max_frequencies))
        shifts_px = (frequencies * self._spreads_px).round()
        is_rounded = self._spreads_px.abs() >= _MIN_ROUNDED_SPREAD_PX
        fx, fy = torch.where(is_rounded, shifts_px / self._spreads_px, frequencies).split(1, 1)
        turns = (fy * self._rows).frac()[:, :, None] + (fx * self._columns).frac()[:, None]
        return Steering(math.tau * turns, shifts_px.long())
