"""`points`: the sum of each point's spherical wave, from lookup tables.

A point's fringe depends only on its depth, and translates with it. So one table holds the spectra
of the fringes at a few depths, and one FFT serves all points near each depth. A second table, of a
cubic B-spline, distributes each point over the four nearest rows, columns and depths.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from phasecast.methods.point_weights import compute_point_amplitudes
from phasecast.methods.weak_fields import encode_if_weak
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.point_fringes import (
    FringeAccumulator,
    add_patches,
    make_frequency_grid,
    make_point_spectrum,
)
from phasecast.runtime.device import Device
from phasecast.scenes.geometry import Cloud

_SPLINE_TABLE_SIZE = 256
_CHUNK_SIZE = 2**16
# The squared spatial frequency at which depth interpolation is exact: the middle of a point's band.
_EXACT_FREQUENCY_SQUARED = 0.06


def build_cloud(bench: Bench, device: Device) -> Callable[[Cloud], Tensor]:
    """Build a solver that returns phase in radians or a complex field, (colours, height, width)."""
    accumulator = FringeAccumulator(bench, device.torch)
    shape = accumulator.volume.shape
    offsets = torch.linspace(0, 1, _SPLINE_TABLE_SIZE + 1)[:, None] - torch.arange(-1, 3)
    spline = ((2 - offsets.abs()) ** 3 - 4 * (1 - offsets.abs()).clamp_min(0) ** 3) / 6
    spreads_px = torch.tensor(accumulator.step_spreads_px)[:, None, None]
    depth_weights = spline * make_phasor(math.pi * _EXACT_FREQUENCY_SQUARED * spreads_px * offsets)
    # Interpolation blurs by the spline's spectrum, so the response divides by it.
    fy, fx = make_frequency_grid(shape)
    detuning = ((fy**2 + fx**2 - _EXACT_FREQUENCY_SQUARED) * spreads_px / 2).clamp(max=0.5)
    response = make_point_spectrum(shape) / (fy.sinc() * fx.sinc() * detuning.sinc()) ** 4
    depth_weights = depth_weights.to(device.torch)
    spline = spline.to(device.torch)
    response = response.to(device.torch)

    def solve_cloud(cloud: Cloud) -> Tensor:
        cloud = cloud.to_points(bench)
        positions = cloud.compute_grid_positions(bench)
        coordinates = torch.tensor(positions, device=device.torch)
        max_depth = accumulator.plane_count - 3 - 1e-6
        coordinates[:, 2] = (coordinates[:, 2] / accumulator.plane_spacing).clamp(0, max_depth)
        cells = coordinates.floor().long()
        order = (cells[:, 2] * shape[0] + cells[:, 0]).argsort(stable=True)  # by depth, then row
        table_indices = ((coordinates - cells) * _SPLINE_TABLE_SIZE).round().long()[order]
        corners = (cells[:, :2] - 1 + accumulator.roi_corner)[order]
        amplitude = compute_point_amplitudes(cloud, positions, bench, device.torch)[:, order]
        depths = cells[order, 2]
        planes = torch.arange(-3, accumulator.plane_count + 1, device=device.torch)
        starts = torch.searchsorted(depths, planes).tolist()

        def render_plane(index: int) -> Tensor | None:
            """Splat the points of the four depth intervals around plane `index`, if any."""
            start, stop = starts[index], starts[index + 4]
            if stop <= start:
                return None
            grid = accumulator.make_empty_plane()
            for chunk_start in range(start, stop, _CHUNK_SIZE):
                chunk = slice(chunk_start, min(chunk_start + _CHUNK_SIZE, stop))
                y_indices, x_indices, z_indices = table_indices[chunk].T
                patches = spline[y_indices][:, :, None] * spline[x_indices][:, None]
                weights = amplitude[:, chunk] * depth_weights[:, z_indices, index - depths[chunk]]
                for colour_grid, weight in zip(grid, weights, strict=True):
                    add_patches(colour_grid, corners[chunk], patches * weight[:, None, None])
            return grid

        field = accumulator(map(render_plane, reversed(range(accumulator.plane_count))), response)
        return encode_if_weak(field, bench)

    return solve_cloud
