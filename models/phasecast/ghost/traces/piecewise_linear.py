"""Piecewise-linear model of a trace, with one knot at each mask column."""

from itertools import product

import numpy as np
from scipy.linalg import solveh_banded

_INITIAL_STRIDE = 0.125  # of the search, in columns
_DRIFT_TOLERANCE = 0.15  # the marks' timing error over one transit, in columns
_REFINEMENT_ROUNDS = 7
_SIGNIFICANCE_THRESHOLD = 6  # in variances of the noise


def fit_knots(
    intensity: np.ndarray, origin: float, step: float, knot_count: int
) -> tuple[np.ndarray, float]:
    """Fit `knot_count` knots, `step` samples apart from `origin`, by least squares.

    `intensity` is (samples, detectors). Returns the (knot_count, detectors) values and the residual
    variance, which equals the noise variance if the knots are aligned with the mask's columns.
    """
    end = origin + step * (knot_count - 1)
    times = np.arange(max(int(np.ceil(origin)), 0), min(int(end) + 1, len(intensity)))
    position = (times - origin) / step
    index = np.minimum(position.astype(int), knot_count - 2)
    observed = intensity[times]
    right_weight = position - index
    left_weight = 1 - right_weight

    def accumulate_at_knots(left_terms: np.ndarray, right_terms: np.ndarray) -> np.ndarray:
        return np.bincount(index, left_terms, knot_count) + np.bincount(
            index + 1, right_terms, knot_count
        )

    # Weak smoothing between neighbours constrains a knot that has almost no samples.
    smoothing = 2e-3
    diagonal = (
        accumulate_at_knots(left_weight**2, right_weight**2)
        + smoothing * np.r_[1, np.full(knot_count - 2, 2), 1]
        + 1e-9
    )
    bands = np.stack(
        [np.bincount(index + 1, left_weight * right_weight, knot_count) - smoothing, diagonal]
    )
    right_hand_side = np.stack(
        [accumulate_at_knots(left_weight * column, right_weight * column) for column in observed.T],
        1,
    )
    values = solveh_banded(bands, right_hand_side, check_finite=False)
    residual = (
        observed - values[index] * left_weight[:, None] - values[index + 1] * right_weight[:, None]
    )
    return values, float((residual**2).sum()) / max(len(times) - knot_count, 1)


def refine_timing(
    intensity: np.ndarray, origin: float, step: float, knot_count: int
) -> tuple[float, float]:
    """Return the nearby (origin, step) that best aligns the knots with the trace's corners.

    Such a timing exists if the object's edges lie on a grid like the mask's, which then becomes the
    image's pixel grid. Otherwise the input timing is returned. `step` must be approximately
    correct.
    """
    span = knot_count - 1

    def adjust_timing(shift: float, drift: float) -> tuple[float, float]:
        return origin + step * (shift - drift / 2), step * (1 + drift / span)

    def compute_cost(adjustment: tuple[float, ...]) -> float:
        variance = fit_knots(intensity, *adjust_timing(*adjustment), knot_count)[1]
        drift_penalty = (adjustment[1] / _DRIFT_TOLERANCE) ** 2
        return (step - 1) * knot_count * np.log(variance + 1e-30) + drift_penalty

    costs = {
        (shift, 0.0): compute_cost((shift, 0.0)) for shift in np.arange(-0.5, 0.5, _INITIAL_STRIDE)
    }
    best: tuple[float, ...] = min(costs, key=costs.__getitem__)
    if np.median([*costs.values()]) - min(costs.values()) < _SIGNIFICANCE_THRESHOLD:
        return origin, step
    for stride in _INITIAL_STRIDE / 1.6 ** np.arange(_REFINEMENT_ROUNDS):
        best = min(product(*((x - stride, x, x + stride) for x in best)), key=compute_cost)
    return adjust_timing(*best)
