"""The volume of a 3D scene: the bench's depth range, divided into planes."""

import math
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn import functional

from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.transfer_function import compute_free_space_phase, find_fast_length

PLANE_COUNT = 16
# The padded grid holds a blur of up to this radius, or up to half the image if that is larger.
MAX_EXACT_BLUR_PX = 128

type Padding = tuple[int, int, int, int]  # left, right, top and bottom, in torch's order


def compute_centre_padding(inner_shape: tuple[int, int], outer_shape: tuple[int, int]) -> Padding:
    """Return the padding that centres `inner_shape` in `outer_shape`."""
    rows, columns = outer_shape[0] - inner_shape[0], outer_shape[1] - inner_shape[1]
    return columns // 2, (columns + 1) // 2, rows // 2, (rows + 1) // 2


def to_plane_indices(nearness: Tensor) -> Tensor:
    """Quantise `nearness` to uint8 plane indices. Plane 0 is the farthest from the viewer."""
    return (nearness * (PLANE_COUNT - 1)).round().to(torch.uint8)


def compute_max_frequency(bench: Bench) -> float:
    """Return the highest frequency along an axis that reaches the volume, in cycles per pixel."""
    span_px = max(bench.height + bench.roi_height, bench.width + bench.roi_width) / 2
    colours = zip(bench.irises, bench.to_closest_plane().diffraction_spreads_px, strict=True)
    return max(min(iris / 2, span_px / max(spread_px, 1)) for iris, spread_px in colours)


def compute_blur_px(bench: Bench) -> float:
    """Return the middle plane's blur radius, with first fringes, of a point in an end plane."""
    spread_px = max(bench.depth_spreads_px) / 2
    return spread_px * compute_max_frequency(bench) + spread_px**0.5


@dataclass(frozen=True)
class Volume:
    """The depth range of a bench, on a padded grid: the region of interest plus a blur margin.

    The grid is small and periodic, so plain FFTs propagate a field within the volume.
    """

    bench: Bench
    device: torch.device
    is_mirrored: bool = False  # the bench's distance was negated, which reverses the depth axis
    downsampling: int = 1  # grid pixels per sample of the fields that transfer functions apply to
    allows_half: bool = False  # whether layers may propagate by half-precision matrix products

    @cached_property
    def shape(self) -> tuple[int, int]:
        """The height and width of the padded grid."""
        # Light that spreads beyond the margin wraps around, and is lost beside the image.
        lengths = []
        for side in self.bench.roi_shape:
            margin_px = min(compute_blur_px(self.bench), max(side / 2, MAX_EXACT_BLUR_PX))
            lengths.append(find_fast_length(side + math.ceil(2 * margin_px)))
        return lengths[0], lengths[1]

    @cached_property
    def padding(self) -> Padding:
        """The padding from the region of interest to the padded grid."""
        return compute_centre_padding(self.bench.roi_shape, self.shape)

    def pad_to_grid(self, planes: Tensor) -> Tensor:
        """Pad `planes`, (count, roi height, roi width), to the grid by replicating the edges."""
        return functional.pad(planes, self.padding, "replicate")

    def crop_to_roi(self, planes: Tensor) -> Tensor:
        """Crop `planes` from the padded grid to the region of interest."""
        left, _, top, _ = self.padding
        return planes[..., top : top + self.bench.roi_height, left : left + self.bench.roi_width]

    def compute_defocus_phase(
        self, nearness_offset: Tensor | float, frequency_squared: Tensor
    ) -> Tensor:
        """Return the phase of propagating by `nearness_offset`, in radians, stacked by colour."""
        distance_mm = nearness_offset * self.bench.depth_range_mm * (-1 if self.is_mirrored else 1)
        return torch.stack(
            [
                compute_free_space_phase(nm, self.bench.pitch_um, distance_mm, frequency_squared)
                for nm in self.bench.wavelengths_nm
            ]
        )

    def make_transfer(self, nearness_offset: float) -> Tensor:
        """Return the transfer function that propagates by `nearness_offset`, (colours, *shape)."""
        fy, fx = (
            torch.fft.fftfreq(length // self.downsampling, self.downsampling, dtype=torch.float64)
            for length in self.shape
        )
        phase = self.compute_defocus_phase(nearness_offset, fy[:, None] ** 2 + fx**2)
        return make_phasor(phase).to(self.device)
