"""The ONNX DFT operator, on torch's FFT."""

from collections.abc import Sequence

import torch
from torch import Tensor


def compute_dft(
    signal: Tensor,
    lengths: Sequence[int | None],
    axes: Sequence[int],
    *,
    is_inverse: bool,
    is_onesided: bool,
) -> Tensor:
    """Transform `signal` along each of `axes`, cropped or zero-padded to that axis's length.

    The last axis of `signal` has size 1 for real values, or 2 for real and imaginary parts, and a
    negative axis counts it. The result has the same dtype and layout. A one-sided transform has
    one axis; if it is inverse, its result is real and its length is that of the result.
    """
    _check_operands(signal.shape, lengths, axes)
    is_complex = signal.shape[-1] == 2
    if is_onesided and is_complex != is_inverse:
        raise ValueError(
            f"A DFT with onesided=1 and inverse={is_inverse:d} needs a "
            f"{'complex' if is_inverse else 'real'} input, but its shape is {tuple(signal.shape)}."
        )
    # Half-precision FFTs exist only on CUDA, and only for powers of two.
    values = signal.to(torch.promote_types(signal.dtype, torch.float32))
    if is_complex:
        values = torch.view_as_complex(values.contiguous().view(-1, 2))
    values = values.reshape(signal.shape[:-1])
    axes = [axis % signal.ndim for axis in axes]
    if is_onesided:
        values = (torch.fft.irfft if is_inverse else torch.fft.rfft)(values, lengths[0], axes[0])
    else:
        transform = torch.fft.ifftn if is_inverse else torch.fft.fftn
        sizes = [length or -1 for length in lengths]  # -1 keeps the size of the axis.
        if len(set(axes)) == len(axes):
            values = transform(values, sizes, axes)
        else:
            for size, axis in zip(sizes, axes, strict=True):
                values = transform(values, [size], [axis])
    parts = torch.view_as_real(values.resolve_conj()) if values.is_complex() else values[..., None]
    return parts.to(signal.dtype)


def _check_operands(shape: torch.Size, lengths: Sequence[int | None], axes: Sequence[int]) -> None:
    rank = len(shape)
    if rank < 2 or shape[-1] not in (1, 2):
        raise ValueError(
            f"The input of a DFT has shape {tuple(shape)}. It needs at least 2 axes, and the last "
            "must have size 1 or 2."
        )
    for length, axis in zip(lengths, axes, strict=True):
        if not -rank <= axis < rank - 1 or axis == -1:
            raise ValueError(f"The axis of a DFT is {axis}. Use {-rank} to -2, or 0 to {rank - 2}.")
        if length is not None and length < 1:
            raise ValueError(f"The dft_length of a DFT is {length}. It must be positive.")
