"""`double-phase`: back-propagate the image with a flat phase, for double-phase encoding."""

from collections.abc import Callable

import torch
from torch import Tensor

from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.propagation import Propagation
from phasecast.runtime.device import Device
from phasecast.scenes.target import Target


def build(bench: Bench, device: Device) -> Callable[[Target], Tensor]:
    """Build a solver that returns the complex field at the panel, (colours, height, width)."""
    propagation = Propagation(bench, device.torch, square_pixels=False)

    def solve_target(target: Target) -> Tensor:
        target_field = (target.amplitude * WHITE_LEVEL**0.5).to(torch.complex64)
        return propagation.adjoint(target_field)

    return solve_target
