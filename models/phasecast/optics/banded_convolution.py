"""Propagation over a short distance as banded matrix products, for a GPU's tensor cores.

Between two planes of a volume, light spreads by only tens of pixels. Each block of output rows then
depends on one window of input rows, through a small matrix that all blocks share.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from phasecast.optics.fft_convolution import Kernel
from phasecast.optics.separable import (
    factorise_kernel,
    make_left_matrix,
    to_complex_field,
    to_real_planes,
)

_BLOCK_PX = 64
_MAX_SEPARABLE_ERROR = 1e-4  # A frame applies up to 16 of these in a row.
_MAX_TAIL_POWER = 1e-3  # the fraction of the impulse response that may be tapered or dropped
_TAPER_PX = 8
_MAX_RADIUS_PX = 128


@dataclass(frozen=True)
class BandedConvolution:
    """A separable circular convolution with a short impulse response, in half precision."""

    # Down the columns, then along the rows: (colours, 1, 2 · block, 2 · (block + 2 · radius)).
    matrices: tuple[Tensor, Tensor]

    @classmethod
    def from_transfer(cls, transfer: Tensor) -> Self | None:
        """Approximate a (colours, rows, columns) `transfer`, which includes the FFT's scale.

        Returns None if it is not separable, or if its impulse response is too long.
        """
        *responses, error = factorise_kernel(Kernel(transfer, transfer.shape[-2]))
        vertical, horizontal = (_make_block_matrix(response) for response in responses)
        if error > _MAX_SEPARABLE_ERROR or vertical is None or horizontal is None:
            return None
        return cls((vertical, horizontal))

    def apply(self, field: Tensor) -> Tensor:
        """Filter a complex64 `field`, (colours, rows, columns), of amplitude near 1."""
        planes = to_real_planes(field, torch.float16)
        for matrix in self.matrices:
            planes = _convolve_rows(planes, matrix).transpose(-3, -1)
        return to_complex_field(planes)


def _make_block_matrix(response: Tensor) -> Tensor | None:
    """Return the matrix of a circular impulse `response`, (colours, length), if it is short."""
    length = response.shape[-1]
    indices = torch.arange(length, device=response.device)
    distances = torch.minimum(indices, length - indices)
    power = response.abs().square()
    for radius in range(2 * _TAPER_PX, min(_MAX_RADIUS_PX, length // 4) + 1, _TAPER_PX):
        tail_power = (power * (distances > radius - _TAPER_PX)).sum(-1) / power.sum(-1)
        if tail_power.max() <= _MAX_TAIL_POWER:
            break
    else:
        return None
    offsets = torch.arange(-radius, radius + 1, device=response.device)
    # The tail alternates in sign, so a sharp cut would change the gain of low frequencies.
    taps = response[:, offsets] * ((radius + 1 - offsets.abs()) / _TAPER_PX).clamp(max=1)
    window_px = _BLOCK_PX + 2 * radius
    padded = response.new_zeros(len(response), 2 * window_px)
    padded[:, offsets] = taps
    matrix = make_left_matrix(padded, slice(-radius, _BLOCK_PX + radius), slice(0, _BLOCK_PX))
    return matrix[:, None]


def _convolve_rows(planes: Tensor, matrix: Tensor) -> Tensor:
    """Filter (colours, rows, real and imaginary, columns) down its columns."""
    row_count = planes.shape[1]
    window_px = matrix.shape[-1] // 2
    radius = (window_px - _BLOCK_PX) // 2
    starts = torch.arange(0, row_count, _BLOCK_PX, device=planes.device) + (row_count - radius)
    rows = (starts[:, None] + torch.arange(window_px, device=planes.device)) % row_count
    blocks = matrix @ planes[:, rows].flatten(2, 3)
    return blocks.unflatten(2, (_BLOCK_PX, 2)).flatten(1, 2)[:, :row_count]
