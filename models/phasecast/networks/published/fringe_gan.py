"""The generator of Kang and others (2021), which predicts the fringe of one point."""

import torch
from torch import Tensor, nn

from phasecast.optics.point_fringes import PATCH_PX

FRINGE_GAIN = 16  # scales a fringe to the range of the last layer's output
_HARMONIC_COUNT = 8


class Generator(nn.Module):
    """A multilayer perceptron from a point's position to its complex fringe patch."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.layers = nn.Sequential(
            nn.Linear(3 + 2 * _HARMONIC_COUNT, 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, 2 * width),
            nn.SiLU(),
            nn.Linear(2 * width, width),
            nn.Linear(width, 2 * PATCH_PX**2),
        )

    def forward(self, points: Tensor) -> Tensor:
        """Map (points, 3) to real and imaginary patches, (points, 2, PATCH_PX, PATCH_PX).

        A point is y and x from the patch's centre pixel, and its nearness minus 0.5.
        """
        # A fringe's phase wraps several times across the depth range, which suits Fourier features.
        angles = points[:, 2:] * torch.arange(1, _HARMONIC_COUNT + 1, device=points.device) * 4
        features = torch.cat([4 * points, angles.sin(), angles.cos()], 1)
        return self.layers(features).unflatten(1, (2, PATCH_PX, PATCH_PX)) / FRINGE_GAIN
