"""The reader of delimited text: its lines, delimiter, cells and numbers.

Text is processed in small blocks, so that memory use is proportional to the result and no call
holds the GIL for long.
"""

import csv
import math
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from phasecast.errors import TableError, TooLargeError
from phasecast.io.cell_units import remove_units
from phasecast.io.yielding import yield_to_other_threads

MAX_LINE_BYTES = 2**20
_GROUP_SEPARATOR = re.compile("[ \xa0\u202f'’]")
NUMBER = re.compile(
    rf"[+-]?((\d+|\d{{1,3}}({_GROUP_SEPARATOR.pattern}\d{{3}})+)([.,]\d*)?|[.,]\d+)([eE][+-]?\d+)?"
)
WHITESPACE = " "  # The delimiter that stands for any run of whitespace.

_BLOCK_BYTES = 2**15
_MAX_FOOTER_LINES = 10_000
_SLOW_LINES_PER_YIELD = 128
_BLANK_CHARACTERS = ' \t,;|"'
_LINE_END = re.compile(rb"\r\n?|\n")
_SPACED_DECIMAL_COMMAS = re.compile(
    r"\d,\d{1,30}([eE][+-]?\d{1,3})?\s+[+-]?\d{1,30}([,\s]|$)|^\s*[+-]?\d+\s+[+-]?\d+,\d"
)
_QUOTED_DECIMAL_COMMA = re.compile(r'"([+-]?\d*),(\d[\deE+-]*)"')


class Line(NamedTuple):
    """A line of text, and its number in the file, from 1."""

    number: int
    text: str


class Block(NamedTuple):
    """Consecutive lines, including blank ones, without their line ends."""

    first_line_number: int
    lines: list[str]

    def list_lines(self) -> list[Line]:
        """Return the lines that have at least one cell that is not blank."""
        numbered_lines = enumerate(self.lines, self.first_line_number)
        return [Line(*line) for line in numbered_lines if line[1].strip(_BLANK_CHARACTERS)]


class RowFormat(NamedTuple):
    """The layout of a table's rows of numbers."""

    delimiter: str
    column_indices: Sequence[int]  # In ascending order. Any other cell is ignored.
    has_units: bool = False  # as in `250 mV`
    has_other_columns: bool = True  # If False, a row with an additional number is invalid.

    def split_row(self, line: str) -> list[str]:
        """Return the cells of `line`, with any units converted to exponents."""
        return split_cells(remove_units(line) if self.has_units else line, self.delimiter)

    def parse_row(self, line: str) -> list[float] | None:
        """Return the numbers in `line`, or None if one is missing or invalid."""
        cells = self.split_row(line)
        if len(cells) <= self.column_indices[-1]:
            return None
        other_cells = () if self.has_other_columns else cells[len(self.column_indices) :]
        if any(map(NUMBER.fullmatch, other_cells)):
            return None
        numbers = [n for i in self.column_indices if (n := parse_number(cells[i])) is not None]
        return numbers if len(numbers) == len(self.column_indices) else None


def decode_text(data: bytes) -> str:
    """Decode UTF-8, and replace the typographic minus sign with the ASCII one."""
    return data.decode("utf-8-sig", "replace").replace("−", "-")


def iterate_blocks(data: bytes) -> Iterator[Block]:
    """Decode `data` block by block. A line may end in LF, CRLF or CR."""
    start = 0
    first_line_number = 1
    while start < len(data):
        limit = start + _BLOCK_BYTES + MAX_LINE_BYTES
        line_end = _LINE_END.search(data, start + _BLOCK_BYTES, limit)
        if not line_end and limit < len(data):
            raise TooLargeError(
                f"A line of the table exceeds the limit of {MAX_LINE_BYTES >> 20} MiB. Save one "
                "sample per line, or use NPY."
            )
        end = line_end.end() if line_end else len(data)
        block = Block(first_line_number, decode_text(data[start:end]).splitlines())
        yield block
        start = end
        first_line_number += len(block.lines)
        yield_to_other_threads()


def iterate_lines(data: bytes) -> Iterator[Line]:
    """Yield the lines of `data` that are not blank."""
    for block in iterate_blocks(data):
        yield from block.list_lines()


def join_quoted_lines(lines: Iterable[Line]) -> Iterator[Line]:
    """Join, with spaces, the lines across which a quoted cell continues."""
    remaining_lines = iter(lines)
    for line in remaining_lines:
        parts = [line.text]
        if line.text.count('"') % 2 and re.search(r'(^|[,;\t|])"', line.text):
            for _, text in remaining_lines:
                parts.append(text)
                if text.count('"') % 2:
                    break
            else:
                raise TableError(f"A quote in line {line.number} is never closed.")
        yield Line(line.number, " ".join(parts))


