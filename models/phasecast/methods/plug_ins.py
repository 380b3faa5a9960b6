"""Validation of the solver of a method from another package."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from phasecast.errors import MethodError
from phasecast.optics.bench import Bench


def validate_solver(
    name: str, solve: Callable[[Any], Tensor], bench: Bench
) -> Callable[[Any], Tensor]:
    """Wrap `solve`, so that a result that no panel could show raises MethodError."""
    expected_shapes = dict.fromkeys((bench.levels_shape[-3:], bench.levels_shape))

    def solve_and_validate(scene: object) -> Tensor:
        output = solve(scene)
        shape = tuple(output.shape) if isinstance(output, Tensor) else type(output).__name__
        if shape not in expected_shapes:
            raise MethodError(
                f"{name} returned {shape}, but must return a tensor of "
                f"{' or '.join(map(str, expected_shapes))}."
            )
        if not (output.is_floating_point() or output.is_complex()):
            raise MethodError(f"{name} returned {output.dtype}, not radians or a complex field.")
        if not output.isfinite().all():
            raise MethodError(f"{name} returned NaN or infinity for this image.")
        return output.to(torch.complex64) if output.is_complex() else output.float()

    return solve_and_validate
