"""A reader for numeric text tables, as exported by instruments and spreadsheets."""

import csv
import math
import re
from pathlib import Path
from typing import NamedTuple

from phasecast_client.errors import ClientError

MAX_TABLE_BYTES = 128 * 2**20
VENDOR_LUT_HINT = (
    "A vendor's gamma or LUT file belongs in the controller. Load it with the vendor's software "
    "and omit the table here, or it would be applied twice."
)
_ANNOTATION_HEADING = re.compile(
    r"(notes?|remarks?|comments?|description|name|label|date|time(stamp)?|operator|user)",
    re.IGNORECASE,
)

Cells = dict[int, str]  # The cells of a line that are not blank, by column index.


class Table(NamedTuple):
    """The header text and numeric rows of a text file."""

    titles: list[str]  # Every line above the numbers, the headings' included.
    headings: list[str]  # One for each column of `rows`, or none.
    rows: list[list[float]]


def read_table(file: Path) -> Table:
    """Read numbers delimited by tabs, semicolons, commas or spaces.

    Empty rows and columns are dropped, and so are annotation columns such as "Notes".
    """
    lines = _read_lines(file)
    delimiter = _detect_delimiter(file, lines)
    start, heading_line = _find_first_row(file, lines, delimiter)
    headings = _split_cells(heading_line.lstrip("#"), delimiter)
    ignored_columns = _find_annotation_columns(headings)
    columns = _split_cells(lines[start], delimiter).keys() - ignored_columns
    rows = []
    for line_number, line in enumerate(lines[start:], start + 1):
        cells = _split_cells(line, delimiter)
        if not cells or _is_comment(line) or cells == headings:
            continue
        row = _parse_numbers(cells, ignored_columns)
        if row is None:
            raise _make_row_error(file, line_number, line)
        if cells.keys() - ignored_columns != columns:
            raise ClientError(
                f"Line {line_number} of {file} has {len(row)} numbers; expected {len(columns)}, "
                f"in the columns of line {start + 1}."
            )
        rows.append(row)
    if delimiter == " " and not ignored_columns:  # The last heading may hold spaces: "phase (rad)".
        headings = dict(enumerate(heading_line.lstrip("#").split(maxsplit=len(columns) - 1)))
    titles = [line for line in lines[:start] if _split_cells(line, delimiter)]
    column_headings = [headings.get(column, "") for column in sorted(columns)] if headings else []
    return Table(titles, column_headings, rows)


def _read_lines(file: Path) -> list[str]:
    try:
        if file.stat().st_size > MAX_TABLE_BYTES:
            raise ClientError(f"{file} exceeds the limit of {MAX_TABLE_BYTES >> 20} MiB.")
        lines = file.read_text("utf-8-sig", "replace").splitlines()
    except OSError as error:
        raise ClientError(f"Cannot read {file}: {error.strerror}.") from error
    if any("\0" in line for line in lines[:2]):
        raise ClientError(f"{file} is not UTF-8 text. Save it as CSV.")
    return lines


def _detect_delimiter(file: Path, lines: list[str]) -> str:
    numeric_lines = [line for line in lines if re.search(r'(^|[,;|\t])[ "]*[-+.]?\d', line)]
    if numeric_lines and all(line.strip().isdecimal() for line in numeric_lines):
        raise ClientError(
            f"{file} has one number per line; expected two or more. {VENDOR_LUT_HINT}"
        )
    sample = numeric_lines[len(numeric_lines) // 2].strip() if numeric_lines else ""
    default = " " if re.search(r'[\d."]\s+"?[-+.−]?\d', sample) else ","
    return next((delimiter for delimiter in "\t;|" if delimiter in sample), default)


def _find_first_row(file: Path, lines: list[str], delimiter: str) -> tuple[int, str]:
    """Return the index of the first line of numbers, and the line of headings above it or ""."""
    heading_line = ""
    ignored_columns: set[int] = set()
    for index, line in enumerate(lines):
        cells = _split_cells(line, delimiter)
        row = _parse_numbers(cells, ignored_columns)
        if row and len(row) > 1:
            next_line = next(filter(str.strip, lines[index + 1 :]), "")
            if not _is_column_index(cells, row, _split_cells(next_line, delimiter)):
                return index, heading_line
        elif _is_corrupt_row(cells) and (heading_line or not row):
            raise _make_row_error(file, index + 1, line)
        has_columns = any(_split_cells(line.lstrip("#"), delimiter))  # A cell past column 0.
        is_below_headings = _is_comment(line) and heading_line and not _is_comment(heading_line)
        if has_columns and not is_below_headings:
            heading_line = line
            ignored_columns = _find_annotation_columns(_split_cells(line.lstrip("#"), delimiter))
    raise ClientError(f"{file} has no rows of two or more numbers.")


def _is_corrupt_row(cells: Cells) -> bool:
    """Return whether a line that does not parse as a row is too numeric to be a title."""
    is_number = [_parse_numbers({0: cell}, set()) is not None for cell in cells.values()]
    return any(is_number[:1]) and (len(cells) <= 3 or 2 * sum(is_number) > len(cells))


def _is_column_index(cells: Cells, row: list[float], next_cells: Cells) -> bool:
    """Return whether a line numbers the columns beside a blank corner, as pandas writes."""
    has_blank_corner = next_cells.keys() == {min(cells) - 1, *cells}
    return has_blank_corner and row == list(range(len(row)))


def _find_annotation_columns(headings: Cells) -> set[int]:
    return {column for column, text in headings.items() if _ANNOTATION_HEADING.fullmatch(text)}


def _is_comment(line: str) -> bool:
    return bool(re.match(r"\s*#(?![A-Z/0#]+[!?]?\s*[,;\t|])", line))  # Not Excel's #N/A.


def _split_cells(line: str, delimiter: str) -> Cells:
    if delimiter == " ":
        return dict(enumerate(line.split()))
    cells = next(csv.reader([line[: 2**17 - 1]], delimiter=delimiter, skipinitialspace=True), [])
    return {column: text for column, cell in enumerate(cells) if (text := cell.strip())}


def _parse_numbers(cells: Cells, ignored_columns: set[int]) -> list[float] | None:
    """Return the finite numbers in the columns that are not ignored, or None for other text."""
    try:
        row = [
            float(cell.replace(",", ".").replace("−", "-"))
            for column, cell in cells.items()
            if column not in ignored_columns
        ]
    except ValueError:
        return None
    return row if math.isfinite(sum(row)) else None


def _make_row_error(file: Path, line_number: int, line: str) -> ClientError:
    return ClientError(
        f"Line {line_number} of {file} is not a complete row of numbers: {line[:40]!r}. A text "
        "column needs a heading such as Notes."
    )
