"""Registration of the image on the camera's sensor, under any rotation, mirroring or zoom."""

from collections.abc import Mapping

import cv2
import numpy as np

_GRID_POINTS = 56  # along the image's shorter side
_MIN_INLIER_FRACTION = 0.3


def estimate_homography(
    expected: Mapping[int, np.ndarray], thumbnails: Mapping[int, np.ndarray], binning: int
) -> np.ndarray | None:
    """Estimate the homography from sensor pixels to image pixels, as (x, y). None on failure.

    `expected` has the image's intensity for some smooth frames, and `thumbnails` their captures,
    reduced by `binning`. Each image point varies across frames with its own signature, whatever
    the beam's profile, so it is matched to the sensor pixel with the most similar signature.
    """
    if len(common_indices := sorted(expected.keys() & thumbnails.keys())) < 6:
        return None
    image_shape = expected[common_indices[0]].shape
    thumbnail_shape = thumbnails[common_indices[0]].shape
    step = max(min(image_shape) // _GRID_POINTS, 1)
    ys, xs = np.mgrid[step // 2 : image_shape[0] : step, step // 2 : image_shape[1] : step].reshape(
        2, -1
    )
    point_signatures, _ = _compute_signatures(
        np.stack([expected[index][ys, xs] for index in common_indices])
    )
    pixel_signatures, strength = _compute_signatures(
        np.stack([thumbnails[index].ravel() for index in common_indices])
    )
    active_pixels = np.flatnonzero(strength > 0.1 * np.quantile(strength, 0.995))
    if len(active_pixels) < 64:
        return None
    pixel_signatures = pixel_signatures[:, active_pixels]
    matches = np.concatenate(
        [(chunk @ pixel_signatures).argmax(1) for chunk in np.array_split(point_signatures.T, 16)]
    )
    sensor_points = (
        np.stack(np.unravel_index(active_pixels[matches], thumbnail_shape)[::-1], 1) + 0.5
    ) * binning - 0.5
    # Wavefront error displaces each point independently, so the tolerance is wide.
    homography, inliers = cv2.findHomography(
        sensor_points, np.stack([xs, ys], 1).astype(float), cv2.RANSAC, min(image_shape) / 25
    )
    return homography if homography is not None and inliers.mean() > _MIN_INLIER_FRACTION else None


def _compute_signatures(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each column of (frames, points) as a unit vector, and the norm of its variation."""
    values = values - values.mean(0)
    strength = np.linalg.norm(values, axis=0)
    signatures = values / (strength + 1e-9)
    # A component common to all points, such as a change of exposure, distinguishes none of them.
    common = np.average(signatures, 1, strength**2 + 1e-18)
    signatures -= np.outer(common, common @ signatures) / (common @ common + 1e-9)
    return signatures / (np.linalg.norm(signatures, axis=0) + 1e-9), strength
