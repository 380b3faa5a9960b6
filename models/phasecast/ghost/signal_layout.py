"""Inference of the object, detector and time axes of a sample array."""

from collections.abc import Sequence

import numpy as np

from phasecast.errors import GhostError, TooLargeError
from phasecast.ghost.constants import MAX_DETECTORS, MAX_SAMPLES
from phasecast.ghost.readers.recordings import Recording


def arrange_signal_axes(
    recording: Recording, signal_lengths: Sequence[int], may_be_raw: bool
) -> np.ndarray:
    """Arrange the recording as (objects, detectors, M), with M in `signal_lengths`.

    If `may_be_raw` is True, a longer signal is returned as a raw trace, (samples, detectors).
    """
    values = recording.values
    if values.dtype.kind not in "buif" or not 1 <= values.ndim <= 3 or not values.size:
        raise GhostError(
            f"signals must be a numeric array of shape (objects, M); received {values.dtype} of "
            f"shape {values.shape}."
        )
    if not abs(values.astype(np.float32, copy=False)).max() < 1e15:
        raise GhostError("The signal contains NaN or infinity. Check the detector's range.")
    if values.ndim == 1:
        values = values[:, None]
    row_count = len(values)
    column_count = values.shape[-1]
    is_tall = values.ndim == 2 and column_count <= MAX_DETECTORS and column_count < row_count
    if is_tall and (recording.in_columns or column_count not in signal_lengths):
        _check_detector_count(column_count, recording.detector_count)
        values = values.T[None]
    elif column_count in signal_lengths or values.shape[:-1] != (1,):
        values = values.reshape(row_count, -1, column_count)
        may_be_raw = False
    else:
        values = values[None]
    if values.shape[2] in signal_lengths:
        return values
    if not may_be_raw or values.shape[2] < 1.5 * signal_lengths[0]:
        raise GhostError(
            f"The signal has {values.shape[2]} samples, but the mask takes {signal_lengths[0]}."
        )
    if values.size > MAX_SAMPLES:
        raise TooLargeError(
            f"The raw trace has {values.size:,} samples, but the limit is {MAX_SAMPLES:,}."
        )
    return values[0].T.astype(float)


def _check_detector_count(column_count: int, detector_count: int | None) -> None:
    """Reject channels that were not declared as detectors, since one may be a trigger."""
    if detector_count not in (None, column_count):
        raise GhostError(
            f"The recording has {column_count} channels, but detectors is {detector_count}. Select "
            "the detector's column with --variable (in a MAT file, ARRAY:COLUMN), or give "
            f"--detectors {column_count} if every channel is a detector."
        )
