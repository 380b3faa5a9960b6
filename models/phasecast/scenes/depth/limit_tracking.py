"""Tracking of a depth network's scale and shift through a video, so that focus is stable.

A network returns `scale * disparity + shift`, with another scale and shift for every frame.
Normalising each frame to its own range removes them, but then the whole scene moves whenever the
nearest object does. So each frame is instead fitted to the last, where the image has not changed.
"""

from typing import NamedTuple

import numpy as np

from phasecast.scenes.depth.normalisation import compute_robust_range
from phasecast.scenes.depth.prediction import DepthPrediction, DisparityLimits, make_thumbnail

# Two thumbnails are of one shot if they correlate, or if enough of their edges are unchanged.
_MIN_CORRELATION = 0.7
_MIN_STATIC_EDGE_FRACTION = 0.3
_GREY_TOLERANCE = 0.02

_CHANGED_PIXEL_WEIGHT = 0.05
_NEARNESS_TOLERANCE = 0.04
_MIN_INLIER_FRACTION = 0.3
_MIN_NEARNESS_STD = 0.01  # Below this, the inliers are at one depth and determine no scale.
_HYPOTHESIS_COUNT = 96
_REFINEMENT_COUNT = 3

# The limits adapt to a shot only once they clip much of it, or once it spans little of them.
_MAX_CLIPPED_FRACTION = 0.25
_MIN_SPAN = 0.4
_ADAPTATION_STEP = 0.01  # the largest change of nearness per frame


class _Frame(NamedTuple):
    grey: np.ndarray
    nearness: np.ndarray  # unclipped, and of the same size


class LimitTracker:
    """The limits of each frame of one video. They depend only on that frame and earlier ones."""

    def __init__(self) -> None:
        self._previous: _Frame | None = None
        self._is_adapting = False

    def track_limits(self, prediction: DepthPrediction) -> DisparityLimits:
        """Return the limits of the next frame. After a scene cut, they are its own range."""
        limits = DisparityLimits(*compute_robust_range(prediction.disparity.ravel()))
        disparity = make_thumbnail(prediction.disparity)
        frame = _Frame(prediction.thumbnail, limits.compute_nearness(disparity))
        if self._previous and (line := _fit_to_previous(frame, self._previous)):
            scale, shift = self._adapt_line(*line, frame.nearness)
            span = (limits.near - limits.far) / scale
            far = limits.far - shift * span
            limits = DisparityLimits(far, far + span)
        else:
            self._is_adapting = False
        self._previous = _Frame(frame.grey, limits.compute_nearness(disparity))
        return prediction.apply_fixed_limits(limits)

    def _adapt_line(self, scale: float, shift: float, nearness: np.ndarray) -> tuple[float, float]:
        """Move `scale * nearness + shift` one step towards `nearness`, if it has to adapt."""
        is_clipped = abs(scale * nearness + shift - 0.5) > 0.5 + _NEARNESS_TOLERANCE
        if scale < _MIN_SPAN or is_clipped.mean() > _MAX_CLIPPED_FRACTION:
            self._is_adapting = True
        if not self._is_adapting:
            return scale, shift
        # Only visible pixels limit the step, so that a far outlier does not slow the recovery.
        visible_ends = np.clip(np.array([-shift, 1 - shift]) / scale, 0, 1)
        error = float(abs((scale - 1) * visible_ends + shift).max())
        if error <= _ADAPTATION_STEP:
            self._is_adapting = False
            return scale, shift
        fraction = _ADAPTATION_STEP / error
        return scale + fraction * (1 - scale), shift * (1 - fraction)


def _fit_to_previous(frame: _Frame, previous: _Frame) -> tuple[float, float] | None:
    """Return the scale and shift from the nearness of `frame` to `previous`, or None at a cut."""
    frame, previous = _register_frames(frame, previous)
    expected_grey = _match_exposure(previous.grey, frame.grey)
    is_static = abs(frame.grey - expected_grey) < _GREY_TOLERANCE
    is_edge = _detect_edges(frame.grey) | _detect_edges(expected_grey)
    has_static_edges = (is_static & is_edge).sum() > _MIN_STATIC_EDGE_FRACTION * is_edge.sum()
    if not has_static_edges and _compute_correlation(frame.grey, previous.grey) < _MIN_CORRELATION:
        return None
    weights = np.where(is_static, 1, _CHANGED_PIXEL_WEIGHT).ravel()
    return _fit_line(frame.nearness.ravel(), previous.nearness.ravel(), weights / weights.sum())


