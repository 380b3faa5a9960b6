"""Extraction of the depth map that a phone embeds in a portrait photo."""

import base64
import re
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from PIL import Image
from PIL.JpegImagePlugin import JpegImageFile

from phasecast.errors import DepthError, ImageError
from phasecast.io.image_errors import check_pixel_count
from phasecast.io.images import Source, open_image, read_source_bytes
from phasecast.io.pillow_images import get_exif_orientation
from phasecast.io.pixel_formats import apply_exif_orientation
from phasecast.io.png import decode_pixels

_ERROR_LABEL = "the embedded depth map"
_MAX_FRAMES = 32
_XMP_CHUNK_PREFIX = b"http://ns.adobe.com/xmp/extension/\0"
# A chunk's offset follows its prefix, a 32-byte digest and the 4-byte total length.
_CHUNK_OFFSET_FIELD = slice(len(_XMP_CHUNK_PREFIX) + 36, len(_XMP_CHUNK_PREFIX) + 40)


class _EmbeddedDepthMap(NamedTuple):
    levels: np.ndarray
    is_bright_near: bool
    # The distances of black and white, if the map is linear in distance.
    distance_range: tuple[float, float] | None = None


def extract_disparity(image: Image.Image, data: bytes) -> np.ndarray | None:
    """Return the embedded map as (height, width) disparity, or None if there is none.

    `image` is the open file whose bytes are `data`. The result ranges from 0 at the scene's
    farthest point to 1 at its nearest, and has the image's EXIF orientation applied.
    """
    orientation = get_exif_orientation(image, data)
    if isinstance(image, JpegImageFile):
        depth_map = _read_google_map(_read_xmp(image), data) or _read_apple_map(image)
    else:
        depth_map = _read_heif_map(image)
    if not depth_map:
        return None
    full_scale = np.float32(np.iinfo(depth_map.levels.dtype).max)
    values = np.atleast_3d(depth_map.levels)[..., 0] / full_scale
    if depth_map.distance_range:
        black, white = depth_map.distance_range
        distance = black + (white - black) * values
        disparity = 1 / np.where(distance > 0, distance, np.nan)
    else:
        disparity = values if depth_map.is_bright_near else -values
    low, high = np.fmin.reduce(disparity, None), np.fmax.reduce(disparity, None)
    normalised = (disparity - low) / (high - low) if high > low else np.full_like(values, 0.5)
    return apply_exif_orientation(normalised, orientation)


def has_embedded_depth(source: Source) -> bool:
    """Return whether `source` is an image file with a readable embedded depth map."""
    with suppress(ImageError):
        data = read_source_bytes(source)
        with open_image(data) as image:
            return extract_disparity(image, data) is not None
    return False


def _read_heif_map(image: Image.Image) -> _EmbeddedDepthMap | None:
    """Read an iPhone's HEIC. The decoder has already rotated both the image and the map."""
    for depth_image in image.info.get("depth_images", ()):
        check_pixel_count(depth_image.size[0] * depth_image.size[1], _ERROR_LABEL)
        levels = np.asarray(depth_image.to_pillow())
        metadata = depth_image.info.get("metadata", {})
        if metadata.get("representation_type") == 2:  # HEVC's "uniform Z"
            return _EmbeddedDepthMap(levels, False, (metadata["z_near"], metadata["z_far"]))
        return _EmbeddedDepthMap(levels, True)
    return None


def _read_apple_map(image: JpegImageFile) -> _EmbeddedDepthMap | None:
    """Read an iPhone's JPEG, whose additional frames are depth maps, gain maps and mattes."""
    for frame_index in range(1, min(getattr(image, "n_frames", 1), _MAX_FRAMES)):
        image.seek(frame_index)
        xmp = _read_xmp(image)
        frame_type = _get_xmp_property(xmp, "apdi:AuxiliaryImageType")
        if frame_type in (b"disparity", b"depth"):
            check_pixel_count(image.width * image.height, _ERROR_LABEL)
            levels = np.asarray(image.convert("L"))
            if frame_type == b"disparity":
                return _EmbeddedDepthMap(levels, True)
            distance_range = _parse_xmp_range(xmp, "apdi:FloatMinValue", "apdi:FloatMaxValue")
            return _EmbeddedDepthMap(levels, False, distance_range)
    return None


def _read_google_map(xmp: bytes, data: bytes) -> _EmbeddedDepthMap | None:
    """Read Android's Dynamic Depth, appended to the JPEG, or the older GDepth, inside the XMP."""
    if base64_text := _get_xmp_property(xmp, "GDepth:Data"):
        prefix = "GDepth"
        depth_file = base64.b64decode(re.sub(rb"&#\w+;", b"", base64_text))
    elif uri := _get_xmp_property(xmp, "DepthMap:DepthURI"):
        if _get_xmp_property(xmp, "DepthMap:ItemSemantic") == b"Segmentation":
            raise DepthError("The photo contains only a segmentation mask, and no depth.")
        prefix = "DepthMap"
        depth_file = _extract_container_item(xmp, data, uri)
    else:
        return None
    with open_image(depth_file, _ERROR_LABEL):
        levels = decode_pixels(depth_file, upright=False)
    distance_range = None
    if _get_xmp_property(xmp, f"{prefix}:Format") == b"RangeLinear":
        distance_range = _parse_xmp_range(xmp, f"{prefix}:Near", f"{prefix}:Far")
    return _EmbeddedDepthMap(levels, False, distance_range)


def _extract_container_item(xmp: bytes, data: bytes, uri: bytes) -> bytes:
    """Return the file `uri`. The XMP lists the appended files in order; the last ends `data`."""
    end = len(data)
    for item in reversed(xmp.split(b"<rdf:li")):
        if item_uri := _get_xmp_property(item, "Item:DataURI"):
            start = max(end - int(_get_xmp_property(item, "Item:Length") or 0), 0)
            if item_uri == uri:
                return data[start:end]
            end = start
    return b""


def _read_xmp(image: JpegImageFile) -> bytes:
    """Return the current frame's XMP packet, followed by its reassembled extension chunks."""
    chunks = [segment for _, segment in image.applist if segment.startswith(_XMP_CHUNK_PREFIX)]
    chunks.sort(key=lambda chunk: chunk[_CHUNK_OFFSET_FIELD])
    payloads = [chunk[_CHUNK_OFFSET_FIELD.stop :] for chunk in chunks]
    return b"".join([image.info.get("xmp", b""), *payloads])


def _get_xmp_property(xmp: bytes, name: str) -> bytes:
    """Return the value of the attribute or element `name`, or b"" if it is absent."""
    match = re.search(name.encode() + rb"""(?:=["']|>)([^"'<]*)""", xmp)
    return match[1].strip() if match else b""


def _parse_xmp_range(xmp: bytes, min_name: str, max_name: str) -> tuple[float, float]:
    return float(_get_xmp_property(xmp, min_name)), float(_get_xmp_property(xmp, max_name))
