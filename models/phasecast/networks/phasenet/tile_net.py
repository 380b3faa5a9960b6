"""The small convolutional network that every stage uses."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional

from phasecast.runtime.conv_lowering import (
    convolve_folded,
    fold_columns,
    select_fold_factor,
    unfold_columns,
)

type Gates = tuple[Tensor, Tensor]


class _Convolution(nn.Conv2d):
    """Keeps its weights in float32, and runs in the precision of its input."""

    def forward(self, input: Tensor, fold_factor: int | None = None) -> Tensor:
        bias = None if self.bias is None else self.bias.to(input.dtype)
        weight = self.weight.to(input.dtype)
        if fold_factor:
            padding = int(self.padding[0])
            return convolve_folded(input, weight, bias, self.stride[0], padding, fold_factor)
        return functional.conv2d(input, weight, bias, self.stride, self.padding)


class TileNet(nn.Module):
    """A residual network that treats each `tile` x `tile` square of pixels as one position.

    Matrix units are fastest with few positions and many channels. Per-row and per-column gates
    scale the channels, which conditions this local network on the position and the bench.
    """

    def __init__(
        self, in_channels: int, out_channels: int, tile: int, width: int, depth: int
    ) -> None:
        super().__init__()
        self.tile = tile
        self.width = width
        self.backend: Callable[..., Tensor] | None = None  # replaces `apply_layers` if set
        self.enter = _Convolution(in_channels, width, 2 * tile, stride=tile, padding=tile // 2)
        self.blocks = nn.ModuleList(_Convolution(width, width, 3, padding=1) for _ in range(depth))
        self.leave = _Convolution(width, out_channels * tile**2, 3, padding=1, bias=False)
        nn.init.zeros_(self.leave.weight)

    def forward(self, planes: Sequence[Tensor], gates: Gates) -> tuple[Tensor, ...]:
        """Map float32 planes, each (batch, height, width), computing in the dtype of `gates`."""
        batch_size, height, width = planes[0].shape
        tile = self.tile
        dtype = gates[0].dtype
        rows, columns = -(-height // tile), -(-width // tile)
        x = torch.stack([plane.to(dtype) for plane in planes], -1).permute(0, 3, 1, 2)
        if height % tile or width % tile:
            x = functional.pad(x, (0, -width % tile, 0, -height % tile))
        x = (self.backend or self.apply_layers)(x, *gates)
        x = x.permute(0, 2, 3, 1).reshape(batch_size, rows, columns, -1, tile, tile)
        x = x.permute(3, 0, 1, 4, 2, 5).reshape(-1, batch_size, rows * tile, columns * tile)
        return x[..., :height, :width].float().unbind()

    def apply_layers(self, x: Tensor, row_gates: Tensor, column_gates: Tensor) -> Tensor:
        """Map (batch, in_channels, height, width) to out_channels·tile² channels per tile."""
        # The whole network stays folded, since Inductor would copy at each change of shape.
        fold_factor = select_fold_factor(x, self.width, x.shape[-1] // self.tile)
        if fold_factor:
            x = fold_columns(x, fold_factor * self.tile)
            row_gates = row_gates.repeat(1, fold_factor, 1, 1)
            column_gates = fold_columns(column_gates, fold_factor)
        x = self.enter(x, fold_factor)
        for index, block in enumerate(self.blocks):
            x = block(x.relu(), fold_factor).add_(x)
            if index == 0:
                x.mul_(row_gates).mul_(column_gates)
        x = self.leave(x, fold_factor)
        return unfold_columns(x, fold_factor) if fold_factor else x
