"""The decoder architecture of every design: a bank of linear filters, and then a U-Net."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2

from phasecast.lenses.psf import roll_to_origin
from phasecast.optics.transfer_function import find_fast_length

TILE_PX = 128  # the side of the periodic training images, and of the filters
SIZE_MULTIPLE = 8  # The U-Net's input sides must be divisible by this.

_BLOCK_PX = 1100


def apply_filters(captures: Tensor, filters: Tensor) -> Tensor:
    """Append the filters' outputs as channels to periodic `captures`, (count, 3, rows, columns)."""
    spectra = rfft2(captures)
    outputs = sum(filters[:, colour] * spectra[:, colour, None] for colour in range(3))
    return torch.cat([captures, irfft2(outputs, captures.shape[-2:])], 1)


def convert_to_kernels(filters: Tensor) -> Tensor:
    """Convert frequency-domain `filters` to spatial kernels with a centred origin."""
    return torch.fft.fftshift(irfft2(filters), (-2, -1))


def decode_in_blocks(
    captures: Tensor, kernels: Tensor, network: Callable[[Tensor], Tensor]
) -> Tensor:
    """Decode `captures` of any size, block by block, padding their edges by reflection."""
    margin = TILE_PX // 2
    shape = captures.shape[-2:]
    strides = []
    for side in shape:
        block_count = -(-side // _BLOCK_PX)
        strides.append(-(-side // block_count // SIZE_MULTIPLE) * SIZE_MULTIPLE)
    rows, columns = (find_fast_length(step + 2 * margin) for step in strides)
    # Veiling glare is proportional to the whole image's mean. Its correction is an outlier at a
    # filter's zero frequency, and must apply to that mean instead of a block's.
    responses = rfft2(roll_to_origin(kernels, (TILE_PX, TILE_PX))).real
    veil_gain = responses[..., 0, 0] - (responses[..., 0, 1] + responses[..., 1, 0]) / 2
    kernels = kernels - veil_gain[..., None, None] / TILE_PX**2
    veil_offsets = (captures.mean((2, 3))[:, None] * veil_gain).sum(2)[..., None, None]
    filters = rfft2(roll_to_origin(kernels, (rows, columns)))
    strips = []
    for top in range(0, shape[0], strides[0]):
        strip = captures[:, :, _reflect_indices(top - margin, rows, shape[0])]
        blocks = []
        for left in range(0, shape[1], strides[1]):
            planes = apply_filters(
                strip[..., _reflect_indices(left - margin, columns, shape[1])], filters
            )
            planes[:, 3:] += veil_offsets
            output = network(planes)
            blocks.append(output[..., margin : margin + strides[0], margin : margin + strides[1]])
        strips.append(torch.cat(blocks, 3))
    return torch.cat(strips, 2)[..., : shape[0], : shape[1]]


def _reflect_indices(start: int, count: int, length: int) -> Tensor:
    indices = torch.arange(start, start + count) % (2 * length)
    return torch.minimum(indices, 2 * length - 1 - indices)
