"""`stereogram`: divide the image plane into hogels, each of which sends one ray to each view."""

import math
from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from phasecast.errors import BenchError
from phasecast.methods.plane_targets import make_random_phase
from phasecast.methods.weak_fields import encode_weak_field
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.propagation import Propagation
from phasecast.runtime.device import Device
from phasecast.scenes.base import require_depth_range
from phasecast.scenes.depth.normalisation import Depth
from phasecast.scenes.image_sets import Views
from phasecast.scenes.resize import fit_image
from phasecast.scenes.target import compute_target_amplitude

_SYNTHESISED_VIEWS = 3  # along each axis, for an image with depth
# At this level the speckle of white is still a weak field, with 3% of it clipped.
_MEAN_WHITE_INTENSITY = 0.1


def compute_max_angle_mrad(bench: Bench) -> float:
    """Return the half-angle that the views span, which is the widest that the panel illuminates."""
    min_nm = min(bench.wavelengths_nm)
    # The narrowest angle that an iris passes, as an iris for the shortest wavelength.
    iris = min(
        iris * (nm / min_nm) for iris, nm in zip(bench.irises, bench.wavelengths_nm, strict=True)
    )
    max_frequency = min(
        0.25, 0.35 * iris, min(bench.shape) / 2 / max(*bench.diffraction_spreads_px, 1)
    )
    return max_frequency * min_nm / bench.pitch_um


def build_views(bench: Bench, device: Device) -> Callable[[Views], Tensor]:
    """Build a solver that returns phase in radians, or a field if the panel is not phase-only."""
    propagation = Propagation(bench, device.torch, square_pixels=False)
    wavelengths_nm = torch.tensor(bench.wavelengths_nm)[:, None, None]

    def compute_angles_mrad(view_count: int) -> Tensor:
        offsets = 2 * torch.arange(view_count) + 1 - view_count
        return compute_max_angle_mrad(bench) * offsets / view_count

    def make_plane_waves(view_count: int, hogel_px: int) -> Tensor:
        """Return each view's wave along one axis of a hogel, (colours, view_count, hogel_px)."""
        angles_mrad = compute_angles_mrad(view_count)[:, None]
        phase = math.tau * angles_mrad * torch.arange(hogel_px) * bench.pitch_um / wavelengths_nm
        return make_phasor(phase).to(device.torch)

    def solve_views(views: Views) -> Tensor:
        if views.depth:
            grid = _SYNTHESISED_VIEWS, _SYNTHESISED_VIEWS
        else:
            grid = len(views.pages) // views.columns, views.columns
        # A hogel is the smallest aperture that resolves neighbouring views.
        max_angle_mrad = compute_max_angle_mrad(bench)
        pixels_per_view = max(bench.wavelengths_nm) / bench.pitch_um / (2 * max_angle_mrad)
        hogel_shape = [math.ceil(view_count * pixels_per_view - 1e-6) for view_count in grid]
        if any(side > length for side, length in zip(hogel_shape, bench.roi_shape, strict=True)):
            raise BenchError(
                f"The panel is too far away to resolve {grid[1]} x {grid[0]} views. Bring "
                f"distance_mm closer to 0 than {max(bench.distances_mm, key=abs):g}."
            )
        intensities = torch.stack(
            [_average_hogels(image, bench, hogel_shape, device) for image in views.pages], 1
        )
        if views.depth:
            angles_mrad = compute_angles_mrad(_SYNTHESISED_VIEWS)
            intensities = _synthesise_views(
                intensities, views.depth, bench, hogel_shape, angles_mrad
            )
        rays = intensities.sqrt() * make_phasor(
            make_random_phase(intensities.shape[1:], device.torch)
        )
        rays = rays.unflatten(1, grid)
        y_waves = make_plane_waves(grid[0], hogel_shape[0])
        x_waves = make_plane_waves(grid[1], hogel_shape[1])
        # c is the colour, (u, v) the view, (h, w) the hogel and (i, j) the pixel within it.
        field = torch.einsum("cuvhw,cvj->cuhwj", rays, x_waves)
        field = torch.einsum("cuhwj,cui->chiwj", field, y_waves)
        field = field.flatten(3).flatten(1, 2)[:, : bench.roi_height, : bench.roi_width]
        gain = (_MEAN_WHITE_INTENSITY / math.prod(grid)) ** 0.5
        return encode_weak_field(propagation.adjoint(gain * field), bench)

    return solve_views


def _average_hogels(
    image: np.ndarray, bench: Bench, hogel_shape: list[int], device: Device
) -> Tensor:
    """Return the mean intensity of `image` in each hogel, (colours, rows, columns)."""
    intensity = compute_target_amplitude(
        fit_image(image, bench.roi_shape), bench.colour_count, device.torch
    ).square()
    return functional.avg_pool2d(intensity, hogel_shape, ceil_mode=True)


def _synthesise_views(
    intensity: Tensor, depth: Depth, bench: Bench, hogel_shape: list[int], angles_mrad: Tensor
) -> Tensor:
    """Warp one view's hogels, (colours, 1, rows, columns), to each pair of `angles_mrad`."""
    require_depth_range(bench)
    nearness_offset = torch.tensor(depth.nearness, device=intensity.device)[None] - 0.5
    shifts = functional.avg_pool2d(nearness_offset, hogel_shape, ceil_mode=True)[0, ..., None]
    # The coordinates of grid_sample run from -1 to 1 across the image, with x first.
    scale = intensity.new_tensor([2 / bench.roi_width, 2 / bench.roi_height])
    angles = torch.cartesian_prod(angles_mrad, angles_mrad).flip(1).to(intensity)[:, None, None]
    identity = torch.eye(2, 3)[None].to(intensity)
    identity_grid = functional.affine_grid(identity, [1, *intensity.shape[1:]], False)
    grid = identity_grid + shifts * angles * scale * bench.depth_range_mm / bench.pitch_um
    views = intensity.transpose(0, 1).expand(len(grid), -1, -1, -1)
    return functional.grid_sample(views, grid, "bilinear", "border", False).transpose(0, 1)
