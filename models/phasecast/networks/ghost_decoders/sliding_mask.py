"""The mask of a ghost decoder, which is stored among the network's weights."""

import numpy as np
import torch
from torch import Tensor, nn

_TYPICAL_FILL_FRACTION = 0.14  # of a frame that an object covers


class SlidingMask(nn.Module):
    """A binary mask, (size, size + measurements - 1), that transmits where its logit is above 0."""

    def __init__(self, mask: np.ndarray) -> None:
        super().__init__()
        self.size = len(mask)
        self.measurement_count = mask.shape[1] - len(mask) + 1
        self.logits = nn.Parameter(
            (torch.tensor(mask) - 0.5) * (0.01 + 0.2 * torch.rand(mask.shape))
        )

    def to_array(self) -> np.ndarray:
        """Return the binary mask as uint8."""
        return (self.logits > 0).cpu().numpy().astype(np.uint8)

    def forward(self, gradient_scale: float = 0) -> Tensor:
        """Return the sensing matrix, (measurements, pixels).

        In training, a straight-through estimator passes gradients, scaled by `gradient_scale`.
        """
        mask = (self.logits > 0).float()
        if self.training:
            surrogate = 0.5 * gradient_scale * (5 * self.logits).tanh()
            mask = mask + (surrogate - surrogate.detach())
        return mask.unfold(1, self.size, 1).transpose(0, 1).flatten(1)


def normalise_inputs(signal: Tensor, matrix: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Remove the gain from `signal`, (objects, measurements), and centre the sensing `matrix`.

    Returns the signal divided by its mean, the matrix minus its mean pattern, and the standard
    deviation of a typical object's signal.
    """
    centred_matrix = matrix - matrix.mean(0)
    signal_std = (centred_matrix.square().mean() * _TYPICAL_FILL_FRACTION * matrix.shape[1]).sqrt()
    return signal / signal.mean(1, keepdim=True).clamp_min(1e-20), centred_matrix, signal_std


def standardise_signal(relative_signal: Tensor, matrix: Tensor, signal_std: Tensor) -> Tensor:
    """Scale the signal from `normalise_inputs` to zero mean and a standard deviation near 1."""
    scale = matrix.mean() * _TYPICAL_FILL_FRACTION * matrix.shape[1] / signal_std
    return (relative_signal - 1) * scale
