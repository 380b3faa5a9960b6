"""Readers of masks, pattern sets and signals in NPY, MAT or text format."""

import io
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phasecast.errors import GhostError, PhasecastError, TooLargeError
from phasecast.ghost.constants import MAX_DETECTORS, MAX_ENTRIES
from phasecast.ghost.masks.timing_marks import TimingMarks, add_timing_marks
from phasecast.ghost.masks.validation import validate_mask
from phasecast.ghost.readers.text_tables import read_table
from phasecast.ghost.readers.time_columns import (
    convert_interval_to_rate,
    fit_uniform_step,
    remove_time_columns,
)
from phasecast.io.arrays import MatArray, decode_npy, encode_npy, is_mat, list_mat_arrays
from phasecast.io.file_types import NPY_SIGNATURE
from phasecast.io.images import Source, decode_stored_values, read_source_bytes
from phasecast.io.pixel_formats import convert_to_uint8

# Variables that hold the sample interval, in seconds, in PicoScope and Tektronix MAT files.
_SAMPLE_INTERVAL_NAMES = {"Tinterval", "sampleInterval"}
_TIME_ARRAY_NAME = "T"  # PicoScope's alternative to Tinterval


class Recording(NamedTuple):
    """Detector samples, with the metadata that their file provides."""

    values: np.ndarray
    sample_rate_hz: float | None = None  # from a time column
    in_columns: bool = False  # True for a table, whose rows are time steps
    detector_count: int | None = None  # the declared number of detector columns; None for all


def read_recording(
    source: Source,
    variable: str | None = None,
    sample_rate_hz: float | None = None,
    detectors: int | None = None,
) -> Recording:
    """Read signals or a raw trace from NPY, MAT or text.

    `variable` selects columns, separated by commas; in a MAT file it is ARRAY or ARRAY:COLUMNS.
    `detectors` is the number of detector columns: by default the number selected, or else 1.
    """
    if detectors is not None and not 1 <= detectors <= MAX_DETECTORS:
        raise GhostError(f"detectors must be from 1 to {MAX_DETECTORS}, not {detectors}.")
    if sample_rate_hz is not None and not 1e-9 < sample_rate_hz < 1e15:
        raise GhostError(f"sample_rate_hz must be between 1e-9 and 1e15, not {sample_rate_hz}.")
    data = read_source_bytes(source)
    recording = _parse_recording(data, _describe_source(source, "the signals"), variable)
    selects_columns = variable and (":" in variable or not is_mat(data))
    return recording._replace(
        sample_rate_hz=sample_rate_hz or recording.sample_rate_hz,
        detector_count=detectors or (None if selects_columns else 1),
    )


def _describe_source(source: Source, default: str) -> str:
    return str(source) if isinstance(source, str | Path) else default


def _parse_recording(data: bytes, name: str, variable: str | None) -> Recording:
    try:
        if data.startswith(NPY_SIGNATURE):
            return _make_recording(_validate_numeric_array(decode_npy(data)), variable)
        if is_mat(data):
            return _parse_mat(data, variable)
        return Recording(*read_table(data, variable), in_columns=True)
    except TooLargeError:
        raise
    except PhasecastError as error:
        raise GhostError(f"Cannot read {name}: {error}") from error
    except Exception as error:  # The parsers raise many exception types on corrupt data.
        cause = " ".join(str(error).split())[:100] or "a part is missing"
        raise GhostError(f"Cannot read {name}: it is damaged ({cause}).") from error


def read_mask(source: Source) -> np.ndarray:
    """Read a sliding mask or a pattern set from NPY, MAT or text, or a sliding mask from PNG.

    MATLAB stacks patterns along the last axis, so an array of (P, P, M) is also accepted.
    """
    data = read_source_bytes(source)
    if data.startswith(b"\x89PNG"):
        pixels = decode_stored_values(data, "the mask", upright=True)
        is_transparent = convert_to_uint8(pixels)[..., 0] > 127
        return validate_mask(_recover_mask_from_image(is_transparent))
    mask = _parse_recording(data, _describe_source(source, "the mask"), None).values
    if mask.ndim == 3 and mask.shape[0] == mask.shape[1] != mask.shape[2]:
        mask = np.moveaxis(mask, 2, 0)
    return validate_mask(mask)


