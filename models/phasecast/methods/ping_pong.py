"""`ping-pong`: propagate from the panel through each plane in sequence, and back in reverse."""

from collections.abc import Callable

from torch import Tensor

from phasecast.methods.plane_targets import PlaneTargets, make_random_phase
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import (
    compute_amplitude_error,
    compute_intensity,
    make_phasor,
    split_complex,
)
from phasecast.optics.modulation import Modulator
from phasecast.optics.multiplane_propagation import MultiplanePropagation
from phasecast.runtime.device import Device
from phasecast.scenes.image_sets import Stack


def build_stack(bench: Bench, device: Device, steps: int) -> Callable[[Stack], Tensor]:
    """Build a solver that constrains one plane at a time, reversing the order at each step."""
    propagation = MultiplanePropagation.from_bench(bench, device.torch)
    modulator = Modulator(bench, device.torch)

    def solve_stack(stack: Stack) -> Tensor:
        amplitude, mask = PlaneTargets.from_stack(stack, bench, device.torch)
        plane_count = len(amplitude)
        mask = mask + 0 * amplitude[:, :1]  # Broadcast, so that it can be indexed by plane.
        first_transfer, step_transfer = propagation.get_transfers(plane_count)
        initial_fields = amplitude * make_phasor(make_random_phase(amplitude.shape, device.torch))
        field = modulator.project_field(propagation.adjoint(initial_fields))
        # Scale the target to the power that reaches the planes.
        available_power = (
            compute_intensity(*split_complex(propagation(field, plane_count))) * mask
        ).sum((0, 2, 3), keepdim=True)
        target_power = amplitude.square().sum((0, 2, 3), keepdim=True)
        target = amplitude * (available_power / (target_power + 1e-9)).sqrt()
        order = list(range(plane_count))
        for step in range(steps):
            # A full correction at one plane would undo that of the previous plane.
            relaxation = 1 if plane_count == 1 else 1 - 0.7 * step / steps
            spectrum = propagation.from_panel(field) * first_transfer
            for plane in order:
                error = compute_amplitude_error(propagation.to_plane(spectrum), target[plane])
                spectrum.add_(propagation.from_plane(error * mask[plane]), alpha=relaxation)
                if plane != order[-1]:
                    spectrum = spectrum * step_transfer
            field = modulator.project_field(propagation.to_panel(spectrum * first_transfer))
            first_transfer = first_transfer.conj_physical()
            step_transfer = step_transfer.conj_physical()
            order.reverse()
        return modulator.finalise_field(field, amplitude)

    return solve_stack
