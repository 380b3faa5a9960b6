"""Detection of a recording's time columns, and selection of its detector columns."""

import re
from collections.abc import Container

import numpy as np

from phasecast.errors import GhostError

_TIME_HEADING = re.compile(
    r"\W*(t|x|time|zeit|temps|seconds?|index|samples?|sequence)(\b|_)", re.IGNORECASE
)
# A µ that was not saved as UTF-8 decodes to the replacement character.
_PREFIX_SCALES = {
    "m|milli": 1e-3,
    "u|µ|μ|\ufffd|mi[ck]ro": 1e-6,
    "n|nano": 1e-9,
    "p|pico": 1e-12,
    "": 1,
}
_ROUNDING_ERROR = 0.006  # relative, for a number that a spreadsheet rounded to three digits


def remove_time_columns(
    values: np.ndarray,
    headings: list[list[str]],
    columns: str | None,
    columns_in_seconds: Container[int] = (),
) -> tuple[np.ndarray, float | None]:
    """Remove the time columns from (rows, columns) `values`, and derive the sample rate in Hz.

    `columns` selects among the remaining columns. `columns_in_seconds` are the indices of time
    columns in seconds, regardless of their headings.
    """
    sample_rate_hz = None
    time_indices = set()
    for index in range(values.shape[1]) if len(values) > 2 else ():
        is_declared_time = index in columns_in_seconds or any(
            map(_TIME_HEADING.match, headings[index])
        )
        if not is_declared_time and (index >= min(2, values.shape[1] - 1) or len(values) <= 8):
            continue
        if step := fit_uniform_step(values[:, index].astype(float, copy=False), is_declared_time):
            time_indices.add(index)
            unit_s = (
                1 if index in columns_in_seconds else _parse_time_unit_s(" ".join(headings[index]))
            )
            is_sample_index = step == 1 and not unit_s
            if not is_sample_index:
                sample_rate_hz = 1 / float(step * (unit_s or 1))
        elif is_declared_time:
            raise GhostError(
                "its time column is not evenly spaced. Save the times with more digits, or omit "
                "them."
            )
    selected_indices = (
        _resolve_column_indices(columns.split(","), headings) if columns else range(values.shape[1])
    )
    if not (signal_indices := [index for index in selected_indices if index not in time_indices]):
        raise GhostError("it contains only time columns, and no signal.")
    return values[:, signal_indices], sample_rate_hz


def convert_interval_to_rate(interval_s: float | None) -> float | None:
    """Return the sample rate in Hz, or None if `interval_s` is missing or implausible."""
    return 1 / interval_s if interval_s and 1e-15 < interval_s < 1e9 else None


def fit_uniform_step(column: np.ndarray, is_declared_time: bool) -> float | None:
    """Return the step of `column` if it increases uniformly, or else None."""
    step = (column[-1] - column[0]) / (len(column) - 1)
    if not step > 0:
        return None
    deviations = np.linspace(column[0], column[-1], len(column))
    deviations -= column
    max_deviation = max(deviations.max(), -deviations.min())
    if max_deviation < (0.6 if is_declared_time else 0.3) * step:
        return step
    is_rounded = (
        is_declared_time
        and np.diff(column).min() == 0
        and max_deviation < 2 * _ROUNDING_ERROR * abs(column).max()
    )
    if not is_rounded:
        return None
    # The least-squares slope. np.polyfit would need several times the memory.
    offsets = np.arange(len(column)) - (len(column) - 1) / 2
    return step - (offsets @ deviations) / (offsets @ offsets)


def _parse_time_unit_s(heading: str) -> float | None:
    for prefixes, unit_s in _PREFIX_SCALES.items():
        if re.search(rf"(?<![^\W_])({prefixes})(s|secs?|seconds?|sek\w*)(?![^\W_])", heading, re.I):
            return unit_s
    return None


def _resolve_column_indices(names: list[str], headings: list[list[str]]) -> list[int]:
    """Map headings or 1-based numbers to column indices. A heading takes precedence."""
    index_by_name = {str(index + 1): index for index in range(len(headings))}
    for index, cells in reversed([*enumerate(headings)]):
        index_by_name |= {cell.lower(): index for cell in cells}
    for name in map(str.strip, names):
        if name.lower() not in index_by_name:
            heading_list = ", ".join(filter(None, (" ".join(cells) for cells in headings)))[:120]
            hint = f", or a heading: {heading_list}" if heading_list else ""
            raise GhostError(f"it has no column {name[:40]!r}. Give a number from 1{hint}.")
    if len(names) > len(headings):
        raise GhostError(f"it has {len(headings)} columns, not {len(names)}. Name each once.")
    return [index_by_name[name.strip().lower()] for name in names]
