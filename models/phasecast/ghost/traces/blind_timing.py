"""Maximum-likelihood timing of a transit, for a mask that has no timing marks."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import product
from typing import NamedTuple

import numpy as np
import torch

from phasecast.ghost.masks.timing_marks import MIN_SAMPLES_PER_COLUMN
from phasecast.ghost.masks.validation import expand_patterns
from phasecast.ghost.solvers.linear import apply_prior_covariance
from phasecast.ghost.traces import piecewise_linear
from phasecast.ghost.traces.activity import Activity
from phasecast.ghost.traces.marked_timing import ObjectTransit

MAX_MEASUREMENTS = 1024
_MAX_HYPOTHESES = 16  # for each direction and ramp length
_SEARCH_STEP_COLUMNS = 0.25

# Maps (count, M) signals to the relative residual of a decoder's image for each.
type ResidualFunction = Callable[[np.ndarray], np.ndarray]


class _TimingHypothesis(NamedTuple):
    cost: float  # negative log-likelihood
    signal: np.ndarray
    origin: float
    step: float
    is_forward: bool


class BlindTimer:
    """Estimates the timing of a transit without timing marks.

    The object may slide onto and off the mask, or the trace may be gated to the M columns.
    """

    def __init__(self, mask: np.ndarray, compute_residuals: ResidualFunction | None) -> None:
        self._mask = mask
        self._compute_residuals = compute_residuals
        self._size = len(mask)
        self._measurement_count = mask.shape[1] - len(mask) + 1

    def __call__(self, activity: Activity) -> ObjectTransit | None:
        """Return the most likely transit for `activity`, or None if no timing is feasible."""
        total = activity.intensity.sum(1)
        total = total / total.max()
        first, last = activity.active_indices[[0, -1]]
        directions = (
            (True, total, first, last),
            (False, total[::-1], len(total) - 1 - last, len(total) - 1 - first),
        )
        hypotheses: list[_TimingHypothesis] = []
        for direction in directions:
            for ramp_columns in (0, self._size):
                hypotheses += self._generate_hypotheses(*direction, ramp_columns)
        if not hypotheses:
            return None
        costs = np.array([hypothesis.cost for hypothesis in hypotheses])
        if self._compute_residuals:
            residuals = self._compute_residuals(
                np.array([hypothesis.signal for hypothesis in hypotheses])
            )
            costs += self._measurement_count / 2 * np.log(residuals + 0.02)
        best = hypotheses[costs.argmin()]
        return ObjectTransit.from_timing(
            activity,
            best.origin,
            best.step,
            self._measurement_count,
            best.is_forward,
            has_marks=False,
        )

    def _generate_hypotheses(
        self, is_forward: bool, total: np.ndarray, first: int, last: int, ramp_columns: int
    ) -> Iterator[_TimingHypothesis]:
        """Yield the best hypotheses for one direction, with `ramp_columns` at each end."""
        knot_count = self._measurement_count + 2 * ramp_columns
        mean_level = total[first : last + 1].mean()
        timings = (
            _list_ramped_timings(first, last, self._mask)
            if ramp_columns
            else _list_gated_timings(first, last, knot_count)
        )
        timings = [timing for timing in timings if timing[1] > 0.95 * MIN_SAMPLES_PER_COLUMN]
        if not timings or self._measurement_count > MAX_MEASUREMENTS:
            return
        origins, steps = np.transpose(timings)
        fits = [
            piecewise_linear.fit_knots(total[:, None], *timing, knot_count)
            for timing in zip(origins, steps, strict=True)
        ]
        values = np.array([knots[:, 0] for knots, _ in fits])
        variances = np.array([variance for _, variance in fits])
        # Penalise both the energy outside a hypothesis's interval and misaligned knots.
        energy = np.r_[0, np.cumsum(np.r_[np.zeros(first), total[first : last + 1] ** 2])]
        starts, ends = (
            np.ceil([origins, origins + steps * (knot_count - 1) + 1e-6])
            .astype(int)
            .clip(0, last + 1)
        )
        excluded_energy = energy[-1] + energy[starts] - energy[ends]
        sample_count = min(last - first, 4 * self._measurement_count)
        fit_costs = (
            sample_count
            / 2
            * np.log(variances + excluded_energy / (last - first) + 1e-4 * mean_level**2)
        )
        signals = values[:, ramp_columns : knot_count - ramp_columns]
        for index in np.argsort(fit_costs + self._compute_negative_log_likelihood(values))[
            :_MAX_HYPOTHESES
        ]:
            cost = (
                fit_costs[index]
                + self._compute_negative_log_likelihood(signals[index : index + 1])[0]
            )
            yield _TimingHypothesis(
                cost,
                signals[index],
                origins[index] + steps[index] * ramp_columns,
                steps[index],
                is_forward,
            )

    def _compute_negative_log_likelihood(self, values: np.ndarray) -> np.ndarray:
        """Score each row under a prior of smooth objects of any brightness."""
        whitened = values @ self._whitening_matrices[values.shape[1]]
        return values.shape[1] / 2 * np.log((whitened**2).sum(1) + 1e-30)

    @cached_property
    def _whitening_matrices(self) -> dict[int, np.ndarray]:
        """The matrices that whiten a signal with and without its ramps, by signal length."""
        size = self._size
        taper = np.minimum(np.hanning(size + 2)[1:-1] * 3, 1)  # Objects fade at the edges.
        patterns = (
            expand_patterns(np.pad(self._mask, ((0, 0), (size, size)))) * taper * taper[:, None]
        )
        matrix = torch.tensor(patterns).flatten(1).float()
        covariance = (apply_prior_covariance(matrix, (size, size)) @ matrix.T).double().numpy()
        covariance += np.eye(len(covariance)) * 3e-5 * covariance.diagonal().mean()
        blocks = covariance, covariance[size:-size, size:-size]
        return {len(block): np.linalg.inv(np.linalg.cholesky(block)).T for block in blocks}


def _list_ramped_timings(first: int, last: int, mask: np.ndarray) -> list[tuple[float, float]]:
    """List (origin, step) candidates for an object of any width near the centre of its frame."""
    size = len(mask)
    transmission = mask.mean(0)
    # A nearly opaque column may transmit nothing, if the object misses its open pixels.
    start, end = np.flatnonzero(transmission > 0.15 * transmission.max())[[0, -1]]
    first_open, last_open = np.flatnonzero(transmission > 0)[[0, -1]]
    lit_spans = np.arange(
        max(end - start - 3, 2), last_open - first_open + size + 2, _SEARCH_STEP_COLUMNS
    )
    centre = (start + end + size + 1) / 2
    return [
        ((first + last) / 2 + step * (shift - centre), step)
        for step, shift in product(
            (last - first) / lit_spans, np.arange(-2.5, 2.6, _SEARCH_STEP_COLUMNS)
        )
    ]


def _list_gated_timings(first: int, last: int, knot_count: int) -> list[tuple[float, float]]:
    """List (origin, step) candidates with ends within about one sample of the detected ends."""
    insets = np.arange(-0.5, 1.1, 0.25)
    return [
        (first + start_inset, (last - end_inset - first - start_inset) / (knot_count - 1))
        for start_inset, end_inset in product(insets, insets)
    ]
