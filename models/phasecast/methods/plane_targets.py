"""Conversion of a stack to the target amplitude on each plane."""

from typing import NamedTuple

import torch
from torch import Tensor

from phasecast.errors import TooLargeError
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.scenes.base import require_depth_range
from phasecast.scenes.image_sets import Stack
from phasecast.scenes.resize import fit_image
from phasecast.scenes.target import compute_target_amplitude

MAX_STACK_VALUES = 72_000_000

_DEFAULT_SLICE_COUNT = 5  # for an image with depth


class PlaneTargets(NamedTuple):
    """The target amplitude on each plane, and the pixels at which it is a constraint."""

    amplitude: Tensor  # (planes, colours, rows, columns)
    mask: Tensor | float  # 1 where constrained. A sliced image leaves defocused light free.

    @classmethod
    def from_stack(
        cls, stack: Stack, bench: Bench, device: torch.device, slice_count: int = 0
    ) -> PlaneTargets:
        """Build the targets for `stack`, fitted to the region of interest.

        A single image is sliced by its depth into `slice_count` planes; without depth it lies on
        the middle one. A `slice_count` of 0 means five planes with depth, and one without.
        """
        plane_count = len(stack.pages)
        if plane_count == 1:
            plane_count = slice_count or (_DEFAULT_SLICE_COUNT if stack.depth else 1)
        if plane_count > 1 or stack.depth:
            require_depth_range(bench)
        max_planes = MAX_STACK_VALUES // (bench.colour_count * bench.roi_height * bench.roi_width)
        if plane_count > max_planes:
            raise TooLargeError(
                f"The stack has {plane_count} planes, and this bench's limit is {max_planes}."
            )
        images = (fit_image(image, bench.roi_shape) for image in stack.pages)
        amplitude = torch.stack(
            [compute_target_amplitude(image, bench.colour_count, device) for image in images]
        )
        if plane_count == len(amplitude):
            return cls(amplitude, 1.0)
        depth = stack.to_rgbd(bench).depth
        nearness = torch.tensor(depth.nearness if depth else 0.5, device=device)
        plane_indices = torch.arange(plane_count, device=device).view(-1, 1, 1, 1)
        is_on_plane = (nearness * (plane_count - 1)).round() == plane_indices
        return cls(amplitude * is_on_plane, is_on_plane.float())


def compute_white_gain(amplitude: Tensor) -> Tensor:
    """Return the factor that scales the sum of a stack's fields to the bench's white level.

    `amplitude` is (planes, colours, rows, columns). The factor is the same for every stack, unless
    planes overlap and sum to more than white, which a panel cannot reach.
    """
    return WHITE_LEVEL**0.5 / amplitude.sum(0).max().clamp_min(1)


def make_random_phase(shape: tuple[int, ...], device: torch.device) -> Tensor:
    """Return uniform phase in radians, with a fixed seed so that speckle is static in video."""
    turns = torch.rand(shape, generator=torch.Generator().manual_seed(0))
    return (2 * torch.pi * turns).to(device)
