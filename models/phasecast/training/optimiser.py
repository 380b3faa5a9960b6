"""Muon for convolution kernels and Adam for all other parameters, on one schedule."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

_WARM_UP_STEPS = 50


class Optimiser:
    """The learning rate warms up, holds until half of `step_count`, and decays linearly to zero."""

    def __init__(
        self,
        parameters: Iterable[nn.Parameter],
        step_count: int,
        learning_rate: float,
        matrices: Iterable[Tensor] = (),
    ) -> None:
        """`matrices` are the parameters that Muon updates in addition to the kernels."""
        self._parameters = list(parameters)
        muon_parameters = {*matrices, *(p for p in self._parameters if p.ndim == 4)}
        # Muon requires matrices, so it gets views of the channels-last kernels.
        self._matrix_views = [
            (p, _view_as_matrix(p.detach())) for p in self._parameters if p in muon_parameters
        ]
        views = [matrix for _, matrix in self._matrix_views]
        self.optimisers: list[torch.optim.Optimizer] = [
            torch.optim.Adam(
                [p for p in self._parameters if p not in muon_parameters],
                learning_rate,
                (0.9, 0.98),
            ),
        ]
        if views:
            muon = torch.optim.Muon(
                views, learning_rate, weight_decay=0.01, adjust_lr_fn="match_rms_adamw"
            )
            self.optimisers.append(muon)
        self._step_count = step_count
        self._learning_rate = learning_rate

    def step(self, loss: Tensor, step_index: int) -> None:
        """Backpropagate `loss` and update the parameters."""
        schedule_factor = min(
            (step_index + 1) / _WARM_UP_STEPS, 1, 2 * (1 - step_index / self._step_count)
        )
        gradients = torch.autograd.grad(loss, self._parameters, allow_unused=True)
        for parameter, gradient in zip(self._parameters, gradients, strict=True):
            parameter.grad = None if gradient is None else gradient.nan_to_num(0, 0, 0)
        # A field that passes near zero produces a large but uninformative gradient.
        nn.utils.clip_grad_norm_(self._parameters, 1.0)
        for kernel, matrix in self._matrix_views:
            assert kernel.grad is not None
            matrix.grad = _view_as_matrix(kernel.grad)
        for optimiser in self.optimisers:
            optimiser.param_groups[0]["lr"] = self._learning_rate * schedule_factor
            optimiser.step()


def _view_as_matrix(kernel: Tensor) -> Tensor:
    return kernel.permute(0, 2, 3, 1).flatten(1) if kernel.ndim == 4 else kernel
