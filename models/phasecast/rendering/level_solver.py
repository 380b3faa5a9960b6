"""A method, and the steps from its output to levels: steering, alignment and rounding."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from phasecast.alignment import Alignment
from phasecast.methods.registry import Method
from phasecast.optics.bench import Bench
from phasecast.optics.modulation import Modulator
from phasecast.optics.steering import PupilSteerer
from phasecast.optics.stray_light import require_clearance
from phasecast.runtime.device import Device
from phasecast.scenes.target import Target

if TYPE_CHECKING:
    from phasecast.optics.calibrated.calibration import WavelengthCalibration

# Maps a Target or a Scene, the pupil's position and the previous frame's levels to levels.
type LevelSolver = Callable[[Any, Tensor | None, Tensor | None], Tensor]


def build_level_solver(
    bench: Bench,
    method: Method,
    device: Device,
    kind: str,
    fits: Sequence[WavelengthCalibration] = (),
    alignment: Alignment | None = None,
) -> LevelSolver:
    """Build a LevelSolver for inputs of `kind`. With `fits`, it returns drive levels."""
    if fits:
        solve_calibrated = _build_calibrated_solver(bench, method, device, kind, fits)
        return lambda scene, _, previous: solve_calibrated(scene, previous)
    if bench.modulation == "phase":
        return _PhasePanelSolver(bench, method, device, kind, alignment or Alignment())
    solve = method.build(bench, device, kind)
    modulator = Modulator(bench, device.torch)
    return lambda scene, *_: modulator.to_levels(solve(scene))


def _build_calibrated_solver(
    bench: Bench, method: Method, device: Device, kind: str, fits: Sequence[WavelengthCalibration]
) -> Callable[[Any, Tensor | None], Tensor]:
    """Build a function from an input of `kind`, and any previous drive levels, to drive levels."""
    if method.calibration_mode == "solve":
        build = resolve_name(f"phasecast.methods.{method.builder}:build_calibrated")
        return build(bench, device, method.steps, kind, fits)
    from phasecast.methods import calibrated

    if method.supports_near:  # With a calibration it encodes a field, as other methods do.
        require_clearance(bench)
    return calibrated.build(bench, device, method, fits, kind)


class _PhasePanelSolver:
    """Adds the alignment's and the steering's phase before rounding, so that it rounds once."""

    def __init__(
        self, bench: Bench, method: Method, device: Device, kind: str, alignment: Alignment
    ) -> None:
        self._is_negated = alignment.sign < 0
        if self._is_negated:  # The levels are negated last, so until then the panel's phases are.
            turns = [[-turn for turn in colour] for colour in bench.colour_phase_levels_turns]
            bench = replace(bench, phase_levels_turns=turns if turns[0] else ())  # type: ignore[arg-type]
        self._max_level = 2**bench.bits - 1
        self._is_iterative = method.is_iterative
        self._solve = method.build(bench, device, kind)
        self._modulator = Modulator(bench, device.torch)
        self._offset = None
        if (offset := alignment.compute_offset_phase(bench)) is not None:
            self._offset = torch.from_numpy(offset).to(device.torch)
        self._steerer = None
        if bench.eyepiece_focal_length_mm and not bench.is_fourier:
            self._steerer = PupilSteerer(bench, device.torch)

    def __call__(self, scene: Any, pupil_mm: Tensor | None, previous: Tensor | None) -> Tensor:
        offset = self._offset
        steering = None
        if self._steerer and pupil_mm is not None:
            steering = self._steerer(pupil_mm)
            offset = steering.ramp if offset is None else offset + steering.ramp
        quantiser = self._modulator.quantiser.with_offset(offset)

        def shift_planes(planes: Tensor, direction: int) -> Tensor:
            return steering.shift_planes(planes, direction) if steering else planes

        if isinstance(scene, Target):
            if self._is_iterative and offset is not None:
                scene = replace(scene, phase_offset=shift_planes(offset, 1))
            if previous is not None:
                previous_phase = quantiser.to_phase(self._apply_sign(previous))
                scene = replace(scene, previous_phase=shift_planes(previous_phase, 1))
        phase = shift_planes(self._modulator.to_phase(self._solve(scene)), -1)
        return self._apply_sign(quantiser.to_subframe_levels(phase))

    def _apply_sign(self, levels: Tensor) -> Tensor:
        return (-levels.int() & self._max_level).to(levels.dtype) if self._is_negated else levels
