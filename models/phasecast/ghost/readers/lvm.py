"""Reader of LabVIEW measurement (LVM) files."""

import re
from collections.abc import Iterator
from itertools import islice

import numpy as np

from phasecast.errors import GhostError
from phasecast.ghost.readers.time_columns import convert_interval_to_rate, remove_time_columns
from phasecast.io.delimited_text import (
    Block,
    RowFormat,
    detect_delimiter,
    iterate_blocks,
    iterate_lines,
    parse_number,
    read_numbers,
    split_cells,
)

_MAX_HEADER_LINES = 1000
# Each segment may repeat the header. A row starts with a number, or with an empty X_Value.
_HEADER_LINE = re.compile(r'^"?[A-Za-z*].*', re.MULTILINE)


def is_lvm(data: bytes) -> bool:
    """Return whether `data` starts with the signature of an LVM file."""
    return bool(re.match(rb'(\xef\xbb\xbf)?"?LabVIEW Measurement', data))


def read_lvm(data: bytes, columns: str | None) -> tuple[np.ndarray, float | None]:
    """Return the concatenated segments as (rows, channels), and the sample rate in Hz.

    `columns` selects columns by heading or number, separated by commas.
    """
    lines = [line.text for line in islice(iterate_lines(data), _MAX_HEADER_LINES)]
    end = next((i for i, line in enumerate(lines) if re.match('"?X_Value', line)), len(lines))
    if end + 1 >= len(lines):
        raise GhostError("it is an LVM file with no rows below a line that starts with X_Value.")
    delimiter = detect_delimiter(lines[end])
    rows = [split_cells(line, delimiter) for line in lines[: end + 1]]
    settings = {row[0]: row[1:] for row in rows if row}
    has_times = settings.get("X_Columns") != ["No"]
    indices = [
        index
        for index, heading in enumerate(rows[end])
        if heading != "Comment" and (index or has_times)
    ]
    if not indices:
        raise GhostError("it is an LVM file with no channel.")
    intervals_s: set[float | None] = set()
    blocks = _remove_headers(data, delimiter, intervals_s)
    values = read_numbers(blocks, RowFormat(delimiter, indices))
    if not values.size:
        raise GhostError("it contains no rows of numbers.")
    if len(intervals_s) > 1:
        raise GhostError(
            "its channels or segments differ in Delta_X. Save each sample rate to its own file."
        )
    values, sample_rate_hz = remove_time_columns(values, [[rows[end][i]] for i in indices], columns)
    if {*settings.get("X_Dimension", ())} - {"", "Time"}:
        return values, None
    # The times are preferred, because Delta_X is rounded to six decimals.
    return values, sample_rate_hz or convert_interval_to_rate(next(iter(intervals_s), None))


def _remove_headers(data: bytes, delimiter: str, intervals_s: set[float | None]) -> Iterator[Block]:
    """Yield blocks in which header lines are blank, and add each Delta_X to `intervals_s`."""
    for block in iterate_blocks(data):
        text = "\n".join(block.lines)
        if not (header_lines := _HEADER_LINE.findall(text)):
            yield block
            continue
        for line in header_lines:
            if "Delta_X" in line[:8]:
                cells = split_cells(line, delimiter)[1:]
                intervals_s.update(map(parse_number, filter(None, cells)))
        yield block._replace(lines=_HEADER_LINE.sub("", text).split("\n"))
