"""Filters for the frequencies that a finite panel delivers at half contrast.

A sinusoid in the image is two plane waves, one on each side of the beam's direction. Near the
image's edge, one of these sidebands would have to come from outside the panel, so the sinusoid has
half its contrast. The closer to the edge, the lower the frequencies that are affected.
"""

import torch
from torch import Tensor
from torch.nn import functional

_BLOCK_PX = 64
_RADIUS_PX = 64


def make_low_pass(cutoff: Tensor, span_px: Tensor) -> Tensor:
    """Build a low-pass filter whose `cutoff`, in cycles per pixel, varies along the axis.

    `span_px` is the sigma of its Gaussian window. Both arguments are (colours, length). Returns the
    blocks of a banded matrix: (colours, blocks, block size, block size + 2·radius).
    """
    colour_count, length = cutoff.shape
    cutoff, span_px = (
        functional.pad(value, (0, -length % _BLOCK_PX), "replicate")[..., None]
        for value in (cutoff, span_px)
    )
    offsets = torch.arange(-_RADIUS_PX, _RADIUS_PX + 1, device=cutoff.device)
    taps = (2 * cutoff * offsets).sinc() * (-((offsets / span_px) ** 2) / 2).exp()
    taps = (taps / taps.sum(-1, keepdim=True)).view(colour_count, -1, _BLOCK_PX, len(offsets))
    # Reshaping the padded rows one value shorter shifts each row one step along the band.
    banded = functional.pad(taps, (0, _BLOCK_PX)).flatten(-2)[..., :-_BLOCK_PX]
    return banded.unflatten(-1, (_BLOCK_PX, -1)).contiguous()


def apply_high_pass(plane: Tensor, y_filter: Tensor, x_filter: Tensor) -> Tensor:
    """Return `plane`, (colours, height, width), minus its `make_low_pass` filtering in y and x."""
    height, width = plane.shape[-2:]
    span = _BLOCK_PX + 2 * _RADIUS_PX
    padding = (
        _RADIUS_PX,
        _RADIUS_PX + -width % _BLOCK_PX,
        _RADIUS_PX,
        _RADIUS_PX + -height % _BLOCK_PX,
    )
    filtered = functional.pad(plane.to(y_filter.dtype), padding, "replicate")
    filtered = (y_filter @ filtered.unfold(1, span, _BLOCK_PX).mT).flatten(1, 2)[:, :height]
    blocks = filtered.unfold(2, span, _BLOCK_PX).transpose(1, 2) @ x_filter.mT
    return plane - blocks.transpose(1, 2).flatten(2)[..., :width].float()
