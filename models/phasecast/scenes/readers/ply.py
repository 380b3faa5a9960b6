"""PLY files, through trimesh."""

import io
import re
from typing import Any

import numpy as np

from phasecast.io.file_types import HEADER_BYTES
from phasecast.scenes.readers.mesh_arrays import Material, MeshArrays, normalise_colours
from phasecast.scenes.readers.textures import MissingFileError, ResourceLoader
from phasecast.scenes.textures import Texture

_COLOUR_PROPERTIES = ("red", "green", "blue", "diffuse_red", "diffuse_green", "diffuse_blue")
_UV_PROPERTIES = (("s", "t"), ("u", "v"), ("texture_u", "texture_v"), ("texture_s", "texture_t"))
_TRUNCATED_MESSAGE = "it has fewer elements than its header declares"


def get_ply_header(data: bytes) -> bytes:
    """Return the part of a PLY file before its `end_header` line."""
    return data[:HEADER_BYTES].partition(b"end_header")[0]


class PlyFile:
    """The elements of a PLY file."""

    def __init__(self, data: bytes) -> None:
        from trimesh.exchange.ply import load_ply

        header = get_ply_header(data)
        # trimesh fails on comments that are not UTF-8, and mishandles polygons, so it is given
        # their element under a name that it does not process.
        safe_header = re.sub(rb"(?m)^(comment|obj_info).*\n", b"", header)
        safe_header = re.sub(rb"(?m)^element[ \t]+(face|edge)\b", rb"element raw_\1", safe_header)
        file = io.BytesIO(b"".join([safe_header, memoryview(data)[len(header) :]]))
        ply = load_ply(file, fix_texture=False, skip_materials=True)
        elements = ply["metadata"]["_ply_raw"]
        self._elements = {name.removeprefix("raw_"): value for name, value in elements.items()}
        self.header = header.decode(errors="replace")

    def get_length(self, element_name: str) -> int:
        """Return the declared length of an element, or 0 if there is none."""
        return self._elements.get(element_name, {}).get("length", 0)

    def get_columns(self, element_name: str, *names: str) -> list[Any]:
        """Return the values of each of the properties `names` that the element has."""
        if not self.get_length(element_name):
            return []
        element = self._elements[element_name]
        columns = [element["data"][name] for name in names if name in element["properties"]]
        return [column["f1"] if column.dtype.names else column for column in columns]

    def stack_columns(self, element_name: str, *names: str, count: int = 0) -> np.ndarray | None:
        """Return (length, count), or None unless the element has `count` of `names`, or all."""
        columns = self.get_columns(element_name, *names)
        if len(columns) != (count or len(names)):
            return None
        values = np.column_stack([np.ravel(column) for column in columns])
        if len(values) != self.get_length(element_name):
            raise ValueError(_TRUNCATED_MESSAGE)
        return values

    def get_face_lists(self, *names: str) -> Any:
        """Return each face's list in the first of the properties `names`, or () if none exists."""
        lists: Any = next(iter(self.get_columns("face", *names)), ())
        return [lists] if len(lists) and np.ndim(lists[0]) == 0 else lists  # a single face


def parse_ply(data: bytes, loader: ResourceLoader) -> MeshArrays:
    """Parse a cloud or a mesh, with the textures in its TextureFile comments."""
    ply = PlyFile(data)
    faces = ply.get_face_lists("vertex_indices", "vertex_index")
    positions = ply.stack_columns("vertex", "x", "y", "z")
    if positions is None or len(faces) != ply.get_length("face"):
        raise ValueError(_TRUNCATED_MESSAGE)
    if not len(faces) and (face_ids := ply.stack_columns("vertex", "face_idx")) is not None:
        faces = _group_vertices(face_ids[:, 0])
    arrays = MeshArrays(
        positions.astype(float), faces, _read_colours(ply, "vertex"), _read_colours(ply, "face")
    )
    names = re.findall(r"(?im)^comment[ \t]+TextureFile[ \t]+([^\r\n]+)", ply.header)
    if names and len(faces):
        try:
            _add_textures(arrays, ply, [name.strip() for name in names], loader)
        except MissingFileError:
            if not arrays.has_varying_colours:
                raise
    return arrays


def _read_colours(ply: PlyFile, element_name: str) -> np.ndarray | None:
    colours = ply.stack_columns(element_name, *_COLOUR_PROPERTIES, count=3)
    if colours is None:  # OpenHolo writes a single-channel colour as `red` alone.
        colours = ply.stack_columns(element_name, *_COLOUR_PROPERTIES, count=1)
    return None if colours is None else normalise_colours(colours) * np.ones(3)


def _group_vertices(face_ids: np.ndarray) -> np.ndarray:
    """Return the triangles of OpenHolo's layout, in which each vertex has its face's index."""
    order = face_ids.argsort(stable=True)
    if (np.unique_counts(face_ids).counts % 3).any():
        raise ValueError("in OpenHolo's layout, each face_idx must be on three vertices")
    return order.reshape(-1, 3)


def _add_textures(
    arrays: MeshArrays, ply: PlyFile, names: list[str], loader: ResourceLoader
) -> None:
    """Replace the colours of `arrays` by the textures `names`, if it has texture coordinates."""
    materials = [
        Material(texture=Texture(loader.decode_image(loader.read_file(name), name)))
        for name in names
    ]
    vertex_uvs = (ply.stack_columns("vertex", *pair) for pair in _UV_PROPERTIES)
    if len(face_uv := ply.get_face_lists("texcoord")):
        corner_uv = np.concatenate(
            [
                uv if len(uv) == 2 * len(face) else np.full(2 * len(face), np.nan)
                for face, uv in zip(arrays.faces, face_uv, strict=True)
            ]
        ).reshape(-1, 2)
    elif (vertex_uv := next((uv for uv in vertex_uvs if uv is not None), None)) is not None:
        corner_uv = vertex_uv[np.concatenate(arrays.faces).astype(int)]
    else:
        return
    indices = ply.stack_columns("face", "texnumber")
    arrays.material_indices = (
        np.zeros(len(arrays.faces), int) if indices is None else indices[:, 0].astype(int)
    )
    arrays.materials = materials
    arrays.corner_uv = corner_uv * (1, -1) + (0, 1)
    arrays.vertex_colours = arrays.face_colours = None
