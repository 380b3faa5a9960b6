"""The arrays that every 3D format is parsed into, and their conversion to a cloud or a mesh."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from phasecast.scenes import srgb
from phasecast.scenes.axes import convert_axes
from phasecast.scenes.geometry import Cloud, Mesh, compute_shading
from phasecast.scenes.textures import Texture, TextureMap
from phasecast.scenes.triangulation import triangulate_faces


class Material(NamedTuple):
    """A base colour, and a texture that multiplies it."""

    colour: Any = (1, 1, 1)  # sRGB from 0 to 1
    texture: Texture | None = None


@dataclass
class MeshArrays:
    """A file's raw arrays. Colours are sRGB from 0 to 1, and NaN marks a missing value.

    trimesh's mesh class is not used, because it triangulates concave faces wrongly, and drops
    colours where there is a texture.
    """

    positions: np.ndarray
    faces: Any = ()  # each face's vertex indices
    vertex_colours: np.ndarray | None = None
    face_colours: np.ndarray | None = None
    materials: Sequence[Material] = ()
    material_indices: np.ndarray | None = None  # for each face; -1 for none
    corner_uv: np.ndarray | None = None  # (corners of all faces in turn, 2), with v downwards

    @property
    def has_varying_colours(self) -> bool:
        """Whether colours differ. Exporters write one placeholder colour on a textured mesh."""
        arrays = (self.vertex_colours, self.face_colours)
        return any(array is not None and np.ptp(array, axis=0).any() for array in arrays)

    def to_geometry(self, axes: str, true_size: bool) -> Cloud | Mesh:
        """Build a Mesh, or a Cloud if there are no faces.

        A cloud's NaN points, which scanners write for missing samples, are dropped.
        """
        positions = convert_axes(self.positions, axes)
        if not len(self.faces):
            is_valid = ~np.isnan(positions).any(1)
            colours = self.vertex_colours
            colours = None if colours is None else np.nan_to_num(colours[is_valid], nan=1)
            return Cloud(positions[is_valid], colours, true_size)
        triangles, source_faces, corners = triangulate_faces(positions, self.faces)
        if self.face_colours is self.vertex_colours is self.material_indices is None:
            return Mesh(positions, triangles, None, true_size)
        colours = np.full((len(triangles), 3), np.nan)
        if self.face_colours is not None:
            colours = self.face_colours[source_faces]
        elif self.vertex_colours is not None:
            colours = self.vertex_colours[triangles].mean(1)
        needs_shading = np.isnan(colours).any(1)
        colours[needs_shading] = 1
        texture_map = None
        if self.material_indices is not None:
            indices = self.material_indices[source_faces]
            material_colours = [material.colour for material in (*self.materials, Material())]
            colours *= np.array(material_colours)[indices]
            if texture_map := self._build_texture_map(indices, corners):
                needs_shading &= texture_map.texture_indices < 0
        shading = compute_shading(positions[triangles[needs_shading]])[:, None]
        colours[needs_shading] = srgb.from_linear(srgb.to_linear(colours[needs_shading]) * shading)
        return Mesh(positions, triangles, colours.clip(0, 1), true_size, texture_map)

    def _build_texture_map(
        self, material_indices: np.ndarray, corners: np.ndarray
    ) -> TextureMap | None:
        """Return the textures of triangles with these materials and indices in `corner_uv`."""
        textures = dict.fromkeys(each.texture for each in self.materials if each.texture)
        if self.corner_uv is None or not textures:
            return None
        indices_by_texture: dict[Texture | None, int] = {
            texture: index for index, texture in enumerate(textures)
        }
        indices = [indices_by_texture.get(material.texture, -1) for material in self.materials]
        uv = self.corner_uv[corners].astype(float)
        has_uv = (abs(uv) < 1e30).all((1, 2))
        texture_indices = np.where(has_uv, np.array([*indices, -1])[material_indices], -1)
        return TextureMap(tuple(textures), texture_indices, uv)


def normalise_colours(colours: np.ndarray) -> np.ndarray:
    """Scale `colours` to the range 0 to 1. Floats are already in it, unless one exceeds 1."""
    if colours.max() > 255:
        full_scale = 65535
    elif colours.dtype.kind != "f" or colours.max() > 1.001:
        full_scale = 255
    else:
        full_scale = 1
    return (colours / full_scale).clip(0, 1)
