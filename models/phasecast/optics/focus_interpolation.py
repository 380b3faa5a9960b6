"""All-in-focus evaluation of a field: each pixel in its own plane of the volume."""

from dataclasses import dataclass
from functools import reduce
from typing import Protocol

import torch
from torch import Tensor
from torch.fft import fft2, ifft2
from torch.nn import functional

from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.forward_model import ForwardModel, PullBack
from phasecast.optics.volume import PLANE_COUNT, Volume, compute_max_frequency

# The error is weighted by a spectrum that falls off from this frequency, in cycles per pixel.
_KNEE_FREQUENCY = 0.1


class Focuser(Protocol):
    """A linear map from a field in the volume's middle plane to the all-in-focus field."""

    def compute_weights(self, plane_indices: Tensor) -> list[Tensor]:
        """Return the weights for a scene whose pixels lie in `plane_indices`."""

    def __call__(self, field: Tensor, weights: list[Tensor]) -> Tensor:
        """Apply the map."""

    def adjoint(self, focused: Tensor, weights: list[Tensor]) -> Tensor:
        """Apply its adjoint."""


class FocusInterpolator:
    """Interpolates all planes of a volume from a few: a band-limited field varies slowly in depth.

    It uses the fewest planes whose mean square error is under `tolerance`. That count depends on
    the bench, and not on the scene.
    """

    def __init__(self, volume: Volume, tolerance: float) -> None:
        self._volume = volume
        for plane_count in range(2, PLANE_COUNT + 1):
            span, weight_table, error = _fit_interpolation(volume, plane_count)
            if error < tolerance:
                break
        self._weight_table = weight_table.to(volume.device, torch.complex64)
        self._first_transfer = volume.make_transfer(-span / 2)
        self._step_transfer = volume.make_transfer(span / (plane_count - 1))

    def compute_weights(self, plane_indices: Tensor) -> list[Tensor]:
        """Return each computed plane's weights, (colours, roi height, roi width).

        `plane_indices` gives the plane of each pixel in the region of interest.
        """
        indices = plane_indices.flatten().long().expand(len(self._first_transfer), -1)
        return [
            table.gather(1, indices).unflatten(1, plane_indices.shape[-2:])
            for table in self._weight_table
        ]

    def __call__(self, field: Tensor, weights: list[Tensor]) -> Tensor:
        """Map the middle plane's `field`, on the padded grid, to the all-in-focus region."""
        spectrum = fft2(field).mul_(self._first_transfer)
        focused = self._volume.crop_to_roi(ifft2(spectrum)) * weights[0]
        for weight in weights[1:]:
            focused.addcmul_(
                self._volume.crop_to_roi(ifft2(spectrum.mul_(self._step_transfer))), weight
            )
        return focused

    def adjoint(self, focused: Tensor, weights: list[Tensor]) -> Tensor:
        """Map an all-in-focus field back to the middle plane, on the padded grid."""
        # The kernels are even, so conj(Aᵀ·conj(x)) avoids copying them in order to conjugate them.
        focused = focused.conj_physical()
        padding = self._volume.padding
        terms = (fft2(functional.pad(focused * weight, padding)) for weight in reversed(weights))
        spectrum = reduce(lambda total, term: term.addcmul_(total, self._step_transfer), terms)
        return ifft2(spectrum * self._first_transfer).conj_physical()


def _fit_interpolation(volume: Volume, plane_count: int) -> tuple[float, Tensor, float]:
    """Fit the volume's planes from `plane_count` evenly spaced ones, by ridge regression.

    Returns their span in nearness, the weights, (plane_count, colours, PLANE_COUNT), and the error.
    """
    span = 1 if plane_count == PLANE_COUNT else 1 - 0.5 / plane_count
    corner_factor = 2 if max(volume.bench.irises) == 1 else 1
    max_frequency_squared = corner_factor * compute_max_frequency(volume.bench) ** 2
    frequency_squared = torch.linspace(0, max_frequency_squared, 1024).double()
    weight = 1 / (1 + frequency_squared / _KNEE_FREQUENCY**2)
    weight[0] *= 30  # An image's mean holds most of its power, and must not change with depth.

    def compute_spectra(count: int, span: float) -> Tensor:
        offsets = span * torch.linspace(-0.5, 0.5, count, dtype=torch.float64)
        phase = volume.compute_defocus_phase(offsets, frequency_squared[:, None])
        return make_phasor(phase.double()) * weight[:, None]

    basis = compute_spectra(plane_count, span)
    target = compute_spectra(PLANE_COUNT, 1)
    ridge = 1e-6 * weight.square().sum() * torch.eye(plane_count)
    table = torch.linalg.solve(basis.mH @ basis + ridge, basis.mH @ target)
    errors = (basis @ table - target).abs().square().sum(1).mean(1) / weight[1:].square().sum()
    return span, table.transpose(0, 1).contiguous(), float(errors.max())


@dataclass(frozen=True)
class FocusedModel:
    """A ForwardModel whose output is all in focus for one scene.

    The region of `model` must be the volume's padded grid.
    """

    model: ForwardModel
    interpolator: Focuser
    weights: list[Tensor]

    def linearise(self, phase: Tensor) -> tuple[Tensor, PullBack]:
        """Return the all-in-focus field of `phase`, and its vector-Jacobian product."""
        field, pull_back = self.model.linearise(phase)
        return (
            self.interpolator(field, self.weights),
            lambda cotangent: pull_back(self.interpolator.adjoint(cotangent, self.weights)),
        )
