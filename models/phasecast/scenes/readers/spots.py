"""Parsing of spot lists in CSV or JSON."""

import json
import re
from collections.abc import Mapping, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from phasecast.errors import SpotError, TooLargeError
from phasecast.io.delimited_text import (
    NUMBER,
    WHITESPACE,
    Line,
    decode_text,
    detect_delimiter,
    iterate_lines,
    join_quoted_lines,
    may_mark_thousands,
    parse_number,
    split_cells,
)
from phasecast.scenes.readers.spot_headings import (
    COORDINATES,
    check_default_unit,
    get_unit_scale,
    merge_unit_row,
    parse_heading,
)
from phasecast.scenes.readers.spot_summaries import (
    find_summary_row,
    has_summary_label,
    is_statistic,
)
from phasecast.scenes.spots import MAX_SPOTS, Spots

MAX_SPOT_BYTES = 2**20

_CLOUD_HINT = "If it is a point cloud, save it as PLY."
_COLUMNS = (*COORDINATES, "weight")
_MAX_LINES = 2 * MAX_SPOTS  # including titles and comments
# Spreadsheets translate TRUE and FALSE.
_BOOLEANS = dict.fromkeys(("true", "yes", "y", "on", "1", "1.0", "wahr", "vrai"), True)
_BOOLEANS |= dict.fromkeys(("false", "no", "n", "off", "0", "0.0", "falsch", "faux"), False)
_COMMENT = re.compile(r"\s*#(?![A-Z/0#]+[!?]?\s*([,;\t|]|$))")  # but not #DIV/0! or #N/A
_HEADING_HINT = "Name the columns x, y, z and weight, with a unit as in x_mm."


type Sections = tuple[list[str], list[str], str, list[Line]]  # titles, headings, delimiter, data


class Row(NamedTuple):
    """The unparsed cells of one spot."""

    location: str  # For error messages, such as "line 3".
    cells: Mapping[str, object]  # By heading.
    has_headings: bool = True


def decode_spots(data: bytes) -> Spots:
    """Parse a CSV or JSON list of spots. Raise SpotError for any part that is not understood."""
    if len(data) > MAX_SPOT_BYTES:
        raise TooLargeError(
            f"A list of spots must be at most {MAX_SPOT_BYTES >> 20} MiB, not {len(data):,} bytes. "
            f"{_CLOUD_HINT}"
        )
    if b"\0" in data:
        raise SpotError("The list of spots contains null bytes. Save it as text in UTF-8.")
    text = decode_text(data)
    all_rows, titles = _parse_json(text) if re.match(r"\s*[\[{]", text) else _parse_table(data)
    summaries = [row for row in all_rows if has_summary_label(_get_labels(row))]
    rows = [row for row in all_rows if not has_summary_label(_get_labels(row))]
    values = np.array([_parse_spot(row) for row in rows]).reshape(-1, 4)
    check_default_unit(dict.fromkeys(heading for row in rows for heading in row.cells), titles)
    if len({_get_cell(row, "unit") is None for row in rows}) > 1:
        raise SpotError("Only some spots have the key unit. Give it for every spot.")
    if rows and not rows[0].has_headings:
        column_count = len(rows[0].cells.keys() & _COLUMNS)
        _check_no_indices(values[:, :column_count], rows[0].location)
    # First, since it bounds the count and the values.
    spots = Spots(values[:, :3], values[:, 3] * [_is_enabled(row) for row in rows])
    ambiguous_rows = [row for row in summaries if not _is_summary(row, values[:, :2])]
    if (index := find_summary_row(values, [_get_labels(row) for row in rows])) is not None:
        ambiguous_rows.append(rows[index])
    if ambiguous_rows:
        raise SpotError(
            f"{ambiguous_rows[0].location.capitalize()} looks like a summary of the others, such "
            "as a total or a mean. Delete it; if it is a spot, rename it or move it to the top."
        )
    return spots


def _parse_spot(row: Row) -> list[float]:
    """Return x, y and z in micrometres, and the weight."""
    values: dict[str, float] = {}
    row_unit = _get_cell(row, "unit")
    for heading, cell in row.cells.items():
        name = parse_heading(heading).name
        text = str(cell).strip()
        # Only the first column may hold values under a blank heading: it is pandas' index.
        if name == "label" and (heading or not text or heading == next(iter(row.cells))):
            continue
        if name in ("unit", "enabled"):
            continue
        if name not in _COLUMNS or name in values:
            raise SpotError(
                f"The column {heading[:40]!r} is unknown or duplicated. {_HEADING_HINT} "
                "Columns named id, name, label or notes are ignored."
            )
        scale = get_unit_scale(heading, row_unit)
        if (number := parse_number(text)) is None:
            raise SpotError(f"In {row.location}, {name} is {text[:40]!r}. Give a plain number.")
        values[name] = number * scale
    if not {"x", "y"} <= values.keys():
        raise SpotError(f"In {row.location}, x or y is missing.")
    return [values["x"], values["y"], values.get("z", 0), values.get("weight", 1)]


