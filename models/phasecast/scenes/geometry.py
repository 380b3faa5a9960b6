"""Point clouds and triangle meshes. x is to the right, y is up and z is towards the viewer."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from phasecast.errors import ImageError, TooLargeError
from phasecast.io.pixel_formats import validate_image
from phasecast.optics.bench import Bench
from phasecast.scenes import srgb
from phasecast.scenes.base import Scene, require_depth_range
from phasecast.scenes.depth.normalisation import Depth
from phasecast.scenes.orientation import Orientation
from phasecast.scenes.rasteriser import rasterise_faces
from phasecast.scenes.rgbd_image import RgbdImage
from phasecast.scenes.textures import TextureMap

MAX_POINTS = 12_000_000
MAX_FACES = 2_000_000
FILL_FRACTION = 0.9  # of the region of interest, for geometry that is scaled to fit it

_LIGHT_DIRECTION = np.array([-0.3, 0.4, 0.866])
_SPOT_AREA_PX = 3.4  # the integral of a focused point's amplitude, divided by its peak
_MAX_GRID_CELLS = 160  # along the longer side of an image that is converted to a mesh


class Geometry(Scene):
    """The base class of `Cloud` and `Mesh`.

    Positions are scaled to the region of interest and stretched over the depth range. With
    `true_size` they are instead millimetres from the centre of that volume.
    """

    positions: np.ndarray
    colours: Any
    true_size: bool

    def _validate_arrays(self, colour_count: int) -> None:
        """Store `positions` as floats, and `colours` as (colour_count, 1, 1 or 3) sRGB pixels."""
        positions = np.asarray(self.positions, float)
        colours = np.asarray(self.colours)
        if positions.shape[1:] != (3,) or not colour_count or not (abs(positions) < 1e30).all():
            raise ImageError(
                f"A {self.kind}'s positions must be finite and have shape (count, 3), with a count "
                f"of at least 1; their shape is {positions.shape}."
            )
        if len(positions) > MAX_POINTS:
            raise TooLargeError(
                f"A {self.kind} can have at most {MAX_POINTS:,} points, not {len(positions):,}."
            )
        if colours.shape[:1] != (colour_count,):
            raise ImageError(
                f"The {self.kind} needs {colour_count} colours, but colours has shape "
                f"{colours.shape}."
            )
        object.__setattr__(self, "positions", positions)
        object.__setattr__(self, "colours", validate_image(colours.reshape(colour_count, 1, -1)))

    def compute_grid_positions(self, bench: Bench) -> np.ndarray:
        """Return (count, 3): the row and column in the region of interest, and the nearness.

        Raises ImageError if geometry with `true_size` does not fit.
        """
        positions = self.positions[:, [1, 0, 2]] * (-1, 1, 1)
        shape = np.array(bench.roi_shape)
        low, high = positions.min(0), positions.max(0)
        if high[2] > low[2] or (self.true_size and high[2]):
            require_depth_range(bench)
        origin = (*shape // 2, 0.5)
        if not self.true_size:
            size = np.maximum(high - low, 1e-30)
            scale = (FILL_FRACTION * (shape - 1) / size[:2]).min()
            return (positions - (low + high) / 2) * (scale, scale, 1 / size[2]) + origin
        positions = positions / _get_grid_units_mm(bench) + origin
        centre = (*(shape - 1) / 2, 0.5)
        half_extent = (*shape / 2 + 1e-3, 0.5 + 1e-6)
        if (abs(positions - centre) > half_extent).any():
            height, width = shape * _get_grid_units_mm(bench)[:2]
            raise ImageError(
                f"The {self.kind} does not fit in {width:.4g} x {height:.4g} x "
                f"{bench.depth_range_mm:.4g} mm around the origin. Centre it, or omit true_size "
                "to scale it."
            )
        return positions

    def oriented(self, alignment: Orientation) -> Self:
        """Return the geometry with x and y rotated and flipped by `alignment`."""
        xy = alignment.orient_positions(self.positions[:, :2] * (1, -1)) * (1, -1)
        return replace(self, positions=np.column_stack([xy, self.positions[:, 2]]))  # type: ignore[type-var]

    def _make_rgbd(
        self, colour_indices: np.ndarray, nearness: np.ndarray, has_depth: bool
    ) -> RgbdImage:
        """Build the front view. `colour_indices` has each pixel's index in `colours`, or -1."""
        pixels = np.concatenate([self.colours[:, 0], 0 * self.colours[0]])[colour_indices]
        nearness = np.where(colour_indices < 0, 0, nearness).clip(0, 1).astype(np.float32)
        return RgbdImage(
            pixels, Depth(nearness, f"the front of a {self.kind}") if has_depth else None
        )


