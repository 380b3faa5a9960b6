"""Rotation of a depth map that was extracted from a photo without the photo's EXIF orientation."""

from dataclasses import replace

import cv2
import numpy as np

from phasecast.io.pixel_formats import apply_exif_orientation
from phasecast.scenes.depth.normalisation import Depth

_THUMBNAIL_PX = 96
_CORRELATION_MARGIN = 0.1  # A wrongly rotated map correlates with the image by less than this.


def match_image_orientation(depth: Depth, image: np.ndarray, orientation: int) -> Depth:
    """Apply the EXIF `orientation` to `depth`, if it then matches `image`, which is upright.

    A map that was estimated from the upright image must not be rotated. The aspect ratio decides,
    or else the correlation of the edges.
    """
    rotated = apply_exif_orientation(depth.nearness, orientation)
    original_error, rotated_error = (
        abs(np.log(plane.shape[0] / plane.shape[1] * image.shape[1] / image.shape[0]))
        for plane in (depth.nearness, rotated)
    )
    if abs(original_error - rotated_error) > 0.05:
        needs_rotation = rotated_error < original_error
    else:
        image_edges = _compute_edge_vector(image)
        original_correlation = image_edges @ _compute_edge_vector(depth.nearness)
        rotated_correlation = image_edges @ _compute_edge_vector(rotated)
        needs_rotation = rotated_correlation > original_correlation + _CORRELATION_MARGIN
    if not needs_rotation:
        return depth
    return replace(depth, nearness=rotated, reading=f"{depth.reading}, turned as the photo is")


def _compute_edge_vector(plane: np.ndarray) -> np.ndarray:
    """Return the high-pass filtered edge strength as a unit vector, or 0 for a constant plane."""
    thumbnail = cv2.resize(plane, (_THUMBNAIL_PX, _THUMBNAIL_PX), interpolation=cv2.INTER_AREA)
    gradients = np.gradient(np.atleast_3d(thumbnail).astype(np.float32), axis=(0, 1))
    strength = np.square(gradients).sum((0, -1)) ** 0.25
    strength = (strength - cv2.GaussianBlur(strength, (0, 0), 3)).ravel()
    return strength / (np.linalg.norm(strength) + 1e-9)
