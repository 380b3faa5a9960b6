"""`gerchberg-saxton`: alternating projections between panel and image, from random phase."""

from collections.abc import Callable

import torch
from torch import Tensor

from phasecast.methods.plane_targets import PlaneTargets, make_random_phase
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.complex_fields import (
    compute_amplitude_error,
    make_phasor,
    split_complex,
    to_unit_phasor,
)
from phasecast.optics.encoding import encode_field
from phasecast.optics.modulation import Modulator
from phasecast.optics.multiplane_propagation import MultiplanePropagation
from phasecast.optics.propagation import Propagation
from phasecast.runtime.device import Device
from phasecast.scenes.image_sets import Stack
from phasecast.scenes.target import Target


def build(bench: Bench, device: Device, steps: int) -> Callable[[Target], Tensor]:
    """Build a solver that returns phase in radians, (colours, height, width)."""
    propagation = Propagation(bench, device.torch)
    diffuser = make_phasor(make_random_phase(bench.roi_shape, device.torch))
    black_phase = encode_field(torch.zeros(bench.shape, dtype=torch.cfloat, device=device.torch))

    def solve_target(target: Target) -> Tensor:
        target_amplitude = target.amplitude * WHITE_LEVEL**0.5
        field = propagation.adjoint(target_amplitude * diffuser)
        for _ in range(steps):
            field = to_unit_phasor(field)
            # Only the region of interest is constrained. The field outside it returns unchanged.
            field += propagation.adjoint(
                compute_amplitude_error(propagation(field), target_amplitude)
            )
        real, imag = split_complex(field)
        # A black target gives a zero field, whose flat phase would show white.
        is_lit = target_amplitude.any((1, 2), keepdim=True)
        return torch.where(is_lit, torch.atan2(imag, real), black_phase)

    return solve_target


def build_stack(bench: Bench, device: Device, steps: int) -> Callable[[Stack], Tensor]:
    """Build a solver that constrains all planes in parallel, and sums their fields at the panel."""
    propagation = MultiplanePropagation.from_bench(bench, device.torch)
    modulator = Modulator(bench, device.torch)

    def solve_stack(stack: Stack) -> Tensor:
        amplitude = PlaneTargets.from_stack(stack, bench, device.torch).amplitude
        field = modulator.project_field(
            propagation.adjoint(
                amplitude * make_phasor(make_random_phase(amplitude.shape, device.torch))
            )
        )
        for _ in range(steps):
            field = modulator.project_field(
                propagation.adjoint(amplitude * to_unit_phasor(propagation(field, len(amplitude))))
            )
        return modulator.finalise_field(field, amplitude)

    return solve_stack