@dataclass(frozen=True, eq=False)
class Cloud(Geometry):
    """A point cloud, scaled to fit the bench, or in millimetres with `true_size`."""

    kind = "cloud"
    positions: np.ndarray  # (points, 3)
    colours: Any = None  # sRGB for each point, in an image's pixel format; white by default
    true_size: bool = False
    max_area_px: float = _SPOT_AREA_PX  # the largest area that one point represents

    def __post_init__(self) -> None:
        if self.colours is None:
            object.__setattr__(self, "colours", np.full(len(self.positions), 255, np.uint8))
        self._validate_arrays(len(self.positions))

    @classmethod
    def from_rgbd(cls, rgbd: RgbdImage, bench: Bench) -> Self:
        """Build a cloud with one point for each pixel that is not black."""
        is_lit = np.asarray(rgbd.pixels.any(2))
        is_lit[0, 0] |= not is_lit.any()  # A cloud needs at least one point.
        positions = _compute_positions_mm(np.argwhere(is_lit), rgbd, bench)
        return cls(positions, rgbd.pixels[is_lit], true_size=True, max_area_px=1)

    def to_points(self, bench: Bench) -> Cloud:
        """Return the cloud as opaque points without extent, for methods that sum their waves."""
        return self

    def to_rgbd(self, bench: Bench) -> RgbdImage:
        """Rasterise each point as a square that is wide enough to close a scan's gaps."""
        import cv2

        positions = self.compute_grid_positions(bench)
        order = positions[:, 2].argsort()
        ranks = np.zeros(bench.roi_shape, np.float32)
        pixels = np.rint(positions[order, :2]).astype(int).clip(0, np.subtract(ranks.shape, 1))
        np.maximum.at(ranks, tuple(pixels.T), np.arange(1, len(order) + 1, dtype=np.float32))
        side_px = int(min(1 + (ranks.size / len(order)) ** 0.5, 7)) | 1
        kernel = np.ones((side_px, side_px))
        point_indices = np.append(-1, order)[cv2.dilate(ranks, kernel).astype(int)]
        has_depth = (positions[:, 2] != 0.5).any()
        return self._make_rgbd(point_indices, positions[point_indices, 2], has_depth)


