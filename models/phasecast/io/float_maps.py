"""Decoding of PFM and Radiance HDR files, as float32 of shape (height, width, 1 or 3)."""

import re

import imagecodecs
import numpy as np

from phasecast.io.image_errors import UnsupportedImageError, check_pixel_count

PFM_SIGNATURE = re.compile(rb"P([fF])\s+(\d+)\s+(\d+)\s")
RADIANCE_SIGNATURE = re.compile(rb"#\?(RADIANCE|RGBE)")
_PFM_HEADER = re.compile(PFM_SIGNATURE.pattern + rb"\s*(\S+)(?:[ \t]*\r?\n|\s)")
_RADIANCE_SIZE = re.compile(rb"\n\n-Y (\d+) \+X (\d+)\n")
_MAX_HEADER_BYTES = 2**14


def decode_pfm(data: bytes, name: str) -> np.ndarray:
    """Return the stored values. The header's scale gives the byte order, and is not applied."""
    header = _PFM_HEADER.match(data, endpos=_MAX_HEADER_BYTES)
    if not header:
        raise ValueError("its PFM header has no scale")
    shape = int(header[3]), int(header[2]), 3 if header[1] == b"F" else 1
    check_pixel_count(shape[0] * shape[1], name)
    if not all(shape):
        raise ValueError("it has no pixels")
    dtype = "<f4" if float(header[4]) < 0 else ">f4"
    values = np.frombuffer(data, dtype, shape[0] * shape[1] * shape[2], header.end())
    return values.reshape(shape)[::-1].astype(np.float32)


def decode_radiance(data: bytes, name: str) -> np.ndarray:
    """Return the linear RGB values of a Radiance HDR file."""
    size = _RADIANCE_SIZE.search(data, endpos=_MAX_HEADER_BYTES)
    if not size or b"32-bit_rle_xyze" in data[: size.start()]:
        raise UnsupportedImageError(
            "it is a Radiance HDR image, but not RGB with rows from the top. Save it as EXR."
        )
    height, width = int(size[1]), int(size[2])
    check_pixel_count(height * width, name)
    if not height * width:
        raise ValueError("it has no pixels")
    values = np.empty((height, width, 3), np.float32)
    return imagecodecs.rgbe_decode(data[size.end() :], header=False, rle=True, out=values)
