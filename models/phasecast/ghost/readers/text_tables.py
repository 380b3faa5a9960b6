"""Detection of the header and the numeric columns in oscilloscope and spreadsheet exports."""

import re
from bisect import bisect_left
from collections.abc import Iterator
from itertools import chain, pairwise

import numpy as np

from phasecast.errors import GhostError, TooLargeError
from phasecast.ghost.constants import MAX_DETECTORS
from phasecast.ghost.readers.lvm import is_lvm, read_lvm
from phasecast.ghost.readers.time_columns import convert_interval_to_rate, remove_time_columns
from phasecast.io.cell_units import attach_units, has_units, remove_units
from phasecast.io.delimited_text import (
    MAX_LINE_BYTES,
    WHITESPACE,
    Block,
    Line,
    RowFormat,
    decode_text,
    detect_delimiter,
    iterate_blocks,
    iterate_lines,
    may_mark_thousands,
    parse_number,
    read_numbers,
    split_cells,
)

MAX_TEXT_BYTES = 64 * 2**20

_SAMPLE_LINE_COUNT = 1100  # The format is detected from these, so a header may have 1,000 lines.
_NUMBER_LIKE = re.compile(r"[(+-]?[.,]?\d[\d.,eE+\-)\s'’]*$|[+-]?(nan|inf)$", re.IGNORECASE)
_CONTAINS_NUMBER = re.compile(r'(^|[,;|\t])[ "]*[(+-]?[.,]?\d')
_SUMMARY_ROW = re.compile(r'\s*"?(total|sum|mean|average)\b', re.IGNORECASE)
_TIME_ONLY_ROW = re.compile(r"\s*[+-]?\d+(\.\d*|,\d+(?=.*[;\t]))?([eE][+-]?\d+)?[ ,;\t]*[,;\t] *")


def read_table(data: bytes, columns: str | None) -> tuple[np.ndarray, float | None]:
    """Parse a table into (rows, columns) values without time columns, and a sample rate in Hz.

    `columns` selects columns by heading or number, separated by commas.
    """
    if len(data) > MAX_TEXT_BYTES:
        raise TooLargeError(
            f"The text file exceeds the limit of {MAX_TEXT_BYTES >> 20} MiB. Save it as NPY."
        )
    if b"\0" in data[:1000]:
        raise GhostError("it is not NPY, MAT or text in UTF-8. Save it as CSV.")
    if is_lvm(data):
        return read_lvm(data, columns)
    data = _transpose_long_row(data)
    lines = _sample_lines(data)
    # The last row may be truncated, so the previous row defines the format.
    reference = lines[-2] if len(lines) > 2 and _may_be_row(lines[-2].text) else lines[-1]
    row_format = _detect_row_format(lines, reference)
    indices = row_format.column_indices
    rows = [row_format.split_row(line.text) for line in lines]
    cells = [[row[i] for i in indices[: bisect_left(indices, len(row))]] for row in rows]
    start = _find_first_data_row(cells, len(indices))
    _check_no_thousands(cells[start:])
    values = read_numbers(_skip_lines(data, lines[start].number - 1), row_format, _is_footer)
    if not values.size:
        raise GhostError("it contains no rows of numbers.")
    header_rows = cells[max(start - 3, 0) : start]
    headings = [[row[i] for row in header_rows if i < len(row)] for i in range(len(indices))]
    quantities = split_cells(attach_units(reference.text), row_format.delimiter)
    time_columns = [i for i, index in enumerate(indices) if quantities[index].endswith("s")]
    values, sample_rate_hz = remove_time_columns(values, headings, columns, time_columns)
    return values, sample_rate_hz or _parse_header_sample_rate(rows[max(start - 2, 0) : start])


def _transpose_long_row(data: bytes) -> bytes:
    """Convert a trace that is one long line, as LabVIEW and MATLAB write a vector, to a column."""
    head = data[:MAX_LINE_BYTES]
    if len(data) <= MAX_LINE_BYTES or re.search(rb"[\r\n]", head):
        return data
    if any(data.find(line_end, 0, -4) >= 0 for line_end in (b"\n", b"\r")):
        return data
    return data.replace(detect_delimiter(decode_text(head[:200])).encode(), b"\n")


def _sample_lines(data: bytes) -> list[Line]:
    """Return the header and the first rows, without a footer or rows that have only a time."""
    lines: list[Line] = []
    character_count = 0
    for line in iterate_lines(data):
        lines.append(line)
        character_count += len(line.text)
        if len(lines) == _SAMPLE_LINE_COUNT or character_count > MAX_LINE_BYTES:
            break
    while lines and not _may_be_row(lines[-1].text):
        lines.pop()
    if not lines:
        raise GhostError("it contains no rows of numbers.")
    # Keysight writes such rows around the record. If they are the majority, they are the signal.
    complete_lines = [line for line in lines if not _is_time_only(line.text)]
    return complete_lines if 2 * len(complete_lines) > len(lines) else lines


