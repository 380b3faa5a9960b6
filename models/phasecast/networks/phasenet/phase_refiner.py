"""The refinement stage, which simulates the phase and corrects it."""

import torch
from torch import Tensor, nn

from phasecast.networks.phasenet.axis_features import AxisGeometry, AxisNet
from phasecast.networks.phasenet.sidebands import apply_high_pass
from phasecast.networks.phasenet.tile_net import Gates, TileNet
from phasecast.optics.complex_fields import compute_intensity, split_complex
from phasecast.optics.forward_model import ForwardModel


class PhaseRefiner(nn.Module):
    """One step of gradient descent on the amplitude error, with a learned preconditioner."""

    def __init__(self, tile: int, width: int, depth: int) -> None:
        super().__init__()
        self.correction = TileNet(4, 1, tile, width, depth)
        self.gating = AxisNet(width, is_on_panel=True)
        self.boost = nn.Parameter(torch.tensor(0.8))
        self.mix = nn.Parameter(torch.tensor([1.0, 1.1, 0.1]))
        self.log_damping = nn.Parameter(torch.tensor(0.3).log())

    def make_gates(self, axes: tuple[AxisGeometry, AxisGeometry], dtype: torch.dtype) -> Gates:
        """Precompute the channel gates for one bench."""
        return self.gating.compute_gates(axes, self.correction.tile, dtype)

    def compute_descent(
        self,
        phase: Tensor,
        target: Tensor,
        model: ForwardModel,
        low_passes: tuple[Tensor, Tensor],
        error_weight: Tensor | None,
    ) -> Tensor:
        """Return the descent direction of `phase` for the error from the `target` amplitude.

        `error_weight` weights each pixel's error.
        """
        field, pull_back = model.linearise(phase)
        real, imag = split_complex(field)
        field_intensity = compute_intensity(real, imag).add_(1e-5)
        inverse_amplitude = field_intensity.rsqrt()
        error = torch.addcmul(target, field_intensity, inverse_amplitude, value=-1)
        if error_weight is not None:
            error = error * error_weight
        scale = (
            torch.addcmul(error, apply_high_pass(error, *low_passes), self.boost)
            * inverse_amplitude
        )
        return pull_back(torch.complex(real * scale, imag * scale))

    def forward(
        self, phase: Tensor, descent: Tensor, previous_step: Tensor, gates: Gates
    ) -> Tensor:
        """Return the step to add to `phase`. All are (colours, height, width), in radians."""
        row_difference = _reflect_pad_rows(phase).diff(dim=-2)
        cosine = row_difference.cos()
        neighbours = _reflect_pad_rows(descent)
        cosine = (cosine[:, :-1] + cosine[:, 1:]) * 0.5
        neighbours = neighbours[:, :-2] + neighbours[:, 2:]
        # A damped Newton step for two rows that encode one value of the field.
        damping = 1 + self.log_damping.exp()
        newton = torch.addcmul(descent * damping, cosine, neighbours, value=-0.5)
        newton = newton / torch.addcmul(damping**2, cosine, cosine, value=-1)
        planes = [newton * 16, previous_step * 8, cosine, row_difference[:, 1:].sin()]
        (learned,) = self.correction(planes, gates)
        step = torch.addcmul(learned * 0.1, descent, self.mix[0]).addcmul_(newton, self.mix[1])
        return step.addcmul_(previous_step, self.mix[2])


def _reflect_pad_rows(plane: Tensor) -> Tensor:
    return torch.cat([plane[:, 1:2], plane, plane[:, -2:-1]], 1)
