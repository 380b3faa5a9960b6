"""Recovery of a transit's start, speed, direction and signal from the mask's timing marks."""

from dataclasses import dataclass

import numpy as np

from phasecast.ghost.masks.timing_marks import (
    MAX_SAMPLES_PER_COLUMN,
    MIN_SAMPLES_PER_COLUMN,
    TimingMarks,
    count_marked_columns,
)
from phasecast.ghost.traces import piecewise_linear
from phasecast.ghost.traces.activity import Activity


@dataclass(frozen=True, eq=False)
class ObjectTransit:
    """One object's transit past the mask: its timing, and its signal at each column."""

    signal: np.ndarray  # in the order of a forward transit
    start_sample: float  # when the image frame was aligned with the first window that it met
    samples_per_column: float
    is_forward: bool  # from the mask's first column to its last
    has_marks: bool
    noise: float  # standard deviation of a value of `signal`, over their mean

    @classmethod
    def from_timing(
        cls,
        activity: Activity,
        origin: float,
        step: float,
        measurement_count: int,
        is_forward: bool,
        has_marks: bool,
    ) -> ObjectTransit:
        """Refine an approximate timing, and resample the trace at the mask's columns.

        `origin` and `step` are in samples, on a time axis along which the object moves forward.
        """
        intensity = activity.intensity if is_forward else activity.intensity[::-1]
        origin, step = piecewise_linear.refine_timing(intensity, origin, step, measurement_count)
        signal = piecewise_linear.fit_knots(intensity, origin, step, measurement_count)[0].T
        start = (
            origin if is_forward else len(intensity) - 1 - origin - step * (measurement_count - 1)
        )
        # Each value is fitted to the samples on both sides, which it shares with its neighbours.
        noise = activity.noise_std * (2 / step) ** 0.5 / (abs(signal.sum(0).mean()) + 1e-300)
        return cls(signal, float(start), float(step), is_forward, has_marks, float(noise))


class MarkTimer:
    """Estimates the timing of a transit from the mask's timing marks.

    A trace cannot separate an object's position in its frame from its arrival time. The frame is
    therefore centred on the object's centroid, as far as the whole object stays inside it.
    """

    def __init__(self, mask: np.ndarray) -> None:
        self.size, self.column_count = mask.shape
        self.measurement_count = self.column_count - self.size + 1
        self._marks = TimingMarks.from_mask_size(len(mask))
        is_open = mask.mean(0) >= mask.mean() / 2
        self._opaque_end_columns = max(is_open.argmax(), is_open[::-1].argmax())

    @property
    def max_gap_samples(self) -> int:
        """The longest dark interval within one transit, in samples."""
        return int(MAX_SAMPLES_PER_COLUMN * (self._marks.gap_width + self.size))

    @property
    def max_transit_samples(self) -> int:
        """The duration of the slowest supported transit, in samples."""
        return int(
            MAX_SAMPLES_PER_COLUMN
            * (count_marked_columns(self.size, self.column_count) + self.size)
        )

    def __call__(self, activity: Activity) -> ObjectTransit | None:
        """Return the transit if all of `activity` is one transit with timing marks, else None."""
        slit_width, gap_width = self._marks
        size = self.size
        total = activity.intensity.sum(1)
        first, last = activity.active_indices[[0, -1]]
        slit_distance = self.column_count + 2 * gap_width + 1.5 * slit_width  # centre to centre
        step = (last - first) / (slit_distance + 1.5 * slit_width + size / 2)
        for _ in range(3):
            window_length = (size + 2 * slit_width) * step
            slit_spans = [
                _find_active_extent(
                    activity.active_indices, start, start + window_length, 1.5 * step
                )
                for start in (first, last - window_length)
            ]
            first_area, first_centroid = _compute_area_and_centroid(total, *slit_spans[0])
            second_area, second_centroid = _compute_area_and_centroid(total, *slit_spans[1])
            step = (second_centroid - first_centroid) / slit_distance
            if min(first_area, second_area) <= 0 or step < 0.9 * MIN_SAMPLES_PER_COLUMN:
                return None
        is_forward = bool(second_area > first_area)
        area_ratio = max(first_area / second_area, second_area / first_area)
        widths = [(end - start) / step for start, end in slit_spans]
        # Each slit borders a dark guard interval, for any object.
        guards = (
            (slit_spans[0][1], slit_spans[0][1] + 2 * step),
            (slit_spans[1][0] - 2 * step, slit_spans[1][0]),
        )
        is_guard_lit = any(
            ((activity.active_indices > start) & (activity.active_indices < end)).sum() > step
            for start, end in guards
        )
        width_error = abs(abs(widths[1] - widths[0]) - slit_width)
        if not 1.6 < area_ratio < 2.5 or is_guard_lit or width_error > 2 + size / 4:
            return None
        # Other objects can resemble two slits, but lack the mask's signal at the right offset.
        mask_indices = activity.active_indices[
            (activity.active_indices > slit_spans[0][1])
            & (activity.active_indices < slit_spans[1][0])
        ]
        if not len(mask_indices):
            return None
        dark_widths = (
            np.array([mask_indices[0] - slit_spans[0][1], slit_spans[1][0] - mask_indices[-1]])
            / step
        )
        dark_excess = dark_widths - (gap_width - min(widths) + slit_width + 1.5)
        max_dark_excess = 3 + size / 3 + self._opaque_end_columns
        if (dark_excess < -3 - size / 3).any() or (dark_excess > max_dark_excess).any():
            return None
        if is_forward:
            centre = first_centroid
            start, end = slit_spans[0]
        else:
            centre = len(total) - 1 - second_centroid
            start, end = (len(total) - 1 - time for time in slit_spans[1][::-1])
        # The object's extent on each side of its centroid, in columns.
        leading_extent = (centre - start) / step - slit_width / 2 - 2
        trailing_extent = (end - centre) / step - slit_width / 2 - 2
        frame_offset = min(max(size / 2 + 0.5, trailing_extent), size - leading_extent)
        origin = centre + step * (slit_width / 2 + gap_width + frame_offset)
        return ObjectTransit.from_timing(
            activity, origin, step, self.measurement_count, is_forward, has_marks=True
        )


def _find_active_extent(
    active_indices: np.ndarray, start: float, end: float, margin: float
) -> tuple[float, float]:
    inside = active_indices[(active_indices >= start) & (active_indices <= end)]
    return inside[0] - margin, inside[-1] + margin


def _compute_area_and_centroid(total: np.ndarray, start: float, end: float) -> tuple[float, float]:
    """Integrate `total` between two sample times, and return the area and its centroid."""
    times = np.arange(max(int(start), 0), min(int(end) + 1, len(total)))
    area = float(total[times].sum())
    return area, float(total[times] @ times) / (area or 1)
