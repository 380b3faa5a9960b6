"""Binary and ASCII STL files, through trimesh."""

import io
import re

from phasecast.errors import ImageError
from phasecast.scenes.geometry import check_face_count
from phasecast.scenes.readers.mesh_arrays import MeshArrays

_HEADER_BYTES = 84
_FACE_BYTES = 50


def is_stl(data: bytes) -> bool:
    """Return whether `data` is STL. A binary file has no signature, but it declares its length."""
    return len(data) == _compute_binary_length(data) or bool(
        re.match(rb"(?i)(\xef\xbb\xbf)?\s*solid\b|[ -~]{0,70}\bstl", data[:_HEADER_BYTES])
        and (b"\0" in data[:_HEADER_BYTES] or re.search(rb"(?i)facet|endsolid", data[:4096]))
    )


def parse_stl(data: bytes) -> MeshArrays:
    """Parse all the solids of a file as one mesh."""
    from trimesh.exchange.stl import load_stl_ascii, load_stl_binary

    # The face count of a binary file within the size limit has a zero byte.
    if b"\0" in data[:_HEADER_BYTES]:
        length = _compute_binary_length(data)
        if len(data) < length:
            raise ValueError(f"it has {len(data):,} bytes, and its header declares {length:,}")
        check_face_count((length - _HEADER_BYTES) // _FACE_BYTES)
        mesh = load_stl_binary(io.BytesIO(data[:length]))
    else:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", "replace").read().lower()
        if "endsolid" not in text[text.rfind("endfacet") :]:
            raise ValueError("it does not end with endsolid")
        facets = re.sub(r"(?m)^[ \t]*(end)?solid.*", "", text)
        mesh = load_stl_ascii(io.StringIO(f"solid\n{facets}\nendsolid"))
    if "faces" not in mesh:
        raise ImageError("The STL file has no faces.")
    return MeshArrays(mesh["vertices"].astype(float), mesh["faces"])


def _compute_binary_length(data: bytes) -> int:
    return _HEADER_BYTES + _FACE_BYTES * int.from_bytes(data[80:_HEADER_BYTES], "little")
