"""Detection and decoding of 3D files: PLY, OBJ, STL and glTF."""

import re
import warnings
from pathlib import Path

from phasecast.errors import ImageError, TooLargeError
from phasecast.io.file_types import (
    HEADER_BYTES,
    UNSUPPORTED_GEOMETRY_SIGNATURES,
    match_file_signature,
)
from phasecast.io.files import is_json_object
from phasecast.scenes.geometry import Cloud, Mesh
from phasecast.scenes.readers.gltf import parse_gltf
from phasecast.scenes.readers.obj import parse_obj
from phasecast.scenes.readers.ply import get_ply_header, parse_ply
from phasecast.scenes.readers.splat_ply import decode_splats, is_splat_ply
from phasecast.scenes.readers.stl import is_stl, parse_stl
from phasecast.scenes.readers.textures import ResourceLoader

GEOMETRY_FORMAT_NAMES = "PLY, OBJ, STL, GLB or glTF"
MAX_GEOMETRY_BYTES = 128 * 2**20


def detect_geometry_format(data: bytes) -> str | None:
    """Return "PLY", "OBJ", "STL", "GLB", "glTF" or None. Raises ImageError for other 3D formats."""
    header = data[:HEADER_BYTES]
    if is_stl(data):
        return "STL"
    if re.match(rb"(?i)(\xef\xbb\xbf)?ply\s", header):
        return "PLY"
    if header.startswith(b"glTF"):
        return "GLB"
    if is_json_object(header) and re.search(rb'"(asset|accessors)"', header):
        return "glTF"
    if (file_type := match_file_signature(header)) in UNSUPPORTED_GEOMETRY_SIGNATURES:
        raise ImageError(
            f"The file is {file_type}, which is not supported. Convert it to "
            f"{GEOMETRY_FORMAT_NAMES}."
        )
    if b"\0" not in header and re.search(rb"(?m)(^|\xbf|\r)[ \t]*v[ \t]+[-+.\d]", header):
        return "OBJ"
    return None


def decode_geometry(
    data: bytes, format: str, axes: str | None, true_size: bool, directory: Path | None
) -> Cloud | Mesh:
    """Decode a file of a `format` from `detect_geometry_format`.

    `directory` is the file's directory, if it was read from a path. Only then are its materials and
    textures read from other files.
    """
    is_splats = format == "PLY" and is_splat_ply(data)
    has_splat_limit = is_splats and b"format binary" in get_ply_header(data)
    if len(data) > MAX_GEOMETRY_BYTES and not has_splat_limit:
        raise TooLargeError(
            f"The {format} file must be at most {MAX_GEOMETRY_BYTES >> 20} MiB, not "
            f"{len(data):,} bytes."
        )
    with warnings.catch_warnings(action="ignore"):
        try:
            if is_splats:
                return decode_splats(data, axes, true_size)
            if format == "STL":
                arrays = parse_stl(data)
            else:
                parse_file = {"PLY": parse_ply, "OBJ": parse_obj}.get(format, parse_gltf)
                arrays = parse_file(data, ResourceLoader(directory))
            return arrays.to_geometry(axes or "opengl", true_size)
        except MemoryError, ImageError:
            raise
        except Exception as error:  # The parsers raise nearly every type on a damaged file.
            cause = " ".join(str(error)[:100].split())
            raise ImageError(f"The {format} file is damaged or empty ({cause}).") from error
