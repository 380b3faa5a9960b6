"""Occlusion of the facets of a mesh, for `polygons`."""

import math

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from phasecast.optics.point_fringes import PATCH_PX
from phasecast.scenes.rasteriser import rasterise_faces

# A surface occludes a facet if its nearness is greater by more than a bias. Outside the facet,
# where its blur must overlap its neighbours', the bias grows with each pixel, up to a maximum.
_DEPTH_BIAS = 0.002
_DEPTH_BIAS_PER_PX = 0.015
_MAX_DEPTH_BIAS = 1 / 32


class VisibilityBuffer:
    """The nearest face at each pixel. Of two coplanar faces, the later one is visible.

    `corners` and `facets` are (count, 3, 3): the row, the column and the nearness of each corner.
    `faces` is the index of each facet's source face.
    """

    def __init__(self, corners: np.ndarray, shape: tuple[int, int], device: torch.device) -> None:
        self.face_indices, nearness = rasterise_faces(corners, shape)
        face_indices = torch.tensor(self.face_indices, device=device).float()
        self._nearness = torch.tensor(nearness, device=device).float()
        self._face_windows = _unfold_windows(face_indices)
        self._nearness_windows = _unfold_windows(self._nearness)
        self._is_last_copy = torch.tensor(_is_last_copy(corners), device=device)
        pixels = torch.ones(PATCH_PX, PATCH_PX, device=device).nonzero().float()
        self._pixels = functional.pad(pixels, (0, 1), value=1).T  # homogeneous coordinates

    def is_visible(self, facets: Tensor, faces: Tensor) -> Tensor:
        """Return whether each facet has a visible corner, edge midpoint or centroid."""
        probes = torch.cat([facets, (facets + facets.roll(1, 1)) / 2, facets.mean(1, True)], 1)
        rows = probes[..., 0].round().long().clamp(0, self._nearness.shape[0] - 1)
        columns = probes[..., 1].round().long().clamp(0, self._nearness.shape[1] - 1)
        is_unoccluded = self._nearness[rows, columns] <= _compute_occlusion_threshold(facets)
        return is_unoccluded.any(1) & self._is_last_copy[faces]

    def compute_masks(self, facets: Tensor, faces: Tensor, origins: Tensor) -> Tensor:
        """Return (facets, PATCH_PX, PATCH_PX): 1 where a facet's patch is not occluded, else 0.

        `origins` is each patch's first row and column, to which `facets` is relative.
        """
        window_indices = tuple((origins + PATCH_PX).T)
        front_faces = self._face_windows[window_indices].flatten(1)
        front_nearness = self._nearness_windows[window_indices].flatten(1)
        lines = _compute_edge_functions(facets)
        outside_px = (lines / -lines[..., :2].norm(dim=-1, keepdim=True) @ self._pixels).amax(1)
        depth_gap = front_nearness - (facets[..., 2:] * lines).sum(1) @ self._pixels
        # These masks are floats of 0 and 1, which are faster than booleans.
        margin = outside_px.clamp_min(0).mul_(_DEPTH_BIAS_PER_PX).add_(_DEPTH_BIAS).sub_(depth_gap)
        margin.clamp_max_(_compute_occlusion_threshold(facets) - front_nearness)
        mask = margin.sign_().clamp_min_(0)
        interior = (-0.01 - outside_px).sign_().mul_(mask).clamp_min_(0)
        is_lit = (0.75 - outside_px).mul_(mask).amax(1, True) > 0
        covered = ((front_faces * interior).amax(1) > faces).nonzero()[:, 0]
        if len(covered):
            face_offsets = front_faces[covered] - faces[covered, None]
            mask[covered] *= _is_uncovered(face_offsets, interior[covered] > 0)
        return mask.mul_(is_lit.float()).unflatten(1, (PATCH_PX, PATCH_PX))


def _is_uncovered(face_offsets: Tensor, is_interior: Tensor) -> Tensor:
    """Mask out later coplanar faces, which occlude both a facet and its blur.

    `face_offsets` is each pixel's front face index minus the facet's own.
    """
    is_covered = is_interior & (face_offsets > 0)
    first_covering_offset = torch.where(is_covered, face_offsets, math.inf).amin(1, True)
    is_partly_visible = (is_interior & (face_offsets == 0)).any(1, True)
    return (face_offsets < first_covering_offset) & is_partly_visible


def _compute_edge_functions(facets: Tensor) -> Tensor:
    """Return, for each corner, the affine function that is 1 there and 0 on the opposite edge."""
    corners = facets[..., :2]
    edge_starts = corners.roll(-1, 1)
    edges = corners.roll(1, 1) - corners.roll(-1, 1)
    normals = torch.stack([edges[..., 1], -edges[..., 0]], -1)
    normals = normals / (normals * (corners - edge_starts)).sum(-1, True)
    return torch.cat([normals, -(normals * edge_starts).sum(-1, True)], -1)


def _compute_occlusion_threshold(facets: Tensor) -> Tensor:
    """Return the nearness above which a surface always occludes each facet."""
    return facets[..., 2].amax(1, True) + _MAX_DEPTH_BIAS


def _unfold_windows(plane: Tensor) -> Tensor:
    """Return a view of every patch-sized window, indexed by its origin plus PATCH_PX."""
    padded = functional.pad(plane, (PATCH_PX,) * 4, value=-1)
    return padded.unfold(0, PATCH_PX, 1).unfold(1, PATCH_PX, 1)


def _is_last_copy(corners: np.ndarray) -> np.ndarray:
    """Deduplicate faces: a two-sided mesh has each twice, with its corners in another order."""
    # A matrix product would wake numpy's threads, which then busy-wait against torch's.
    keys = (np.sort((corners * (1, math.e, math.pi)).sum(2), 1) * (1, 2**0.5, 1j)).sum(1)
    last_indices = len(keys) - 1 - np.unique(keys[::-1], return_index=True)[1]
    return np.bincount(last_indices, minlength=len(keys)) > 0
