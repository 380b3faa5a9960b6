"""Total-variation reconstruction, with pixel values constrained to the range 0 to 1."""

import torch
from torch import Tensor
from torch.nn import functional

from phasecast.ghost.sensing_matrix import SensingMatrix

_TV_WEIGHT = 1.5  # relative to half the squared error, in noise standard deviations
_PRIMAL_STEP = 0.1
_BATCH_PIXELS = 2**17  # so that a batch fits in the CPU cache


def solve_total_variation(
    sensing: SensingMatrix,
    signals: Tensor,
    noise: float,
    upper_bound: float = 1,
    step_count: int = 200,
) -> Tensor:
    """Minimise total variation by the Chambolle-Pock method, with an exact data step.

    `signals` is (objects, M). Returns (objects, rows, columns), from 0 to `upper_bound`.
    """
    batch_size = max(_BATCH_PIXELS // sensing.matrix.shape[1], 1)
    return torch.cat(
        [
            _solve_batch(sensing, batch, noise, upper_bound, step_count)
            for batch in signals.split(batch_size)
        ]
    )


def _solve_batch(
    sensing: SensingMatrix, signals: Tensor, noise: float, upper_bound: float, step_count: int
) -> Tensor:
    left_vectors, singular_values, right_vectors = sensing.svd
    target = signals @ left_vectors / singular_values
    noise_std = max(noise, 1e-4) * signals.abs().mean(1, keepdim=True)
    data_weights = 1 / (1 + _TV_WEIGHT * (noise_std / singular_values).square() / _PRIMAL_STEP)
    image = (target * data_weights @ right_vectors).unflatten(1, sensing.image_shape)
    extrapolated = image
    dual_step = 1 / (9 * _PRIMAL_STEP)
    # A moving object is zero outside its frame, but a static scene need not be.
    border_width = int(sensing.is_sliding)
    dual_y = torch.zeros_like(_compute_differences(image, 1, border_width))
    dual_x = torch.zeros_like(_compute_differences(image, 2, border_width))
    dual_bounds = torch.zeros_like(image)
    for _ in range(step_count):
        dual_y.add_(_compute_differences(extrapolated, 1, border_width), alpha=dual_step).clamp_(
            -1, 1
        )
        dual_x.add_(_compute_differences(extrapolated, 2, border_width), alpha=dual_step).clamp_(
            -1, 1
        )
        dual_bounds.add_(extrapolated, alpha=dual_step)
        dual_bounds.sub_(dual_bounds.clamp(0, upper_bound * dual_step))
        descent = (
            _compute_differences(dual_y, 1, 1 - border_width)
            .add_(_compute_differences(dual_x, 2, 1 - border_width))
            .sub_(dual_bounds)
        )
        updated = image.add(descent, alpha=_PRIMAL_STEP).flatten(1)
        updated.addmm_(
            torch.addmm(target, updated, right_vectors.T, alpha=-1).mul_(data_weights),
            right_vectors,
        )
        extrapolated = image.lerp_(updated.view_as(image), 2)
        image = updated.view_as(image)
    return image.clamp(0, upper_bound)


def _compute_differences(planes: Tensor, axis: int, border_width: int) -> Tensor:
    """Return finite differences along `axis`, after padding each end with `border_width` zeros."""
    padding = (border_width, border_width) if axis == 2 else (0, 0, border_width, border_width)
    return (functional.pad(planes, padding) if border_width else planes).diff(dim=axis)
