"""A residual U-Net."""

from collections.abc import Callable, Sequence
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from phasecast.networks.blocks import ResidualBlock


class UNet(nn.Module):
    """A residual U-Net with one level per entry of `widths`, each halving the resolution.

    With `interleave`, each square of that many pixels per side is first unshuffled into channels.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        widths: Sequence[int],
        make_block: Callable[[int], nn.Module] = ResidualBlock,
        interleave: int = 1,
    ) -> None:
        super().__init__()
        self.multiple = interleave * 2 ** len(widths)
        self._interleave = interleave
        in_channels *= interleave**2
        out_channels *= interleave**2
        self.down = nn.ModuleList(
            nn.Sequential(
                nn.Conv2d(width, next_width, 4, stride=2, padding=1), make_block(next_width)
            )
            for width, next_width in pairwise([in_channels, *widths])
        )
        self.narrow = nn.ModuleList(
            nn.Conv2d(next_width, width, 1) for width, next_width in pairwise(widths)
        )
        self.up = nn.ModuleList(make_block(width) for width in widths[:-1])
        self.leave = nn.Conv2d(widths[0], 4 * out_channels, 3, padding=1)
        nn.init.zeros_(self.leave.weight)

    def forward(self, x: Tensor) -> Tensor:
        """Map (batch, in_channels, rows, columns) to float32 with `out_channels`.

        The row and column counts must be multiples of `multiple`.
        """
        if self._interleave > 1:
            x = functional.pixel_unshuffle(x, self._interleave)
        skips = []
        for level in self.down:
            x = level(x)
            skips.append(x)
        for skip, narrow, up in reversed(list(zip(skips, self.narrow, self.up, strict=False))):
            x = up(skip + functional.interpolate(narrow(x), scale_factor=2.0))
        return functional.pixel_shuffle(self.leave(x), 2 * self._interleave).float()
