"""Forward models that sample the field four times in each pixel of the image.

A loss on the pixels' centres alone lets a solver hide speckle between them. These models return
(samples, ..., colours, rows, columns), and the mean of the samples' intensities is what a camera
records. Their vector-Jacobian products are averaged over the samples too.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial, reduce
from typing import Self, cast

import torch
from torch import Tensor
from torch.fft import fft2, ifft2
from torch.nn import functional

from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import compute_intensity, make_phasor, split_complex
from phasecast.optics.forward_model import ForwardModel, PullBack, linearise_panel
from phasecast.optics.propagation import Propagation
from phasecast.optics.stray_light import is_near_bench
from phasecast.optics.transfer_function import find_fast_length, is_nyquist_blocked
from phasecast.optics.volume import Volume, compute_centre_padding

# Ordered around the pixel, so that consecutive offsets differ along one axis.
SUBPIXEL_OFFSETS_PX = (-0.25, -0.25), (0.25, -0.25), (0.25, 0.25), (-0.25, 0.25)
_SHIFT_MARGIN_PX = 12


def average_intensity(samples: Iterable[Tensor]) -> Tensor:
    """Return the mean intensity of the fields in `samples`."""
    total: Tensor | float = 0
    sample_count = 0
    for field in samples:
        total = compute_intensity(*split_complex(field)) + total
        sample_count += 1
    return cast(Tensor, total) / sample_count


def iterate_subpixel_propagations(
    bench: Bench, device: torch.device, region: tuple[int, int] | None, has_orders: bool
) -> Iterator[Propagation]:
    """Yield the propagation to each of SUBPIXEL_OFFSETS_PX."""
    make_propagation = partial(Propagation, bench, device, region=region, has_orders=has_orders)
    propagation = make_propagation(offset_px=SUBPIXEL_OFFSETS_PX[0])
    yield propagation
    for axis, offset_px in zip((-2, -1, -2), SUBPIXEL_OFFSETS_PX[1:], strict=True):
        if has_orders or is_nyquist_blocked(bench, axis):
            propagation = propagation.mirror_offset(axis)
        else:
            propagation = make_propagation(offset_px=offset_px)
        yield propagation


@dataclass(frozen=True)
class PropagatedSamples:
    """An ideal panel with one propagation for each sample. It is exact for higher orders too."""

    propagations: Sequence[Propagation]

    @classmethod
    def from_bench(
        cls, bench: Bench, device: torch.device, region: tuple[int, int] | None = None
    ) -> Self:
        """Build the model for the four SUBPIXEL_OFFSETS_PX."""
        return cls(list(iterate_subpixel_propagations(bench, device, region, is_near_bench(bench))))

    def linearise(self, phase: Tensor) -> tuple[Tensor, PullBack]:
        """Return the samples of `phase`, and their vector-Jacobian product."""
        field, pull_back_panel = linearise_panel(phase)

        def pull_back(cotangents: Tensor) -> Tensor:
            terms = map(Propagation.adjoint, self.propagations, cotangents, strict=True)
            return pull_back_panel(reduce(Tensor.add, terms)) / len(self.propagations)

        return torch.stack([propagate(field) for propagate in self.propagations]), pull_back


@dataclass(frozen=True)
class SubframeSamples:
    """Concatenates the samples of `model` for each subframe, whose intensities the eye averages."""

    model: ForwardModel

    def linearise(self, phase: Tensor) -> tuple[Tensor, PullBack]:
        """Return the samples of `phase`, (subframes, colours, height, width), and their product."""
        samples, pull_backs = zip(*map(self.model.linearise, phase), strict=True)

        def pull_back(cotangents: Tensor) -> Tensor:
            chunks = zip(pull_backs, cotangents.chunk(len(pull_backs)), strict=True)
            return torch.stack([pull_back_subframe(x) for pull_back_subframe, x in chunks])

        return torch.cat(samples), pull_back


def compute_shift_region(bench: Bench) -> tuple[int, int]:
    """Return the region that the model inside ShiftedSamples must have."""
    if bench.depth_range_mm:
        return Volume(bench, torch.device("cpu")).shape
    rows, columns = (find_fast_length(side + 2 * _SHIFT_MARGIN_PX) for side in bench.roi_shape)
    return rows, columns


@dataclass(frozen=True)
class ShiftedSamples:
    """Interpolates the samples from one field of `model`, which must have no higher orders.

    That costs small FFTs in place of three more propagations, and suits a calibrated model too.
    """

    model: ForwardModel
    shifts: Tensor  # (samples, 1, rows, columns): their transfer functions on the model's region
    crop_padding: tuple[int, ...]

    @classmethod
    def from_model(cls, model: ForwardModel, bench: Bench, device: torch.device) -> Self:
        """Wrap `model`. The samples cover the image, or with a depth range the volume's grid."""
        region = compute_shift_region(bench)
        fy, fx = (torch.fft.fftfreq(length, device=device) for length in region)
        shifts = [2 * math.pi * (fy[:, None] * y + fx * x) for y, x in SUBPIXEL_OFFSETS_PX]
        padding = compute_centre_padding(
            region if bench.depth_range_mm else bench.roi_shape, region
        )
        return cls(model, make_phasor(torch.stack(shifts)[:, None]), padding)

    def linearise(self, phase: Tensor) -> tuple[Tensor, PullBack]:
        """Return the samples of `phase`, (colours, height, width), and their product."""
        field, pull_back_field = self.model.linearise(phase)
        # The offsets are symmetric about the centre, so conjugating the shifts reorders them.
        conjugate_shifts = self.shifts[2:], self.shifts[:2]

        def pull_back(cotangents: Tensor) -> Tensor:
            spectra = fft2(functional.pad(cotangents, self.crop_padding))
            terms = (
                x * shifts for x, shifts in zip(spectra.split(2), conjugate_shifts, strict=True)
            )
            return pull_back_field(ifft2(reduce(Tensor.add, terms).sum(0))) / len(self.shifts)

        samples = ifft2(fft2(field) * self.shifts)
        return functional.pad(samples, [-side for side in self.crop_padding]), pull_back
