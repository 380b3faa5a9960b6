"""Pruned FFT convolution, which skips lines that are only padding, blocked or cropped."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fft import fft, ifft

# Lines are transformed in blocks of about this many values, which stay in the CPU cache.
_BLOCK_VALUES = 2**18

# The slices of a padded line that hold, in order, the values of a compact line.
type Segments = list[slice]


class Window(NamedTuple):
    """A rectangle of the padded grid."""

    rows: slice
    columns: slice

    @classmethod
    def from_corner(cls, corner: tuple[int, int], shape: tuple[int, int]) -> Window:
        """Return the window of `shape` whose first row and column are `corner`."""
        return cls(slice(corner[0], corner[0] + shape[0]), slice(corner[1], corner[1] + shape[1]))


class Kernel(NamedTuple):
    """A transfer function that stores only its passband: the low vertical frequencies."""

    values: Tensor  # (colours, passband rows, grid columns), in FFT order, with the FFT's scale
    grid_height: int

    @property
    def passband(self) -> Segments:
        """The rows of the full spectrum that `values` covers."""
        row_count = self.values.shape[-2]
        return [
            slice(0, (row_count + 1) // 2),
            slice(self.grid_height - row_count // 2, self.grid_height),
        ]

    def apply(self, field: Tensor, source: Window, sink: Window, adjoint: bool) -> Tensor:
        """Compute `convolve_field`, without a gradient."""

        def filter_lines(lines: Tensor, block: slice) -> Tensor:
            spectrum = fft(lines)
            values = self.values[:, block]
            # s·conj(k) = conj(conj(s)·k), which works in place and avoids copying the kernel.
            if adjoint:
                spectrum.conj_physical_().mul_(values).conj_physical_()
            else:
                spectrum.mul_(values)
            return ifft(spectrum, norm="forward")

        height, width = self.grid_height, self.values.shape[-1]
        passband = self.passband
        rows = _map_lines(field.mT, height, [source.rows], lambda lines, _: fft(lines), passband)
        columns = _map_lines(rows, width, [source.columns], filter_lines, [sink.columns])
        return _map_lines(
            columns, height, passband, lambda lines, _: ifft(lines, norm="forward"), [sink.rows]
        )


class SeparableKernel(NamedTuple):
    """A transfer function that is a column times a row, which needs no two-dimensional spectrum."""

    vertical: Tensor  # the impulse response, (colours, grid rows)
    horizontal: Tensor  # (colours, grid columns)

    def apply(self, field: Tensor, source: Window, sink: Window, adjoint: bool) -> Tensor:
        """Compute `convolve_field`, without a gradient."""
        field = _convolve_lines(field, self.horizontal, source.columns, sink.columns, adjoint)
        return _convolve_lines(field, self.vertical, source.rows, sink.rows, adjoint)


def convolve_field(
    field: Tensor, kernel: Kernel | SeparableKernel, source: Window, sink: Window, adjoint: bool
) -> Tensor:
    """Pad `field` into `source`, filter by `kernel` (conjugated if `adjoint`) and crop to `sink`.

    `field` is (..., colours, rows, columns). Its gradient is the adjoint convolution.
    """
    return _Convolution.apply(field, kernel, source, sink, adjoint)


class _Convolution(torch.autograd.Function):
    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        _, kernel, source, sink, adjoint = inputs
        ctx.adjoint_arguments = kernel, sink, source, not adjoint

    @staticmethod
    def forward(
        field: Tensor, kernel: Kernel | SeparableKernel, source: Window, sink: Window, adjoint: bool
    ) -> Tensor:
        return kernel.apply(field, source, sink, adjoint)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return convolve_field(gradient, *ctx.adjoint_arguments), None, None, None, None


def _convolve_lines(
    lines: Tensor, response: Tensor, source: slice, sink: slice, adjoint: bool
) -> Tensor:
    """Convolve each line with its colour's `response`. The result is transposed."""
    transfer = fft(response, norm="forward")[:, None]
    if adjoint:
        transfer = transfer.conj_physical()

    def filter_lines(padded: Tensor, _: slice) -> Tensor:
        return ifft(fft(padded).mul_(transfer), norm="forward")

    return _map_lines(lines, response.shape[-1], [source], filter_lines, [sink])


def _map_lines(
    lines: Tensor,
    length: int,
    input_segments: Segments,
    transform: Callable[[Tensor, slice], Tensor],
    output_segments: Segments,
) -> Tensor:
    """Pad each line to `length`, `transform` it and keep `output_segments`, block by block.

    The result is transposed, so that the next call runs along the other axis.
    """
    *batch_shape, line_count, _ = lines.shape
    block_size = line_count
    if lines.device.type == "cpu":
        block_size = max(16, _BLOCK_VALUES // length // math.prod(batch_shape))
    buffer = lines.new_zeros(*batch_shape, min(block_size, line_count), length)
    input_sizes = [segment.stop - segment.start for segment in input_segments]
    output_sizes = [segment.stop - segment.start for segment in output_segments]
    result = lines.new_empty(*batch_shape, sum(output_sizes), line_count)
    for start in range(0, line_count, block_size):
        block = slice(start, start + block_size)
        padded = buffer[..., : line_count - start, :]
        inputs = lines[..., block, :].split(input_sizes, -1)
        for segment, values in zip(input_segments, inputs, strict=True):
            padded[..., segment] = values
        transformed = transform(padded, block)
        outputs = result.mT[..., block, :].split(output_sizes, -1)
        for segment, output in zip(output_segments, outputs, strict=True):
            output.copy_(transformed[..., segment])
    return result
