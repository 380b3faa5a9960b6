"""Building blocks of the published networks, and a plain ResNet."""

import torch
from torch import Tensor, nn
from torch.nn import functional


class ResidualBlock(nn.Module):
    """Two 3 x 3 convolutions around a ReLU. The first takes `extra_channels` more inputs."""

    def __init__(self, width: int, extra_channels: int = 0) -> None:
        super().__init__()
        self.first = nn.Conv2d(width + extra_channels, width, 3, padding=1)
        self.second = nn.Conv2d(width, width, 3, padding=1)
        # Each block starts as the identity, which replaces batch normalisation.
        for parameter in self.second.parameters():
            nn.init.zeros_(parameter)

    def forward(self, x: Tensor, *extra: Tensor) -> Tensor:
        """Transform `x`, (batch, width, rows, columns), with `extra` concatenated as channels."""
        return x + self.second(self.first(torch.cat([x, *extra], 1) if extra else x).relu_())


class DenseBlock(nn.Module):
    """A residual block in which each convolution takes the input and all earlier outputs."""

    def __init__(self, width: int, layer_count: int = 3) -> None:
        super().__init__()
        growth = width // 2
        self.layers = nn.ModuleList(
            nn.Conv2d(width + index * growth, growth, 3, padding=1) for index in range(layer_count)
        )
        self.join = nn.Conv2d(width + layer_count * growth, width, 1)
        nn.init.zeros_(self.join.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Transform `x`, (batch, width, rows, columns), keeping its shape."""
        features = x
        for layer in self.layers:
            features = torch.cat([features, layer(features).relu_()], 1)
        return x + self.join(features)


class ResNet(nn.Module):
    """Residual blocks at half resolution, between a strided convolution and a pixel shuffle."""

    multiple = 2  # The input's height and width must be multiples of this.

    def __init__(self, in_channels: int, out_channels: int, width: int, block_count: int) -> None:
        super().__init__()
        self.enter = nn.Conv2d(in_channels, width, 6, stride=2, padding=2)
        self.blocks = nn.Sequential(*(ResidualBlock(width) for _ in range(block_count)))
        self.leave = nn.Conv2d(width, 4 * out_channels, 3, padding=1)
        nn.init.zeros_(self.leave.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, in_channels, rows, columns) to float32 with `out_channels`."""
        return functional.pixel_shuffle(self.leave(self.blocks(self.enter(x))), 2).float()
