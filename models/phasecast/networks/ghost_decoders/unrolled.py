"""An unrolled ghost decoder, which iteratively corrects its image from the signal's residual."""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from phasecast.networks.ghost_decoders.sliding_mask import (
    SlidingMask,
    normalise_inputs,
    standardise_signal,
)

_ITERATION_COUNT = 5


class Unrolled(nn.Module):
    """An unrolled iterative decoder with a latent state of `width` values.

    In each iteration, the residual between the measured and predicted signals corrects the state
    and the uncertain pixels. It uses only matrix products, which are the fastest option on a CPU.
    """

    def __init__(self, mask: np.ndarray, width: int) -> None:
        super().__init__()
        self.mask = SlidingMask(mask)
        measurement_count = self.mask.measurement_count
        self.enter = nn.Linear(measurement_count, width)
        self.feed = nn.Linear(measurement_count, width, bias=False)
        self.start = nn.Sequential(nn.Linear(width, width), nn.SiLU(), nn.Linear(width, width))
        self.widen = nn.Linear(width, 2 * width)
        self.narrow = nn.Linear(width, width)
        self.draw = nn.Linear(width, self.mask.size**2)
        nn.init.constant_(self.draw.bias, -2)
        # Per iteration: an embedding, a whitening matrix and three step sizes.
        self.rounds = nn.Parameter(torch.zeros(_ITERATION_COUNT, width))
        self.whitening = nn.Parameter(torch.eye(measurement_count).repeat(_ITERATION_COUNT, 1, 1))
        self.paces = nn.Parameter(torch.ones(_ITERATION_COUNT, 3))

    def forward(self, signal: Tensor) -> Tensor:
        """Map signals of any gain, (objects, M), to logits of transmission, (objects, P, P)."""
        return self.compute_estimates(signal, self.mask())[-1]

    def compute_estimates(self, signal: Tensor, matrix: Tensor) -> list[Tensor]:
        """Return the logits of every iteration, for training. `matrix` is (M, P²)."""
        relative_signal, centred_matrix, signal_std = normalise_inputs(signal, matrix)
        state = self.enter(standardise_signal(relative_signal, matrix, signal_std)).float()
        state = state + self.start(state)
        measurement_count = len(matrix)
        residual_scale = signal_std / (4 * centred_matrix.square().mean())
        estimates = [self._decode_state(state)]
        correction = signal.new_zeros(())
        for embedding, whitening, step_sizes in zip(
            self.rounds, self.whitening, self.paces, strict=True
        ):
            image = estimates[-1].sigmoid()
            with torch.autocast(signal.device.type, enabled=False):
                predicted = image @ matrix.T
            residual = relative_signal * predicted.mean(1, keepdim=True) - predicted
            residual = residual * (4 / signal_std)
            state = state + self.feed(residual * step_sizes[0])
            gate, value = self.widen(_normalise_state(state) + embedding).chunk(2, 1)
            state = state + self.narrow(functional.silu(gate) * value)
            # The fewer pixels are uncertain, the larger the correction of each one.
            uncertainty = torch.addcmul(image, image, image, value=-1).sum(1, keepdim=True)
            update = residual * (
                step_sizes[1] * residual_scale / (uncertainty + measurement_count / 8)
            )
            correction = (update @ whitening @ centred_matrix) + correction * step_sizes[2]
            estimates.append(self._decode_state(state) + correction)
        return [estimate.unflatten(1, (self.mask.size, -1)) for estimate in estimates]

    def _decode_state(self, state: Tensor) -> Tensor:
        return self.draw(_normalise_state(state)).float()


def _normalise_state(state: Tensor) -> Tensor:
    return functional.layer_norm(state, state.shape[1:])


def build_unrolled(_name: str, scale: int, mask: np.ndarray) -> Unrolled:
    """Build an untrained decoder for `mask`. `scale` multiplies its width."""
    return Unrolled(mask, 256 * scale)
