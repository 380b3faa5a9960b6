"""Triangulation of polygonal faces."""

from collections.abc import Sequence

import numpy as np

from phasecast.errors import ImageError, TooLargeError
from phasecast.scenes.geometry import check_face_count, check_vertex_indices

# Limits on the corners of concave faces: in the whole mesh, and in one face.
MAX_CONCAVE_CORNERS = 200_000
MAX_CONCAVE_FACE_CORNERS = 1000


def triangulate_faces(
    positions: np.ndarray, faces: Sequence[Sequence[int]]
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return (triangles, 3) vertex indices, each triangle's source face, and its source corners.

    `positions` is (vertices, 3). The corners of all faces are numbered in turn. Faces with fewer
    than three corners are dropped.
    """
    corner_counts = np.fromiter(map(len, faces), int)
    check_face_count(int((corner_counts - 2).clip(0).sum()))
    first_corners = corner_counts.cumsum() - corner_counts
    triangles = []
    source_faces = []
    source_corners = []
    concave_corner_count = 0
    for corner_count in np.unique(corner_counts[corner_counts > 2]):
        face_indices = np.flatnonzero(corner_counts == corner_count)
        if len(face_indices) == len(faces):
            corners = np.array(faces, int)
        else:
            corners = np.array([faces[index] for index in face_indices.tolist()], int)
        check_vertex_indices(corners, len(positions))
        fan = np.array([(0, n, n + 1) for n in range(1, corner_count - 1)])
        fans = np.tile(fan, (len(corners), 1, 1))
        if corner_count > 3:  # A fan overlaps itself if its triangles' normals point both ways.
            normals = np.cross(*np.moveaxis(np.diff(positions[corners[:, fan]], axis=2), 2, 0))
            face_normals = normals.sum(1)
            is_reversed = np.einsum("ftx,fx->ft", normals, face_normals) < 0
            concave_faces = np.flatnonzero(is_reversed.any(1))
            concave_corner_count += corner_count * len(concave_faces)
            if len(concave_faces) and (
                corner_count > MAX_CONCAVE_FACE_CORNERS
                or concave_corner_count > MAX_CONCAVE_CORNERS
            ):
                raise TooLargeError(
                    f"The mesh's concave faces exceed {MAX_CONCAVE_CORNERS:,} corners in total or "
                    f"{MAX_CONCAVE_FACE_CORNERS:,} in one face. Save it as triangles."
                )
            for face in concave_faces:
                fans[face] = _clip_ears(positions[corners[face]], face_normals[face])
        triangles.append(np.take_along_axis(corners[:, None], fans, 2).reshape(-1, 3))
        source_corners.append((fans + first_corners[face_indices, None, None]).reshape(-1, 3))
        source_faces.append(face_indices.repeat(corner_count - 2))
    if not triangles:
        raise ImageError("No face of the mesh has three or more corners.")
    return np.concatenate(triangles), np.concatenate(source_faces), np.concatenate(source_corners)


def _clip_ears(corners: np.ndarray, normal: np.ndarray) -> np.ndarray:
    """Triangulate by ear clipping: remove each convex corner whose triangle contains no other."""
    axis = int(abs(normal).argmax())
    points = corners[:, (axis + 1) % 3] + 1j * np.sign(normal[axis]) * corners[:, (axis + 2) % 3]
    remaining = list(range(len(corners)))
    triangles = []
    failure_count = 0
    while len(remaining) > 2:
        ear = points[remaining[:3]]
        other_points = points[remaining[3:]]
        edges = (np.roll(ear, -1) - ear).conj()
        is_inside = ((edges * (other_points[:, None] - ear)).imag >= 0).all(1)
        is_inside &= ~np.isin(other_points, ear)
        is_ear = (edges[0] * edges[1].conj()).imag > 0 and not is_inside.any()
        # A self-intersecting face has no ear, and is clipped regardless.
        if is_ear or failure_count > len(remaining):
            triangles.append(remaining[:3])
            del remaining[1]
            if failure_count <= len(remaining):
                failure_count = 0
        else:
            remaining = remaining[1:] + remaining[:1]
            failure_count += 1
    return np.array(triangles)
