"""The JSON and buffers of a glTF 2 file, and its materials."""

import base64
import json
import math
import struct
from dataclasses import replace
from typing import Any
from urllib.parse import unquote

import numpy as np

from phasecast.errors import ImageError
from phasecast.scenes import srgb
from phasecast.scenes.readers.mesh_arrays import Material
from phasecast.scenes.readers.textures import ResourceLoader
from phasecast.scenes.textures import Texture, WrapMode

type JsonObject = dict[str, Any]

# Required extensions with these prefixes are implemented, or do not affect the base colour.
_SUPPORTED_EXTENSIONS = (
    "KHR_materials_",
    "KHR_lights_",
    "KHR_mesh_quantization",
    "KHR_texture_transform",
    "EXT_texture_webp",
)
_WRAP_MODES: dict[int, WrapMode] = {33071: "clamp", 33648: "mirror", 10497: "repeat"}
_NEAREST_FILTER = 9728


class GltfDocument:
    """A GLB or JSON glTF file. trimesh would drop its samplers, and any texture it cannot open."""

    def __init__(self, data: bytes, loader: ResourceLoader) -> None:
        self._loader = loader
        text = data
        binary_chunk = memoryview(b"")
        if data.startswith(b"glTF"):
            version, _, text_length = struct.unpack_from("<3I", data, 4)
            if version != 2:
                raise ImageError(f"GLB version {version} is not supported. Export glTF 2.")
            text = data[20 : 20 + text_length]
            binary_chunk = memoryview(data)[28 + text_length :]
        self.tree: JsonObject = json.loads(text)
        for name in self.tree.get("extensionsRequired", []):
            if not name.startswith(_SUPPORTED_EXTENSIONS):
                raise ImageError(
                    f"The glTF extension {name[:60]} is not supported. Export the file without it."
                )
        # trimesh slices these for each buffer view, which copies nothing from a memoryview.
        self.buffers = [
            memoryview(self._read_uri(buffer["uri"])) if "uri" in buffer else binary_chunk
            for buffer in self.tree.get("buffers", [])
        ]
        self._images: dict[tuple[int, bool], np.ndarray] = {}

    def get_material(self, primitive: JsonObject) -> JsonObject:
        """Return the properties of a primitive's material that determine its base colour."""
        material = self.tree["materials"][primitive["material"]] if "material" in primitive else {}
        metallic = material.get("pbrMetallicRoughness", {})
        specular = material.get("extensions", {}).get("KHR_materials_pbrSpecularGlossiness", {})
        texture = specular.get("diffuseTexture", metallic.get("baseColorTexture", {}))
        transform = texture.get("extensions", {}).get("KHR_texture_transform", {})
        return {
            "factor": specular.get("diffuseFactor", metallic.get("baseColorFactor", [1] * 4)),
            "texture": texture.get("index"),
            "transform": transform,
            "uv_set": transform.get("texCoord", texture.get("texCoord", 0)),
            "is_opaque": material.get("alphaMode", "OPAQUE") == "OPAQUE",
        }

    def load_material(self, material: JsonObject) -> Material:
        """Load a result of `get_material`."""
        colour = srgb.from_linear(np.array(material["factor"], float)[:3])
        if material["texture"] is None:
            return Material(colour)
        texture = self._load_texture(material["texture"], material["is_opaque"])
        return Material(colour, replace(texture, transform=_build_matrix(material["transform"])))

    def _load_texture(self, index: int, is_opaque: bool) -> Texture:
        texture = self.tree["textures"][index]
        source = texture.get("extensions", {}).get("EXT_texture_webp", texture)["source"]
        if (source, is_opaque) not in self._images:
            image = self.tree["images"][source]
            if "uri" in image:
                data = memoryview(self._read_uri(image["uri"]))
            else:
                view = self.tree["bufferViews"][image["bufferView"]]
                data = self.buffers[view["buffer"]][view.get("byteOffset", 0) :]
                data = data[: view["byteLength"]]
            self._images[source, is_opaque] = self._loader.decode_image(
                data, str(source), is_opaque
            )
        sampler = self.tree["samplers"][texture["sampler"]] if "sampler" in texture else {}
        u_mode, v_mode = (
            _WRAP_MODES.get(sampler.get(key, 0), "repeat") for key in ("wrapS", "wrapT")
        )
        is_interpolated = sampler.get("magFilter") != _NEAREST_FILTER
        return Texture(self._images[source, is_opaque], (u_mode, v_mode), is_interpolated)

    def _read_uri(self, uri: str) -> bytes:
        if uri.startswith("data:"):
            return base64.b64decode(uri.partition(",")[2])
        return self._loader.read_file(unquote(uri))


def _build_matrix(transform: JsonObject) -> np.ndarray:
    """Return the (2, 3) affine matrix of a KHR_texture_transform."""
    angle = transform.get("rotation", 0)
    rotation = np.array([[math.cos(angle), math.sin(angle)], [-math.sin(angle), math.cos(angle)]])
    scale = np.array(transform.get("scale", (1, 1)), float)
    return np.column_stack([rotation * scale, np.array(transform.get("offset", (0, 0)), float)])
