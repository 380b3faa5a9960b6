"""Validation of masks and pattern sets, and their expansion to illumination patterns."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import ArrayLike

from phasecast.errors import GhostError
from phasecast.ghost.constants import MAX_ENTRIES
from phasecast.networks.ghost_decoders.limits import MAX_MASK_SIZE


def validate_mask(values: ArrayLike) -> np.ndarray:
    """Validate a sliding mask or a pattern set, and scale uint8 values of 0 to 255 to 0 to 1.

    A sliding mask is returned as uint8. A pattern set is otherwise unchanged.
    """
    mask = np.asarray(values)
    if mask.dtype.kind not in "buif" or mask.ndim not in (2, 3) or not mask.size:
        raise GhostError(
            "A mask must be a numeric array of shape (P, M + P - 1), and a pattern set of shape "
            f"(M, rows, columns); received {mask.dtype} of shape {mask.shape}."
        )
    if mask.ndim == 2:
        measurement_count = mask.shape[1] - len(mask) + 1
        image_shape = (len(mask), len(mask))
    else:
        measurement_count = len(mask)
        image_shape = mask.shape[1:]
    if (
        not 2 <= min(image_shape) <= max(image_shape) <= MAX_MASK_SIZE
        or not 2 <= measurement_count <= 2 * MAX_MASK_SIZE**2
    ):
        raise GhostError(
            f"A mask of shape {mask.shape} gives {measurement_count} measurements of "
            f"{image_shape[0]} x {image_shape[1]} pixels. It must give 2 to {2 * MAX_MASK_SIZE**2} "
            f"measurements, of 2 to {MAX_MASK_SIZE} pixels a side. A mask is (P, M + P - 1), and a "
            "pattern set is (M, rows, columns)."
        )
    if measurement_count * image_shape[0] * image_shape[1] > MAX_ENTRIES:
        raise GhostError(
            f"{measurement_count} patterns of {image_shape[0]} x {image_shape[1]} exceed the "
            f"limit of {MAX_ENTRIES:,} pixels in total. Use fewer patterns."
        )
    if mask.dtype == np.uint8 and mask.max() == 255:
        mask = mask / np.float32(255)
    if mask.ndim == 2 and not np.isin(mask, (0, 1)).all():
        raise GhostError(
            "A sliding mask must contain only 0 and 1. Give other patterns as (M, rows, columns)."
        )
    if (
        not 1e-6 < abs(mask.astype(np.float32, copy=False)).max() < 1e6
        or (mask == mask.flat[0]).all()
    ):
        raise GhostError(
            "The patterns are constant, contain NaN, or have a peak outside 1e-6 to 1e6."
        )
    return mask.astype(np.uint8) if mask.ndim == 2 else mask


def expand_patterns(mask: np.ndarray) -> np.ndarray:
    """Expand a mask or a pattern set to float32 patterns, (measurements, rows, columns)."""
    if mask.ndim == 2:
        mask = sliding_window_view(mask, len(mask), axis=1).transpose(1, 0, 2)
    return np.ascontiguousarray(mask, np.float32)
