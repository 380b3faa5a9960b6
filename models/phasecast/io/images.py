"""Reading of image files: as sRGB for display, or as the stored values of measured data."""

import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, NamedTuple

import numpy as np
from PIL import Image, UnidentifiedImageError
from pillow_heif import register_heif_opener

from phasecast.errors import ImageError
from phasecast.io.arrays import decode_npy
from phasecast.io.colour_spaces import convert_linear_to_srgb
from phasecast.io.exr import EXR_SIGNATURE, decode_exr_picture
from phasecast.io.file_types import NPY_SIGNATURE, TIFF_SIGNATURES, describe_file_type
from phasecast.io.float_maps import PFM_SIGNATURE, RADIANCE_SIGNATURE, decode_pfm, decode_radiance
from phasecast.io.image_errors import (
    UnsupportedImageError,
    check_pixel_count,
    translate_decoder_errors,
)
from phasecast.io.pillow_images import get_exif_orientation, load_pixels, load_samples
from phasecast.io.pixel_formats import apply_exif_orientation, validate_image

FORMATS = ("PNG", "JPEG", "BMP", "TIFF", "WEBP", "AVIF", "HEIF", "GIF")  # that Pillow may open
FLOAT_IMAGE_SUFFIXES = {".exr", ".pfm", ".hdr"}
# .gif is omitted, so that `phasecast play` opens one as a video.
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".tif", ".tiff", ".webp", ".heic", ".heif"}
IMAGE_SUFFIXES |= {".avif", *FLOAT_IMAGE_SUFFIXES}
IMAGE_FORMAT_NAMES = "PNG, JPEG, HEIC, AVIF, BMP, TIFF, WebP or EXR"
_PILLOW_SIGNATURE = re.compile(
    rb"\x89PNG|\xff\xd8|BM|II\*\0|MM\0\*|GIF8|RIFF....WEBP|....ftyp", re.DOTALL
)

type Source = str | Path | bytes | IO[bytes]


class DecodedImage(NamedTuple):
    """An image as `read_picture` returns it, and the EXIF orientation that was applied."""

    pixels: np.ndarray
    orientation: int = 1


def read_source_bytes(source: Source) -> bytes:
    """Return the content of a path, bytes or an open file."""
    try:
        if isinstance(source, str | Path):
            return Path(source).read_bytes()
        return source if isinstance(source, bytes) else source.read()
    except OSError as error:
        raise ImageError(f"Cannot read {error.filename}: {error.strerror}.") from error


@contextmanager
def open_image(
    source: Source, name: str = "the image", expected_formats: str = "PNG, JPEG, BMP or TIFF image"
) -> Iterator[Image.Image]:
    """Open an image lazily with Pillow, and check the size in its header.

    Any decoding failure inside the block becomes an ImageError. Its message includes
    `expected_formats`, and the path, or `name` if `source` is not a path.
    """
    name = str(source) if isinstance(source, str | Path) else name
    data = read_source_bytes(source)
    register_heif_opener()
    with translate_decoder_errors(name):
        try:
            image = Image.open(io.BytesIO(data), formats=FORMATS)
        except UnidentifiedImageError:
            if file_type := describe_file_type(data):
                cause = f"it is {file_type}, not a {expected_formats}. Convert it."
            elif _PILLOW_SIGNATURE.match(data):
                raise ValueError("its header is invalid") from None
            else:
                cause = f"it is not a {expected_formats}."
            raise UnsupportedImageError(cause) from None
        with image:
            check_pixel_count(image.width * image.height, name)
            yield image


def is_animation(source: Source, formats: Sequence[str] = ("PNG", "WEBP")) -> bool:
    """Return whether `source` is a valid image in one of `formats` that has several frames."""
    with suppress(ImageError), open_image(source) as image:
        return image.format in formats and getattr(image, "is_animated", False)
    return False


def read_picture(source: Source) -> np.ndarray:
    """Read sRGB pixels from a path, bytes or an open file.

    The colour profile and EXIF orientation are applied, and transparent pixels are composited over
    black. Returns (height, width) or (height, width, 3): uint8, or uint16 for more than 8 bits.
    """
    return decode_image(source).pixels


def decode_image(source: Source) -> DecodedImage:
    """Like `read_picture`, and also return the orientation."""
    name = str(source) if isinstance(source, str | Path) else "the image"
    data = read_source_bytes(source)
    orientation = 1
    with translate_decoder_errors(name):
        if data.startswith(TIFF_SIGNATURES):
            from phasecast.io import tiff, tiff_colours  # Lazy, since tifffile is slow to import.

            with tiff.open_tiff_planes(data, name) as planes:
                pixels = tiff_colours.decode_tiff_picture(planes[0], data, name)
                orientation = tiff_colours.get_tiff_orientation(planes[0])
        elif data.startswith(EXR_SIGNATURE):
            pixels = decode_exr_picture(data, name)
        elif PFM_SIGNATURE.match(data):
            pixels = convert_linear_to_srgb(decode_pfm(data, name))
        elif RADIANCE_SIGNATURE.match(data):
            pixels = convert_linear_to_srgb(decode_radiance(data, name))
        elif data.startswith(NPY_SIGNATURE):
            array = decode_npy(data)
            check_pixel_count(math.prod(array.shape[:2]), name)
            pixels = validate_image(array)
        else:
            with open_image(data, name, f"{IMAGE_FORMAT_NAMES} image") as image:
                return DecodedImage(load_pixels(image, data), get_exif_orientation(image, data))
    return DecodedImage(pixels[..., 0] if pixels.shape[2] == 1 else pixels, orientation)


def decode_stored_values(
    data: bytes, name: str, expected_formats: str = "PNG or TIFF image", upright: bool = False
) -> np.ndarray:
    """Decode measured data, such as a depth map or a capture, as (height, width, 1 or 3).

    No colour profile, gamma, value range or alpha is applied. With `upright`, the EXIF orientation
    is. The other arguments are as for `open_image`.
    """
    if data.startswith(TIFF_SIGNATURES):
        from phasecast.io import tiff, tiff_colours

        with translate_decoder_errors(name), tiff.open_tiff_planes(data, name) as planes:
            orientation = tiff_colours.get_tiff_orientation(planes[0]) if upright else 1
            return apply_exif_orientation(tiff_colours.decode_tiff_values(planes[0]), orientation)
    from phasecast.io.png import decode_pixels

    with open_image(data, name, expected_formats) as image:
        if image.format in ("HEIF", "AVIF", "GIF"):  # OpenCV may lack these codecs.
            return load_samples(image, data)[0]
        return decode_pixels(data, upright)
