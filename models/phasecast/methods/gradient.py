"""`gradient`: the iterative solver on the amplitude error, started from `fast`.

That phase is already near a good hologram, and stays free of speckle. From a random phase the same
descent takes hundreds of steps. On a near bench, `fine` continues `fast` at less than the solver's
cost, so the solver starts from that.
"""

from collections.abc import Callable

from torch import Tensor

from phasecast.methods import phasenet
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.focus_interpolation import FocusedModel, Focuser, FocusInterpolator
from phasecast.optics.forward_model import ForwardModel, IdealModel
from phasecast.optics.order_focus import OrderFocuser
from phasecast.optics.propagation import Propagation
from phasecast.optics.quantisation import Quantiser
from phasecast.optics.separable import PHASE_ONLY_TOLERANCE
from phasecast.optics.solver import make_amplitude_loss, minimise_on_panel
from phasecast.optics.stray_light import is_near_bench
from phasecast.optics.subpixel_models import (
    PropagatedSamples,
    ShiftedSamples,
    compute_shift_region,
)
from phasecast.optics.volume import Volume, to_plane_indices
from phasecast.runtime.device import Device
from phasecast.scenes.target import Target


def build(bench: Bench, device: Device, steps: int) -> Callable[[Target], Tensor]:
    """Build a solver that returns phase in radians, as `minimise_on_panel` does."""
    compute_initial_phase = phasenet.build(
        bench, device, "fine" if is_near_bench(bench) else "fast"
    )
    flat_model, focuser = _build_model(bench, device)
    quantiser = Quantiser(bench, device.torch)

    def solve_target(target: Target) -> Tensor:
        model = flat_model
        if focuser and target.nearness is not None:
            weights = focuser.compute_weights(to_plane_indices(target.nearness))
            model = FocusedModel(flat_model, focuser, weights)
        return minimise_on_panel(
            compute_initial_phase(target),
            model,
            make_amplitude_loss(target.amplitude, WHITE_LEVEL),
            steps,
            quantiser.with_offset(target.phase_offset),
            previous_phase=target.previous_phase,
        )

    return solve_target


def _build_model(bench: Bench, device: Device) -> tuple[ForwardModel, Focuser | None]:
    """Return the model of the middle plane's samples, and with a depth range their Focuser."""
    if is_near_bench(bench):
        focuser = OrderFocuser(bench, device.torch) if bench.depth_range_mm else None
        region = focuser.region if focuser else None
        return PropagatedSamples.from_bench(bench, device.torch, region), focuser
    propagation = Propagation(
        bench,
        device.torch,
        region=compute_shift_region(bench),
        separable_tolerance=PHASE_ONLY_TOLERANCE if device.has_tensor_cores else 0,
    )
    model = ShiftedSamples.from_model(IdealModel(propagation), bench, device.torch)
    if not bench.depth_range_mm:
        return model, None
    return model, FocusInterpolator(Volume(bench, device.torch), tolerance=1e-3)
