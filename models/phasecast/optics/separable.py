"""Convolution as two matrix products, which a GPU's tensor cores run faster than its FFTs.

In the paraxial limit and with no iris, a transfer function is a row times a column. Each factor
is then a Toeplitz matrix along its axis, with no padding and no transposes.
"""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from phasecast.optics.bench import Bench
from phasecast.optics.fft_convolution import Kernel, Window

# The errors at which the approximation costs about 0.05 dB. A smooth field has little light at
# the steep angles where the error lies; a method that iterates on the panel's phase has much more.
SMOOTH_FIELD_TOLERANCE = 2e-2
PHASE_ONLY_TOLERANCE = 2e-3
# The products' work grows with the cube of the panel's side, and their memory with its square.
_MAX_HEIGHT_PLUS_WIDTH = 8192
# The error is weighted by a spectrum that falls off from this frequency, in cycles per pixel.
_KNEE_FREQUENCY = 0.1


def is_separable_candidate(bench: Bench) -> bool:
    """Whether to try `factorise_kernel`. A round iris costs decibels, even at a small error."""
    return min(bench.irises) == 1 and sum(bench.shape) <= _MAX_HEIGHT_PLUS_WIDTH


def factorise_kernel(kernel: Kernel) -> tuple[Tensor, Tensor, float]:
    """Approximate `kernel` by an outer product that is exact along both frequency axes.

    Returns the impulse responses down the columns, (colours, grid rows), and along the rows,
    (colours, grid columns), and the weighted relative mean square error, averaged over the colours.
    """
    values = kernel.values
    vertical = values[:, :, 0] * values.shape[-1]
    horizontal = values[:, 0] / vertical[:, :1]
    passband_rows = torch.cat(
        [torch.arange(segment.start, segment.stop) for segment in kernel.passband]
    )
    fy = torch.fft.fftfreq(kernel.grid_height)[passband_rows, None]
    fx = torch.fft.fftfreq(values.shape[-1])
    weight = (1 / (1 + (fy**2 + fx**2) / _KNEE_FREQUENCY**2) ** 2).to(values.device)
    residual = values - vertical[:, :, None] * horizontal[:, None]
    error, power = ((x.abs().square() * weight).sum((1, 2)) for x in (residual, values))
    padded = vertical.new_zeros(len(values), kernel.grid_height)
    padded[:, passband_rows] = vertical
    vertical, horizontal = (torch.fft.ifft(x, norm="forward") for x in (padded, horizontal))
    return vertical, horizontal, float((error / power).mean())


@dataclass(frozen=True)
class SeparableConvolution:
    """A convolution from one window of the grid to another, on real planes in half precision.

    A field is laid out as (colours, rows, real and imaginary, columns), so that both products read
    it in place.
    """

    left: Tensor  # (colours, 2 · sink rows, 2 · source rows)
    right: Tensor  # (colours, 2 · source columns, 2 · sink columns)

    @classmethod
    def from_responses(
        cls, vertical: Tensor, horizontal: Tensor, source: Window, sink: Window
    ) -> Self:
        """Build the matrices from the impulse responses that `factorise_kernel` returns."""
        left = make_left_matrix(vertical, source.rows, sink.rows)
        right = _make_toeplitz(horizontal, source.columns, sink.columns).permute(0, 2, 4, 1, 3)
        return cls(left, right.flatten(3).flatten(1, 2))

    def apply(self, field: Tensor, adjoint: bool) -> Tensor:
        """Filter a complex64 `field`, (..., colours, rows, columns), of amplitude near 1."""
        left, right = (self.left.mT, self.right.mT) if adjoint else (self.left, self.right)
        planes = to_real_planes(field, left.dtype)
        planes = (left @ planes.flatten(-3, -2)).unflatten(-2, (-1, 2))
        planes = (planes.flatten(-2) @ right).unflatten(-1, (2, -1))
        return to_complex_field(planes)


def to_real_planes(field: Tensor, dtype: torch.dtype) -> Tensor:
    """Return a complex `field` as (..., rows, real and imaginary, columns) in `dtype`."""
    return torch.stack([field.real.to(dtype), field.imag.to(dtype)], -2)


def to_complex_field(planes: Tensor) -> Tensor:
    """Invert `to_real_planes`, as complex64."""
    return torch.complex(planes[..., 0, :].float(), planes[..., 1, :].float())


def make_left_matrix(response: Tensor, source: slice, sink: slice) -> Tensor:
    """Return the matrix that filters real planes down columns: (colours, 2 · sink, 2 · source)."""
    return _make_toeplitz(response, source, sink).permute(0, 3, 1, 4, 2).flatten(3).flatten(1, 2)


def _make_toeplitz(response: Tensor, source: slice, sink: slice) -> Tensor:
    """Return the real form of a complex Toeplitz matrix: (colours, 2, 2, sink, source)."""
    outputs, inputs = (
        torch.arange(x.start, x.stop, device=response.device) for x in (sink, source)
    )
    offsets = (outputs[:, None] - inputs) % response.shape[-1]
    real, imag = response.real, response.imag
    rotation = torch.stack([real, -imag, imag, real], 1).unflatten(1, (2, 2))
    return rotation.half()[..., offsets]
