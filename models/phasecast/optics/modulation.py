"""Conversion between fields and levels, for each type of panel modulation."""

import math
from functools import cached_property

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2

from phasecast.errors import BenchError
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor, split_complex, to_unit_phasor
from phasecast.optics.encoding import (
    dequantise_levels,
    encode_double_phase,
    encode_field,
    make_sign_pattern,
)
from phasecast.optics.propagation import Propagation
from phasecast.optics.quantisation import Quantiser
from phasecast.optics.stray_light import require_clearance
from phasecast.optics.volume import Volume

# In cycles per pixel along both axes. The bias is then 0.35 cycles per pixel from the image's
# spectrum, and the twin image 0.7.
_CARRIER_FREQUENCY = 0.25
_MAX_OFF_AXIS_IRIS = 0.6
_HALFTONE_STEPS = 60


class Modulator:
    """Converts a method's output for the bench's panel.

    An output is phase in radians, a complex field of amplitude at most 1, or integer levels.
    Each is (colours, height, width), or has the bench's subframes as a first axis.
    """

    def __init__(self, bench: Bench, device: torch.device) -> None:
        self._bench = bench
        self._device = device
        self.quantiser = Quantiser(bench, device)
        self._max_level = 2**bench.bits - 1

    def to_levels(self, output: Tensor) -> Tensor:
        """Convert a method's `output` to integer levels, or to the field for a complex panel.

        The result has the bench's `levels_shape`.
        """
        bench = self._bench
        if bench.modulation == "phase":
            return self.quantiser.to_subframe_levels(self.to_phase(output))
        if not (output.is_floating_point() or output.is_complex()):
            return output.expand(bench.levels_shape)
        if bench.modulation != "complex":
            self.require_stray_light_margin()
        if not output.is_complex():  # Keep only the light that reaches the image.
            output = self._propagation.adjoint(self._propagation(make_phasor(output)))
        if bench.modulation == "complex":
            return output.expand(bench.levels_shape)
        if output.ndim < len(bench.levels_shape):  # Each piston gives other noise.
            turns = torch.arange(bench.subframe_count, device=self._device) / bench.subframe_count
            output = output * make_phasor(math.tau * turns)[:, None, None, None]
        bipolar = (0.5 + 0.5 * (output * self._carrier).real).clamp(0, 1)
        return self.quantise_transmittance(
            self._apply_halftone(bipolar) if bench.modulation == "binary" else bipolar
        )

    def to_phase(self, output: Tensor) -> Tensor:
        """Convert a method's `output` to radians for a phase panel."""
        if output.is_complex():
            self.require_stray_light_margin()
            return encode_field(output)
        return output if output.is_floating_point() else dequantise_levels(output, self._bench.bits)

    def quantise_transmittance(self, transmittance: Tensor) -> Tensor:
        """Quantise `transmittance`, from 0 to 1, to the levels of an absorbing panel."""
        levels = (transmittance * self._max_level).round().int()
        return levels.to(torch.uint8 if self._bench.bits <= 8 else torch.uint16)

    def compute_panel_field(self, levels: Tensor) -> Tensor:
        """Return the field that leaves the panel. The illumination has amplitude 1."""
        if self._bench.modulation == "complex":
            return levels
        if self._bench.modulation == "phase":
            return make_phasor(self.quantiser.to_phase(levels))
        transmittance = levels.float() / self._max_level
        return transmittance * (self._carrier.conj() if self._bench.is_off_axis else 1 + 0j)

    def project_field(self, field: Tensor) -> Tensor:
        """Project `field`, of any gain, onto the panel's constraint in an iterative method."""
        if not self._bench.is_in_line:
            return to_unit_phasor(field)
        real = field.real.clamp_min(1e-10)
        weighted_mean = real.square().sum((-2, -1), True) / real.sum((-2, -1), True)
        grey = (real / weighted_mean).clamp(max=1)
        return (grey.round() if self._bench.modulation == "binary" else grey) + 0j

    def finalise_field(self, field: Tensor, target_amplitude: Tensor) -> Tensor:
        """Convert an iterative method's final `field` to the method's output.

        `field` carries the full illumination, so each colour is attenuated to its relative power in
        `target_amplitude`, (..., colours, rows, columns). A colour with no power has zero output.
        """
        power = target_amplitude.square().sum((-2, -1))
        power = power.reshape(-1, len(field)).sum(0)[:, None, None]
        gain = (power / power.max().clamp_min(1e-20)).sqrt()
        if self._bench.is_in_line:
            return self.quantise_transmittance(
                field.real * (gain if self._bench.modulation == "amplitude" else gain > 0)
            )
        if self._bench.modulation != "phase":
            return field * gain
        real, imag = split_complex(field)
        phase = torch.atan2(imag, real) * (gain > 0)
        return torch.where(gain < 1, encode_double_phase(gain.expand_as(phase), phase), phase)

    def require_stray_light_margin(self) -> None:
        """Raise BenchError if the encoding's stray light would overlap the image."""
        bench = self._bench
        if bench.modulation in ("amplitude", "binary") and max(bench.irises) > _MAX_OFF_AXIS_IRIS:
            raise BenchError(
                f"iris is {bench.iris}, but must be {_MAX_OFF_AXIS_IRIS} or less to block an "
                "absorbing panel's bias and twin image. Set iris = 0.5; or use ping-pong, with "
                "no iris."
            )
        if not bench.is_fourier:
            require_clearance(bench)

    @cached_property
    def _carrier(self) -> Tensor:
        rows, columns = (torch.arange(side, device=self._device) for side in self._bench.shape)
        return make_phasor(2 * math.pi * (_CARRIER_FREQUENCY * (rows[:, None] + columns)).frac())

    @cached_property
    def _propagation(self) -> Propagation:
        region = Volume(self._bench, self._device).shape
        return Propagation(self._bench, self._device, square_pixels=False, region=region)

    def _apply_halftone(self, grey: Tensor) -> Tensor:
        """Binarise by gradient descent on the error inside the iris, penalising grey ever more."""
        shape = self._bench.shape
        fy = torch.fft.fftfreq(shape[0], device=self._device)[:, None] - _CARRIER_FREQUENCY
        fx = torch.fft.rfftfreq(shape[1], device=self._device) - _CARRIER_FREQUENCY
        radius = torch.hypot(fy, fx)
        passband = torch.stack([radius <= iris / 2 for iris in self._bench.irises]) + 0j
        # Uniform 0.5 is a saddle point, so add a weak checkerboard, which the iris blocks.
        row_signs, column_signs = (make_sign_pattern(side, self._device) for side in shape)
        estimate = grey + 0.05 * row_signs[:, None] * column_signs
        lookahead = estimate
        for step in range(_HALFTONE_STEPS):
            penalty = 0.2 * (step + 1) / _HALFTONE_STEPS
            updated = irfft2(rfft2(grey - lookahead).mul_(passband), shape)
            updated = updated.add_(lookahead, alpha=1 + penalty).sub_(penalty / 2).clamp_(0, 1)
            lookahead = torch.lerp(estimate, updated, 1.9)
            estimate = updated
        return (estimate > 0.5).float()
