"""Encoding of a field as drive levels for a calibrated panel, without phase wrapping."""

import math

import torch
from torch import Tensor

from phasecast.optics.bench import Bench
from phasecast.optics.calibrated.imperfections import Imperfections, convolve_symmetric
from phasecast.optics.complex_fields import compute_intensity, make_phasor, split_complex
from phasecast.optics.encoding import encode_double_phase, make_sign_pattern
from phasecast.optics.phase_levels import make_level_table
from phasecast.optics.quantisation import Quantiser

_TABLE_STEPS = 4096  # of the lookup table from phase to level
_DAMPING = 0.06
_FFT_SIZE = 32  # for the crosstalk's frequency response


class DriveEncoder:
    """Double-phase encoding that precompensates the panel's crosstalk and phase response.

    Phase is in radians from `mid_phase`, the centre of the panel's range, within ±`phase_limit`.
    """

    def __init__(self, imperfections: Imperfections, bench: Bench) -> None:
        device = imperfections.beam.device
        shown_levels = make_level_table(bench.colour_phase_levels_turns[0], bench.bits)
        shown_levels_tensor = torch.from_numpy(shown_levels.astype(int)).to(device)
        level_phases = imperfections.look_up_phase(shown_levels_tensor, bench.bits)
        phases, sorted_levels = level_phases.sort()
        self.mid_phase = (phases[0] + phases[-1]) / 2
        self.phase_limit = float(phases[-1] - phases[0]) / 2
        offsets = torch.linspace(
            -self.phase_limit, self.phase_limit, _TABLE_STEPS + 1, device=device
        )
        indices = torch.bucketize(self.mid_phase + offsets, (phases[1:] + phases[:-1]) / 2)
        self._level_table = sorted_levels[indices].int()
        self.quantiser = Quantiser(bench, device, level_phases - self.mid_phase)
        self._dtype = torch.uint8 if bench.bits <= 8 else torch.uint16

        # The crosstalk's gain at each frequency, and the kernel that inverts it.
        angles = torch.arange(_FFT_SIZE)[:, None] * torch.arange(3) * (math.tau / _FFT_SIZE)
        cosine_basis = (angles.cos() * torch.tensor([1, 2, 2])).to(device)
        gain = cosine_basis @ imperfections.crosstalk @ cosine_basis.T
        self._inverse_kernel = torch.fft.ifft2(1 / gain.clamp_min(0.2)).real[:3, :3]

        # A checkerboard deflects stray light farthest, but crosstalk weakens it more than stripes.
        nyquist = _FFT_SIZE // 2
        checkerboard_gain = float(gain[nyquist, nyquist])
        row_signs, column_signs = (make_sign_pattern(side, device) for side in bench.shape)
        if self.phase_limit * checkerboard_gain > 1.15 * math.pi / 2:
            self._gain = checkerboard_gain
            self._column_signs = column_signs
        elif bench.is_portrait:
            self._gain = float(gain[0, nyquist])
            self._column_signs = row_signs[:, None] * column_signs
        else:
            self._gain = float(gain[nyquist, 0])
            self._column_signs = torch.ones_like(column_signs)

    def encode(self, field: Tensor) -> Tensor:
        """Return the drive phase whose phasors average to `field`, (1, height, width)."""
        effective_phase = encode_double_phase(*_compute_polar_form(field), self._column_signs)
        drive_phase = convolve_symmetric(effective_phase, self._inverse_kernel)
        return drive_phase.clamp_(-self.phase_limit, self.phase_limit)

    def estimate_error(self, field: Tensor) -> Tensor:
        """Return the mean square error of `encode` for a smooth field with these samples."""
        amplitude, phase = _compute_polar_form(field)
        offset = amplitude.clamp(-1, 1).acos() / self._gain
        high, low = (
            (phase + sign * offset).clamp(-self.phase_limit, self.phase_limit) for sign in (1, -1)
        )
        encoded = make_phasor((high + low) / 2) * (self._gain * (high - low) / 2).cos()
        return compute_intensity(*split_complex(encoded - field)).mean()

    def to_levels(self, phase: Tensor) -> Tensor:
        """Convert a drive `phase` to the nearest drive levels, in the bench's `levels_shape`."""
        bench = self.quantiser.bench
        if bench.subframe_count > 1 or bench.phase_levels_turns:
            return self.quantiser.to_subframe_levels(phase)
        indices = (phase * (_TABLE_STEPS / 2 / self.phase_limit)).add_(_TABLE_STEPS / 2 + 0.5).int()
        indices.clamp_(0, _TABLE_STEPS)
        return (
            self._level_table.index_select(0, indices.flatten()).view(phase.shape).to(self._dtype)
        )


def _compute_polar_form(field: Tensor) -> tuple[Tensor, Tensor]:
    """Return a signed amplitude and a phase within ±π/2, so that the phase never wraps.

    Where the field is nearly imaginary the phase would jump by π, so it is damped there.
    """
    real, imag = split_complex(field)
    tangent = (imag * real).div_(real.square().add_(_DAMPING**2))
    return tangent.square().add_(1).sqrt_().mul_(real), tangent.atan_()