def _get_cell(row: Row, name: str) -> str | None:
    """Return the text in the column whose heading means `name`, or None if there is none."""
    cells = [cell for heading, cell in row.cells.items() if parse_heading(heading).name == name]
    if len(cells) > 1:
        raise SpotError(f"In {row.location}, the column {name} is duplicated.")
    return str(cells[0]).strip() if cells else None


def _is_enabled(row: Row) -> bool:
    text = _get_cell(row, "enabled")
    if text is not None and text.casefold() not in _BOOLEANS:
        raise SpotError(f"In {row.location}, enabled is {text[:40]!r}. Give true or false.")
    return text is None or _BOOLEANS[text.casefold()]


def _is_summary(row: Row, other_xy_um: np.ndarray) -> bool:
    """Return whether a row labelled as a statistic has no position, or has that statistic's."""
    cells = {key: cell for key, cell in row.cells.items() if parse_heading(key).name in ("x", "y")}
    if all(cell in ("", None) for cell in cells.values()):
        return True
    if unit := _get_cell(row, "unit"):
        cells["unit"] = unit
    return is_statistic(np.array(_parse_spot(Row(row.location, cells))[:2]), other_xy_um)


def _get_labels(row: Row) -> list[str]:
    cells = row.cells.items()
    return [str(cell) for heading, cell in cells if parse_heading(heading).name == "label"]


def _check_no_indices(values: np.ndarray, location: str) -> None:
    """Raise SpotError if the first row or column of a table without headings counts upwards."""
    if len(values) > 1 and _is_index(values[0]):
        raise SpotError(f"In {location}, the values may be column numbers. {_HEADING_HINT}")
    if len(values) > 1 and values.shape[1] > 2 and _is_index(values[:, 0]):
        raise SpotError(f"The first column may be ids or x. {_HEADING_HINT} Name the ids id.")


def _is_index(values: np.ndarray) -> bool:
    return values[0] in (0, 1) and np.array_equal(values, values[0] + np.arange(len(values)))


def _make_positional_row(location: str, cells: Sequence[object]) -> Row:
    if len(cells) > len(_COLUMNS):
        raise SpotError(
            f"In {location}, there are more values than x, y, z and weight. Name them. "
            f"{_CLOUD_HINT}"
        )
    return Row(location, dict(zip(_COLUMNS, cells, strict=False)), has_headings=False)


def _parse_json(text: str) -> tuple[list[Row], list[str]]:
    """Return the rows, and as a title the key that encloses them, if there is one."""
    try:
        spots = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise SpotError(f"The list of spots is not JSON: {error}.") from error
    titles = []
    units = {}
    if isinstance(spots, dict):  # One unit may be given for all spots.
        units = {
            key: spots.pop(key)
            for key, value in [*spots.items()]
            if isinstance(value, str) and parse_heading(key).name == "unit"
        }
    if isinstance(spots, dict) and len(spots) == 1:
        titles = [re.sub(r"(?<=[a-z])(?=[A-Z])", " ", key) for key in spots]
        (spots,) = spots.values()
    elif isinstance(spots, dict) and all(isinstance(column, list) for column in spots.values()):
        if len({len(column) for column in spots.values()}) > 1:
            raise SpotError("The lists of x, y, z and weight differ in length.")
        spots = [dict(zip(spots, row, strict=True)) for row in zip(*spots.values(), strict=True)]
    if not isinstance(spots, list) or not all(isinstance(spot, list | dict) for spot in spots):
        raise SpotError('Give a list of spots, each like {"x": 10, "y": -20, "z": 0, "weight": 1}.')
    if len(spots) > _MAX_LINES:
        raise TooLargeError(f"There are {len(spots)} spots, and the limit is {MAX_SPOTS}.")
    rows = []
    for number, spot in enumerate(spots, 1):
        if isinstance(spot, dict):
            rows.append(Row(f"spot {number}", spot))
        else:
            rows.append(_make_positional_row(f"spot {number}", spot))
    return [row._replace(cells={**units, **row.cells}) for row in rows], titles


