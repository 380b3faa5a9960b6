"""The first stage, which predicts the complex target field in the image plane."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional

from phasecast.networks.phasenet.axis_features import AxisGeometry, AxisNet, smoothstep
from phasecast.networks.phasenet.sidebands import apply_high_pass, make_low_pass
from phasecast.networks.phasenet.tile_net import Gates, TileNet
from phasecast.optics.camera import compute_curvature


@dataclass(frozen=True)
class FieldGrid:
    """The predictor's precomputed tensors for one bench, on the panel plus its overhang."""

    gates: Gates
    low_passes: tuple[Tensor, Tensor]  # pass the band that arrives at full contrast, in y and x
    padding: tuple[int, int, int, int]  # left, right, top and bottom of the region of interest
    image_weight: Tensor  # at each point, of the edge-padded image against its mean
    amplitude: Tensor  # of a white image
    phase: Tensor  # of a white image
    panel_phases: tuple[Tensor, Tensor]  # the same phase on the panel, in y and x


class _AxisProfile(NamedTuple):
    """A FieldGrid along one axis."""

    image_weight: Tensor
    amplitude: Tensor
    phase: Tensor
    panel_phase: Tensor


class FieldPredictor(nn.Module):
    """Chooses what an image leaves free: the phase, and the field outside the region of interest.

    The phase is a weak diverging lens, so that the image's edge is lit from inside the panel.
    The surround extends the image and fades to its mean, since a hard edge would ring and a black
    one would be hard to encode. A network restores the detail that the finite aperture loses.
    """

    def __init__(self, width: int, depth: int) -> None:
        super().__init__()
        self.detail = TileNet(2, 2, tile=4, width=width, depth=depth)
        self.gating = AxisNet(width, is_on_panel=False)
        self.profile = AxisNet(4, is_on_panel=False)
        self.passband = AxisNet(2, is_on_panel=False)
        self.boosts = nn.Parameter(torch.tensor([0.8, 0.4]))

    def make_grid(
        self,
        axes: tuple[AxisGeometry, AxisGeometry],
        dtype: torch.dtype,
        base_phase: Tensor | None,
        has_ripple: bool,
    ) -> FieldGrid:
        """Precompute the grid for one bench. `base_phase` is added to the image's phase.

        `has_ripple` adds a learned phase ripple, which is invisible in focus but not out of focus.
        """
        y_profile, x_profile = (self._compute_profile(axis, has_ripple) for axis in axes)
        top, bottom, left, right = (
            axis.overhang_px + (axis.panel_px - axis.roi_px + side) // 2
            for axis in axes
            for side in (0, 1)
        )
        padding = left, right, top, bottom
        phase = y_profile.phase[:, :, None] + x_profile.phase[:, None]
        if base_phase is not None:
            phase = phase + functional.pad(base_phase, padding, "replicate")
        image_weight = y_profile.image_weight[:, :, None] * x_profile.image_weight[:, None]
        amplitude = y_profile.amplitude[:, :, None] * x_profile.amplitude[:, None]
        gates = self.gating.compute_gates(axes, self.detail.tile, dtype)
        y_filter, x_filter = (self._make_passband_filter(axis).to(dtype) for axis in axes)
        panel_phases = y_profile.panel_phase, x_profile.panel_phase
        return FieldGrid(
            gates, (y_filter, x_filter), padding, image_weight, amplitude, phase, panel_phases
        )

    def _make_passband_filter(self, axis: AxisGeometry) -> Tensor:
        radius = axis.make_positions(axis.roi_px).abs()
        offset, log_span = self.passband(axis, radius).unbind(-1)
        shift_zones = 0.7 * (-axis.border_zones).exp() - 0.5 + 2 * offset
        margin_px = axis.panel_px / 2 - radius + shift_zones * axis.zone_px
        cutoff = (margin_px / axis.spread_px).clamp(1e-3, 0.5)
        return make_low_pass(cutoff, 0.35 * axis.zone_px * log_span.exp())

    def _compute_profile(self, axis: AxisGeometry, has_ripple: bool) -> _AxisProfile:
        positions = axis.make_positions(axis.panel_px + 2 * axis.overhang_px)
        divergence, gain, ripple, log_fade = self.profile(axis, positions.abs()).unbind(-1)
        outside_roi_zones = ((positions.abs() - axis.roi_px / 2) / axis.zone_px).clamp_min(0)
        # The outward shift of each ray from the panel to the image plane, in Fresnel zones.
        shift = (2 * positions / axis.roi_px).clamp(-1, 1)
        shift = shift * (0.7 * (-axis.border_zones).exp() + divergence)
        shift = shift * axis.spread_px / (axis.spread_px + 100)
        phase = 2 * math.pi * (shift.cumsum(-1) - shift / 2) / axis.zone_px
        outside_panel_zones = (positions.abs() - axis.panel_px / 2) / axis.zone_px
        taper_zones = (axis.overhang_px / axis.zone_px).clamp(1e-3, 1.5)
        amplitude = (1 + 0.3 * gain) * (1 - smoothstep(outside_panel_zones / taper_zones))
        image_weight = 1 - smoothstep(outside_roi_zones / (0.7 * log_fade.exp()))
        panel_slice = slice(axis.overhang_px, axis.overhang_px + axis.panel_px)
        panel_phase = (phase + math.pi * shift**2)[:, panel_slice]
        # Multiplying by the flag gives an unused ripple a zero gradient.
        return _AxisProfile(
            image_weight, amplitude, phase + ripple * has_ripple, panel_phase.detach()
        )

    def forward(self, amplitude: Tensor, grid: FieldGrid, extra_phase: Tensor | None) -> Tensor:
        """Return the field on `grid` for `amplitude`, (colours, roi height, roi width).

        `extra_phase`, in radians on the grid, is added for this image only.
        """
        boost = apply_high_pass(amplitude, *grid.low_passes) * self.boosts[0]
        # The curvature compensates the blur of square pixels, on the panel and in the camera.
        boost = torch.addcmul(boost, compute_curvature(amplitude + boost), self.boosts[1])
        amplitude_delta, phase_delta = self.detail([amplitude * 2, boost * 16], grid.gates)
        mean = amplitude.mean((-2, -1), keepdim=True)
        phase_delta = phase_delta * 0.5
        amplitude = (amplitude + boost).add_(amplitude_delta, alpha=0.06)
        amplitude = functional.pad(amplitude, grid.padding, "replicate")
        phase_delta = functional.pad(phase_delta, grid.padding, "replicate")
        amplitude = torch.lerp(mean, amplitude, grid.image_weight) * grid.amplitude
        phase = torch.addcmul(grid.phase, phase_delta, grid.image_weight)
        if extra_phase is not None:
            phase += extra_phase
        return torch.complex(amplitude * phase.cos(), amplitude * phase.sin())
