"""Linear minimum mean square error estimation under a spatial smoothness prior."""

import torch
from torch import Tensor

from phasecast.ghost.sensing_matrix import SensingMatrix

_CORRELATION_LENGTH = 0.1  # as a fraction of the image's side
_PIXEL_VARIANCE = 0.15  # The prior's squared mean has the same value.


def apply_prior_covariance(matrix: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Multiply each row of `matrix`, a flattened image of `shape`, by the prior covariance."""
    row_covariance, column_covariance = (
        (-(x[:, None] - x).abs() / (_CORRELATION_LENGTH * len(x))).exp()
        for x in (torch.arange(side, device=matrix.device) for side in shape)
    )
    smoothed_rows = (row_covariance @ matrix.unflatten(1, shape) @ column_covariance).flatten(1)
    return smoothed_rows + matrix.sum(1, keepdim=True)


def _compute_estimator(sensing: SensingMatrix, noise: float) -> Tensor:
    left_vectors, singular_values, right_vectors = sensing.svd
    cross_covariance = apply_prior_covariance(right_vectors, sensing.image_shape)
    # `noise` is a fraction of the mean signal, which is that of an image at the prior's mean.
    noise_std = max(noise, 1e-4) * _PIXEL_VARIANCE**0.5 * sensing.matrix.sum(1).abs().mean()
    covariance = (cross_covariance @ right_vectors.T).double() + torch.diag(
        (noise_std / singular_values).square()
    )
    return (
        left_vectors
        / singular_values
        @ torch.linalg.solve(covariance, cross_covariance.double()).float()
    )


def solve_linear(sensing: SensingMatrix, signals: Tensor, noise: float) -> Tensor:
    """Estimate (objects, rows, columns) images from (objects, M) signals, with a cached matrix."""
    if noise not in sensing.estimators:
        sensing.estimators[noise] = _compute_estimator(sensing, noise)
    return (signals @ sensing.estimators[noise]).unflatten(1, sensing.image_shape)
