"""The sensing matrix, which maps an image to its detector signal."""

from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from phasecast.ghost.masks.validation import expand_patterns


class SensingMatrix:
    """The (measurements, pixels) matrix of a mask or a pattern set.

    Each positive and negative pattern pair becomes one row, their difference, which cancels ambient
    light.
    """

    def __init__(self, mask: np.ndarray, device: torch.device) -> None:
        patterns = expand_patterns(mask)
        self.image_shape = patterns.shape[1:]
        self.pattern_count = len(patterns)
        self.is_sliding = mask.ndim == 2
        self.sampling_rate = self.pattern_count / patterns[0].size
        is_paired = mask.ndim == 3 and _is_paired(patterns)
        # Signed patterns can only be displayed as pairs, whose samples may arrive separately.
        self.signal_lengths = (
            (self.pattern_count, 2 * self.pattern_count)
            if patterns.min() < 0
            else (self.pattern_count,)
        )
        if is_paired:
            patterns = patterns[::2] - patterns[1::2]
        self.estimators: dict[float, Tensor] = {}  # the linear solver's cache, by noise level
        self.is_unsigned = bool(patterns.min() >= 0)
        self.matrix = torch.tensor(patterns).flatten(1).to(device)

    def to_measurements(self, signals: Tensor) -> Tensor:
        """Reduce (objects, samples) signals to one measurement for each row of the matrix."""
        has_separate_pairs = signals.shape[1] == 2 * len(self.matrix)
        return signals[:, ::2] - signals[:, 1::2] if has_separate_pairs else signals

    @cached_property
    def svd(self) -> tuple[Tensor, Tensor, Tensor]:
        """The truncated SVD (U, s, V), with matrix = U·diag(s)·V and orthonormal rows in V."""
        matrix = self.matrix
        gram = matrix @ matrix.T
        eigenvalues = gram.diagonal()
        is_orthogonal = (gram.abs().sum(1) - eigenvalues).max() < 1e-4 * eigenvalues.max()
        if is_orthogonal:
            left_vectors = torch.eye(len(gram), device=gram.device)
        else:
            eigenvalues, left_vectors = (part.float() for part in torch.linalg.eigh(gram.double()))
            matrix = left_vectors.T @ matrix
        is_significant = eigenvalues > 1e-7 * eigenvalues.max()
        singular_values = eigenvalues[is_significant].sqrt()
        return (
            left_vectors[:, is_significant],
            singular_values,
            matrix[is_significant] / singular_values[:, None],
        )

    def compute_relative_residuals(self, images: Tensor, signals: Tensor) -> Tensor:
        """Return each RMS residual at the least-squares gain, over the signal's deviation.

        `images` is (objects, rows, columns), and `signals` is (objects, measurements).
        """
        predicted = images.flatten(1) @ self.matrix.T
        gain = (predicted * signals).sum(1) / predicted.square().sum(1).clamp_min(1e-20)
        mean_square_error = (signals - gain[:, None] * predicted).square().mean(1)
        return mean_square_error.sqrt() / compute_signal_std(signals)


def compute_signal_std(signals: Tensor) -> Tensor:
    """Return each signal's standard deviation, but at least 0.001 of its mean's magnitude."""
    std, mean = torch.std_mean(signals, 1, correction=0)
    return std.maximum(1e-3 * mean.abs()).clamp_min(1e-20)


def _is_paired(patterns: np.ndarray) -> bool:
    """Return whether the patterns are positive and negative pairs.

    The two patterns of a pair sum to a uniform field or share no lit pixel, and this does not hold
    between neighbouring pairs.
    """

    def is_complementary(positive: np.ndarray, negative: np.ndarray) -> bool:
        is_uniform = np.ptp(positive + negative, axis=(1, 2)).max() < 1e-2 * positive.max()
        return bool(is_uniform or not (positive * negative).any())

    if len(patterns) % 2 or len(patterns) < 4 or patterns.min() < 0:
        return False
    # No two frames of a raster scan share a lit pixel, yet it is not a paired set.
    return is_complementary(patterns[::2], patterns[1::2]) and not is_complementary(
        patterns[1:-1:2], patterns[2::2]
    )
