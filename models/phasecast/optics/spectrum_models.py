"""Forward models whose output is the spectrum of the field in the middle of the depth range.

Defocus, a sub-pixel shift and an eye's pupil are each a factor on that spectrum.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fft import fft2, ifft2
from torch.nn import functional

from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.forward_model import ForwardModel, PullBack, linearise_panel
from phasecast.optics.subpixel_models import compute_shift_region
from phasecast.optics.transfer_function import compute_compact_kernel, find_fast_length
from phasecast.optics.volume import Padding, Volume, compute_centre_padding


class Spectrum(NamedTuple):
    """A model of the spectrum, and its grid. The field is the unnormalised inverse FFT."""

    model: ForwardModel
    shape: tuple[int, int]
    padding: Padding  # from the region of interest to the grid


def compute_grid_shape(bench: Bench) -> tuple[int, int]:
    """Return the smallest grid on which only the impulse response's faint tail wraps around."""
    colours = zip(bench.diffraction_spreads_px, bench.depth_spreads_px, bench.irises, strict=True)
    radius_px = max(
        (spread_px + depth_px / 2) * iris / 2 + (spread_px + depth_px / 2) ** 0.5
        for spread_px, depth_px, iris in colours
    )
    rows, columns = (
        find_fast_length(max(math.ceil(min((side + roi) / 2 + radius_px, side + roi)), side))
        for side, roi in zip(bench.shape, bench.roi_shape, strict=True)
    )
    return rows, columns


def build_ideal_spectrum(bench: Bench, device: torch.device) -> Spectrum:
    """Build the model of an ideal panel: one FFT, times the transfer function of `Propagation`."""
    kernel = compute_compact_kernel(
        bench, compute_shift_region(bench), bench.shape, True, (0, 0), None
    )
    colour_count, _, kernel_width = kernel.values.shape
    transfer = kernel.values.new_zeros(colour_count, kernel.grid_height, kernel_width)
    sizes = [rows.stop - rows.start for rows in kernel.passband]
    for rows, values in zip(kernel.passband, kernel.values.split(sizes, 1), strict=True):
        transfer[:, rows] = values
    shape = compute_grid_shape(bench)
    response = ifft2(transfer, norm="forward")
    for axis, length in enumerate(shape, 1):
        old_length = response.shape[axis]
        offsets = (torch.arange(old_length) + old_length // 2) % old_length - old_length // 2
        folded = response.new_zeros(*response.shape[:axis], length, *response.shape[axis + 1 :])
        response = folded.index_add_(axis, offsets % length, response)
    top, left = bench.roi_corner
    padding = left, shape[1] - left - bench.roi_width, top, shape[0] - top - bench.roi_height
    return Spectrum(_PanelSpectrum(fft2(response, norm="forward").to(device)), shape, padding)


def wrap_field_model(model: ForwardModel, bench: Bench) -> Spectrum:
    """Return the spectrum of `model`, whose region must be `compute_shift_region(bench)`."""
    region = compute_shift_region(bench)
    return Spectrum(_FieldSpectrum(model), region, compute_centre_padding(bench.roi_shape, region))


def build_periodic_spectrum(transfer: Tensor) -> Spectrum:
    """Build the model of an infinite periodic panel, from `transfer`, (colours, rows, columns)."""
    shape = transfer.shape[-2], transfer.shape[-1]
    return Spectrum(_PanelSpectrum(transfer / math.prod(shape)), shape, (0, 0, 0, 0))


@dataclass(frozen=True)
class _PanelSpectrum:
    transfer: Tensor  # (colours, grid rows, grid columns), with the FFT's scale

    def linearise(self, phase: Tensor) -> tuple[Tensor, PullBack]:
        field, pull_back_panel = linearise_panel(phase)
        height, width = phase.shape[-2:]
        rows, columns = self.transfer.shape[-2:]

        def pull_back(cotangent: Tensor) -> Tensor:
            filtered = cotangent * self.transfer.conj_physical()
            return pull_back_panel(ifft2(filtered, norm="forward")[..., :height, :width])

        padded = functional.pad(field, (0, columns - width, 0, rows - height))
        return fft2(padded).mul_(self.transfer), pull_back


@dataclass(frozen=True)
class _FieldSpectrum:
    model: ForwardModel

    def linearise(self, phase: Tensor) -> tuple[Tensor, PullBack]:
        field, pull_back = self.model.linearise(phase)
        return fft2(field, norm="forward"), lambda cotangent: pull_back(ifft2(cotangent))


class PlaneSamples:
    """A ForwardModel of several planes, each sampled once in a pixel, at its own offset.

    The phase is (subframes, colours, height, width), and the samples are (subframes, planes,
    colours, roi height, roi width). The product is averaged over the planes.
    """

    def __init__(
        self,
        spectrum: Spectrum,
        volume: Volume,
        nearness_offsets: Sequence[float],
        offsets_px: Sequence[tuple[float, float]],
    ) -> None:
        self._spectrum = spectrum
        # Defocus within a depth range is paraxial, and so a column times a row.
        factors = []
        for axis, length in enumerate(spectrum.shape):
            frequencies = torch.fft.fftfreq(length, dtype=torch.float64)
            phases = [
                volume.compute_defocus_phase(nearness_offset, frequencies**2)
                + (math.tau * offset_px[axis] * frequencies).float()
                for nearness_offset, offset_px in zip(nearness_offsets, offsets_px, strict=True)
            ]
            factors.append(make_phasor(torch.stack(phases)).to(volume.device))
        self._vertical = factors[0][..., None]
        self._horizontal = factors[1][..., None, :]

    def linearise(self, phase: Tensor) -> tuple[Tensor, PullBack]:
        """Return the samples of `phase`, and their vector-Jacobian product."""
        spectrum, pull_back_spectrum = self._spectrum.model.linearise(phase)
        padding = self._spectrum.padding
        left, right, top, bottom = padding
        rows, columns = self._spectrum.shape
        transfers = self._vertical * self._horizontal
        # A GPU is faster with all planes in one batch, and a CPU with one in cache at a time.
        chunk_size = 1 if phase.device.type == "cpu" else len(transfers)

        def pull_back(cotangents: Tensor) -> Tensor:
            adjoints = transfers.conj_physical() * (1 / len(transfers))
            terms = (
                reduce(Tensor.add, (fft2(functional.pad(chunk, padding)).mul_(adjoint)).unbind(1))
                for chunk, adjoint in zip(
                    cotangents.split(chunk_size, 1), adjoints.split(chunk_size), strict=True
                )
            )
            return pull_back_spectrum(reduce(Tensor.add_, terms))

        fields = (
            ifft2(spectrum[:, None] * transfer, norm="forward")
            for transfer in transfers.split(chunk_size)
        )
        samples = [field[..., top : rows - bottom, left : columns - right] for field in fields]
        return samples[0] if len(samples) == 1 else torch.cat(samples, 1), pull_back
