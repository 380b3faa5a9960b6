"""Column headings and titles of a spot table: which quantity they name, and in which unit."""

import re
from collections.abc import Iterable
from functools import lru_cache
from itertools import zip_longest
from typing import NamedTuple

from phasecast.errors import SpotError

COORDINATES = ("x", "y", "z")

# Keys are case-folded, which maps the micro sign to the Greek letter.
_UNITS_UM = {
    **dict.fromkeys(("um", "μm", "micron", "microns", "micrometres", "micrometers"), 1.0),
    "\ufffdm": 1.0,  # A µ that was not saved as UTF-8 decodes to the replacement character.
    **dict.fromkeys(("mm", "millimetres", "millimeters"), 1e3),
    **dict.fromkeys(("nm", "nanometres", "nanometers"), 1e-3),
    **dict.fromkeys(("m", "metres", "meters"), 1e6),
}
_FILLER_TOKENS = {"pos", "position", "coord", "coordinate", "in", "spot", "trap"}
_FILLER_TOKENS |= {"centroid", "centre", "center"}
_IMAGEJ_CENTRE_OF_MASS = re.compile(r"[XYZ]M")
_ATTRIBUTES = {"unit": re.compile(r"units?"), "enabled": re.compile(r"(is ?)?(enabled?|active|on)")}
_WEIGHT_TOKENS = {"w", "weight", "weights", "power", "intensity"}
_LINEAR_UNIT = re.compile(r"(rel|relative|norm|normali[sz]ed|a ?u|%|percent|[mμun]?w)?")
_LABEL = re.compile(
    r"((id|index|idx|label|name|no|nr|n|#|number|cell|roi|point|unnamed 0"
    r"|notes?|remarks?|comments?|description)( |$))*"
)
_TOKEN_SEPARATOR = re.compile(r"[\s_()\[\]/.,:]+|(?<=[a-z])-(?=[a-z])")
# A bare "m" is not split off: xm may be in metres, or ImageJ's XM.
_JOINED_TOKENS = re.compile(
    rf"({'|'.join(_FILLER_TOKENS)})?([xyz])({'|'.join(_FILLER_TOKENS)})?([uμmn]m)?"
)
_QUANTITY = re.compile(r"\d\s*[nμumc]?m(?![^\W_]|\s*/)")  # Such as the wavelength, "1064 nm".
_MICROMETRES = re.compile(r"(?<![^\W\d_])([uμ\ufffd]m|microns?|micromet(re|er)s?)(?![^\W_])")
_OTHER_UNIT = re.compile(
    r"(?<![^\W\d_])([mnck]m|(?<![.'\ufffd])m(?!\.)|(milli|centi|nano)?met(re|er)s?|inch(es)?"
    r"|px|pix|[pv][io]xels?|m?rad(ians?)?|deg(rees?)?|normali[sz]ed)(?![^\W_])"
)


class Column(NamedTuple):
    """The quantity and the unit that a heading names."""

    name: str  # "x", "y", "z", "weight", "unit", "enabled", "label", or "" if not recognised
    unit: str


@lru_cache(maxsize=256)
def parse_heading(heading: str) -> Column:
    """Split a heading such as `x_um`, `X (mm)` or `pos_x_mm` into its quantity and unit."""
    if _IMAGEJ_CENTRE_OF_MASS.fullmatch(heading):
        return Column(heading[0].lower(), "")
    tokens = [token for token in _split_tokens(heading) if token not in _FILLER_TOKENS]
    for name, pattern in _ATTRIBUTES.items():
        if pattern.fullmatch(" ".join(tokens)):
            return Column(name, "")
    if _LABEL.fullmatch(" ".join(tokens)) and not re.search("pos|coord|cent", heading.casefold()):
        return Column("label", "")
    for index, token in enumerate(tokens):
        if token in COORDINATES or token in _WEIGHT_TOKENS:
            unit = " ".join(tokens[:index] + tokens[index + 1 :])
            return Column(token if token in COORDINATES else "weight", unit)
    return Column("", "")


def get_unit_scale(heading: str, row_unit: str | None = None) -> float:
    """Return the factor from a numeric column's unit to micrometres, or 1 for a weight.

    `row_unit` is the row's cell in a column of units, if there is one.
    """
    name, unit = parse_heading(heading)
    if name == "weight":
        if not _LINEAR_UNIT.fullmatch(unit):
            raise SpotError(
                f"The unit of {heading[:40]!r} is unknown or logarithmic. Give weights on a "
                "linear scale, not in decibels."
            )
        return 1
    if unit and unit not in _UNITS_UM:
        raise SpotError(
            f"The unit of {heading[:40]!r} is unknown. Use um, mm, nm or m, as in {name}_um, "
            "and save the file in UTF-8."
        )
    if row_unit is None:
        return _UNITS_UM.get(unit, 1)
    if not (scale := _UNITS_UM.get(row_unit.strip("()[] ").casefold())):
        raise SpotError(f"The unit {row_unit[:40]!r} is unknown. Use um, mm, nm or m.")
    if _UNITS_UM.get(unit, scale) != scale:
        raise SpotError(f"The unit {row_unit!r} contradicts the heading {heading[:40]!r}.")
    return scale


def merge_unit_row(headings: list[str], cells: list[str]) -> list[str] | None:
    """Return `headings` with the units in `cells`, or None if `cells` is not a row of units."""
    merged = []
    for heading, cell in zip_longest(headings, cells[: len(headings)], fillvalue=""):
        name, unit = parse_heading(heading)
        if name in COORDINATES and cell.strip("()[] ").casefold() not in _UNITS_UM:
            return None
        if name in COORDINATES:
            get_unit_scale(heading, cell)  # Raises if the two contradict each other.
        takes_unit = name in (*COORDINATES, "weight") and not unit and cell != "-"
        merged.append(f"{heading} {cell}" if takes_unit else heading)
    return merged


def check_default_unit(headings: Iterable[str], titles: Iterable[str]) -> None:
    """Raise SpotError if a coordinate has no unit, and other text suggests that it is not µm."""
    columns = {heading: parse_heading(heading) for heading in headings}
    units = {heading: unit for heading, (name, unit) in columns.items() if name in COORDINATES}
    if all(units.values()) or Column("unit", "") in columns.values():
        return
    conflicts = [heading for heading in units if get_unit_scale(heading) != 1]
    conflicts += filter(_has_other_unit, titles)
    if conflicts:
        raise SpotError(
            f"{conflicts[0][:60]!r} names a unit, but a coordinate has none. Give every "
            "coordinate a heading with its unit, such as x_mm,y_mm."
        )


def _has_other_unit(title: str) -> bool:
    text = _QUANTITY.sub(" ", title.casefold())
    has_unit_label = re.search(r"\b(units?|scale)\b", text) and not _MICROMETRES.search(text)
    return bool(has_unit_label or _OTHER_UNIT.search(text))


def _split_tokens(heading: str) -> list[str]:
    tokens: list[str] = []
    for token in _TOKEN_SEPARATOR.split(heading.casefold()):
        match = _JOINED_TOKENS.fullmatch(token)
        tokens += filter(None, match.groups() if match else [token])
    return tokens
