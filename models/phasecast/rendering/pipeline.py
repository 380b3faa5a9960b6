"""The per-frame computation from pixels to levels, on any device."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from phasecast.alignment import Alignment
from phasecast.methods.exposure import compute_white_level
from phasecast.methods.registry import Method
from phasecast.optics.bench import Bench
from phasecast.optics.modulation import Modulator
from phasecast.optics.stray_light import is_near_bench, require_near_distance
from phasecast.optics.white_level import scale_to_white_level
from phasecast.rendering.level_solver import build_level_solver
from phasecast.runtime.device import Device
from phasecast.scenes.base import require_depth_range
from phasecast.scenes.target import Target, TargetBuilder

if TYPE_CHECKING:
    from phasecast.optics.calibrated.calibration import WavelengthCalibration


def require_stray_light_margin(bench: Bench, method: Method, kind: str) -> None:
    """Raise BenchError if stray light would overlap the image, unless the method produces none."""
    if method.supports_near and is_near_bench(bench):
        require_near_distance(bench)
    elif (
        method.is_built_in
        and kind not in ("stack", "spots")
        and not (method.card and method.card.speckled)
    ):
        Modulator(bench, torch.device("cpu")).require_stray_light_margin()


def _select_image_bench(bench: Bench, method: Method, has_depth: bool) -> Bench:
    """Return the bench on which `method` renders an image, or raise if it cannot."""
    if has_depth:
        require_depth_range(bench)
    # A bench with no depth range tells the method that the image is flat.
    bench = bench if has_depth else replace(bench, depth_range_mm=0)
    require_stray_light_margin(bench, method, "picture")
    return bench


def build_frame(
    bench: Bench,
    method: Method,
    device: Device,
    has_depth: bool = False,
    fits: Sequence[WavelengthCalibration] = (),
    alignment: Alignment | None = None,
    is_steered: bool = False,
    has_gain: bool = False,
) -> Callable[..., Tensor]:
    """Build a function from pixels to levels, on `device`.

    Its further inputs are the nearness if `has_depth`, the pupil's position if `is_steered`, a
    factor on the amplitude if `has_gain`, and optionally the previous levels. Images are already
    fitted to the region of interest. With `fits`, one calibration per colour, the result is drive
    levels.
    """
    bench = _select_image_bench(bench, method, has_depth)
    is_near = method.supports_near and is_near_bench(bench)
    target_builder = TargetBuilder(bench.colour_count, device.torch)
    # A GPU is faster with all colours in one batch, and a CPU with one colour in cache at a time.
    # One colour of a near bench may have clearance, and would then get another network.
    is_split = device.torch.type == "cpu" and method.is_colour_separable and not (fits or is_near)
    groups = bench.split_by_colour() if is_split else [bench]
    solvers = [
        build_level_solver(group, method, device, "picture", fits, alignment) for group in groups
    ]

    def render_frame(pixels: Tensor, *inputs: Tensor) -> Tensor:
        nearness = inputs[0] if has_depth else None
        amplitude = scale_to_white_level(target_builder(pixels).amplitude, bench, is_near)
        pupil_mm = inputs[has_depth] if is_steered else None
        if has_gain:
            amplitude = amplitude * inputs[has_depth + is_steered]
        previous_levels: Sequence[Tensor | None] = [None] * len(solvers)
        if len(inputs) > has_depth + is_steered + has_gain:
            previous_levels = inputs[-1].chunk(len(solvers), -3)
        levels = [
            solve(Target(amplitudes, nearness), pupil_mm, previous)
            for solve, amplitudes, previous in zip(
                solvers, amplitude.chunk(len(solvers)), previous_levels, strict=True
            )
        ]
        return torch.cat(levels, -3).contiguous()

    return render_frame


def build_phase_function(
    bench: Bench, method: Method, device: Device, has_depth: bool
) -> Callable[[Tensor, Tensor | None], Tensor]:
    """Build a function from one image's amplitude and nearness to its phase in radians."""
    bench = _select_image_bench(bench, method, has_depth)
    is_near = method.supports_near and is_near_bench(bench)
    solve = method.build(bench, device)
    modulator = Modulator(bench, device.torch)

    def compute_phase(amplitude: Tensor, nearness: Tensor | None) -> Tensor:
        if method.is_metered:
            gain = compute_white_level(amplitude.square(), bench) / bench.nominal_white_level
            amplitude = amplitude * gain**0.5
        target = Target(scale_to_white_level(amplitude, bench, is_near), nearness)
        phase = modulator.to_phase(solve(target))
        if bench.subframe_count == 1 and not bench.phase_levels_turns:
            return phase
        return modulator.quantiser.round_subframes(phase.detach()) + (phase - phase.detach())

    return compute_phase
