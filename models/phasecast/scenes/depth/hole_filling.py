"""Filling of the pixels that have no depth value."""

import numpy as np


def fill_holes(nearness: np.ndarray) -> np.ndarray:
    """Replace each NaN in `nearness`, (height, width), with the farther of its valid neighbours.

    The neighbours are those to the left and right, or else those above and below. The farther one
    is used because most holes are background in the shadow of a near object.
    """
    for _ in range(2):
        if np.isnan(nearness).any():
            nearness = np.fmin(_fill_forward(nearness), _fill_forward(nearness[:, ::-1])[:, ::-1])
        nearness = nearness.T
    return nearness


def _fill_forward(rows: np.ndarray) -> np.ndarray:
    """Replace each NaN with the last valid value to its left."""
    indices = np.where(np.isnan(rows), 0, np.arange(rows.shape[1], dtype=np.int32))
    return np.take_along_axis(rows, np.maximum.accumulate(indices, axis=1), axis=1)