def _skip_lines(data: bytes, line_count: int) -> Iterator[Block]:
    """Yield the blocks of `data` that follow its first `line_count` lines."""
    for first_line_number, lines in iterate_blocks(data):
        skipped_count = max(line_count + 1 - first_line_number, 0)
        yield Block(first_line_number + skipped_count, lines[skipped_count:])


def _may_be_row(line: str) -> bool:
    return bool(_CONTAINS_NUMBER.search(line[:1000]) and not _SUMMARY_ROW.match(line))


def _is_time_only(line: str) -> bool:
    return bool(_TIME_ONLY_ROW.fullmatch(line[:200]))


def _is_footer(line: str) -> bool:
    return _is_time_only(line) or not _may_be_row(line)


def _detect_row_format(lines: list[Line], reference: Line) -> RowFormat:
    """Detect the delimiter, and take the columns that hold numbers in `reference`."""
    text = remove_units(reference.text)
    delimiter = detect_delimiter(text)
    if delimiter == "," and _has_decimal_commas([remove_units(line.text) for line in lines]):
        delimiter = WHITESPACE
    indices = [i for i, cell in enumerate(split_cells(text, delimiter)) if _NUMBER_LIKE.match(cell)]
    if not indices:
        raise GhostError(f"line {reference.number} is not plain numbers: {reference.text[:60]!r}.")
    if len(indices) > MAX_DETECTORS + 2 and (
        gaps := {*range(indices[0], indices[-1])} - {*indices}
    ):
        raise GhostError(f"column {min(gaps) + 1} has no number in line {reference.number}.")
    cell_count = len(text.split(None if delimiter == WHITESPACE else delimiter))
    return RowFormat(delimiter, indices, has_units(reference.text), cell_count > len(indices))


def _check_no_thousands(rows: list[list[str]]) -> None:
    """Reject a column of cells such as 950 and 1.050, where a decimal point is implausible."""
    for column in zip(*rows, strict=False):
        marked_cells = [cell for cell in column if "." in cell or "," in cell]
        if (
            marked_cells
            and all(map(may_mark_thousands, marked_cells))
            and any(re.fullmatch(r"-?\d{3}", cell) for cell in column)
        ):
            raise GhostError(
                f"the separator in {marked_cells[0][:20]} may mark thousands or decimals. Save "
                "the numbers without thousands separators."
            )


def _find_first_data_row(rows: list[list[str]], column_count: int) -> int:
    """Return the index of the first row below the header. `rows` has only the numeric columns."""
    is_numeric = [len(row) == column_count and all(map(_NUMBER_LIKE.match, row)) for row in rows]
    last = len(rows) - 1
    # A header may contain a numeric row, but not many consecutive ones.
    start = next((i for i in range(last) if all(is_numeric[i : min(i + 12, last)])), last)
    while start:
        previous_row = rows[start - 2] if start > 1 else []
        is_below_headings = len(previous_row) == column_count and not any(
            map(_NUMBER_LIKE.match, previous_row)
        )
        if not is_numeric[start - 1] and not _is_corrupt_data_row(
            rows[start - 1], is_below_headings
        ):
            break
        start -= 1
    return start


def _is_corrupt_data_row(row: list[str], is_below_headings: bool) -> bool:
    """Return whether `row` is data with an invalid cell, and not a heading or a named setting."""
    if sum(cell in ("0", "1") for cell in row) > max(len(row) / 2, 3):  # a row of a mask
        return True
    has_sample = any(
        _NUMBER_LIKE.match(cell) and (is_below_headings or re.search(r"[.,]\d", cell))
        for cell in row
    )
    return has_sample and not re.fullmatch(r"[^\d#]{4,}", row[0])


def _parse_header_sample_rate(header: list[list[str]]) -> float | None:
    """Read Rigol's sample interval, under Increment or after tInc. Its rows hold only indices."""
    settings = dict(zip(*header, strict=False)) if len(header) == 2 else {}
    match = re.search(r"tInc ?= ?([\d.eE+-]+)", " ".join(chain(*header)))
    interval_s = parse_number(match[1] if match else settings.get("Increment", ""))
    return convert_interval_to_rate(interval_s)


def _has_decimal_commas(lines: list[str]) -> bool:
    """Return whether rows such as 12,5 are one number with a decimal comma, and not two."""
    rows = [re.fullmatch(r"\s*([+-]?\d+)(?:,(\d+)([eE][+-]?\d+)?)?\s*", line) for line in lines]
    numeric_rows = [row for row in rows if row]
    if len(numeric_rows) < 2 or not rows[-1] or not rows[-2]:
        return False
    if any(
        row[2] is None or row[3] or re.match(r"0\d", row[2]) or row[1] == "-0"
        for row in numeric_rows
    ):
        return True
    steps = {
        int(current[1]) - int(previous[1]) for previous, current in pairwise(numeric_rows[:200])
    }
    heading = lines[rows.index(numeric_rows[0]) - 1] if rows[0] is None else ""
    if (len(steps) == 1 and steps != {0}) or "," in heading:
        return False
    if heading:
        return True
    raise GhostError(
        f"{lines[-1].strip()[:60]!r} may be one number with a decimal comma, or two. Add a header "
        "that names each column."
    )
