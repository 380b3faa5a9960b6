"""Convolutions of few channels, rewritten as wide ones that a GPU's tensor cores run well.

In the channels-last layout, neighbouring columns are adjacent in memory. Folding a group of them
into one column of more channels therefore moves no data. The kernel gains zeros, and the result is
the same; but cuDNN runs it up to ten times faster. Tensors are (batch, channels, rows, columns).
"""

import torch
from torch import Tensor
from torch.nn import functional

_TARGET_CHANNEL_COUNT = 64


def select_fold_factor(input: Tensor, channel_count: int, column_count: int) -> int | None:
    """Return how many columns of a (`channel_count`, `column_count`) feature map to fold into one.

    Returns None unless `input` is in half precision on a GPU.
    """
    if not input.is_cuda or input.dtype == torch.float32:
        return None
    factor = max(_TARGET_CHANNEL_COUNT // channel_count, 1)
    while column_count % factor:
        factor //= 2
    return factor


def fold_columns(input: Tensor, factor: int) -> Tensor:
    """Return `input` with each `factor` columns as one, of `factor` times the channels."""
    return input.permute(0, 2, 3, 1).unflatten(2, (-1, factor)).flatten(3).permute(0, 3, 1, 2)


def unfold_columns(input: Tensor, factor: int) -> Tensor:
    """Invert `fold_columns`."""
    return input.permute(0, 2, 3, 1).unflatten(3, (factor, -1)).flatten(2, 3).permute(0, 3, 1, 2)


def convolve_folded(
    input: Tensor, weight: Tensor, bias: Tensor | None, stride: int, padding: int, factor: int
) -> Tensor:
    """Return `conv2d` folded by `factor`, of an `input` that is folded by `factor` · `stride`.

    Unfolded, the output must be `stride` times narrower, and `padding` at most `stride`.
    """
    group_width = factor * stride
    # Each output column of a group reads its own group of input columns and the two beside it.
    starts = group_width - padding + stride * torch.arange(factor, device=weight.device)
    taps = torch.arange(3 * group_width, device=weight.device) - starts[:, None]
    margin = 3 * group_width
    shifted = functional.pad(weight, (margin, margin))[..., taps + margin]
    # From (out, in, row, output column, group, input column) to the channels-last layout.
    kernel = shifted.unflatten(4, (3, group_width)).permute(3, 0, 2, 4, 5, 1)
    return functional.conv2d(
        input,
        kernel.flatten(4).flatten(0, 1).permute(0, 3, 1, 2),
        None if bias is None else bias.repeat(factor),
        (stride, 1),
        (padding, 1),
    )
