"""The image through each cell of a grid across the iris: the views of a light field."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fft import fft2, ifft2
from torch.nn import functional

from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.forward_model import PullBack
from phasecast.optics.pupil_equaliser import compute_passband
from phasecast.optics.spectrum_models import Spectrum
from phasecast.optics.transfer_function import find_fast_length


class _Axis(NamedTuple):
    view_indices: Tensor  # (cells,)
    bins: Tensor  # (cells, bins in a cell): indices into the spectrum
    window: Tensor  # complex, as `bins`: 0 beyond the cell, and else a shift to the sample's centre
    frequencies: Tensor  # as `bins`, in cycles per pixel
    sample_count: int


class ViewSamples:
    """A ForwardModel of one colour's views, each on a coarse grid that just resolves its intensity.

    The `grid` of rows and columns spans ±`max_frequency`, in cycles per pixel, and its outer views
    repeat to the edge of the iris. The phase is (subframes, 1, height, width), and the samples are
    (subframes, cell rows, cell columns, 1, rows, columns).
    """

    def __init__(
        self,
        spectrum: Spectrum,
        bench: Bench,
        grid: tuple[int, int],
        max_frequency: float,
        device: torch.device,
    ) -> None:
        self._spectrum = spectrum
        # Steeper light would come from beyond the panel's edge.
        radius = (
            min(bench.common_iris, min(bench.shape) / max(*bench.diffraction_spreads_px, 1)) / 2
        )
        self._rows, self._columns = (
            _divide_axis(length, view_count, max_frequency, radius, device)
            for length, view_count in zip(spectrum.shape, grid, strict=True)
        )
        fy = self._rows.frequencies[:, None, None, :, None]
        fx = self._columns.frequencies[:, None, None]
        window = self._rows.window[:, None, None, :, None] * self._columns.window[:, None, None]
        power = (window * compute_passband(bench, fy, fx)).abs().square().sum((-2, -1), True)
        # The brightest cell's samples have the intensity of the whole image.
        self._window = window * (power.sum() / power.max()).sqrt()
        self._relative_power = power / power.max()

    def resample_views(self, intensity: Tensor) -> tuple[Tensor, Tensor]:
        """Return each cell's target intensity and its weight, which is 0 outside the image.

        `intensity` is (view rows, view columns, roi height, roi width).
        """
        shape = self._rows.sample_count, self._columns.sample_count
        padding = self._spectrum.padding
        mask = functional.pad(torch.ones_like(intensity[:1, :1]), padding)
        weight = functional.adaptive_avg_pool2d(mask, shape)[0, 0]
        views = torch.cat(
            [
                functional.interpolate(
                    functional.pad(row, padding, "replicate"),
                    shape,
                    mode="bilinear",
                    antialias=True,
                )
                for row in intensity.split(1)
            ]
        )
        cells = views[self._rows.view_indices][:, self._columns.view_indices, None]
        return cells * self._relative_power, weight

    def linearise(self, phase: Tensor) -> tuple[Tensor, PullBack]:
        """Return the samples of `phase`, and their vector-Jacobian product."""
        spectrum, pull_back_spectrum = self._spectrum.model.linearise(phase)
        rows = self._rows.bins[:, None, None, :, None]
        indices = (rows * spectrum.shape[-1] + self._columns.bins[:, None, None]).flatten()
        bin_rows, bin_columns = self._window.shape[-2:]
        shape = self._rows.sample_count, self._columns.sample_count

        def pull_back(cotangents: Tensor) -> Tensor:
            cells = fft2(cotangents)[..., :bin_rows, :bin_columns] * self._window.conj()
            total = torch.zeros_like(spectrum).flatten(1).index_add_(1, indices, cells.flatten(1))
            return pull_back_spectrum(total.view(spectrum.shape))

        cells = spectrum.flatten(1).index_select(1, indices).unflatten(1, self._window.shape)
        return ifft2(cells * self._window, shape, norm="forward"), pull_back


def _divide_axis(
    length: int, view_count: int, max_frequency: float, radius: float, device: torch.device
) -> _Axis:
    """Divide the frequencies within ±`radius` of a spectrum of `length` into cells."""
    pitch = 2 * max_frequency / view_count
    extra_count = max(math.ceil((radius - max_frequency) / pitch), 0)
    cells = torch.arange(-extra_count, view_count + extra_count + 1)
    edges = ((cells * pitch - max_frequency).clamp(-radius, radius) * length).round().long()
    bin_count = max(int(edges.diff().max()), 1)
    sample_count = min(find_fast_length(2 * bin_count), length)
    bins = edges[:-1, None] + torch.arange(bin_count)
    shift_px = (length / sample_count - 1) / 2
    window = make_phasor(math.tau * shift_px * bins / length) * (bins < edges[1:, None])
    tensors = cells[:-1].clamp(0, view_count - 1), bins % length, window, bins / length
    view_indices, bins, window, frequencies = (tensor.to(device) for tensor in tensors)
    return _Axis(view_indices, bins, window, frequencies, sample_count)