def detect_delimiter(line: str) -> str:
    """Return the delimiter of `line`, ignoring quoted text and decimal commas."""
    unquoted = re.sub(r'"[^"]*"', "_", line)
    delimiter = next((candidate for candidate in ";\t|," if candidate in unquoted), WHITESPACE)
    return WHITESPACE if delimiter == "," and _SPACED_DECIMAL_COMMAS.search(line) else delimiter


def split_cells(line: str, delimiter: str) -> list[str]:
    """Return the stripped cells of `line`, without the empty cells at its end."""
    if delimiter == WHITESPACE:
        line = " ".join(line.split())
    try:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # A cell exceeds the module's size limit, so it is not a number or a heading.
        return [line]
    cells = [cell.strip() for cell in cells]
    while cells and not cells[-1]:
        cells.pop()
    return cells


def parse_number(cell: str) -> float | None:
    """Parse a number with a decimal point or a decimal comma. Return None for other text."""
    if not NUMBER.fullmatch(cell):
        return None
    return float(_GROUP_SEPARATOR.sub("", cell).replace(",", "."))


def may_mark_thousands(cell: str) -> bool:
    """Return whether the point or comma in `cell` may separate thousands, as in 1.500."""
    return bool(re.fullmatch(r"[+-]?[1-9]\d?\d?([.,]\d{3})+", cell))


def read_numbers(
    blocks: Iterable[Block],
    row_format: RowFormat,
    is_footer: Callable[[str], bool] = lambda _: False,
) -> np.ndarray:
    """Parse `blocks` into finite float64 values of shape (rows, columns), or raise TableError.

    Blank lines are skipped. So is a footer: up to 10,000 final lines that satisfy `is_footer`.
    """
    arrays = [np.empty((0, len(row_format.column_indices)))]
    footer: Line | None = None
    for block in blocks:
        if not footer and (values := _parse_block(block.lines, row_format)) is not None:
            arrays.append(values)
            continue
        rows = []
        for index, line in enumerate(block.list_lines(), 1):
            if index % _SLOW_LINES_PER_YIELD == 0:
                yield_to_other_threads()
            row = row_format.parse_row(line.text)
            is_within_limit = not footer or line.number < footer.number + _MAX_FOOTER_LINES
            if row is None and is_within_limit and is_footer(line.text):
                footer = footer or line
            elif footer or row is None or not all(map(math.isfinite, row)):
                raise _make_row_error(footer or line)
            else:
                rows.append(row)
        arrays.append(np.reshape(rows, (-1, len(row_format.column_indices))))
    return np.concatenate(arrays)


def _parse_block(lines: list[str], row_format: RowFormat) -> np.ndarray | None:
    """Parse `lines` with NumPy's C parser. Return None unless each is blank or a finite row."""
    delimiter = row_format.delimiter
    original = "\n".join(lines)
    text = remove_units(original) if row_format.has_units else original
    if delimiter != ",":
        text = text.replace(",", ".")
    elif '"' in text:
        text = _QUOTED_DECIMAL_COMMA.sub(r"\1.\2", text)
    if text is not original:
        lines = text.split("\n")
    values = _call_loadtxt([*filter(None, lines)], row_format)
    if values is not None:
        return values
    return _call_loadtxt([line for line in lines if line.strip(_BLANK_CHARACTERS)], row_format)


def _call_loadtxt(lines: list[str], row_format: RowFormat) -> np.ndarray | None:
    if not lines or not lines[0].strip():  # NumPy warns if there is no row.
        return None
    try:
        values = np.loadtxt(
            lines,
            comments=None,
            delimiter=None if row_format.delimiter == WHITESPACE else row_format.delimiter,
            usecols=row_format.column_indices if row_format.has_other_columns else None,
            ndmin=2,
            quotechar='"',
        )
    except ValueError:
        return None
    # An unclosed quote joins the following lines to its cell.
    is_complete = values.shape == (len(lines), len(row_format.column_indices))
    return values if is_complete and np.isfinite(values).all() else None


def _make_row_error(line: Line) -> TableError:
    text = line.text[:60]
    if re.search(r"\b(nan|inf)\b", line.text, re.IGNORECASE):
        return TableError(f"line {line.number} contains NaN or infinity: {text!r}.")
    hint = " The signal exceeded the oscilloscope's range." if "∞" in line.text else ""
    return TableError(f"line {line.number} is not plain numbers: {text!r}.{hint}")
