"""Detection of a phase table's phase column and unit from its headings and titles."""

import math
import re
from pathlib import Path
from typing import NamedTuple

from phasecast_client.errors import ClientError
from phasecast_client.panels.text_tables import VENDOR_LUT_HINT, Table

UNIT_HINT = "Name the columns level,phase_rad; or phase_deg, phase_pi or phase_waves."

# A wavelength, a range and a modulus mention λ and π, but are not the column's unit.
_QUALIFIER = re.compile(
    r"((λ|lambda|wavelength|wl) ?[=:]? ?|@ ?|at )?\d[\d.]{0,9} ?(nm|[uμ]m)\b"
    r"|(from )?(0|- ?π) ?(-|–|\.\.\.?|…|to|,|:) ?\+?[\d.]{0,4} ?(π|(?<=360))"
    r"|(mod(ulo)?|wrapped( at| to)?|%) ?\(?(2 ?π|360)"
)
# "π rad" is in units of π, so the order matters.
_UNITS_PER_TURN = {
    r"(rad(ian)?s? ?/ ?\(?)?2 ?\*? ?π( rad(ian)?s?)?|turns?|waves?|cycles?|λ|lambda": 1.0,
    r"(rad(ian)?s? ?/ ?)?π( rad(ian)?s?)?": 2.0,
    r"rad(ian)?s?": 2 * math.pi,
    r"deg(ree)?s?|°": 360.0,
}
_PHASE = r"phases?(shift)?|retard(ance|ation)|δ?(phi|φ)"
_PHASE_TOKEN = re.compile(
    rf"{_PHASE}|shift|delay|delta|δ|measured|(un)?wrapped|relative|mean|in|units?|of|x|×"
)
_LEVEL_TOKEN = re.compile(
    r"(gr[ae]y|pixel|drive)?(levels?|scale|values?)?|lvl|val|gl|gv|dn|n|x|input|index|code|counts?"
    r"|slm|digital|\d*(bits?)?|a|u|au"
)
_NON_PHASE_QUANTITY = re.compile(r"volt|\bm?v\b|intensity|power|\bdac\b|\blut\b|gamma|pwm")


class PhaseColumn(NamedTuple):
    """The index and unit of a table's phase column."""

    position: int  # 0 or 1
    units_per_turn: float | None  # None if the file names no unit.


def find_phase_column(file: Path, table: Table) -> PhaseColumn:
    """Find the phase column of a two-column table. Raise ClientError on unrecognised headings."""
    headings = [_normalise_text(heading) for heading in table.headings]
    titles = [_normalise_text(title) for title in table.titles]
    text = " ".join(titles)
    if (
        _NON_PHASE_QUANTITY.search(text)
        and not re.search(_PHASE, text)
        and not _parse_units(text)[0]
    ):
        raise ClientError(f"The header of {file} names no phase. {VENDOR_LUT_HINT}")
    if not headings or _is_free_text(table.headings):
        return PhaseColumn(1, _find_title_unit(file, titles))
    for position in (1, 0):
        units, is_recognised = _parse_units(headings[position])
        level_tokens = _split_tokens(headings[1 - position])
        if is_recognised and all(map(_LEVEL_TOKEN.fullmatch, level_tokens)):
            return PhaseColumn(position, units.pop() if units else _find_title_unit(file, titles))
    raise ClientError(
        f"The headings {', '.join(table.headings)[:80]!r} of {file} are not recognised. {UNIT_HINT}"
    )


def _is_free_text(cells: list[str]) -> bool:
    """Return whether two cells are one title, such as "level vs phase in rad, λ = 532 nm"."""
    text = _normalise_text(" ".join(cells)).lstrip("# ")
    if re.match(rf"(gr[ae]y )?levels? (vs\.?|versus|and|to) ({_PHASE})", text):
        return True
    return bool(re.match(_PHASE, text) and cells[1] and not _normalise_text(cells[1]))


def _find_title_unit(file: Path, titles: list[str]) -> float | None:
    """Return the unit that follows "phase" or "units" in a title, if one does."""
    for title in reversed(titles):
        for match in re.finditer(rf"\b({_PHASE}|units?)\b([^,;\t|]*)", title):
            units, is_recognised = _parse_units(match[0])
            if units and not is_recognised:
                raise ClientError(
                    f"The unit in {match[0][:60]!r} of {file} is ambiguous. {UNIT_HINT}"
                )
            if units:
                return units.pop()
    return None


def _parse_units(text: str) -> tuple[set[float], bool]:
    """Return the units in `text`, and whether it is a phase heading with at most one unit."""
    units = set()
    for pattern, units_per_turn in _UNITS_PER_TURN.items():
        text, count = re.subn(rf"(?<![a-z\d.])({pattern})(?![a-z])", " ", text)
        if count:
            units.add(units_per_turn)
    return units, len(units) < 2 and all(map(_PHASE_TOKEN.fullmatch, _split_tokens(text)))


def _normalise_text(text: str) -> str:
    text = " ".join(text[:500].casefold().replace("_", " ").split())
    return _QUALIFIER.sub(" ", re.sub(r"(?<![a-z])pi(?![a-z])", "π", text)).strip()


def _split_tokens(text: str) -> list[str]:
    return re.findall(r"[^\s()\[\]/,;:.=*#@\"-]+", text)
