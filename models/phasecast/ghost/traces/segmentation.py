"""Streaming segmentation of a raw trace into object transits."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from phasecast.errors import GhostError
from phasecast.ghost.masks.timing_marks import MAX_SAMPLES_PER_COLUMN, MIN_SAMPLES_PER_COLUMN
from phasecast.ghost.traces.activity import Activity, detect_activity
from phasecast.ghost.traces.blind_timing import BlindTimer, ResidualFunction
from phasecast.ghost.traces.marked_timing import MarkTimer, ObjectTransit

_RETAINED_IDLE_SAMPLES = 256  # before a transit, to estimate the offset and the noise
_CHUNK_SAMPLES = 2048
_MAX_CANDIDATE_GAPS = 12  # the widest gaps, which are searched for a later transit


class StrayLightError(GhostError):
    """An interval of light that is not a valid transit. `start` and `span` are in samples."""

    def __init__(self, start: int, span: int, reason: str) -> None:
        super().__init__(f"The light from sample {start}, for {span} samples, {reason}.")
        self.start = start
        self.span = span
        self.reason = reason


class TraceSegmenter:
    """Splits a streamed trace into transits. Only one object may be behind the mask at a time.

    A transit ends after its second timing mark, or after a dark interval longer than the slowest
    object's gaps.
    """

    def __init__(self, mask: np.ndarray, compute_residuals: ResidualFunction | None) -> None:
        self.timer = MarkTimer(mask)
        self._blind_timer = BlindTimer(mask, compute_residuals)
        self._buffer: np.ndarray | None = None
        self._buffer_offset = 0  # the number of samples that precede the buffer

    def feed_samples(self, samples: np.ndarray) -> list[ObjectTransit | StrayLightError]:
        """Append (samples, detectors), and return the completed transits and invalid segments."""
        segments = []
        for chunk in np.array_split(samples, len(samples) // _CHUNK_SAMPLES + 1):
            self._buffer = chunk if self._buffer is None else np.concatenate([self._buffer, chunk])
            segments += self._extract_segments(is_final=False)
        return segments

    def finish(self) -> list[ObjectTransit | StrayLightError]:
        """End the trace, and return the remaining transits and invalid segments."""
        return self._extract_segments(is_final=True)

    def _extract_segments(self, is_final: bool) -> list[ObjectTransit | StrayLightError]:
        timer = self.timer
        segments: list[ObjectTransit | StrayLightError] = []
        while (buffer := self._buffer) is not None and len(buffer) > timer.measurement_count:
            activity = detect_activity(buffer)
            active_indices = activity.active_indices
            if not len(active_indices):
                self._discard_samples(len(buffer) - _RETAINED_IDLE_SAMPLES)
                break
            gaps = np.diff(active_indices, append=len(buffer))
            candidate_ends = np.flatnonzero(
                (gaps > 8) & (active_indices - active_indices[0] > timer.measurement_count)
            )
            long_gaps = np.flatnonzero(gaps > timer.max_gap_samples)
            last = int(long_gaps[0]) if len(long_gaps) else len(active_indices) - 1
            for end in candidate_ends[candidate_ends <= last]:
                candidate = activity._replace(active_indices=active_indices[: end + 1])
                # The mark must have ended, and not merely be interrupted by a gap in the object.
                if (transit := timer(candidate)) and (
                    is_final or gaps[end] > timer.size * transit.samples_per_column / 4
                ):
                    segments.append(self._add_buffer_offset(transit))
                    last = int(end)
                    break
            else:
                if not (
                    len(long_gaps)
                    or is_final
                    or active_indices[-1] - active_indices[0] > timer.max_transit_samples
                ):
                    self._discard_samples(active_indices[0] - _RETAINED_IDLE_SAMPLES)
                    break
                if later_start := self._find_later_marked_transit(activity, gaps[: last + 1]):
                    last = later_start - 1
                    segments.append(
                        self._make_stray_light_error(
                            active_indices[:later_start], "is not a complete transit"
                        )
                    )
                else:
                    candidate = activity._replace(active_indices=active_indices[: last + 1])
                    segments += self._time_unmarked_segment(candidate, gaps[last])
            self._discard_samples(
                active_indices[last] + 1 + min(gaps[last] // 2, 2 * MAX_SAMPLES_PER_COLUMN)
            )
        return segments

    def _find_later_marked_transit(self, activity: Activity, gaps: np.ndarray) -> int:
        """Return the position in the active indices at which a later marked transit starts.

        Returns 0 if no marked transit follows the initial light.
        """
        widest_gaps = np.sort(np.argsort(gaps)[-_MAX_CANDIDATE_GAPS:])
        for previous_end, end in combinations(widest_gaps[gaps[widest_gaps] > 8], 2):
            candidate = activity._replace(
                active_indices=activity.active_indices[previous_end + 1 : end + 1]
            )
            is_long_enough = np.ptp(candidate.active_indices) > self.timer.measurement_count
            if is_long_enough and self.timer(candidate):
                return int(previous_end) + 1
        return 0

    def _time_unmarked_segment(
        self, activity: Activity, trailing_gap: int
    ) -> list[ObjectTransit | StrayLightError]:
        active_indices = activity.active_indices
        span = int(np.ptp(active_indices)) + 1
        if span < 4:  # a glitch
            return []
        if span > self.timer.max_transit_samples and not (np.diff(active_indices) > 8).any():
            reason = f"has over {MAX_SAMPLES_PER_COLUMN} samples a column. Reduce the sample rate"
            return [self._make_stray_light_error(active_indices, reason)]
        if trailing_gap < 3 or active_indices[0] < 3:
            return [
                self._make_stray_light_error(active_indices, "needs idle time before and after it")
            ]
        if span <= self.timer.max_transit_samples and (transit := self._blind_timer(activity)):
            return [self._add_buffer_offset(transit)]
        rate_range = f"{MIN_SAMPLES_PER_COLUMN} to {MAX_SAMPLES_PER_COLUMN}"
        reason = f"is not a transit at {rate_range} samples a column"
        return [self._make_stray_light_error(active_indices, reason)]

    def _make_stray_light_error(self, active_indices: np.ndarray, reason: str) -> StrayLightError:
        return StrayLightError(
            self._buffer_offset + int(active_indices[0]), int(np.ptp(active_indices)) + 1, reason
        )

    def _add_buffer_offset(self, transit: ObjectTransit) -> ObjectTransit:
        return replace(transit, start_sample=transit.start_sample + self._buffer_offset)

    def _discard_samples(self, sample_count: int) -> None:
        if sample_count > 0 and self._buffer is not None:
            self._buffer = self._buffer[sample_count:]
            self._buffer_offset += int(sample_count)
