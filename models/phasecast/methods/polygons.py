"""`polygons`: the sum of each tilted triangle's angular spectrum, in closed form.

Faces are subdivided into facets, until each fits a small patch on the plane nearest to it. The
occluded part of each patch is masked out, and a texture modulates the sum on each plane.
"""

import math
from collections.abc import Callable

import numpy as np
import torch
from scipy.ndimage import distance_transform_edt
from torch import Tensor
from torch.fft import ifft2
from torch.nn import functional

from phasecast.errors import TooLargeError
from phasecast.io.pixel_formats import validate_image
from phasecast.methods.visibility import VisibilityBuffer
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.point_fringes import (
    PATCH_PX,
    FringeAccumulator,
    add_patches,
    make_frequency_grid,
    make_point_spectrum,
)
from phasecast.runtime.device import Device
from phasecast.scenes.geometry import MAX_FACES, Mesh
from phasecast.scenes.target import compute_target_amplitude
from phasecast.scenes.textures import TextureMap

_MAX_EDGE_PX = 16
_CHUNK_SIZE = 256
_MIN_PHASE_GAP = 0.01  # between corners, since the closed form is 0/0 where their phases are equal


def build_mesh(bench: Bench, device: Device) -> Callable[[Mesh], Tensor]:
    """Build a solver that returns the complex field at the panel, (colours, height, width)."""
    accumulator = FringeAccumulator(bench, device.torch)
    patch_shape = PATCH_PX, PATCH_PX
    fy, fx = (axis.expand(patch_shape).flatten() for axis in make_frequency_grid(patch_shape))
    response = make_point_spectrum(patch_shape).flatten()
    passband = response.nonzero()[:, 0]
    # For each colour, a matrix from a corner's row, column and depth offset in planes, to its phase
    # at each frequency.
    phase_matrices = []
    for spread_px in accumulator.step_spreads_px:
        matrix = math.pi * torch.stack([-2 * fy, -2 * fx, spread_px * (fy**2 + fx**2)])
        phase_matrices.append(matrix[:, passband].to(device.torch))
    response = response[passband].to(device.torch)
    passband = passband.to(device.torch)

    def solve_mesh(mesh: Mesh) -> Tensor:
        corners = mesh.compute_grid_positions(bench)[mesh.faces]
        visibility = VisibilityBuffer(corners, bench.roi_shape, device.torch)
        amplitude = (
            compute_target_amplitude(mesh.colours, bench.colour_count, device.torch)[..., 0]
            * WHITE_LEVEL**0.5
        )
        texture_amplitude = None
        if mesh.texture_map:
            texture_amplitude = accumulator.volume.pad_to_grid(
                _compute_texture_amplitude(
                    mesh.texture_map, corners, visibility.face_indices, bench, device.torch
                )
            )
        facets, faces = _subdivide_faces(
            torch.tensor(corners, device=device.torch).float(), accumulator.plane_spacing
        )
        centres = (facets.amin(1) + facets.amax(1)) / 2
        origins = centres[:, :2].round().long() - PATCH_PX // 2
        is_visible = visibility.is_visible(facets, faces) & amplitude.any(0)[faces]
        nearest_planes = (centres[:, 2] / accumulator.plane_spacing).round()

        def render_plane(index: int) -> Tensor | None:
            """Sum the patches of the visible facets nearest to plane `index`, if any."""
            facet_indices = (is_visible & (nearest_planes == index - 1)).nonzero()[:, 0]
            if not len(facet_indices):
                return None
            grid = accumulator.make_empty_plane()
            for chunk in facet_indices.split(_CHUNK_SIZE):
                local_facets = facets[chunk] - functional.pad(origins[chunk], (0, 1))[:, None]
                masks = visibility.compute_masks(local_facets, faces[chunk], origins[chunk])
                local_facets[..., 2] = local_facets[..., 2] / accumulator.plane_spacing - (
                    index - 1
                )
                weights = amplitude[:, faces[chunk]] * _compute_facet_areas(local_facets)
                for colour_grid, matrix, weight in zip(grid, phase_matrices, weights, strict=True):
                    spectra = colour_grid.new_zeros(len(chunk), PATCH_PX**2)
                    spectra[:, passband] = _integrate_triangles(
                        local_facets @ matrix, weight[:, None] * response
                    )
                    patches = ifft2(spectra.unflatten(1, patch_shape)) * masks
                    add_patches(colour_grid, origins[chunk] + accumulator.roi_corner, patches)
            return grid if texture_amplitude is None else grid.mul_(texture_amplitude)

        return accumulator(map(render_plane, reversed(range(accumulator.plane_count))))

    return solve_mesh


