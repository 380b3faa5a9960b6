"""Tensor holography's network (Shi, Li, Kim, Kellnhofer and Matusik, 2021)."""

import torch
from torch import Tensor, nn

from phasecast.networks.blocks import ResidualBlock


class TensorNet(nn.Module):
    """Thirty 3 x 3 convolutions in residual blocks, with a skip from the input to the 13th."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.enter = nn.Conv2d(4, width, 3, padding=1)
        self.blocks = nn.Sequential(*(ResidualBlock(width) for _ in range(12)))
        self.penultimate = ResidualBlock(width, extra_channels=4)
        self.last = ResidualBlock(width)
        self.leave = nn.Conv2d(width, 6, 3, padding=1, bias=False)
        nn.init.zeros_(self.leave.weight)

    def forward(self, rgbd: Tensor) -> Tensor:
        """Predict the field in the middle of the depth range.

        `rgbd` is (batch, 4, rows, columns): red, green and blue amplitude, and nearness. The result
        is (batch, 6, rows, columns): three amplitudes, then three phases in radians.
        """
        centred = 4 * rgbd - 2
        x = self.blocks(self.enter(centred))
        residual = self.leave(self.last(self.penultimate(x, centred))).float()
        return torch.cat([rgbd[:, :3] + 0.1 * residual[:, :3], 0.3 * residual[:, 3:]], 1)
