"""Rounding of phase to the levels that a panel can show, in one subframe or in several."""

import math
from copy import copy

import torch
from torch import Tensor

from phasecast.optics.bench import Bench
from phasecast.optics.encoding import dequantise_levels, quantise_phase
from phasecast.optics.phase_levels import find_shown_turns, make_level_table

_MIN_INDEX_BITS = 12  # of the tables that are indexed by phase
_MAX_VEIL = 0.03  # of white's intensity. Compensating more would blacken the mid-tones.


class Quantiser:
    """Converts between radians and a bench's levels, each (..., colours, height, width).

    `drive_phases` is the phase of every level of a calibrated panel, centred on 0. Such a phase
    does not wrap, and must stay within their range.
    """

    def __init__(
        self, bench: Bench, device: torch.device, drive_phases: Tensor | None = None
    ) -> None:
        self.bench = bench
        self._offset: Tensor | None = None
        self._has_tables = bench.modulation == "phase" and bool(
            bench.phase_levels_turns or bench.subframe_count > 1 or drive_phases is not None
        )
        self._period = math.tau if drive_phases is None else 4 * float(drive_phases.abs().max())
        self._entry_count = 2 ** max(bench.bits, _MIN_INDEX_BITS)
        if not self._has_tables:
            return
        tables = [
            self._make_tables(turns, drive_phases) for turns in bench.colour_phase_levels_turns
        ]
        self._level_phases, self._nearest_levels, self._gap_centres, self._gap_radii, levels = (
            torch.stack(table, -2).to(device) for table in zip(*tables, strict=True)
        )
        self._subframe_levels = levels

    def with_offset(self, offset: Tensor | None) -> Quantiser:
        """Return a copy for phase to which `offset` radians will be added before it is rounded."""
        shifted = copy(self)
        shifted._offset = offset
        return shifted

    def to_levels(self, phase: Tensor) -> Tensor:
        """Return the level of the panel's nearest phase to `phase`."""
        if not self._has_tables:
            return quantise_phase(self._add_offset(phase), self.bench.bits)
        return self._look_up_levels(self._nearest_levels, phase)

    def to_subframe_levels(self, phase: Tensor) -> Tensor:
        """Return the levels of a frame, in the bench's `levels_shape`.

        If `phase` has no subframe axis, each subframe shows it with another piston, and is rounded
        so that the errors of all nearly cancel. That costs one table lookup a subframe.
        """
        if phase.ndim == len(self.bench.levels_shape):
            return self.to_levels(phase)
        return self._look_up_levels(self._subframe_levels, phase)

    def to_phase(self, levels: Tensor) -> Tensor:
        """Return the phase that the panel shows for `levels`."""
        if self._has_tables:
            phase = _look_up(self._level_phases, levels.long())
        else:
            phase = dequantise_levels(levels, self.bench.bits)
        return phase if self._offset is None else phase - self._offset

    def round_phase(self, phase: Tensor) -> Tensor:
        """Return the phase that the panel shows for `phase`."""
        return self.to_phase(self.to_levels(phase))

    def round_subframes(self, phase: Tensor) -> Tensor:
        """Return the phase that the panel shows for `to_subframe_levels`."""
        return self.to_phase(self.to_subframe_levels(phase))

    def attract_to_levels(self, phase: Tensor, strength: float) -> Tensor:
        """Scale each phase's distance from the middle of two levels by 1 + `strength`, up to them.

        This is the proximal step of a concave penalty that is zero at the levels. The bench must
        have coarse levels.
        """
        indices = self._to_indices(phase)
        distance = self._add_offset(phase) - _look_up(self._gap_centres, indices)
        distance = distance - self._period * (distance / self._period).round()
        radius = _look_up(self._gap_radii, indices)
        return (distance * (1 + strength)).clamp(-radius, radius) - distance + phase

    def _add_offset(self, phase: Tensor) -> Tensor:
        return phase if self._offset is None else phase + self._offset

    def _to_indices(self, phase: Tensor) -> Tensor:
        entries = self._add_offset(phase) * (self._entry_count / self._period)
        return entries.round_().long().bitwise_and_(self._entry_count - 1)

    def _look_up_levels(self, table: Tensor, phase: Tensor) -> Tensor:
        levels = _look_up(table, self._to_indices(phase))
        return levels if self.bench.bits <= 8 else levels.to(torch.uint16)

    def _make_tables(self, turns: tuple[float, ...], drive_phases: Tensor | None) -> list[Tensor]:
        """Return one colour's phase of each level, and then its tables that phase indexes."""
        bench = self.bench
        period = self._period
        subframe_count = bench.subframe_count
        shown_levels = torch.tensor(make_level_table(turns, bench.bits), dtype=torch.long)
        pistons = torch.arange(subframe_count)[:, None] * (period / subframe_count)
        if drive_phases is None:
            level_phases = math.tau * torch.tensor(find_shown_turns(turns, bench.bits))
        else:
            level_phases = drive_phases.cpu().double()[shown_levels]
            pistons = 0 * pistons
        levels = shown_levels.unique()
        phases, order = (level_phases[levels] % period).sort()
        phases = torch.cat([phases[-1:] - period, phases, phases[:1] + period])
        levels = torch.cat([levels[order[-1:]], levels[order], levels[order[:1]]])
        levels = levels.to(torch.uint8 if bench.bits <= 8 else torch.int32)  # No uint16 gather.
        entries = torch.arange(self._entry_count).double() * (period / self._entry_count)
        targets = (entries + pistons) % period
        upper = torch.bucketize(targets, phases, right=True)
        is_raised = _select_roundings(phases[upper - 1] - targets, phases[upper] - targets)
        centres = (phases[upper[0]] + phases[upper[0] - 1]) / 2
        return [
            level_phases.float(),
            levels[upper[0] - (entries < centres).long()],
            centres.float(),
            (phases[upper[0]] - centres).float(),
            levels[upper - 1 + is_raised],
        ]