def _recover_mask_from_image(is_transparent: np.ndarray) -> np.ndarray:
    """Downsample a printable mask to one pixel per column, and remove any timing marks."""
    edges = [
        np.flatnonzero(np.diff(plane).any(0)) + 1 for plane in (is_transparent, is_transparent.T)
    ]
    scale = int(np.gcd.reduce([*is_transparent.shape, *edges[0], *edges[1]]))
    mask = is_transparent[::scale, ::scale]
    slit_width, gap_width = TimingMarks.from_mask_size(len(mask))
    without_marks = mask[:, slit_width + gap_width : -2 * slit_width - gap_width]
    return (
        without_marks
        if without_marks.size and np.array_equal(add_timing_marks(without_marks), mask)
        else mask
    )


def serialise_recording(values: np.ndarray, format: str) -> bytes:
    """Serialise signals in `format`, which is "npy" or "csv"."""
    if format == "npy":
        return encode_npy(values)
    if format != "csv" or values.ndim > 2:
        raise GhostError(
            f"Cannot save signals of shape {values.shape} as {format[:40]!r}. Use npy, or csv for "
            "one detector."
        )
    file = io.BytesIO()
    np.savetxt(file, values, "%.6e", ",")
    return file.getvalue()


def _check_array_size(shape: tuple[int, ...]) -> None:
    if math.prod(shape) > MAX_ENTRIES:
        raise TooLargeError(
            f"An array of shape {shape} exceeds the limit of {MAX_ENTRIES:,} values."
        )


def _make_recording(values: np.ndarray, columns: str | None = None) -> Recording:
    """Wrap an array. A tall array may have a time column, as a table may."""
    if values.ndim != 2 or not 1 < values.shape[1] <= MAX_DETECTORS + 1 < len(values):
        return Recording(values)
    with np.errstate(all="ignore"):
        channels, sample_rate_hz = remove_time_columns(values, [[]] * values.shape[1], columns)
    if columns or channels.shape != values.shape:
        return Recording(channels, sample_rate_hz, True)
    return Recording(values)


def _parse_mat(data: bytes, variable: str | None) -> Recording:
    if data.startswith(b"MATLAB 7.3"):
        raise GhostError("MAT version 7.3 is not supported. Save the file with -v7.")
    variables = list_mat_arrays(data)
    arrays = {name: array for name, array in variables.items() if math.prod(array.shape) > 1}
    if not arrays:
        raise GhostError("it contains no plain array. Move the samples out of any struct or cell.")
    array_name, _, columns = (variable or "").partition(":")
    names = [name for name in arrays if array_name in ("", name)]
    time_step_s = None
    if _TIME_ARRAY_NAME in arrays and names != [_TIME_ARRAY_NAME]:
        time_step_s = _read_time_step_s(arrays[_TIME_ARRAY_NAME])
        names = [name for name in names if not time_step_s or name != _TIME_ARRAY_NAME]
    if len(names) != 1:
        raise GhostError(
            f"it contains the arrays {', '.join(arrays)[:200]}. Name one with --variable."
        )
    _check_array_size(arrays[names[0]].shape)
    values = _validate_numeric_array(arrays[names[0]].read())
    is_vector = values.ndim == 2 and 1 in values.shape
    recording = _make_recording(values.ravel() if is_vector else values, columns)
    for name in _SAMPLE_INTERVAL_NAMES & variables.keys() - arrays.keys():
        if sample_rate_hz := convert_interval_to_rate(float(abs(variables[name].read().sum()))):
            return recording._replace(sample_rate_hz=sample_rate_hz)
    if time_step_s and math.prod(arrays[_TIME_ARRAY_NAME].shape) == len(recording.values):
        return recording._replace(sample_rate_hz=convert_interval_to_rate(time_step_s))
    return recording


def _read_time_step_s(array: MatArray) -> float | None:
    """Return the step of `array` if its values increase uniformly, or else None."""
    _check_array_size(array.shape)
    return fit_uniform_step(array.read().real.ravel().astype(float), is_declared_time=True)


def _validate_numeric_array(values: np.ndarray) -> np.ndarray:
    if values.dtype.kind not in "buif" or not values.size:
        raise GhostError(f"it contains no real numbers ({values.size} values of {values.dtype}).")
    _check_array_size(values.shape)
    return values
