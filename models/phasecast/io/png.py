"""Lossless PNG encoding and decoding through OpenCV, since Pillow has no 16-bit colour."""

import zlib

import cv2
import numpy as np

_HEADER_BYTES = 33


def encode_png(planes: np.ndarray) -> bytes:
    """Encode uint8 or uint16 `planes`, (1 or 3, height, width), as a grey or RGB PNG."""
    return cv2.imencode(".png", cv2.merge(list(planes[::-1])))[1].tobytes()


def encode_image_png(pixels: np.ndarray) -> bytes:
    """Encode uint8 or uint16 `pixels`, (height, width) or (height, width, 3), as a PNG."""
    return encode_png(np.atleast_3d(pixels).transpose(2, 0, 1))


def encode_jpeg(pixels: np.ndarray) -> bytes:
    """Encode grey or RGB uint8 `pixels` as a JPEG, for a preview."""
    bgr_pixels = np.atleast_3d(pixels)[..., ::-1]
    return cv2.imencode(".jpg", bgr_pixels, [cv2.IMWRITE_JPEG_QUALITY, 92])[1].tobytes()


def insert_text_chunk(png: bytes, key: str, text: str) -> bytes:
    """Insert a tEXt chunk after the header of `png`."""
    data = f"{key}\0{text}".encode("latin-1", "replace")
    body = b"tEXt" + data
    chunk = len(data).to_bytes(4) + body + zlib.crc32(body).to_bytes(4)
    return png[:_HEADER_BYTES] + chunk + png[_HEADER_BYTES:]


def decode_pixels(data: bytes, upright: bool) -> np.ndarray:
    """Decode an image file at its full bit depth, as (height, width, 1 or 3) without alpha.

    With `upright`, its EXIF orientation is applied.
    """
    flags = cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR
    if not upright:
        flags |= cv2.IMREAD_IGNORE_ORIENTATION
    pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
    if pixels is None:
        raise ValueError("its pixels cannot be decoded")
    return np.atleast_3d(pixels)[..., ::-1]


def decode_planes(data: bytes) -> np.ndarray:
    """Decode a valid image file as (1 or 3, height, width) planes, without alpha."""
    return np.ascontiguousarray(decode_pixels(data, upright=False).transpose(2, 0, 1))
