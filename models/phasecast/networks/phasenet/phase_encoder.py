"""The second stage, which encodes the panel's field as phase whose stray light misses the image."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from phasecast.networks.phasenet.axis_features import AxisGeometry, AxisNet, smoothstep
from phasecast.networks.phasenet.carrier import Carrier
from phasecast.optics.complex_fields import compute_magnitude, split_complex
from phasecast.optics.encoding import encode_double_phase, make_sign_pattern

_CELL_PX = 8
# Stored with the weights, which must keep giving the same levels. In version 1, a whole colour
# takes the plain carrier or none, and the refiners weight all errors equally.
ENCODER_VERSION = 2


@dataclass(frozen=True)
class EncoderPlan:
    """The encoder's precomputed planes for one bench. Each is (colours, height, width)."""

    taper: Tensor
    edge_phase: Tensor
    carrier: Carrier
    min_carrier_benefit: float | None


class PhaseEncoder(nn.Module):
    """Double-phase encoding that suppresses its two sources of stray light in the image.

    The panel's edge scatters the stray light, so the field is tapered there and the stray light is
    steered away. Stray light also inherits the field's phase, which is rough wherever the field is
    dark. Mostly dark columns therefore get a carrier.
    """

    def __init__(self) -> None:
        super().__init__()
        self.profile = AxisNet(2, is_on_panel=True)
        self.log_strength = nn.Parameter(torch.tensor(0.35).log())
        self.log_ceiling = nn.Parameter(torch.tensor(0.8).log())
        self.version = ENCODER_VERSION
        self.register_state_dict_post_hook(_save_version)
        self.register_load_state_dict_pre_hook(_load_version)

    def make_plan(
        self,
        axes: tuple[AxisGeometry, AxisGeometry],
        panel_phases: tuple[Tensor, Tensor],
        min_carrier_benefit: float | None,
    ) -> EncoderPlan:
        """Precompute the edge taper, the steering phase and the carrier for one bench.

        `min_carrier_benefit` is as for `Carrier.select_columns`.
        """
        taper_y, phase_y = self._compute_edge_profile(axes[0])
        taper_x, phase_x = self._compute_edge_profile(axes[1])
        return EncoderPlan(
            taper_y[:, :, None] * taper_x[:, None],
            phase_y[:, :, None] + phase_x[:, None],
            Carrier.from_axes(axes, panel_phases, is_per_column=self.version > 1),
            min_carrier_benefit,
        )

    def _compute_edge_profile(self, axis: AxisGeometry) -> tuple[Tensor, Tensor]:
        """Return the taper and the steering phase along `axis`."""
        positions = axis.make_positions(axis.panel_px)
        gain, steering = self.profile(axis, positions.abs()).unbind(-1)
        edge_zones = (axis.panel_px / 2 - positions.abs()) / axis.zone_px
        border_weight = smoothstep(axis.border_zones / 1.5)
        edge_weight = (-edge_zones).exp()
        taper = 1 - border_weight * (1 - smoothstep((edge_zones - 0.25) / 0.65))
        taper = taper * (1 + edge_weight * gain)
        inward_frequency = 0.22 * border_weight * (1 - edge_zones / 0.3).clamp_min(0)
        inward_frequency = inward_frequency + 0.1 * edge_weight**2 * steering
        frequency = -positions.sign() * inward_frequency
        return taper, 2 * math.pi * (frequency.cumsum(-1) - frequency / 2)

    def forward(self, field: Tensor, plan: EncoderPlan) -> Tensor:
        """Encode `field`, (colours, height, width), as phase in radians."""
        real, imag = split_complex(field)
        strength = self._compute_carrier_amplitude(real.detach(), imag.detach())
        has_carrier, gain, (wave_real, wave_imag) = plan.carrier.select_columns(
            real, imag, strength, plan.min_carrier_benefit
        )
        strength = strength * gain
        real = torch.addcmul(real, strength, wave_real)
        imag = torch.addcmul(imag, strength, wave_imag)
        # The carrier already alternates along each row, and would cancel a checkerboard.
        column_signs = torch.where(
            has_carrier, 1.0, make_sign_pattern(field.shape[-1], field.device)
        )
        amplitude = compute_magnitude(real, imag) * plan.taper
        return encode_double_phase(
            amplitude, torch.atan2(imag, real + 1e-9) + plan.edge_phase, column_signs
        )

    def _compute_carrier_amplitude(self, real: Tensor, imag: Tensor) -> Tensor:
        """Return a smooth amplitude that is zero where the field needs the whole range."""
        subsample = (..., slice(None, None, _CELL_PX // 2), slice(None, None, _CELL_PX // 2))
        local_mean = functional.avg_pool2d(
            compute_magnitude(real[subsample], imag[subsample]), 2, ceil_mode=True
        )
        for _ in range(2):
            local_mean = functional.avg_pool2d(
                functional.pad(local_mean, (2,) * 4, "replicate"), 5, 1
            )
        strength = self.log_strength.exp() * smoothstep(1 - local_mean / self.log_ceiling.exp())
        return functional.interpolate(strength[:, None], real.shape[-2:], mode="bilinear")[:, 0]


def _save_version(encoder: PhaseEncoder, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    state[f"{prefix}version"] = torch.tensor(float(encoder.version))


def _load_version(encoder: PhaseEncoder, state: dict[str, Tensor], prefix: str, *_: object) -> None:
    encoder.version = int(state.pop(f"{prefix}version", 1))
