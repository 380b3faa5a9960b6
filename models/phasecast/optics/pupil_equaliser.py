"""A regulariser that keeps a solver's light spread across the iris.

A narrower beam has coarser speckle, which is easier to cancel, so an image loss alone darkens the
rim of the eyebox.
"""

import math

import torch
from torch import Tensor

from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import compute_intensity
from phasecast.optics.forward_model import PullBack
from phasecast.optics.spectrum_models import Spectrum
from phasecast.optics.volume import compute_max_frequency

_CELL_COUNT = 24  # along each axis of the spectrum
# A cell's power is free between these multiples of its share under a random phase.
_POWER_LIMITS = 0.4, 1.4
_STRENGTH = 2.0


def equalise_pupil(spectrum: Spectrum, bench: Bench, device: torch.device) -> Spectrum:
    """Return `spectrum` with a product that also moves each cell's power towards the limits."""
    return spectrum._replace(model=_EqualisedModel(spectrum, bench, device))


class _EqualisedModel:
    def __init__(self, spectrum: Spectrum, bench: Bench, device: torch.device) -> None:
        self._model = spectrum.model
        fy, fx = (torch.fft.fftfreq(length) for length in spectrum.shape)
        # Each is (cells, length), and is 1 in the cell.
        vertical, horizontal = (
            (
                (axis * _CELL_COUNT).round() % _CELL_COUNT == torch.arange(_CELL_COUNT)[:, None]
            ).float()
            for axis in (fy, fx)
        )
        passbands = [
            compute_passband(colour, fy[:, None], fx) for colour in bench.split_by_colour()
        ]
        power = vertical @ torch.stack(passbands).square() @ horizontal.T
        self._shares = (power / power.sum((-2, -1), keepdim=True)).to(device)
        self._vertical = vertical.to(device)
        self._horizontal = horizontal.to(device)
        self._scale = _STRENGTH * math.prod(spectrum.shape)

    def linearise(self, phase: Tensor) -> tuple[Tensor, PullBack]:
        """Return the spectrum of `phase`, (subframes, colours, height, width), and its product."""
        spectrum, pull_back = self._model.linearise(phase)
        power = compute_intensity(spectrum.real, spectrum.imag).sum(0)
        power = self._vertical @ power @ self._horizontal.T
        expected = self._shares * power.sum((-2, -1), keepdim=True)
        limited = power.clamp(_POWER_LIMITS[0] * expected, _POWER_LIMITS[1] * expected)
        gain = ((limited / (power + 1e-20)).sqrt() - 1).clamp(max=1) * self._scale
        gain = self._vertical.T @ gain @ self._horizontal
        return spectrum, lambda cotangent: pull_back(cotangent + spectrum * gain)


def compute_passband(bench: Bench, fy: Tensor, fx: Tensor) -> Tensor:
    """Return the amplitude with which one colour's frequencies, in cycles per pixel, pass."""
    is_passed = torch.maximum(fy.abs(), fx.abs()) <= compute_max_frequency(bench)
    if bench.common_iris < 1:
        is_passed = is_passed & (torch.hypot(fy, fx) <= bench.common_iris / 2)
    return is_passed * fy.sinc() * fx.sinc()
