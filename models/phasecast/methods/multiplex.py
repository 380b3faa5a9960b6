"""`multiplex`: random-phase subframes whose mean intensity is the scene in incoherent light.

Random phase fills the iris, so the image stays visible across the eyebox, and defocus is a plain
blur. All subframes are optimised together, against a focal stack or against a grid of views.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from phasecast.errors import TooLargeError
from phasecast.methods.calibrated import split_target
from phasecast.methods.multiplex_solvers import Panel, StackSolver, ViewSolver
from phasecast.methods.stereogram import compute_max_angle_mrad
from phasecast.optics.bench import Bench
from phasecast.optics.calibrated.calibration import WavelengthCalibration
from phasecast.optics.calibrated.forward_model import CalibratedModel
from phasecast.optics.quantisation import Quantiser
from phasecast.optics.spectrum_models import (
    build_ideal_spectrum,
    compute_grid_shape,
    wrap_field_model,
)
from phasecast.optics.stray_light import require_clearance
from phasecast.optics.subpixel_models import compute_shift_region
from phasecast.runtime.device import Device
from phasecast.scenes.image_sets import Views
from phasecast.scenes.target import Target

MAX_GRID_VALUES = 64_000_000  # in one colour's padded subframes, which bounds the memory


def build(bench: Bench, device: Device, steps: int) -> Callable[[Target], Tensor]:
    """Build a solver for images that returns phase in radians, in the bench's `levels_shape`."""
    return StackSolver(_build_ideal_panel(bench, device), steps)


def build_views(bench: Bench, device: Device, steps: int) -> Callable[[Views], Tensor]:
    """Build that solver for a grid of views, which span the same angles as in `stereogram`."""
    panels = [_build_ideal_panel(colour, device) for colour in bench.split_by_colour()]
    return ViewSolver(bench, panels, compute_max_angle_mrad(bench), steps)


def build_calibrated(
    bench: Bench, device: Device, steps: int, kind: str, fits: Sequence[WavelengthCalibration]
) -> Callable[[Target | Views, Tensor | None], Tensor]:
    """Build a solver from an input of `kind`, and any previous drive levels, to drive levels."""
    _validate_bench(bench)
    panels = []
    encoders = []
    for colour, fit in zip(bench.split_by_colour(), fits, strict=True):
        imperfections = fit.imperfections.to(device.torch)
        model = CalibratedModel(colour, imperfections, (0, 0), compute_shift_region(colour))
        encoder = model.drive_encoder
        spectrum = wrap_field_model(model, colour)
        panels.append(Panel(colour, device.torch, spectrum, encoder.quantiser, encoder.phase_limit))
        encoders.append(encoder)

    def to_levels(phases: Sequence[Tensor]) -> Tensor:
        pairs = zip(encoders, phases, strict=True)
        return torch.cat([encoder.to_levels(phase) for encoder, phase in pairs], -3)

    if kind == Views.kind:
        solve_views = ViewSolver(bench, panels, compute_max_angle_mrad(bench), steps)
        return lambda views, _: to_levels(solve_views(views).split(1, -3))  # type: ignore[arg-type]
    solvers = [StackSolver(panel, steps) for panel in panels]

    def solve_target(target: Target, previous_levels: Tensor | None) -> Tensor:
        targets = split_target(target, previous_levels, encoders)
        return to_levels([solve(colour) for solve, colour in zip(solvers, targets, strict=True)])

    return solve_target  # type: ignore[return-value]


def _build_ideal_panel(bench: Bench, device: Device) -> Panel:
    _validate_bench(bench)
    spectrum = build_ideal_spectrum(bench, device.torch)
    return Panel(bench, device.torch, spectrum, Quantiser(bench, device.torch))


def _validate_bench(bench: Bench) -> None:
    bench.require_lensless_phase_panel("multiplex")
    require_clearance(bench)
    rows, columns = compute_grid_shape(bench)
    if bench.subframe_count * rows * columns > MAX_GRID_VALUES:
        raise TooLargeError(
            f"multiplex pads this bench to {columns} x {rows}, on which subframe_count may be at "
            f"most {MAX_GRID_VALUES // (rows * columns)}, not {bench.subframe_count}. Lower it, or "
            "shorten distance_mm."
        )
