"""The carrier: a wave that keeps a dark field away from zero, and lands outside the image."""

import math
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor
from torch.nn import functional

from phasecast.networks.phasenet.axis_features import AxisGeometry, smoothstep
from phasecast.optics.complex_fields import (
    compute_intensity,
    compute_magnitude,
    make_phasor,
    split_complex,
)
from phasecast.optics.encoding import make_sign_pattern

_MAX_BLOCKING_IRIS = 0.9
_SAMPLE_STRIDE_PX = 13
_SMOOTHING_SAMPLES = 11
_FADE_PX = 61
# A threshold runs across the panel by this factor each way, so columns switch one at a time.
_THRESHOLD_RANGE = 3
# Encoding makes a twin of the field, with twice the carrier's phase. A converging carrier steers
# the twin's fine detail off the image, which suits text on black, but it scatters a smooth field.
_MIN_DETAIL_FRACTION = 0.018
# The fraction of the way to a focus in the image plane, along y and x. A value near 1 would focus
# most of the beam to a point.
_CONVERGENCE = 0.45, 0.6
_CONVERGING_GAIN = 2

type Planes = tuple[Tensor, Tensor]  # real and imaginary


class CarrierColumns(NamedTuple):
    """One frame's choice of carrier."""

    has_carrier: Tensor  # (colours, 1, width)
    gain: Tensor  # the same shape, from 0 to 1
    planes: Planes


@dataclass(frozen=True)
class Carrier:
    """One bench's carriers, (colours, height, width). They are zero if they would reach the image.

    Stray light alternates along y with or without a carrier, so a boundary between two columns
    scatters little into the image. Each column therefore chooses its own, and a video has no frame
    in which the whole hologram switches.
    """

    plain: Planes
    converging: Planes | None
    threshold_factors: Tensor | None  # (width,); None to choose once for each colour

    @classmethod
    def from_axes(
        cls,
        axes: tuple[AxisGeometry, AxisGeometry],
        panel_phases: tuple[Tensor, Tensor],
        is_per_column: bool,
    ) -> Self:
        """Build carriers in quadrature with the field of `panel_phases`, along y and x."""

        def make_planes(convergence: tuple[float, float], gain: float = 1) -> Planes:
            wave_y, wave_x = (
                make_phasor(phase) * wave
                for phase, wave in zip(panel_phases, _make_waves(axes, convergence), strict=True)
            )
            return split_complex(gain * wave_y[:, :, None] * wave_x[:, None])

        if not is_per_column:
            return cls(make_planes((0, 0)), None, None)
        x_axis = axes[1]
        return cls(
            make_planes((0, 0)),
            make_planes(_CONVERGENCE, _CONVERGING_GAIN)
            if x_axis.iris > _MAX_BLOCKING_IRIS
            else None,
            _THRESHOLD_RANGE ** (2 * x_axis.make_positions(x_axis.panel_px) / x_axis.panel_px),
        )

    @torch.no_grad()
    def select_columns(
        self, real: Tensor, imag: Tensor, strength: Tensor, min_benefit: float | None
    ) -> CarrierColumns:
        """Return the carrier of each column of the field `real` + i·`imag`.

        A column takes one where its stray light without it, over that with it, is `min_benefit`.
        With None all columns do, so that the noise of dark areas is steady in a video.
        """
        real, imag = _sample_columns(real), _sample_columns(imag)
        intensity = compute_intensity(real, imag)
        if (factors := self.threshold_factors) is None:
            has_carrier = self._compute_benefit(real, imag, strength, intensity) > 1
            return CarrierColumns(has_carrier, has_carrier, self.plain)
        is_nonzero = compute_intensity(*(plane[:, :1, :1] for plane in self.plain)) > 0
        has_carrier = is_nonzero.expand(-1, 1, len(factors))
        if min_benefit is not None:
            benefit = self._compute_benefit(real, imag, strength, intensity)
            benefit = functional.interpolate(benefit, len(factors), mode="linear")
            has_carrier = has_carrier & (benefit > min_benefit * factors)
        # An abrupt end of the carrier would diffract into the image.
        gain = smoothstep(2 * _smooth_columns(has_carrier.float(), _FADE_PX) - 1) * has_carrier
        if not self.converging:
            return CarrierColumns(has_carrier, gain, self.plain)
        detail = compute_intensity(real.diff(dim=-2), imag.diff(dim=-2)).mean((-2, -1), True)
        mean = intensity.mean((-2, -1), True)
        # A bright field's detail counts for less, and a black field counts as detailed.
        detail_fraction = (detail + 1e-5) / (mean * (1 + 10 * mean) + 1e-5)
        is_converging = detail_fraction > _MIN_DETAIL_FRACTION * factors**0.25
        planes = (
            torch.where(is_converging, self.converging[0], self.plain[0]),
            torch.where(is_converging, self.converging[1], self.plain[1]),
        )
        return CarrierColumns(has_carrier, gain, planes)

    def _compute_benefit(
        self, real: Tensor, imag: Tensor, strength: Tensor, intensity: Tensor
    ) -> Tensor:
        """Return the stray light without a carrier over that with one, at the sampled columns."""
        strength, wave_real, wave_imag = map(_sample_columns, (strength, *self.plain))
        plain_roughness = self._average_locally(_compute_roughness(real, imag))
        carrier_roughness = self._average_locally(
            _compute_roughness(real + strength * wave_real, imag + strength * wave_imag)
        )
        # A bright field dominates the carrier, and its stray light then leaks more.
        cost = 1.5 * carrier_roughness + 0.015 + 0.35 * self._average_locally(intensity)
        return plain_roughness / cost

    def _average_locally(self, plane: Tensor) -> Tensor:
        if self.threshold_factors is None:
            return plane.mean((-2, -1), keepdim=True)
        return _smooth_columns(plane.mean(-2, keepdim=True), _SMOOTHING_SAMPLES)


