"""Wavefront OBJ files and their MTL material libraries."""

import io
import re
from collections.abc import Iterator

import numpy as np

from phasecast.scenes.readers.mesh_arrays import Material, MeshArrays, normalise_colours
from phasecast.scenes.readers.textures import MissingFileError, ResourceLoader
from phasecast.scenes.textures import Texture, WrapMode

_MAP_OPTION = re.compile(r"-([a-z]+)((?:[ \t]+(?:on|off|[-+]?[\d.]+|[rgbmlz])(?=[ \t]))+)[ \t]+")


def parse_obj(data: bytes, loader: ResourceLoader) -> MeshArrays:
    """Parse without trimesh, which wrongly counts negative indices from the file's last vertex."""
    vertices: list[list[str]] = []
    uv_rows: list[list[str]] = []
    faces = []
    uv_indices = []
    libraries = []
    material_names: dict[str, int] = {}
    material_indices = []
    material_index = -1
    for keyword, text in _find_statements(data, "v|vt|f|usemtl|mtllib"):
        if keyword == "v":
            vertices.append(text.partition("#")[0].split())
        elif keyword == "vt":
            uv_rows.append([*text.partition("#")[0].split(), "0"][:2])
        elif keyword == "f":
            corners = [f"{corner}/".split("/", 2) for corner in text.partition("#")[0].split()]
            faces.append([_resolve_index(corner[0], len(vertices)) for corner in corners])
            uv_indices += [_resolve_index(corner[1] or "0", len(uv_rows)) for corner in corners]
            material_indices.append(material_index)
        elif keyword == "usemtl":
            material_index = material_names.setdefault(text.strip(), len(material_names))
        else:
            libraries.append(text.strip())
    positions = np.array([vertex[:3] for vertex in vertices], float).reshape(len(vertices), 3)
    arrays = MeshArrays(positions, faces, _parse_vertex_colours(vertices))
    if not (faces and libraries and material_names):
        return arrays
    has_uv = max(uv_indices, default=-1) >= 0
    try:
        materials = _load_materials(libraries, list(material_names), has_uv, loader)
    except MissingFileError:
        if has_uv and not arrays.has_varying_colours:  # It would silently lose its texture.
            raise
        return arrays
    if any(material.texture for material in materials):
        arrays.corner_uv = np.array([*uv_rows, ["nan"] * 2], float)[uv_indices] * (1, -1) + (0, 1)
        arrays.vertex_colours = None
    if arrays.vertex_colours is None:
        arrays.materials = materials
        arrays.material_indices = np.array(material_indices)
    return arrays


def _find_statements(data: bytes, keywords: str) -> Iterator[tuple[str, str]]:
    """Yield the keyword, in lower case, and the arguments of each line that matches `keywords`."""
    text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read().replace("\\\n", " ")
    for match in re.finditer(rf"(?im)^[ \t]*({keywords})[ \t](.*)", text):
        yield match[1].lower(), match[2]


def _resolve_index(text: str, count: int) -> int:
    """Convert an index from 1, or a negative one from the last of `count` so far, to one from 0."""
    index = int(text)
    return index + count if index < 0 else index - 1


def _parse_vertex_colours(vertices: list[list[str]]) -> np.ndarray | None:
    coloured_indices = [index for index, vertex in enumerate(vertices) if len(vertex) >= 6]
    if not coloured_indices:
        return None
    colours = np.ones((len(vertices), 3))
    colours[coloured_indices] = normalise_colours(
        np.array([vertices[index][3:6] for index in coloured_indices], float)
    )
    return colours


def _load_materials(
    libraries: list[str], names: list[str], has_uv: bool, loader: ResourceLoader
) -> list[Material]:
    """Return the materials `names`. A texture replaces Kd, which exporters fill arbitrarily."""
    definitions: dict[str, dict[str, str]] = {}
    for library in dict.fromkeys(libraries):
        # The line is one name with spaces, or several names.
        for file_name in re.split(r"(?i)(?<=\.mtl)[ \t]+", library):
            definition: dict[str, str] = {}
            for keyword, text in _find_statements(loader.read_file(file_name), "newmtl|kd|map_kd"):
                if keyword == "newmtl":
                    definition = definitions.setdefault(text.strip(), {})
                else:
                    definition[keyword] = text.strip()
    materials = []
    for name in names:
        definition = definitions.get(name, {})
        if has_uv and definition.get("map_kd"):
            materials.append(Material(texture=_load_texture(definition["map_kd"], loader)))
        else:
            colour = np.array(definition.get("kd", "1").partition("#")[0].split(), float)
            materials.append(Material(normalise_colours(colour) * np.ones(3)))
    return materials


def _load_texture(arguments: str, loader: ResourceLoader) -> Texture:
    """Load the texture of a map_Kd statement: options, and then a file name."""
    options = {}
    position = 0
    while match := _MAP_OPTION.match(arguments, position):
        options[match[1]] = match[2].split()
        position = match.end()
    name = arguments[position:].strip('"')
    scale = np.array([*options.get("s", []), 1, 1][:2], float)
    offset = np.array([*options.get("o", []), 0, 0][:2], float)
    mode: WrapMode = "clamp" if options.get("clamp") == ["on"] else "repeat"
    # The options have v upwards.
    transform = np.array([[scale[0], 0, offset[0]], [0, scale[1], 1 - scale[1] - offset[1]]])
    return Texture(loader.decode_image(loader.read_file(name), name), (mode, mode), True, transform)