def _parse_table(data: bytes) -> tuple[list[Row], list[str]]:
    """Return the rows of delimited text, and its titles and comments."""
    lines = [*islice(iterate_lines(data), _MAX_LINES + 1)]
    if len(lines) > _MAX_LINES:
        raise TooLargeError(
            f"The list has over {_MAX_LINES} lines. The limit is {MAX_SPOTS} spots."
        )
    lines = [*join_quoted_lines(lines)]
    titles, headings, delimiter, lines = (
        _split_at_column_numbers(lines) or _split_at_headings(lines) or _split_at_numbers(lines)
    )
    if (
        headings
        and lines
        and (merged := merge_unit_row(headings, split_cells(lines[0].text, delimiter)))
    ):
        headings = merged
        lines = lines[1:]
    _check_no_thousands(lines, delimiter)
    rows: list[Row] = []
    for number, line in lines:
        location = f"line {number}"
        cells = split_cells(line, delimiter)
        if headings and cells == headings:
            continue
        if _COMMENT.match(line):
            titles.append(line)
            continue
        if not headings:
            rows.append(_make_positional_row(location, cells))
        elif len(cells) > len(headings):
            raise SpotError(f"In {location}, there are more values than headings.")
        else:
            cells += [""] * (len(headings) - len(cells))
            # Empty columns, which spreadsheets leave, all have the same blank heading.
            pairs = [pair for pair in zip(headings, cells, strict=True) if any(pair)]
            rows.append(Row(location, dict(pairs)))
            if len(rows[-1].cells) != len(pairs):
                raise SpotError(f"In {location}, two columns have the same heading.")
        if delimiter == "," and any("," in cell and NUMBER.fullmatch(cell) for cell in cells):
            raise SpotError(
                f"In {location}, a comma may mark thousands or decimals. Use only decimal points."
            )
        if not headings and len(cells) != len(rows[0].cells):
            raise SpotError(f"In {location}, a value is missing, or there is one too many.")
    return rows, titles


def _split_at_column_numbers(lines: list[Line]) -> Sections | None:
    """Split a table whose headings are 0,1,2, as pandas writes for unnamed columns.

    They differ from a spot by a blank corner above the index, or by decimals in every other row.
    """
    if len(lines) < 2:
        return None
    delimiter = detect_delimiter(lines[0].text)
    cells, *rows = (split_cells(line.text, delimiter) for line in lines)
    corner = [""] if cells[:1] == [""] else []
    numbers = cells[len(corner) :]
    if numbers != [*"0123"[: len(numbers)]]:
        return None
    has_index = corner and all(row and row[0] for row in rows)
    if not has_index and not all(re.search("[.,]", cell) for row in rows for cell in row if cell):
        return None
    return [], [*corner, *_COLUMNS[: len(numbers)]], delimiter, lines[1:]


def _split_at_headings(lines: list[Line]) -> Sections | None:
    """Return the titles, headings, delimiter and data lines, if a line names x and y."""
    for index, (_, line) in enumerate(lines):
        delimiter = detect_delimiter(line)
        cells = split_cells(re.sub(r"^\s*#(?![,;\t|])", "", line), delimiter)
        if len(cells) > 1 and all(map(NUMBER.fullmatch, cells)) and not _COMMENT.match(line):
            return None
        if _has_coordinates(cells):
            next_lines = lines[index + 1 : index + 2]
            # A title may mention x and y too.
            if not any(
                _has_coordinates(split_cells(text, detect_delimiter(text)))
                for _, text in next_lines
            ):
                return [title for _, title in lines[:index]], cells, delimiter, lines[index + 1 :]
    return None


def _has_coordinates(cells: list[str]) -> bool:
    return {"x", "y"} <= {parse_heading(cell).name for cell in cells}


def _split_at_numbers(lines: list[Line]) -> Sections:
    """Split a table without headings, as `_split_at_headings` does.

    A line above the numbers is a title only if it cannot be a row of unrecognised headings.
    """
    last_line = next((line for _, line in reversed(lines) if not _COMMENT.match(line)), "")
    delimiter = detect_delimiter(last_line)
    column_count = len(split_cells(last_line, delimiter))
    titles = []
    for number, line in lines[:-1]:
        cells = split_cells(line.lstrip("# "), delimiter)
        is_comment = _COMMENT.match(line)
        if not is_comment and any(map(NUMBER.fullmatch, cells)):
            break
        word_count = len(re.findall(r"[^\s,;|#]+", re.sub(r"[(\[][^(\[]*?[)\]]", "", line)))
        is_free_text = is_comment and delimiter == WHITESPACE
        if word_count == column_count or (len(cells) > 1 and not is_free_text):
            raise SpotError(
                f"Line {number} may be headings, but names no x and y: {line[:60]!r}. "
                f"{_HEADING_HINT}"
            )
        titles.append(line)
    return titles, [], delimiter, lines[len(titles) :]


def _check_no_thousands(lines: list[Line], delimiter: str) -> None:
    decimals = re.findall(r"(?<![\d.])\d*(?:\.\d+)+", "\n".join(line for _, line in lines))
    if delimiter == ";" and decimals and all(map(may_mark_thousands, decimals)):
        raise SpotError(
            f"The point in {decimals[0][:20]} may mark thousands or decimals. Append a 0, or "
            "remove the point."
        )
