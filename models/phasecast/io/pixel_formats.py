"""Conversions between pixel formats: float, 16-bit and 8-bit samples, alpha and channel order."""

import numpy as np
from numpy.typing import ArrayLike

from phasecast.errors import ImageError

CHANNEL_ORDERS = ("RGB", "BGR", "RGBA", "BGRA", "RGBX", "BGRX")


def convert_floats_to_uint16(pixels: np.ndarray) -> np.ndarray:
    """Convert `pixels` from 0 to 1 to uint16, tolerating a rounding error of 1e-3 at either end."""
    if np.isnan(pixels).any():
        raise ImageError("The image contains NaN. Replace it with a value from 0 to 1.")
    if pixels.min() < -1e-3 or pixels.max() > 1 + 1e-3:
        raise ImageError(
            f"A float image must range from 0 to 1, not from {pixels.min():g} to "
            f"{pixels.max():g}. Scale it, or use 8 or 16 bits."
        )
    return np.rint(pixels.clip(0, 1).astype(np.float32) * 65535).astype(np.uint16)


def convert_to_uint8(pixels: np.ndarray) -> np.ndarray:
    """Convert uint8 or uint16 `pixels` to uint8, keeping the most significant byte."""
    return (pixels >> 8 * (pixels.itemsize - 1)).astype(np.uint8)


def convert_to_levels(pixels: np.ndarray) -> np.ndarray:
    """Return uint8 or uint16 `pixels` unchanged, and floats from 0 to 1 or booleans as uint16."""
    if pixels.dtype.kind in "fb":
        return convert_floats_to_uint16(pixels)
    if pixels.dtype not in (np.uint8, np.uint16):
        raise ImageError(
            f"An image must be uint8, uint16, or float from 0 to 1, not {pixels.dtype}. Convert it."
        )
    return pixels


def validate_image(pixels: np.ndarray) -> np.ndarray:
    """Return `pixels` as uint8 or uint16, (height, width, 1 or 3), or raise ImageError.

    Four channels are RGBA, and are composited over black.
    """
    if (
        pixels.ndim not in (2, 3)
        or pixels.shape[2:] not in ((), (1,), (3,), (4,))
        or not pixels.size
    ):
        raise ImageError(
            "An image must have shape (height, width), (height, width, 3) or (height, width, 4), "
            f"not {pixels.shape}. For a file, use phasecast.read_picture."
        )
    if pixels.shape[2:] == (4,):
        return convert_to_rgb(pixels, "RGBA")
    return np.atleast_3d(convert_to_levels(pixels))


def convert_wide_integers(pixels: np.ndarray) -> np.ndarray:
    """Convert integer `pixels` of any type to uint16, without scaling them."""
    if pixels.min() < 0 or pixels.max() > 65535:
        raise ImageError(
            f"The image's values range from {pixels.min()} to {pixels.max()}, outside 0 to 65535. "
            "Save it with 8 or 16 bits."
        )
    return pixels.astype(np.uint16, copy=False)


def convert_to_rgb(pixels: ArrayLike, channel_order: str) -> np.ndarray:
    """Convert (height, width, 3 or 4) `pixels` to uint8 or uint16 RGB, (height, width, 3).

    `channel_order` is RGB, BGR, RGBA, BGRA, RGBX or BGRX. A is straight alpha, which is composited
    over black. X is ignored: use it for padding, and for premultiplied alpha.
    """
    import cv2  # Lazy, so that RGB arrays need only torch and numpy.

    if not isinstance(channel_order, str) or channel_order.upper() not in CHANNEL_ORDERS:
        raise ImageError(
            f"channel_order must be one of {', '.join(CHANNEL_ORDERS)}, not "
            f"{str(channel_order)[:40]!r}."
        )
    channel_order = channel_order.upper()
    pixels = np.asarray(pixels)
    if pixels.shape[2:] != (len(channel_order),) or not pixels.size:
        raise ImageError(
            f"An image with channel_order {channel_order} must have shape (height, width, "
            f"{len(channel_order)}), not {pixels.shape}."
        )
    pixels = convert_to_levels(pixels)
    # OpenCV copies channels ten times as fast as numpy. These codes also accept three channels.
    colours = cv2.cvtColor(
        pixels, cv2.COLOR_BGRA2RGB if channel_order.startswith("B") else cv2.COLOR_RGBA2RGB
    )
    if channel_order.endswith("A"):
        return multiply_levels(colours, cv2.extractChannel(pixels, 3))
    return colours


def multiply_levels(colours: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Composite `colours`, (height, width, 1 or 3), over black. `alpha` has the same dtype."""
    full_scale = np.iinfo(colours.dtype).max
    if alpha.min() == full_scale:
        return colours
    import cv2

    factors = cv2.merge([np.ascontiguousarray(alpha)] * colours.shape[2])
    return cv2.multiply(colours, factors, scale=1 / full_scale).reshape(colours.shape)


def apply_exif_orientation(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Rotate or mirror `pixels`, (height, width, ...), as the EXIF `orientation` specifies."""
    if orientation in (5, 6, 7, 8):
        pixels = pixels.swapaxes(0, 1)
    row_step = -1 if orientation in (3, 4, 7, 8) else 1
    column_step = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::row_step, ::column_step])
