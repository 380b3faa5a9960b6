"""The geometry of GLB and glTF files, through trimesh."""

import io
import json
from collections import defaultdict

import numpy as np

from phasecast.errors import ImageError, TooLargeError
from phasecast.scenes import srgb
from phasecast.scenes.geometry import MAX_FACES, MAX_POINTS, check_face_count, check_vertex_indices
from phasecast.scenes.readers.gltf_document import GltfDocument, JsonObject
from phasecast.scenes.readers.mesh_arrays import MeshArrays
from phasecast.scenes.readers.textures import ResourceLoader

MAX_GLTF_OBJECTS = 50_000  # nodes, primitives, and instances of primitives, each

_POINTS_MODE = 0
_TRIANGLE_MODES = (4, 5, 6)  # list, strip and fan
_MAX_ACCESSOR_ELEMENTS = 3 * MAX_POINTS + 3 * MAX_FACES


def parse_gltf(data: bytes, loader: ResourceLoader) -> MeshArrays:
    """Parse the default scene as one mesh, or as a cloud if it has points and no triangles."""
    document = GltfDocument(data, loader)
    primitives, scene = _load_scene(document)
    instances = _list_instances(scene)
    if not instances:
        raise ImageError("The glTF file's scene has no triangles or points.")
    geometries = scene["geometry"]
    descriptions = {
        name: document.get_material(primitive)
        for name, primitive in zip(geometries, primitives, strict=True)
    }
    # Points are shown only without triangles, and glass only without anything that it would hide.
    instances = [each for each in instances if "faces" in geometries[each[0]]] or instances
    instances = [each for each in instances if not _is_clear(descriptions[each[0]])] or instances
    _check_limit("vertices", sum(len(geometries[n]["vertices"]) for n, _ in instances), MAX_POINTS)
    check_face_count(sum(len(geometries[name].get("faces", ())) for name, _ in instances))
    material_indices: dict[str, int] = {}  # by description, so that primitives share textures
    parts = []
    vertex_count = 0
    for name, matrix in instances:
        positions, faces, colours, corner_uv = _read_primitive(geometries[name])
        key = json.dumps(descriptions[name])
        indices = np.full(len(faces), material_indices.setdefault(key, len(material_indices)))
        positions = positions @ matrix[:3, :3].T + matrix[:3, 3]
        parts.append((positions, faces + vertex_count, colours, indices, corner_uv))
        vertex_count += len(positions)
    positions, faces, colours, indices, corner_uv = map(np.concatenate, zip(*parts, strict=True))
    materials = [document.load_material(json.loads(key)) for key in material_indices]
    return MeshArrays(positions, faces, colours, None, materials, indices, corner_uv)


