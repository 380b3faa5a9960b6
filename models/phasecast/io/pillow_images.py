"""Decoding of an open Pillow image at its full bit depth, and its conversion to sRGB.

`data` is the file's bytes, which hold what Pillow drops: 16-bit colour and CICP codes.
"""

import io
import re

import imagecodecs
import numpy as np
import pillow_heif
from PIL import ExifTags, Image, ImageOps
from PIL.PngImagePlugin import PngImageFile

from phasecast.io.colour_spaces import (
    SRGB_CHROMATICITIES,
    convert_cicp_to_srgb,
    convert_gamma_to_srgb,
    convert_icc_to_srgb,
)
from phasecast.io.pixel_formats import (
    apply_exif_orientation,
    convert_floats_to_uint16,
    convert_wide_integers,
    multiply_levels,
)

_PNG_DEPTH_AND_TYPE = slice(24, 26)
_PNG_16_BIT_MULTICHANNEL = (b"\x10\x02", b"\x10\x04", b"\x10\x06")
_AV1_HIGH_BIT_DEPTH_FLAG = 0x40
_AV1_TWELVE_BIT_FLAG = 0x20


def load_pixels(image: Image.Image, data: bytes = b"") -> np.ndarray:
    """Decode `image` as `read_picture` does."""
    colours, alpha = load_samples(image, data)
    pixels = _convert_to_srgb(colours, image, data)
    if alpha is not None:
        pixels = multiply_levels(pixels, alpha)
    return pixels[..., 0] if pixels.shape[2] == 1 else pixels


def load_samples(image: Image.Image, data: bytes) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the upright grey, RGB or CMYK samples, (height, width, channels), and any alpha."""
    samples = _decode_high_bit_depth(image, data) if data else None
    if samples is None:
        samples = _decode_with_pillow(image)
    else:
        samples = apply_exif_orientation(samples, get_exif_orientation(image, data))
    samples = np.atleast_3d(samples)
    if samples.shape[2] in (1, 3) or image.mode == "CMYK":
        return samples, None
    import cv2  # It splits channels ten times as fast as numpy.

    *colours, alpha = cv2.split(samples)
    return np.atleast_3d(cv2.merge(colours)), alpha


def get_exif_orientation(image: Image.Image, data: bytes = b"") -> int:
    """Return the value of the EXIF orientation tag, or 1 (upright) if there is none."""
    # A PNG's own method decodes the pixels, to reach any EXIF chunk after them.
    is_unloaded_png = isinstance(image, PngImageFile) and image.tile
    is_header_enough = is_unloaded_png and data and b"eXIf" not in data
    exif = Image.Image.getexif(image) if is_header_enough else image.getexif()
    return exif.get(ExifTags.Base.Orientation, 1)


def _decode_with_pillow(image: Image.Image) -> np.ndarray:
    image.load()
    if get_exif_orientation(image) != 1:
        image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        return convert_floats_to_uint16(np.asarray(image))
    if image.mode.startswith("I"):
        levels = convert_wide_integers(np.asarray(image))
        if "transparency" not in image.info:
            return levels
        return np.dstack([levels, (levels != image.info["transparency"]) * np.uint16(65535)])
    mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if image.has_transparency_data:
        mode += "A"
    return np.asarray(image if image.mode == mode else image.convert(mode))


def _decode_high_bit_depth(image: Image.Image, data: bytes) -> np.ndarray | None:
    """Return uint16 samples if Pillow would reduce the file to 8 bits, or else None."""
    if image.format == "PNG" and data[_PNG_DEPTH_AND_TYPE] in _PNG_16_BIT_MULTICHANNEL:
        return imagecodecs.png_decode(data)
    if image.format == "HEIF" and (bit_depth := image.info["bit_depth"]) > 8:
        file = pillow_heif.open_heif(
            io.BytesIO(data), convert_hdr_to_8bit=False, hdr_to_16bit=False
        )
        return _scale_to_16_bits(np.asarray(file), bit_depth)
    if image.format == "AVIF" and (configuration := re.search(rb"av1C\x81.(.)", data, re.S)):
        flags = configuration[1][0]
        if flags & _AV1_HIGH_BIT_DEPTH_FLAG:
            bit_depth = 12 if flags & _AV1_TWELVE_BIT_FLAG else 10
            return _scale_to_16_bits(imagecodecs.avif_decode(data, index=0), bit_depth)
    return None


def _scale_to_16_bits(samples: np.ndarray, bit_depth: int) -> np.ndarray:
    samples = samples.astype(np.uint16, copy=False)
    return samples << 16 - bit_depth | samples >> 2 * bit_depth - 16


def _convert_to_srgb(colours: np.ndarray, image: Image.Image, data: bytes) -> np.ndarray:
    """Apply the colour tag that takes precedence: cICP, then ICC, then nclx, sRGB or gAMA."""
    info = image.info
    if image.format == "PNG":
        header = data[: data.find(b"IDAT")]
        if chunk := re.search(rb"\0\0\0\x04cICP(....)", header, re.S):
            primaries, transfer, _, is_full_range = chunk[1]
            return convert_cicp_to_srgb(colours, primaries, transfer, bool(is_full_range))
    if info.get("icc_profile") or image.mode == "CMYK":
        return convert_icc_to_srgb(colours, info.get("icc_profile"))
    if nclx := info.get("nclx_profile"):
        primaries, transfer = nclx["color_primaries"], nclx["transfer_characteristics"]
        return convert_cicp_to_srgb(colours, primaries, transfer)
    if image.format == "AVIF" and (box := re.search(rb"colrnclx\0(.)\0(.)", data, re.S)):
        return convert_cicp_to_srgb(colours, box[1][0], box[2][0])
    if "srgb" in info or not ("gamma" in info or "chromaticity" in info):
        return colours
    white_first = info.get("chromaticity")
    chromaticities = white_first[2:] + white_first[:2] if white_first else SRGB_CHROMATICITIES
    return convert_gamma_to_srgb(colours, info.get("gamma"), chromaticities)
