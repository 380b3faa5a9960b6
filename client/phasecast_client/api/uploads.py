"""Encoding of images, depth maps and arrays as multipart file uploads."""

import io
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import TypedDict

import numpy as np
from PIL import Image

from phasecast_client.errors import ClientError
from phasecast_client.png import encode_png

# A file's path or bytes, or an array.
Upload = str | Path | bytes | np.ndarray
FilePart = tuple[str, bytes]  # A file name and its contents.


class DepthOptions(TypedDict, total=False):
    """Keyword options that describe how to interpret an image and its depth map."""

    depth_model: str  # a stored model that estimates the depth: "NAME" or "NAME@VERSION"
    side_by_side: bool
    depth_values: str  # "distance" or "disparity"
    depth_bright: str  # "near" or "far"
    depth_near: float
    depth_far: float
    views: str  # "COLUMNSxROWS"
    gaze: str  # "X,Y"
    pupil_mm: str  # "X,Y"
    true_size: bool
    axes: str  # "opengl", "opencv", "z-up", "ros", "unity" or "unreal"


def describe_value(value: object) -> str:
    """Describe a value's type for an error message, with the dtype and shape of an array."""
    if isinstance(value, np.ndarray):
        return f"an array of dtype {value.dtype} and shape {value.shape}"
    return type(value).__name__


def read_file_part(source: object, requirement: str) -> FilePart:
    """Return the part for a path or bytes. For other types, raise with the text `requirement`."""
    if isinstance(source, str | Path):
        try:
            source = Path(source).read_bytes()
        except OSError as error:
            raise ClientError(f"Cannot read {error.filename}: {error.strerror}.") from error
    if not isinstance(source, bytes):
        raise ClientError(f"{requirement}; got {describe_value(source)}.")
    return "file", source


def build_zip_parts(
    sources: Iterable[str | Path], field_name: str = "files"
) -> list[tuple[str, FilePart]]:
    """Return one part for each zip in `sources`, and one zip of all the other files.

    That zip preserves the relative paths of files inside a source directory.
    """
    parts = []
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for source in map(Path, sources):
            if source.is_dir():
                files = [path for path in sorted(source.rglob("*")) if path.is_file()]
                prefix = source.resolve().name
            else:
                files = [source]
                prefix = ""
            for file in files:
                _, data = read_file_part(file, "each source must be a path")
                if file.suffix.lower() == ".zip":
                    parts.append((file.name, data))
                else:
                    relative_path = file.relative_to(source if prefix else source.parent)
                    archive.writestr(str(prefix / relative_path), data)
    parts.append(("files.zip", buffer.getvalue()))
    return [(field_name, part) for part in parts]


def build_array_part(source: Upload, parameter_name: str) -> FilePart:
    """Return the part for a path, bytes, or a numeric array, which is encoded as NPY."""
    if isinstance(source, np.ndarray) and source.dtype.kind in "buif":
        buffer = io.BytesIO()
        np.save(buffer, source)
        source = buffer.getvalue()
    return read_file_part(source, f"{parameter_name} must be a path, bytes or a numeric array")


def build_scene_parts(image: Upload, depth: Upload | None) -> dict[str, FilePart]:
    """Return the parts for an image and an optional depth map, by form field."""
    # Arrays are sent uncompressed, which saves encoding and decoding time.
    if isinstance(image, np.ndarray) and _is_uint8_image(image):
        buffer = io.BytesIO()
        if image.shape[2:] == (4,):  # BMP would lose alpha.
            np.save(buffer, image)
        else:
            Image.fromarray(image).save(buffer, "BMP")
        image = buffer.getvalue()
    requirement = (
        "picture must be a path, bytes, or a uint8 array of (height, width) or (height, width, 3 "
        "or 4)"
    )
    parts = {"picture": read_file_part(image, requirement)}
    if depth is not None:
        parts["depth"] = build_array_part(depth, "depth")
    return parts


def build_hologram_parts(hologram: Upload) -> dict[str, FilePart]:
    """Return the part for a hologram, by form field. An array of levels is encoded as PNG."""
    if isinstance(hologram, np.ndarray) and hologram.dtype.name in ("uint8", "uint16"):
        planes = hologram[None] if hologram.ndim == 2 else hologram
        if planes.ndim == 4 and planes.size:  # A file has the subframes one below another.
            planes = np.concatenate(planes, axis=1)
        if planes.ndim == 3 and len(planes) in (1, 3):
            hologram = encode_png(planes)
    requirement = (
        "hologram must be a path, bytes, or a uint8 or uint16 array of (colours, height, width) "
        "or (subframes, colours, height, width)"
    )
    return {"hologram": read_file_part(hologram, requirement)}


def _is_uint8_image(array: np.ndarray) -> bool:
    has_image_shape = array.ndim == 2 or array.shape[2:] in ((3,), (4,))
    return has_image_shape and array.dtype == np.uint8 and array.size > 0
