"""Segmentation of a complete trace, which may be oversampled or start during a transit."""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from phasecast.errors import GhostError
from phasecast.ghost.masks.timing_marks import MAX_SAMPLES_PER_COLUMN, count_marked_columns
from phasecast.ghost.traces.activity import average_blocks, detect_activity, find_first_idle_index
from phasecast.ghost.traces.mains_hum import estimate_hum
from phasecast.ghost.traces.marked_timing import ObjectTransit
from phasecast.ghost.traces.segmentation import StrayLightError, TraceSegmenter

type Segments = list[ObjectTransit | StrayLightError]


def segment_trace(
    trace: np.ndarray, create_segmenter: Callable[[], TraceSegmenter]
) -> list[ObjectTransit | GhostError]:
    """Split a (samples, detectors) trace into transits, and errors for the other segments."""
    segments = _segment_from_best_start(trace, create_segmenter)
    hum = np.transpose([estimate_hum(detector) for detector in trace.T])
    if hum.any():
        filtered_segments = _segment_from_best_start(trace - hum, create_segmenter)
        if len(_list_marked_starts(filtered_segments)) >= len(_list_marked_starts(segments)):
            segments = filtered_segments
    return [*segments] or [GhostError("There is no light above the noise of the idle time.")]


def _segment_from_best_start(
    trace: np.ndarray, create_segmenter: Callable[[], TraceSegmenter]
) -> Segments:
    segments = _segment_from_index(0, trace, create_segmenter())
    if start := find_first_idle_index(trace):
        # Baseline drift also triggers this, so keep the original start unless the result changes.
        later_segments = _segment_from_index(start, trace, create_segmenter())
        original_starts = _list_marked_starts(segments)
        later_starts = _list_marked_starts(later_segments)
        if len(later_starts) > len(original_starts) or (
            len(later_starts) == len(original_starts)
            and not np.allclose(later_starts, original_starts, 0, MAX_SAMPLES_PER_COLUMN)
        ):
            segments = [StrayLightError(0, start, "needs idle time before it"), *later_segments]
    return segments


def _list_marked_starts(segments: Segments) -> list[float]:
    return [
        segment.start_sample
        for segment in segments
        if isinstance(segment, ObjectTransit) and segment.has_marks
    ]


def _segment_from_index(start: int, trace: np.ndarray, segmenter: TraceSegmenter) -> Segments:
    trace = trace[start:]
    timer = segmenter.timer
    activity = detect_activity(trace)
    active_indices = activity.active_indices
    if not len(active_indices):
        return []
    nominal_length = (
        MAX_SAMPLES_PER_COLUMN // 2 * count_marked_columns(timer.size, timer.column_count)
    )
    factor = max(int(np.ptp(active_indices)) // nominal_length, 1)
    if factor > 1:
        activity = detect_activity(average_blocks(trace, factor))
    if len(activity.active_indices) and (segment := timer(activity)):
        return [_to_trace_coordinates(segment, start, factor)]
    # The longest continuous activity is the slowest object's time behind the mask.
    breaks = np.flatnonzero(np.diff(active_indices, prepend=-np.inf, append=np.inf) > 8)
    longest_run = (active_indices[breaks[1:] - 1] - active_indices[breaks[:-1]]).max()
    samples_per_column = longest_run / (timer.column_count + timer.size)
    factor = 1
    if samples_per_column > MAX_SAMPLES_PER_COLUMN:
        factor = math.ceil(samples_per_column / (0.75 * MAX_SAMPLES_PER_COLUMN))
    segments = [*segmenter.feed_samples(average_blocks(trace, factor)), *segmenter.finish()]
    # The mask has slits, so an unmarked transit is probably one slit's signal.
    if _list_marked_starts(segments):
        segments = [
            segment
            if isinstance(segment, StrayLightError) or segment.has_marks
            else _make_missing_marks_error(segment)
            for segment in segments
        ]
    return [_to_trace_coordinates(segment, start, factor) for segment in segments]


def _make_missing_marks_error(transit: ObjectTransit) -> StrayLightError:
    span = transit.samples_per_column * transit.signal.shape[1]
    return StrayLightError(
        round(transit.start_sample), round(span), "lacks the timing marks of the other transits"
    )


def _to_trace_coordinates(
    segment: ObjectTransit | StrayLightError, start: int, factor: int
) -> ObjectTransit | StrayLightError:
    """Convert a segment's positions from the cropped, downsampled trace to the original trace."""
    if isinstance(segment, StrayLightError):
        return StrayLightError(
            start + segment.start * factor, segment.span * factor, segment.reason
        )
    return replace(
        segment,
        start_sample=start + segment.start_sample * factor + (factor - 1) / 2,
        samples_per_column=segment.samples_per_column * factor,
    )
