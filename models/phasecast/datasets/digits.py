"""Digit images for training, either synthesised or taken from the user's images."""

from collections.abc import Sequence

import cv2
import numpy as np

from phasecast.scenes import srgb
from phasecast.scenes.resize import fit_image

_SYNTHETIC_FRACTION = 0.25


def sample_digit(
    rng: np.random.Generator, images: Sequence[np.ndarray], shape: tuple[int, int]
) -> np.ndarray:
    """Return the amplitude of a bright digit on black, resized to `shape` like any input image."""
    if images and rng.random() > _SYNTHETIC_FRACTION:
        digit = np.ascontiguousarray(images[int(rng.integers(len(images)))][..., 1])
    else:
        digit = draw_digit(rng)
    return srgb.make_amplitude_table(256)[fit_image(digit, shape)[..., 0]]


def draw_digit(rng: np.random.Generator) -> np.ndarray:
    """Draw a randomly warped and blurred digit as a (128, 128) uint8 image."""
    digit = np.zeros((128, 128), np.uint8)
    text = str(rng.integers(10))
    font = int(rng.choice([0, 2, 3, 6]))
    thickness = int(rng.integers(5, 15))
    (width, height), _ = cv2.getTextSize(text, font, 3.6, thickness)
    cv2.putText(digit, text, (64 - width // 2, 64 + height // 2), font, 3.6, 255, thickness)
    warp = np.eye(2) + rng.normal(0, 0.12, (2, 2))
    shift = 64 - warp @ (64, 64) + rng.normal(0, 4, 2)
    warped = cv2.warpAffine(digit, np.column_stack([warp, shift]), (128, 128))
    return cv2.GaussianBlur(warped, (0, 0), rng.uniform(0.4, 2.5))
