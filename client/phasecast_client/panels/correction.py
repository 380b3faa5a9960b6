"""Conversion of ideal levels to drive levels: flatness correction, wrapping and phase response."""

import logging
from collections.abc import Callable
from functools import partial
from os.path import expanduser
from pathlib import Path

import numpy as np

from phasecast_client.errors import ClientError
from phasecast_client.lookup_table import apply_lookup_table
from phasecast_client.panels.flatness import read_flatness
from phasecast_client.panels.mirror_levels import (
    diagnose_rounding,
    find_nearest_mirrors,
    is_same_response,
)
from phasecast_client.panels.options import PanelOptions
from phasecast_client.panels.phase_response import (
    find_nearest_levels,
    quantise_linear_phase,
    read_phase_table,
)
from phasecast_client.panels.presets import Panel
from phasecast_client.protocol.messages import Frame
from phasecast_client.screens.interface import Traits
from phasecast_client.wavelength_settings import WAVELENGTH_TOLERANCE, WavelengthSetting

LevelTransform = Callable[[np.ndarray], np.ndarray]
_FLATNESS_WARNING = (
    "--flatness is added after rendering, so the driver rounds each hologram to the PLM's phases "
    "again, which loses quality. Calibrate the display instead."
)
log = logging.getLogger(__name__)


