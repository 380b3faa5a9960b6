"""All-in-focus evaluation on a near bench, where higher orders defocus too."""

from dataclasses import replace
from functools import reduce

import torch
from torch import Tensor
from torch.fft import fft2, ifft2
from torch.nn import functional

from phasecast.optics.bench import MAX_DEPTH_RANGE_MM, Bench
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.volume import PLANE_COUNT, Volume


class OrderFocuser:
    """A Focuser for the four sub-pixel samples together, (4, ..., colours, rows, columns).

    They interleave to a field of half the pitch, which holds up to one cycle per pixel unaliased.
    Such a field changes too quickly with depth to interpolate, so every plane is propagated.
    """

    def __init__(self, bench: Bench, device: torch.device) -> None:
        volume = Volume(bench, device)
        # The first orders spread twice as far as the panel's own band.
        wide_range_mm = min(2 * bench.depth_range_mm, MAX_DEPTH_RANGE_MM)
        self._grid = Volume(replace(bench, depth_range_mm=wide_range_mm), device)
        self.region = self._grid.shape
        fy, fx = (torch.fft.fftfreq(2 * side, 0.5, dtype=torch.float64) for side in self.region)
        self._first_transfer, self._step_transfer = (
            make_phasor(volume.compute_defocus_phase(offset, fy[:, None] ** 2 + fx**2))
            .nan_to_num(0)
            .to(device)
            for offset in (-0.5, 1 / (PLANE_COUNT - 1))
        )

    def compute_weights(self, plane_indices: Tensor) -> list[Tensor]:
        """Return the mask of each plane's pixels in the region of interest."""
        return [plane_indices == index for index in range(PLANE_COUNT)]

    def __call__(self, field: Tensor, weights: list[Tensor]) -> Tensor:
        """Map the middle plane's samples, on `region`, to the all-in-focus samples."""
        spectrum = fft2(_to_fine_grid(field))
        focused = None
        for index, mask in enumerate(weights):
            spectrum = spectrum * (self._step_transfer if index else self._first_transfer)
            plane = self._grid.crop_to_roi(_view_samples(ifft2(spectrum)))
            focused = plane if focused is None else torch.where(mask, plane, focused)
        assert focused is not None
        return _order_samples(focused)

    def adjoint(self, focused: Tensor, weights: list[Tensor]) -> Tensor:
        """Map all-in-focus samples back to the middle plane's, on `region`."""
        # The kernels are even, so conj(Aᵀ·conj(x)) avoids copying them in order to conjugate them.
        fine = _to_fine_grid(functional.pad(focused.conj_physical(), self._grid.padding))
        terms = (fft2(fine * self._to_fine_mask(mask)) for mask in reversed(weights))
        spectrum = reduce(lambda total, term: term + total * self._step_transfer, terms)
        return _order_samples(_view_samples(ifft2(spectrum * self._first_transfer))).conj_physical()

    def _to_fine_mask(self, mask: Tensor) -> Tensor:
        padded = functional.pad(mask, self._grid.padding)
        return padded.repeat_interleave(2, -1).repeat_interleave(2, -2)


def _to_fine_grid(samples: Tensor) -> Tensor:
    """Interleave (4, ..., rows, columns) to (..., 2·rows, 2·columns)."""
    top_left, bottom_left, bottom_right, top_right = samples
    top = torch.stack([top_left, top_right], -1).flatten(-2)
    bottom = torch.stack([bottom_left, bottom_right], -1).flatten(-2)
    return torch.stack([top, bottom], -2).flatten(-3, -2)


def _view_samples(fine: Tensor) -> Tensor:
    """View (..., 2·rows, 2·columns) as (2, 2, ..., rows, columns)."""
    return fine.unflatten(-1, (-1, 2)).unflatten(-3, (-1, 2)).movedim((-3, -1), (0, 1))


def _order_samples(samples: Tensor) -> Tensor:
    """Stack the result of `_view_samples` in the order of SUBPIXEL_OFFSETS_PX."""
    return torch.stack([samples[0, 0], samples[1, 0], samples[1, 1], samples[0, 1]])
