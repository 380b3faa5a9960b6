"""`layers`: composite depth planes from far to near, with occlusion and without a network."""

from collections.abc import Callable

import torch
from torch import Tensor

from phasecast.methods.plane_targets import PlaneTargets, compute_white_gain
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.layer_compositing import LayerCompositor
from phasecast.optics.multiplane_propagation import MultiplanePropagation
from phasecast.optics.propagation import Propagation
from phasecast.optics.volume import Volume, to_plane_indices
from phasecast.runtime.device import Device
from phasecast.scenes.image_sets import Stack
from phasecast.scenes.target import Target


def build(bench: Bench, device: Device) -> Callable[[Target], Tensor]:
    """Build a solver that returns the complex field at the panel, (colours, height, width)."""
    volume = Volume(bench, device.torch)
    compositor = LayerCompositor(volume)
    propagation = Propagation(bench, device.torch, square_pixels=False, region=volume.shape)

    def solve_target(target: Target) -> Tensor:
        field = volume.pad_to_grid(target.amplitude * WHITE_LEVEL**0.5).to(torch.complex64)
        if target.nearness is not None:
            field = compositor(field, volume.pad_to_grid(to_plane_indices(target.nearness)))
        return propagation.adjoint(field)

    return solve_target


def build_stack(bench: Bench, device: Device) -> Callable[[Stack], Tensor]:
    """Build a solver that sums the planes' angular spectra. A stack has no occlusion."""
    propagation = MultiplanePropagation.from_bench(bench, device.torch, square_pixels=False)

    def solve_stack(stack: Stack) -> Tensor:
        amplitude = PlaneTargets.from_stack(stack, bench, device.torch).amplitude
        return propagation.adjoint(amplitude * compute_white_gain(amplitude) + 0j)

    return solve_stack
