"""Multiplane training targets, and the simulation of their capture."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np
import torch
from torch import Tensor

from phasecast.datasets.digits import sample_digit
from phasecast.errors import BenchError
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import compute_intensity, split_complex
from phasecast.optics.multiplane_propagation import MultiplanePropagation


def sample_shape_stack(
    rng: np.random.Generator, plane_count: int, shape: tuple[int, int]
) -> np.ndarray:
    """Sample an amplitude stack, (plane_count, *shape), of discs and sometimes rings and lines."""
    stack = np.zeros((plane_count, *shape), np.uint8)
    density = np.exp(rng.uniform(-8.5, -6.7))
    kind_count = rng.choice([1, 3])
    for plane in stack:
        for _ in range(1 + rng.poisson(density * plane.size)):
            x, y = (int(rng.integers(side)) for side in shape[::-1])
            level = int(rng.choice([255, int(rng.integers(150, 256))]))
            radius = int(rng.integers(2, 8))
            if kind := rng.integers(kind_count):
                thickness = int(rng.integers(2, 5))
                if kind == 1:
                    cv2.circle(plane, (x, y), 2 * radius, level, thickness)
                else:
                    dx, dy = rng.integers(-25, 26, 2).tolist()
                    cv2.line(plane, (x, y), (x + dx, y + dy), level, thickness)
            else:
                cv2.circle(plane, (x, y), radius, level, -1)
    return stack / np.float32(stack.max())


def sample_digit_stack(
    rng: np.random.Generator, images: Sequence[np.ndarray], plane_count: int, shape: tuple[int, int]
) -> np.ndarray:
    """Sample an amplitude stack with one digit per plane, of random size and position."""
    stack = np.zeros((plane_count, *shape), np.float32)
    for plane in stack:
        side = round(min(shape) * min(rng.uniform(0.45, 1.3), 1))
        top, left = (rng.integers(length - side + 1) for length in shape)
        plane[top : top + side, left : left + side] = sample_digit(rng, images, (side, side))
    return stack / max(float(stack.max()), 1e-3)


def build_multiplane_camera(
    bench: Bench, device: torch.device, plane_count: int
) -> Callable[[Tensor], Tensor]:
    """Return a function from the field at the panel to the intensity in each plane.

    It maps (batch, 1, height, width) to (batch, plane_count, rows, columns), and averages two
    points in each pixel so that speckle between the samples is counted.
    """
    propagations = [
        MultiplanePropagation.from_bench(bench, device, (offset, offset))
        for offset in (-0.25, 0.25)
    ]

    def simulate_intensity(field: Tensor) -> Tensor:
        first, second = (
            compute_intensity(*split_complex(propagation(field, plane_count)))
            for propagation in propagations
        )
        return (first + second)[:, :, 0].transpose(0, 1) / 2

    return simulate_intensity


def check_receptive_field(name: str, bench: Bench, spread_px: float, max_spread_px: float) -> None:
    """Reject a bench with several wavelengths, or a spread beyond the receptive field of `name`."""
    if bench.colour_count > 1:
        raise BenchError(
            f"{name} learns one wavelength, not {bench.colour_count}. Use a bench with one."
        )
    if not 0 < spread_px <= max_spread_px:
        raise BenchError(
            f"{name} needs a λz/pixel² above 0 and up to {max_spread_px:g}, not {spread_px:.0f}. "
            "Change the bench's distance_mm or depth_range_mm."
        )