class PanelCorrection:
    """A panel's flatness map and phase response. The constructor reads all their files.

    `bits` is the panel's bit depth, or None to use each frame's. For a PLM's video, the drive
    levels are its mirror codes.
    """

    def __init__(
        self, options: PanelOptions, panel: Panel | None, traits: Traits, bits: int | None
    ) -> None:
        self._bits = bits
        self._traits = traits
        self._mirror_heights = panel.plm.heights if panel and panel.plm else traits.mirror_heights
        self._codes = (
            np.array(panel.plm.codes, np.uint8) if traits.video and panel and panel.plm else None
        )
        self._logged_responses: dict[str, str] = {}  # The last message for each wavelength.
        wrap_level = options.flatness_wrap
        self._flatness = WavelengthSetting(
            "--flatness",
            options.flatness,
            lambda text: read_flatness(_expand_path(text), wrap_level),
        )
        self._two_pi = WavelengthSetting(
            "--two-pi", options.two_pi, partial(_parse_number, "level", 8, 2**17)
        )
        self._phase_range = WavelengthSetting(
            "--phase-range", options.phase_range, partial(_parse_number, "multiple of π", 0.5, 32)
        )
        self._phase_table = WavelengthSetting(
            "--phase-table",
            options.phase_table,
            lambda text: read_phase_table(_expand_path(text), bits or 8),
        )
        response_option_count = (
            bool(self._two_pi) + bool(self._phase_range) + bool(self._phase_table)
        )
        if response_option_count > 1 or (self._mirror_heights and self._two_pi):
            raise ClientError(
                "Pass at most one of --two-pi, --phase-range and --phase-table. A PLM does not "
                "support --two-pi."
            )
        if panel and panel.needs_response and not response_option_count:
            raise ClientError(
                f"The 2π level of a {panel.title} depends on the wavelength. Pass --two-pi from "
                "its inspection sheet, or --phase-table."
            )
        if self._phase_table and not bits:
            self._bits = 8

    def _get_output_bits(self, frame: Frame) -> int:
        return self._bits or frame.bits

    def build_transform(
        self, frame: Frame, colour_index: int, is_single_colour: bool
    ) -> LevelTransform:
        """Return the correction for one colour plane, (height, width), of frames in this format.

        Drive levels are only range-checked and cast, unless they select a PLM's mirror heights
        through the bench's `phase_levels_turns`.
        """
        bits = self._get_output_bits(frame)
        dtype = np.uint8 if bits <= 8 else np.uint16
        if frame.kind == "drive" and not (self._mirror_heights and frame.phase_levels_turns):
            return partial(_convert_drive_levels, bits, dtype, self._codes)
        # Phase is added at the frame's bit depth, at least 8, so integer overflow wraps it.
        phase_bits = max(frame.bits, 8)
        level_count = 2**phase_bits
        level_turns = np.arange(level_count) / level_count
        table = self._map_phase_to_levels(level_turns, frame, colour_index, is_single_colour)
        table = table.astype(dtype) if self._codes is None else self._codes[table]
        is_identity = table.dtype == frame.levels.dtype and (table == np.arange(level_count)).all()
        offset = None
        if self._flatness and frame.kind == "ideal":
            turns = self._flatness.select_value(frame, colour_index, is_single_colour)
            if turns.shape != frame.levels.shape[-2:]:
                raise ClientError(
                    f"The flatness map is {turns.shape[-1]} x {turns.shape[-2]} but the frame is "
                    f"{frame.levels.shape[-1]} x {frame.levels.shape[-2]}."
                )
            offset = (np.rint(turns % 1 * level_count) % level_count).astype(frame.levels.dtype)

        def correct_levels(levels: np.ndarray) -> np.ndarray:
            if phase_bits > frame.bits:
                levels = levels * np.uint8(2 ** (phase_bits - frame.bits))
            if offset is not None:
                levels = levels + offset
                if phase_bits % 8:
                    levels &= level_count - 1
            return levels if is_identity else apply_lookup_table(table, levels)

        return correct_levels

    def diagnose_loss(self, frame: Frame, colour_index: int, is_single_colour: bool) -> str | None:
        """Return a warning if a PLM rounds one colour's levels to other phases than the bench's."""
        if not self._mirror_heights or frame.kind == "drive":
            return None
        bench_turns = _get_bench_turns(frame, colour_index)
        mirror_turns, _ = self._get_mirror_turns(frame, colour_index, is_single_colour)
        if is_same_response(bench_turns, mirror_turns):
            return _FLATNESS_WARNING if self._flatness else None
        warning = diagnose_rounding(bench_turns, mirror_turns[np.isfinite(mirror_turns)].tolist())
        if warning and len(frame.wavelengths_nm) > 1 and (self._phase_range or self._phase_table):
            wavelength_nm = frame.wavelengths_nm[colour_index]
            warning += f" That list is for {wavelength_nm:g} nm: give one for each wavelength."
        return warning

    def _map_phase_to_levels(
        self, turns: np.ndarray, frame: Frame, colour_index: int, is_single_colour: bool
    ) -> np.ndarray:
        bits = self._get_output_bits(frame)
        wavelength_nm = _get_wavelength_nm(frame, colour_index)
        if self._mirror_heights:
            phases, source = self._get_mirror_turns(frame, colour_index, is_single_colour)
            response = f"{len(phases)} non-uniform levels that span {2 * np.nanmax(phases):.4g}π"
            self._log_response(wavelength_nm, f"{response} ({source})")
            if is_same_response(bench_turns := _get_bench_turns(frame, colour_index), phases):
                return find_nearest_mirrors(turns, bench_turns)
            return find_nearest_levels(turns, phases)
        if self._phase_table:
            phases = self._phase_table.select_value(frame, colour_index, is_single_colour)
            self._log_response(wavelength_nm, "the measured curve of --phase-table")
            return find_nearest_levels(turns, phases)
        if self._two_pi:
            two_pi = self._two_pi.select_value(frame, colour_index, is_single_colour)
            self._log_response(wavelength_nm, f"linear, with 2π at level {two_pi:g} (--two-pi)")
            return quantise_linear_phase(turns, two_pi, bits)
        span_turns, source = self._get_span(frame, colour_index, is_single_colour)
        two_pi = (2**bits - 1) / span_turns
        self._log_response(wavelength_nm, f"linear, with 2π at level {two_pi:.5g} ({source})")
        return quantise_linear_phase(turns, two_pi, bits)

    def _get_mirror_turns(
        self, frame: Frame, colour_index: int, is_single_colour: bool
    ) -> tuple[np.ndarray, str]:
        """Return the phase in turns of each of a PLM's levels, and its source."""
        if self._phase_table:
            phases = self._phase_table.select_value(frame, colour_index, is_single_colour)
            return phases, "--phase-table"
        heights = np.array(self._mirror_heights)
        if not self._phase_range and (bench_turns := _get_bench_turns(frame, colour_index)):
            phases = (bench_turns[-1] - bench_turns[0]) * heights
            if is_same_response(bench_turns, phases):
                return phases, "the bench's phase_levels_turns"
        span_turns, source = self._get_span(frame, colour_index, is_single_colour)
        return span_turns * heights, source

    def _get_span(
        self, frame: Frame, colour_index: int, is_single_colour: bool
    ) -> tuple[float, str]:
        """Return the last level's phase in turns, and its source."""
        if self._phase_range:
            span_pi = self._phase_range.select_value(frame, colour_index, is_single_colour)
            return span_pi / 2, "--phase-range"
        bits = self._get_output_bits(frame)
        wavelength_nm = _get_wavelength_nm(frame, colour_index)
        device_nm = self._traits.wavelength_nm
        if (
            device_nm
            and wavelength_nm
            and abs(wavelength_nm / device_nm - 1) > WAVELENGTH_TOLERANCE
        ):
            raise ClientError(
                f"The frame is for {wavelength_nm:g} nm, but {self._traits.name} is set for "
                f"{device_nm:g} nm. Set the device for {wavelength_nm:g} nm, or specify its "
                "response at that wavelength with --two-pi, --phase-range or --phase-table."
            )
        if self._traits.phase_range_pi:
            return self._traits.phase_range_pi / 2, "read from the controller"
        return 1 - 2**-bits, "assumed; --phase-range or --phase-table sets it"

    def _log_response(self, wavelength_nm: float | None, response: str) -> None:
        label = f"Phase response at {wavelength_nm:g} nm" if wavelength_nm else "Phase response"
        if self._traits.live and self._logged_responses.get(label) != response:
            self._logged_responses[label] = response
            log.info("%s: %s.", label, response)


def _get_wavelength_nm(frame: Frame, colour_index: int) -> float | None:
    return frame.wavelengths_nm[colour_index] if frame.wavelengths_nm else None


def _get_bench_turns(frame: Frame, colour_index: int) -> tuple[float, ...]:
    return frame.phase_levels_turns[colour_index] if frame.phase_levels_turns else ()


def _convert_drive_levels(
    bits: int, dtype: type, codes: np.ndarray | None, levels: np.ndarray
) -> np.ndarray:
    if bits < 8 * levels.itemsize and levels.max() >= 2**bits:
        raise ClientError(
            f"A raw frame reaches level {levels.max()}, but the panel has {bits} bits."
        )
    return levels.astype(dtype, copy=False) if codes is None else codes[levels]


def _expand_path(text: str) -> Path:
    return Path(expanduser(text))  # Path.expanduser raises for an unknown ~user.


def _parse_number(quantity: str, minimum: float, maximum: float, text: str) -> float:
    try:
        value = float(text.lower().removesuffix("pi").removesuffix("π"))
        if minimum <= value <= maximum:
            return value
    except ValueError:
        pass
    raise ClientError(f"{text[:40]!r} must be a {quantity}, a number from {minimum} to {maximum}.")