@dataclass(frozen=True, eq=False)
class Mesh(Geometry):
    """A triangle mesh, scaled to fit the bench, or in millimetres with `true_size`."""

    kind = "mesh"
    positions: np.ndarray  # (vertices, 3)
    faces: np.ndarray  # (faces, 3) indices
    colours: Any = None  # sRGB for each face; by default white, shaded by a directional light
    true_size: bool = False
    texture_map: TextureMap | None = None  # multiplies `colours`

    def __post_init__(self) -> None:
        faces = np.asarray(self.faces)
        needs_shading = self.colours is None
        check_face_count(len(faces))
        if faces.shape[1:] != (3,) or faces.dtype.kind not in "iu" or not len(faces):
            raise ImageError(
                "A mesh's faces must be integer indices of shape (count, 3), with a count of at "
                f"least 1, not {faces.dtype.name} of shape {faces.shape}."
            )
        check_vertex_indices(faces, len(self.positions))
        object.__setattr__(self, "faces", faces.astype(np.int64))
        if needs_shading:
            object.__setattr__(self, "colours", np.ones(len(faces)))
        self._validate_arrays(len(faces))
        if needs_shading:
            shades = srgb.from_linear(compute_shading(self.positions[faces]))
            object.__setattr__(self, "colours", validate_image(shades[:, None]))

    @classmethod
    def from_rgbd(cls, rgbd: RgbdImage, bench: Bench) -> Self:
        """Build a height field: a regular grid with two triangles in each cell."""
        import cv2

        cell_px = max(max(bench.roi_shape) / _MAX_GRID_CELLS, 2)
        row_count, column_count = (max(round(side / cell_px), 1) for side in bench.roi_shape)
        rows = np.linspace(-0.5, bench.roi_height - 0.5, row_count + 1)
        columns = np.linspace(-0.5, bench.roi_width - 0.5, column_count + 1)
        grid = np.stack(np.meshgrid(rows, columns, indexing="ij"), -1).reshape(-1, 2)
        vertex_indices = np.arange(len(rows) * len(columns)).reshape(len(rows), -1)
        top_left = vertex_indices[:-1, :-1].reshape(-1, 1)
        stride = column_count + 1
        faces = (top_left + np.array([0, 1, stride, 1, stride + 1, stride])).reshape(-1, 3)
        colours = cv2.resize(rgbd.pixels, (column_count, row_count), interpolation=cv2.INTER_AREA)
        colours = colours.reshape(row_count * column_count, -1).repeat(2, 0)
        return cls(_compute_positions_mm(grid, rgbd, bench), faces, colours, true_size=True)

    def to_rgbd(self, bench: Bench) -> RgbdImage:
        """Rasterise the faces with a depth buffer."""
        positions = self.compute_grid_positions(bench)
        corners = positions[self.faces]
        face_indices, nearness = rasterise_faces(corners, bench.roi_shape)
        rgbd = self._make_rgbd(face_indices, nearness, (positions[:, 2] != 0.5).any())
        if not self.texture_map:
            return rgbd
        pixels = rgbd.pixels * self.texture_map.sample_colours(corners[..., :2], face_indices)
        return RgbdImage(pixels.round().astype(rgbd.pixels.dtype), rgbd.depth)


def compute_shading(corners: np.ndarray) -> np.ndarray:
    """Return the linear intensity of white faces, (faces, 3, 3), under a directional light."""
    normals = np.cross(*np.diff(corners, axis=1).swapaxes(0, 1))
    lengths = np.maximum(np.linalg.norm(normals, axis=1), 1e-300)
    return np.nan_to_num(0.08 + 0.92 * (normals @ _LIGHT_DIRECTION / lengths) ** 2)


def check_face_count(face_count: int) -> None:
    """Raise TooLargeError if `face_count` exceeds MAX_FACES."""
    if face_count > MAX_FACES:
        raise TooLargeError(f"A mesh can have at most {MAX_FACES:,} faces, not {face_count:,}.")


def check_vertex_indices(faces: np.ndarray, vertex_count: int) -> None:
    """Raise ImageError if an index in `faces` is outside 0 to `vertex_count` - 1."""
    if faces.min() < 0 or faces.max() >= vertex_count:
        raise ImageError(
            f"A face of the mesh has a vertex index out of range: there are {vertex_count} "
            "vertices."
        )


def _get_grid_units_mm(bench: Bench) -> np.ndarray:
    """Return the length of one row, one column and one unit of nearness."""
    return np.array([bench.pixel_um / 1e3, bench.pixel_um / 1e3, bench.depth_range_mm or 1])


def _compute_positions_mm(pixels: np.ndarray, rgbd: RgbdImage, bench: Bench) -> np.ndarray:
    """Convert (count, 2) rows and columns of `rgbd` to (count, 3) x, y and z."""
    rows, columns = pixels.T
    z = np.zeros(len(pixels))
    if rgbd.depth:
        require_depth_range(bench)
        z = rgbd.depth.nearness[rows.astype(int), columns.astype(int)] - 0.5
    coordinates = [columns - bench.roi_width // 2, bench.roi_height // 2 - rows, z]
    return np.column_stack(coordinates) * _get_grid_units_mm(bench)
