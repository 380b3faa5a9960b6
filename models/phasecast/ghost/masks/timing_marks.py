"""Timing marks: the two slits of a printed mask that time an object's transit.

A slit's signal is the object's own profile, so the distance between the two centroids is the same
for any object. The end slit is twice as wide as the start slit, which gives the direction.
"""

from typing import NamedTuple

import numpy as np

# The supported range of trace samples per mask column.
MIN_SAMPLES_PER_COLUMN = 1.5
MAX_SAMPLES_PER_COLUMN = 20


class TimingMarks(NamedTuple):
    """The dimensions of the timing marks, in mask columns."""

    slit_width: int  # of the start slit
    gap_width: int  # on each side of the mask, and wider than any object

    @classmethod
    def from_mask_size(cls, size: int) -> TimingMarks:
        """Return the marks for a mask of `size` rows."""
        slit_width = max(size // 8, 1)
        return cls(slit_width, size + 2 * slit_width + 2)


def count_marked_columns(size: int, column_count: int) -> int:
    """Return the width in columns of a `size` x `column_count` mask with its timing marks."""
    slit_width, gap_width = TimingMarks.from_mask_size(size)
    return column_count + 2 * gap_width + 3 * slit_width


def add_timing_marks(mask: np.ndarray) -> np.ndarray:
    """Pad a sliding mask with an opaque gap and a transparent slit at each end."""
    slit_width, gap_width = TimingMarks.from_mask_size(len(mask))
    with_gaps = np.pad(mask, ((0, 0), (gap_width, gap_width)))
    return np.pad(with_gaps, ((0, 0), (slit_width, 2 * slit_width)), constant_values=1)