def _register_frames(frame: _Frame, previous: _Frame) -> tuple[_Frame, _Frame]:
    """Compensate for the camera's pan, if it has one, and crop both frames to their overlap."""
    import cv2  # Lazy, so that arrays of the right size need only torch and numpy.

    side = len(frame.grey)
    window = cv2.createHanningWindow((side, side), cv2.CV_32F)
    offset, _ = cv2.phaseCorrelate(
        window * (previous.grey - previous.grey.mean()), window * (frame.grey - frame.grey.mean())
    )
    if not np.hypot(*offset) < side / 3:
        return frame, previous
    transform = np.column_stack([np.eye(2), offset])
    warped = [cv2.warpAffine(plane, transform, (side, side)) for plane in previous]
    columns, rows = (
        slice(max(int(np.ceil(shift)), 0), side + min(int(np.floor(shift)), 0)) for shift in offset
    )
    cropped_grey = frame.grey[rows, columns]
    warped_error, static_error = (
        _measure_mismatch(_match_exposure(grey[rows, columns], cropped_grey), cropped_grey)
        for grey in (warped[0], previous.grey)
    )
    if static_error <= warped_error:
        return frame, previous
    return (
        _Frame(cropped_grey, frame.nearness[rows, columns]),
        _Frame(*(plane[rows, columns] for plane in warped)),
    )


def _match_exposure(grey: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return `grey` with the offset, or the gain and offset, that brings it closest to `target`."""
    scaled = grey * (target.std() / (grey.std() + 1e-6))
    candidates = (plane + np.median(target - plane) for plane in (grey, scaled))
    return min(candidates, key=lambda candidate: _measure_mismatch(candidate, target))


def _measure_mismatch(first: np.ndarray, second: np.ndarray) -> float:
    """Return a mean difference whose square root favours most pixels over one bright object."""
    return float(np.sqrt(abs(first - second)).mean())


def _detect_edges(grey: np.ndarray) -> np.ndarray:
    return np.hypot(*np.gradient(grey)) > _GREY_TOLERANCE


def _compute_correlation(first: np.ndarray, second: np.ndarray) -> float:
    covariance = ((first - first.mean()) * (second - second.mean())).mean()
    return float(covariance / (first.std() * second.std() + 1e-8))


def _fit_line(x: np.ndarray, y: np.ndarray, weights: np.ndarray) -> tuple[float, float] | None:
    """Fit `y = scale * x + shift` by RANSAC, or return None. `weights` sum to 1.

    The scale is a ratio of standard deviations. Least squares would underestimate it in noise,
    and so flatten the scene a little more with every frame.
    """
    generator = np.random.default_rng(0)
    # Pairs are drawn far apart in depth, so that a small object before a wall is sampled too.
    first = generator.choice(len(x), _HYPOTHESIS_COUNT, p=weights)
    spread = weights * (x - weights @ x) ** 2 + 1e-30
    second = generator.choice(len(x), _HYPOTHESIS_COUNT, p=spread / spread.sum())
    with np.errstate(all="ignore"):
        scales = (y[first] - y[second]) / (x[first] - x[second])
    is_valid = (scales > 1e-3) & (scales < 1e3)
    if not is_valid.any():
        return None
    scales = scales[is_valid]
    shifts = y[first[is_valid]] - scales * x[first[is_valid]]
    scores = _weigh_residuals(scales[:, None] * x + shifts[:, None] - y)
    inlier_weights = weights * scores[(scores @ weights).argmax()]
    for _ in range(_REFINEMENT_COUNT):
        if inlier_weights.sum() < _MIN_INLIER_FRACTION:
            return None
        x_std, y_std = np.sqrt(np.cov(x, y, ddof=0, aweights=inlier_weights).diagonal())
        if y_std < _MIN_NEARNESS_STD or not x_std:
            return None
        scale = y_std / x_std
        shift = np.average(y - scale * x, weights=inlier_weights)
        inlier_weights = weights * _weigh_residuals(scale * x + shift - y)
    return float(scale), float(shift)


def _weigh_residuals(residuals: np.ndarray) -> np.ndarray:
    """Return Tukey's biweight, which is 0 beyond twice the tolerance."""
    return np.maximum(1 - (residuals / (2 * _NEARNESS_TOLERANCE)) ** 2, 0) ** 2
