"""The geometry of a bench along one axis, as dimensionless features.

Diffraction at an edge spans a few Fresnel zones of width √(λz), whatever the pitch, wavelength and
distance. The networks receive the bench only as such ratios, so one set of weights suits any bench.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from phasecast.optics.bench import Bench

FEATURE_COUNT = 16
_MIN_ZONE_PX = 4
_MAX_OVERHANG_PX = 256


def smoothstep(x: Tensor) -> Tensor:
    """Return the cubic Hermite step: 0 below 0, 1 above 1, and smooth in between."""
    x = x.clamp(0, 1)
    return x * x * (3 - 2 * x)


def compute_overhang(bench: Bench) -> tuple[int, int]:
    """Return the rows and columns beyond the panel's edge in which the image's surround fades."""
    fade_px = min(math.ceil(1.5 * max(bench.diffraction_spreads_px) ** 0.5), _MAX_OVERHANG_PX)
    top, left = bench.roi_corner
    return max(fade_px - top, 0), max(fade_px - left, 0)


@dataclass(frozen=True)
class AxisGeometry:
    """One axis of a bench. Quantities that depend on the wavelength are (colours, 1)."""

    index: int  # 0 for y, 1 for x
    panel_px: int
    roi_px: int
    overhang_px: int
    iris: float
    spread_px: Tensor  # the diffraction spread, λ|z|/pitch²

    @classmethod
    def from_bench(cls, bench: Bench, device: torch.device) -> tuple[AxisGeometry, AxisGeometry]:
        """Return the y and x axes of `bench`."""
        spread_px = torch.tensor(bench.diffraction_spreads_px, device=device)[:, None].clamp_min(
            1e-3
        )
        y_axis, x_axis = (
            cls(
                i,
                bench.shape[i],
                bench.roi_shape[i],
                compute_overhang(bench)[i],
                bench.common_iris,
                spread_px,
            )
            for i in (0, 1)
        )
        return y_axis, x_axis

    @property
    def zone_px(self) -> Tensor:
        """The width of a Fresnel zone, with a lower bound."""
        return (self.spread_px + _MIN_ZONE_PX**2).sqrt()

    @property
    def border_zones(self) -> Tensor:
        """The distance from the region of interest to the panel's edge, in Fresnel zones."""
        return (self.panel_px - self.roi_px) / 2 / self.zone_px

    def make_positions(self, length: int, tile: int = 1) -> Tensor:
        """Return the centres of the tiles that cover `length` pixels, relative to the midpoint."""
        return torch.arange(0, length, tile, device=self.spread_px.device) + (tile - length) / 2

    def compute_features(self, positions: Tensor, is_on_panel: bool) -> Tensor:
        """Return features of order one, (colours, positions, FEATURE_COUNT)."""
        length = self.panel_px if is_on_panel else self.roi_px
        opposite_length = self.roi_px if is_on_panel else self.panel_px
        radius = positions.abs()
        cutoff = self.iris / 2
        edge_distance = (length / 2 - radius) / self.zone_px
        # Only frequencies between these two connect this position to the opposite plane.
        low, high = (
            ((sign * opposite_length / 2 - positions) / self.spread_px).clamp(-cutoff, cutoff)
            for sign in (-1, 1)
        )
        clearance = (self.spread_px - self.panel_px - self.roi_px) / 2 / self.zone_px
        features = [
            4 * low,
            4 * high,
            4 * torch.minimum(-low, high),
            4 * torch.maximum(-low, high),
            2 * radius / length,
            *((edge_distance / scale).tanh() for scale in (0.2, 0.7, 2.0, 5.0)),
            (self.border_zones / 0.7).tanh(),
            (self.border_zones / 2.5).tanh(),
            (clearance / 4).tanh(),
            (self.roi_px / self.zone_px / 20).tanh(),
            (self.zone_px / 40).tanh(),
            torch.full_like(radius, 2 * (1 - self.iris)),
            torch.full_like(radius, self.index - 0.5),
        ]
        return torch.stack(torch.broadcast_tensors(*features), -1)


class AxisNet(nn.Module):
    """Learned functions of position along an axis. They start at zero, and run once per bench."""

    def __init__(self, output_count: int, is_on_panel: bool) -> None:
        super().__init__()
        self.is_on_panel = is_on_panel
        last_layer = nn.Linear(48, output_count, bias=False)
        nn.init.zeros_(last_layer.weight)
        self.layers = nn.Sequential(
            nn.Linear(FEATURE_COUNT, 48), nn.SiLU(), nn.Linear(48, 48), nn.SiLU(), last_layer
        )

    def forward(self, axis: AxisGeometry, positions: Tensor) -> Tensor:
        """Evaluate at `positions`, in pixels. Returns (colours, positions, output_count)."""
        return self.layers(axis.compute_features(positions, self.is_on_panel))

    def compute_gates(
        self, axes: tuple[AxisGeometry, AxisGeometry], tile: int, dtype: torch.dtype
    ) -> tuple[Tensor, Tensor]:
        """Return a TileNet's channel gates per row and per column, in channels-last memory."""
        gates = []
        for axis in axes:
            length = axis.panel_px if self.is_on_panel else axis.roi_px
            gates.append((1 + self(axis, axis.make_positions(length, tile))).to(dtype).mT)
        row_gates, column_gates = gates
        return row_gates[..., None], column_gates[..., None, :]
