"""The bench key `phase_levels_turns`: the only phases that a panel can show."""

from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from phasecast.errors import BenchError

MAX_PHASE_LEVEL_COUNT = 256
_MAX_TURNS = 8  # This only catches a wrong unit.

# One list for all colours, or one for each wavelength. An empty list allows every level.
type PhaseLevels = tuple[float, ...] | tuple[tuple[float, ...], ...]


def normalise_phase_levels(values: Any, colour_count: int, bits: int) -> PhaseLevels:
    """Validate `phase_levels_turns`. Equal lists for all wavelengths become one list."""
    try:
        values = tuple(values)
        if not values:
            return ()
        lists = values if isinstance(values[0], Iterable) else (values,) * colour_count
        lists = tuple(tuple(map(float, turns)) for turns in lists)
    except TypeError, ValueError:
        raise BenchError(
            "phase_levels_turns must be a list of numbers, or one such list for each wavelength."
        ) from None
    if len(lists) != colour_count:
        raise BenchError(
            f"phase_levels_turns has {len(lists)} lists, and wavelengths_nm has {colour_count} "
            "values. Give one list of numbers, or one for each wavelength."
        )
    for turns in lists:
        _validate_turns(turns, bits)
    return lists if len(set(lists)) > 1 else lists[0]


def round_to_levels(turns: Iterable[float], bits: int) -> list[int]:
    """Return the ideal level that stands for each of the phases `turns`."""
    return [round(turn * 2**bits) % 2**bits for turn in turns]


def find_shown_turns(turns: Sequence[float], bits: int) -> np.ndarray:
    """Return the phase from 0 to 1 that a panel with the phases `turns` shows for each level."""
    ideal_turns = np.arange(2**bits) / 2**bits
    if not turns:
        return ideal_turns
    errors = np.subtract.outer(ideal_turns, turns)
    return np.mod(turns, 1)[abs(errors - errors.round()).argmin(1)]


def make_level_table(turns: Sequence[float], bits: int) -> np.ndarray:
    """Return the level that stands for each level's result of `find_shown_turns`."""
    levels = np.rint(find_shown_turns(turns, bits) * 2**bits) % 2**bits
    return levels.astype(np.uint8 if bits <= 8 else np.uint16)


def build_level_rounding(
    colour_turns: Sequence[Sequence[float]], bits: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Build a function that rounds levels, (..., colours, height, width), to a panel's."""
    if not colour_turns[0]:
        return lambda levels: levels
    tables = [make_level_table(turns, bits) for turns in colour_turns]
    return lambda levels: np.stack(
        [table.take(levels[..., index, :, :]) for index, table in enumerate(tables)], -3
    )


def _validate_turns(turns: Sequence[float], bits: int) -> None:
    for turn in turns:
        if not abs(turn) <= _MAX_TURNS:
            raise BenchError(
                f"phase_levels_turns contains {turn}, but each phase must be from -{_MAX_TURNS} to "
                f"{_MAX_TURNS} turns, where 1 is 2π."
            )
    level_count = len(set(round_to_levels(turns, bits)))
    if bits < 8 and level_count < len(set(round_to_levels(turns, 8))):
        raise BenchError(
            f"bits is {bits}, which cannot distinguish the phases of phase_levels_turns. Levels "
            "stay ideal on such a panel, so set bits = 8."
        )
    if level_count < 2 or len(turns) > MAX_PHASE_LEVEL_COUNT:
        raise BenchError(
            f"phase_levels_turns has {len(turns)} phases, of which {level_count} differ modulo 1, "
            f"but must have from 2 to {MAX_PHASE_LEVEL_COUNT} different phases."
        )
