"""`novo-cgh`: non-convex optimisation of the phase for a whole volume, by L-BFGS."""

from collections.abc import Callable

import torch
from torch import Tensor

from phasecast.errors import MethodError
from phasecast.methods.plane_targets import PlaneTargets, make_random_phase
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import compute_intensity, make_phasor, split_complex
from phasecast.optics.modulation import Modulator
from phasecast.optics.multiplane_propagation import MultiplanePropagation
from phasecast.runtime.device import Device
from phasecast.scenes.image_sets import Stack

_HISTORY_SIZE = 6


def build_stack(bench: Bench, device: Device, steps: int) -> Callable[[Stack], Tensor]:
    """Build a solver that minimises 1 - accuracy²: the squared intensity error at the best gain."""
    if bench.is_in_line:
        raise MethodError(
            f"novo-cgh optimises phase, but the panel's modulation is {bench.modulation}. "
            "Use ping-pong."
        )
    propagation = MultiplanePropagation.from_bench(bench, device.torch)
    modulator = Modulator(bench, device.torch)

    def solve_stack(stack: Stack) -> Tensor:
        amplitude, mask = PlaneTargets.from_stack(stack, bench, device.torch)
        target = amplitude.square()
        target = target / (_compute_inner_product(target, target) + 1e-20).sqrt()
        phase = propagation.adjoint(
            amplitude * make_phasor(make_random_phase(amplitude.shape, device.torch))
        ).angle()

        def compute_loss() -> Tensor:
            """Return the loss, and store its gradient in `phase.grad`."""
            panel_field = make_phasor(phase)
            field = propagation(panel_field, len(target))
            simulated = compute_intensity(*split_complex(field)) * mask
            overlap = _compute_inner_product(simulated, target)
            gain = overlap / (_compute_inner_product(simulated, simulated) + 1e-20)
            field_gradient = propagation.adjoint(field * ((gain * simulated - target) * gain))
            # Scaled by the pixel count, so that the first step has a reasonable length.
            phase.grad = (field_gradient * panel_field.conj()).imag * (4 * phase[0].numel())
            return (1 - gain * overlap).sum() * phase[0].numel()

        optimiser = torch.optim.LBFGS(
            [phase],
            lr=1,
            max_iter=steps,
            max_eval=steps + 3,
            tolerance_grad=0,
            tolerance_change=0,
            history_size=_HISTORY_SIZE,
            line_search_fn="strong_wolfe",
        )
        if target.any():
            optimiser.step(compute_loss)
        return modulator.finalise_field(make_phasor(phase), amplitude)

    return solve_stack


def _compute_inner_product(first: Tensor, second: Tensor) -> Tensor:
    """Reduce two (planes, colours, rows, columns) tensors to one value for each colour."""
    return (first * second).sum((0, 2, 3), keepdim=True)