def _compute_texture_amplitude(
    texture_map: TextureMap,
    corners: np.ndarray,
    face_indices: np.ndarray,
    bench: Bench,
    device: torch.device,
) -> Tensor:
    """Return the textures' amplitude, (colours, rows, columns), extended past the outline."""
    nearest_pixels = distance_transform_edt(
        face_indices < 0, return_distances=False, return_indices=True
    )
    colours = texture_map.sample_colours(corners[..., :2], face_indices)[tuple(nearest_pixels)]
    return compute_target_amplitude(validate_image(colours.clip(0, 1)), bench.colour_count, device)


def _integrate_triangles(phases: Tensor, areas: Tensor) -> Tensor:
    """Integrate exp(i·phase) over triangles, with the phase linear between their corners.

    `phases` is (triangles, 3, frequencies). The integral is twice the area times the second divided
    difference of -exp(i·phase).
    """
    first, second, third = phases.unbind(1)
    midpoint = (second + third) / 2
    gap = ((third - second) / 2).abs().clamp_min(_MIN_PHASE_GAP)
    real, imag = [], []
    for endpoint in (midpoint + gap, midpoint - gap):
        half_difference = (endpoint - first).mul_(0.5).add_(1e-20)
        sinc = half_difference.sin().div_(half_difference)
        mean = first + half_difference
        real.append(mean.sin().mul_(sinc))
        imag.append(mean.cos().mul_(sinc))
    scale = areas / gap
    return torch.complex((real[0] - real[1]) * scale, (imag[1] - imag[0]) * scale)


def _compute_facet_areas(facets: Tensor) -> Tensor:
    """Return each facet's area in pixels, projected onto the image plane."""
    first, second = (facets[:, 1:] - facets[:, :1]).unbind(1)
    return (first[:, 0] * second[:, 1] - first[:, 1] * second[:, 0]).abs() / 2


def _subdivide_faces(facets: Tensor, plane_spacing: float) -> tuple[Tensor, Tensor]:
    """Bisect longest edges until every facet fits one patch and one plane spacing.

    Returns the facets, (count, 3, 3), and the index of each one's source face.
    """
    limits = facets.new_tensor([_MAX_EDGE_PX, _MAX_EDGE_PX, plane_spacing])
    faces = torch.arange(len(facets), device=facets.device)
    final_facets = []
    final_faces = []
    final_count = 0
    while len(facets):
        lengths, longest_edges = ((facets.roll(-1, 1) - facets).abs() / limits).amax(2).max(1)
        has_area = _compute_facet_areas(facets) > 1e-4
        is_final = has_area & (lengths <= 1)
        needs_split = has_area & (lengths > 1)
        final_facets.append(facets[is_final])
        final_faces.append(faces[is_final])
        final_count += len(final_facets[-1])
        if final_count + 2 * int(needs_split.sum()) > MAX_FACES:
            raise TooLargeError(
                f"The mesh subdivides into more than {MAX_FACES:,} facets. Use fast or points."
            )
        order = (longest_edges[needs_split, None] + torch.arange(3, device=facets.device)) % 3
        start, end, apex = facets[needs_split].take_along_dim(order[..., None], 1).unbind(1)
        halves = [torch.stack([corner, (start + end) / 2, apex], 1) for corner in (start, end)]
        facets = torch.cat(halves)
        faces = faces[needs_split].repeat(2)
    return torch.cat(final_facets), torch.cat(final_faces)
