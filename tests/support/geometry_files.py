"""Writers of Gaussian-splat PLY and GLB files, from the formats' specifications."""

import json
import struct

import numpy as np
from scipy.special import logit

from support.sample_data import encode_image_bytes

SH_C0 = 0.28209479177387814
# Red and green above blue and yellow.
QUADRANT_COLOURS = np.array([[[220, 30, 20], [20, 200, 40]], [[30, 50, 230], [240, 220, 10]]], "u1")
QUADRANT_PNG = encode_image_bytes(QUADRANT_COLOURS.repeat(16, 0).repeat(16, 1))
SQUARE_POSITIONS = np.array([[-1, -1, 0], [1, -1, 0], [1, 1, 0], [-1, 1, 0]], "f4")


def encode_splat_ply(positions, colours, opacities, scales, rotations=(1, 0, 0, 0), harmonics=()):
    """Encode splats. `rotations` has w first, and `harmonics` is the f_rest values."""
    groups = [
        (["x", "y", "z"], positions),
        ([f"f_dc_{n}" for n in range(3)], (np.asarray(colours) - 0.5) / SH_C0),
        ([f"f_rest_{n}" for n in range(np.shape(harmonics)[-1])], harmonics),
        (["opacity"], np.reshape(logit(opacities), (-1, 1))),
        ([f"scale_{n}" for n in range(3)], np.log(scales)),
        ([f"rot_{n}" for n in range(4)], rotations),
    ]
    rows = np.hstack([np.broadcast_to(x, (len(positions), len(names))) for names, x in groups])
    header = f"ply\nformat binary_little_endian 1.0\nelement vertex {len(rows)}\n"
    header += "".join(f"property float {name}\n" for names, _ in groups for name in names)
    return f"{header}end_header\n".encode() + rows.astype("<f4").tobytes()


def build_square_gltf(image=QUADRANT_PNG):
    """Return the JSON and the buffer of a square that shows `image` upright."""
    uv = np.array([[0, 1], [1, 1], [1, 0], [0, 0]], "f4")
    chunks = [SQUARE_POSITIONS.tobytes(), uv.tobytes(), struct.pack("<6H", 0, 1, 2, 0, 2, 3), image]
    offsets = np.cumsum([0, *map(len, chunks)]).tolist()
    primitive = {"attributes": {"POSITION": 0, "TEXCOORD_0": 1}, "indices": 2, "material": 0}
    tree = {
        "asset": {"version": "2.0"},
        "buffers": [{"byteLength": offsets[-1]}],
        "bufferViews": [
            {"buffer": 0, "byteOffset": offset, "byteLength": len(chunk)}
            for offset, chunk in zip(offsets, chunks, strict=False)
        ],
        "accessors": [
            {"bufferView": 0, "componentType": 5126, "count": 4, "type": "VEC3"},
            {"bufferView": 1, "componentType": 5126, "count": 4, "type": "VEC2"},
            {"bufferView": 2, "componentType": 5123, "count": 6, "type": "SCALAR"},
        ],
        "images": [{"bufferView": 3, "mimeType": "image/png"}],
        "textures": [{"source": 0}],
        "materials": [{"pbrMetallicRoughness": {"baseColorTexture": {"index": 0}}}],
        "meshes": [{"primitives": [primitive]}],
        "nodes": [{"mesh": 0}],
        "scenes": [{"nodes": [0]}],
    }
    return tree, b"".join(chunks)


def encode_glb(tree, buffer):
    text = json.dumps(tree).encode()
    text += b" " * (-len(text) % 4)
    buffer += bytes(-len(buffer) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text
    chunks += struct.pack("<I4s", len(buffer), b"BIN") + buffer
    return struct.pack("<4s2I", b"glTF", 2, 12 + len(chunks)) + chunks