def _load_scene(document: GltfDocument) -> tuple[list[JsonObject], JsonObject]:
    """Return the primitives, and trimesh's scene, which has one geometry for each in order.

    trimesh receives only the properties that are used, after their sizes have been checked.
    """
    from trimesh.exchange.gltf import load_gltf

    tree = document.tree
    accessors: list[JsonObject] = []

    def add_accessor(index: int) -> int:
        accessor = tree["accessors"][index]
        if "sparse" in accessor or "bufferView" not in accessor:
            raise ImageError(
                "The glTF file has sparse or compressed geometry, which is not supported. Export "
                "it without that option."
            )
        accessors.append(accessor)
        return len(accessors) - 1

    primitives = []
    meshes: list[JsonObject] = []
    for mesh in tree.get("meshes", []):
        meshes.append({"primitives": []})
        for primitive in mesh["primitives"]:
            mode = primitive.get("mode", _TRIANGLE_MODES[0])
            if mode not in (_POINTS_MODE, *_TRIANGLE_MODES):
                continue
            uv_name = f"TEXCOORD_{document.get_material(primitive)['uv_set']}"
            attributes = {
                new_name: add_accessor(primitive["attributes"][name])
                for name, new_name in (("POSITION",) * 2, ("COLOR_0",) * 2, (uv_name, "_UV"))
                if name in primitive["attributes"]
            }
            meshes[-1]["primitives"].append({"mode": mode, "attributes": attributes})
            if "indices" in primitive:
                meshes[-1]["primitives"][-1]["indices"] = add_accessor(primitive["indices"])
            primitives.append(primitive)
    keys = ("children", "mesh", "matrix", "translation", "rotation", "scale")
    nodes = [{key: node[key] for key in keys if key in node} for node in tree.get("nodes", [])]
    _check_limit("nodes", len(nodes), MAX_GLTF_OBJECTS)
    _check_limit("primitives", len(primitives), MAX_GLTF_OBJECTS)
    element_count = sum(abs(accessor["count"]) for accessor in accessors)
    _check_limit("vertex attributes and indices", element_count, _MAX_ACCESSOR_ELEMENTS)
    instance_count = sum(
        len(meshes[node["mesh"]]["primitives"]) for node in nodes if "mesh" in node
    )
    _check_limit("instances of primitives", instance_count, MAX_GLTF_OBJECTS)
    children = [child for node in nodes for child in node.get("children", [])]
    roots = list(set(range(len(nodes))) - set(children))
    if tree.get("scenes"):
        roots = tree["scenes"][tree.get("scene", 0)].get("nodes", [])
    if len({*roots, *children}) != len(roots) + len(children):
        raise ValueError("its nodes do not form a tree")
    buffers = {str(index): buffer for index, buffer in enumerate(document.buffers)}
    used_tree = {
        "asset": tree["asset"],
        "buffers": [{"uri": uri} for uri in buffers],
        "bufferViews": tree.get("bufferViews", []),
        "accessors": accessors,
        "meshes": meshes,
        "nodes": nodes,
        "scenes": [{"nodes": roots}],
    }
    # With a dictionary as its resolver, trimesh can open no file.
    file = io.StringIO(json.dumps(used_tree))
    return primitives, load_gltf(file, resolver=buffers, skip_materials=True)


def _list_instances(scene: JsonObject) -> list[tuple[str, np.ndarray]]:
    """Return the geometry name and the 4 x 4 world transform of each instance in `scene`."""
    edges = defaultdict(list)
    for edge in scene["graph"]:
        edges[edge["frame_from"]].append(edge)
    instances = []
    stack = [(scene["base_frame"], np.eye(4))]
    while stack:
        frame, parent_matrix = stack.pop()
        for edge in edges.pop(frame, []):
            matrix = parent_matrix @ edge["matrix"]
            stack.append((edge["frame_to"], matrix))
            if "geometry" in edge:
                instances.append((edge["geometry"], matrix))
    return instances


def _read_primitive(geometry: JsonObject) -> tuple[np.ndarray, ...]:
    """Return the positions, faces, vertex colours and corner uv, with NaN for missing values."""
    positions = geometry["vertices"]
    faces = np.asarray(geometry.get("faces", ()), np.int64).reshape(-1, 3)
    if len(faces):
        check_vertex_indices(faces, len(positions))
    colours = np.full((len(positions), 3), np.nan, np.float32)
    if "vertex_colors" in geometry:
        colours[:] = srgb.from_linear(_convert_to_floats(geometry["vertex_colors"][:, :3]))
    corner_uv = np.full((faces.size, 2), np.nan, np.float32)
    if (uv := geometry.get("vertex_attributes", {}).get("_UV")) is not None:
        corner_uv[:] = _convert_to_floats(uv)[faces.ravel()]
    return positions, faces, colours, corner_uv


def _convert_to_floats(values: np.ndarray) -> np.ndarray:
    return values / np.iinfo(values.dtype).max if values.dtype.kind in "iu" else values


def _is_clear(material: JsonObject) -> bool:
    return not material["is_opaque"] and material["factor"][3] < 0.5


def _check_limit(name: str, count: int, max_count: int) -> None:
    if count > max_count:
        raise TooLargeError(f"A glTF file can have at most {max_count:,} {name}, not {count:,}.")
