"""Resizing of images to the region of interest."""

import numpy as np
from numpy.typing import ArrayLike

from phasecast.io.pixel_formats import validate_image


def compute_letterbox(
    size: tuple[int, int], shape: tuple[int, int]
) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the (top, left) and (rows, columns) of an image of `size` when fitted to `shape`."""
    scale = min(shape[0] / size[0], shape[1] / size[1])
    rows, columns = (max(round(side * scale), 1) for side in size)
    return ((shape[0] - rows) // 2, (shape[1] - columns) // 2), (rows, columns)


def fit_image(image: ArrayLike, shape: tuple[int, int]) -> np.ndarray:
    """Letterbox `image`: scale it to fit in `shape`, and centre it on black.

    Returns uint8 or uint16, (*shape, 1) or (*shape, 3).
    """
    pixels = validate_image(np.asarray(image))
    height, width, channels = pixels.shape
    if (height, width) == shape:
        return pixels
    (top, left), (rows, columns) = compute_letterbox((height, width), shape)
    if (rows, columns) != (height, width):
        import cv2  # Lazy, so that arrays of the right size need only torch and numpy.

        kernel = cv2.INTER_AREA if rows * columns < height * width else cv2.INTER_CUBIC
        pixels = np.atleast_3d(cv2.resize(pixels, (columns, rows), interpolation=kernel))
    fitted = np.zeros((*shape, channels), pixels.dtype)
    fitted[top : top + rows, left : left + columns] = pixels
    return fitted
