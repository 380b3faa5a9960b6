"""A panel's phase response: the mapping between drive levels and phase."""

import logging
from pathlib import Path

import numpy as np

from phasecast_client.errors import ClientError
from phasecast_client.panels.phase_headings import UNIT_HINT, find_phase_column
from phasecast_client.panels.text_tables import VENDOR_LUT_HINT, Table, read_table

log = logging.getLogger(__name__)


def quantise_linear_phase(turns: np.ndarray, two_pi: float, bits: int) -> np.ndarray:
    """Return the levels for phases of 0 to 1 turn, on a linear panel with 2π at level `two_pi`."""
    if two_pi >= 2**bits:  # The highest phases are unreachable, and may be nearest to level 0.
        return find_nearest_levels(turns, np.arange(2**bits) / two_pi)
    return np.rint(turns * two_pi).astype(int)


def find_nearest_levels(turns: np.ndarray, phases: np.ndarray) -> np.ndarray:
    """Return the level whose phase is nearest to each of `turns`, modulo one turn.

    `phases` holds each level's phase in turns, or NaN. Of two levels that are one turn apart,
    the lower is used.
    """
    (levels,) = np.nonzero(np.isfinite(phases))
    relative_turns = phases[levels] - phases[levels[0]]
    levels = levels[: np.searchsorted(np.maximum.accumulate(abs(relative_turns)), 1)]
    order = np.argsort(relative_turns[: len(levels)] % 1, kind="stable")
    sorted_turns = np.append(relative_turns[order] % 1, 1)
    sorted_levels = np.append(levels[order], levels[0])
    midpoints = (sorted_turns[1:] + sorted_turns[:-1]) / 2
    return sorted_levels[np.searchsorted(midpoints, turns)]


def read_phase_table(file: Path, bits: int) -> np.ndarray:
    """Read rows of level and measured phase, and interpolate each level's phase in turns.

    The result is (2**bits,), with NaN outside the measured range.
    """
    if file.suffix.lower() == ".lut":
        raise ClientError(f"{file} is not a phase table. {VENDOR_LUT_HINT}")
    table = _drop_index_column(read_table(file))
    columns = np.array(table.rows).T
    if len(columns) != 2:
        raise ClientError(f"{file} has {len(columns)} columns. Expected two: level and phase.")
    position, units_per_turn = find_phase_column(file, table)
    levels = columns[1 - position]
    phases = columns[position]
    order = levels.argsort()
    levels = levels[order]
    phases = phases[order]
    if np.ptp(levels) < 1 or levels[0] < 0 or levels[-1] >= 2**bits or 0 in np.diff(levels):
        raise ClientError(f"{file} must have two or more distinct levels, from 0 to {2**bits - 1}.")
    if np.ptp(levels) < 2**bits / 32:
        raise ClientError(
            f"The levels in {file} range only from {levels[0]:g} to {levels[-1]:g}. Use the "
            f"panel's drive levels, from 0 to {2**bits - 1}."
        )
    turns = phases / (units_per_turn or _infer_units_per_turn(file, float(np.ptp(phases))))
    if len(turns) > 16:  # In a dense table, a discontinuity is a phase wrap.
        turns = np.unwrap(turns, period=1)
    if not 0.25 < np.ptp(turns) < 16:
        raise ClientError(
            f"{file} spans {2 * np.ptp(turns):.3g}π of phase, but must span between 0.5π and 32π. "
            "Check its unit."
        )
    span_pi = 2 * np.ptp(turns)
    hint = " That is less than 2π, which dims the image: check its unit." if span_pi < 1.8 else ""
    log.info("%s: levels %g to %g span %.3gπ.%s", file.name, *levels[[0, -1]], span_pi, hint)
    return np.interp(np.arange(2**bits), levels, turns, np.nan, np.nan)


def _drop_index_column(table: Table) -> Table:
    """Drop the row numbers that pandas writes first, under a blank heading."""
    if len(table.headings) == 3 and not table.headings[0]:
        return Table(table.titles, table.headings[1:], [row[1:] for row in table.rows])
    return table


def _infer_units_per_turn(file: Path, span: float) -> float:
    """Assume radians for a table with no unit, if its `span` is plausible in no other unit."""
    if 5.5 < span < 20:
        return 2 * np.pi
    raise ClientError(f"The unit of phase in {file} is ambiguous. {UNIT_HINT} {VENDOR_LUT_HINT}")
