"""The planes at which a solver samples the depth range, in subsets that it visits in turn."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from phasecast.optics.bench import Bench
from phasecast.optics.incoherent_stack import MAX_FOCUS_INDEX
from phasecast.optics.spectrum_models import PlaneSamples, Spectrum
from phasecast.optics.subpixel_models import SUBPIXEL_OFFSETS_PX
from phasecast.optics.volume import Volume, compute_max_frequency

MAX_PLANE_COUNT = 32

_SUBSET_SIZE = 4
_OFFSET_ORDER = 0, 2, 1, 3  # of SUBPIXEL_OFFSETS_PX: each pair is diagonally opposite


class PlaneSubsets:
    """Evenly spaced planes, at `oversampling` times the intensity's Nyquist rate along the axis.

    Each plane has one sample in a pixel, and its neighbour the opposite one. That suffices, since
    the finest speckle varies slowly along the axis. With no depth range, all planes coincide.
    """

    def __init__(self, bench: Bench, device: torch.device, oversampling: float) -> None:
        self._volume = Volume(bench, device)
        if bench.depth_range_mm:
            nyquist_rate = max(
                colour.depth_spreads_px[0] * compute_max_frequency(colour) ** 2
                for colour in bench.split_by_colour()
            )
            plane_count = min(oversampling * nyquist_rate + 1, MAX_PLANE_COUNT)
            planes = torch.arange(math.ceil(plane_count / _SUBSET_SIZE) * _SUBSET_SIZE)
            planes = planes.view(_SUBSET_SIZE, -1).T
            planes = torch.cat([planes[::2], planes[1::2]])  # Consecutive subsets are far apart.
            nearness = planes / planes.max()
        else:
            planes = torch.arange(len(_OFFSET_ORDER)).view(2, 2)
            nearness = torch.full(planes.shape, 0.5)
        offsets_px = torch.tensor([SUBPIXEL_OFFSETS_PX[index] for index in _OFFSET_ORDER])
        offsets_px = offsets_px[planes % len(offsets_px)]
        self._subsets = list(zip((nearness - 0.5).tolist(), offsets_px.tolist(), strict=True))
        self._offsets_px = offsets_px.flatten(0, 1).to(device)
        # The nearest at which `IncoherentStack` renders.
        self.focus_indices = (nearness.flatten() * MAX_FOCUS_INDEX).round().long().to(device)

    def build_models(self, spectrum: Spectrum) -> list[PlaneSamples]:
        """Build the model of each subset."""
        return [PlaneSamples(spectrum, self._volume, *subset) for subset in self._subsets]

    def compute_amplitudes(self, intensity: Tensor) -> tuple[Tensor, ...]:
        """Return each subset's amplitude at its samples, for the pixels' mean `intensity`.

        `intensity` is (colours, rows, columns), or has one such image for each of `focus_indices`.
        A quarter of a pixel from the centre, the curvature's term cancels the pixel's blur.
        """
        for axis, padding in ((-2, (0, 0, 2, 2)), (-1, (2, 2, 0, 0))):
            padded = functional.pad(intensity, padding, "replicate")
            taps = [padded.narrow(axis, start, intensity.shape[axis]) for start in range(5)]
            slope = 0.8 * (taps[3] - taps[1]) - 0.2 * (taps[4] - taps[0])
            intensity = intensity + self._offsets_px[:, axis, None, None, None] * slope
        return intensity.clamp_min(0).sqrt().chunk(len(self._subsets))