def _sample_columns(plane: Tensor) -> Tensor:
    return plane[..., ::_SAMPLE_STRIDE_PX].contiguous()


def _smooth_columns(columns: Tensor, window: int) -> Tensor:
    """Apply a box filter of the odd length `window` twice to (colours, 1, columns)."""
    for _ in range(2):
        columns = functional.pad(columns, (window // 2,) * 2, "replicate")
        columns = functional.avg_pool1d(columns, window, 1)
    return columns


def _make_waves(
    axes: tuple[AxisGeometry, AxisGeometry], convergence: tuple[float, float]
) -> tuple[Tensor, Tensor]:
    """Return the factors along y and x of a wave that the iris blocks, or that misses the image."""
    y_axis, x_axis = axes
    rows, columns = (axis.make_positions(axis.panel_px).abs() for axis in axes)
    wave = 1j * make_sign_pattern(x_axis.panel_px, columns.device)
    if x_axis.iris <= _MAX_BLOCKING_IRIS:
        return torch.ones_like(rows)[None], wave.expand(len(x_axis.spread_px), -1)
    gap_px = (x_axis.spread_px - x_axis.roi_px) / 2
    # Beyond this radius, the half that travels inwards would land too close to the image.
    unchirped_px = (gap_px - 4 * x_axis.zone_px).clamp_min(0)
    remainder = 1 - convergence[1]
    chirped_px = (columns - unchirped_px / remainder).clamp_min(0)
    x_phase = -math.pi * (convergence[1] * columns**2 + remainder * chirped_px**2)
    has_clearance = gap_px > 1.5 * x_axis.zone_px
    return (
        make_phasor(-math.pi * convergence[0] * rows**2 / y_axis.spread_px),
        wave * make_phasor(x_phase / x_axis.spread_px) * has_clearance,
    )


def _compute_roughness(real: Tensor, imag: Tensor) -> Tensor:
    """Return the squared second difference of the field's unit phasor along y."""
    unit_phasor = torch.stack([real, imag]) / compute_magnitude(real, imag)
    return unit_phasor.diff(n=2, dim=-2).square().sum(0)