def _look_up(table: Tensor, indices: Tensor) -> Tensor:
    """Index `table`, (..., colours, entries), with each colour of (..., colours, rows, columns)."""
    row_shape = *(table.shape[:-2] or indices.shape[:-3]), *indices.shape[-3:-1]
    return table[..., None, :].expand(*row_shape, -1).gather(-1, indices.expand(*row_shape, -1))


def _select_roundings(lower_errors: Tensor, upper_errors: Tensor) -> Tensor:
    """Return whether each subframe rounds up, given both choices' errors, (subframes, entries).

    The cost is the squares of the separate errors, which veil the image, plus that of their sum,
    which modulates it. From the nearest levels, the choice that saves most is reversed in turn.
    """
    is_raised = upper_errors < -lower_errors
    while True:
        errors = torch.where(is_raised, upper_errors, lower_errors)
        others = torch.where(is_raised, lower_errors, upper_errors)
        total = errors.sum(0)
        savings = errors**2 - others**2 + total**2 - (total + others - errors) ** 2
        saving, best_subframe = savings.max(0)
        is_reversed = (torch.arange(len(errors))[:, None] == best_subframe) & (saving > 1e-12)
        if not is_reversed.any():
            return is_raised
        is_raised ^= is_reversed


def estimate_veil(bench: Bench) -> float:
    """Return the intensity that rounding scatters over one colour's image, relative to white."""
    turns = find_shown_turns(bench.colour_phase_levels_turns[0], bench.bits)
    levels = torch.tensor(turns).unique()
    gaps = levels.diff(append=levels[:1] + 1)
    efficiency = float((gaps * gaps.sinc()).sum()) ** 2
    frequencies = torch.linspace(-0.5, 0.5, 65)
    spread_px = bench.diffraction_spreads_px[0]
    # The noise is white, and reaches the image's centre only from the panel's area.
    rows, columns = (
        frequencies.sinc() ** 2 * (frequencies.abs() * spread_px <= side / 2)
        for side in bench.shape
    )
    radius = torch.hypot(frequencies[:, None], frequencies)
    is_passed = (radius <= bench.common_iris / 2) | (bench.common_iris == 1)
    fraction = float((rows[:, None] * columns * is_passed).mean())
    return min(fraction * (1 - efficiency) / efficiency / bench.nominal_white_level, _MAX_VEIL)


def subtract_veil(amplitude: Tensor, veil: Tensor) -> Tensor:
    """Darken `amplitude` by the intensity `veil`. Shadows are compressed, and not clipped."""
    intensity = amplitude * amplitude
    return intensity * (intensity + veil).rsqrt()
