"""Training and test images for a lens: the user's, or synthetic ones."""

from collections.abc import Sequence
from functools import cache

import cv2
import numpy as np

from phasecast.datasets.sampling import sample_crop
from phasecast.errors import LensError
from phasecast.scenes import srgb
from phasecast.training.shapes import sample_fractal_noise

_SIDE_PX = 384
_SYNTHETIC_IMAGE_COUNT = 40
_HOLD_OUT_INTERVAL = 5

Images = Sequence[np.ndarray]


def check_image_count(count: int) -> None:
    """Reject a single image. A `count` of zero selects the synthetic images."""
    if count == 1:
        raise LensError("pictures needs at least two images, not 1: some are held out for testing.")


def split_images(images: Images) -> tuple[Images, Images]:
    """Return the training images, and every fifth image as the test set."""
    check_image_count(len(images))
    images = images or [_draw_dead_leaves(seed) for seed in range(_SYNTHETIC_IMAGE_COUNT)]
    training_images = [image for index, image in enumerate(images) if index % _HOLD_OUT_INTERVAL]
    return training_images, images[::_HOLD_OUT_INTERVAL]


def sample_linear_crop(rng: np.random.Generator, images: Images, side: int) -> np.ndarray:
    """Sample a crop of one of `images` as linear intensity, (3, side, side)."""
    crop = sample_crop(rng, images[int(rng.integers(len(images)))], side, side, 0.5)
    return _get_linear_table()[crop.transpose(2, 0, 1)]


def sample_regions(rng: np.random.Generator, side: int, count: int, size_px: float) -> np.ndarray:
    """Sample a (side, side) map of `count` region labels, in blobs about `size_px` across."""
    cells = max(round(side / size_px), 2) + 1
    grids = rng.standard_normal((count, cells, cells), np.float32)
    return np.argmax([cv2.resize(g, (side, side), interpolation=cv2.INTER_CUBIC) for g in grids], 0)


@cache
def _get_linear_table() -> np.ndarray:
    return srgb.make_amplitude_table(256) ** 2


@cache
def _draw_dead_leaves(seed: int) -> np.ndarray:
    """Draw a dead-leaves image: occluding shapes of all sizes, with near-natural statistics."""
    rng = np.random.default_rng(seed)
    side = 2 * _SIDE_PX
    image = np.full((side, side, 3), 128, np.uint8)
    tint = rng.normal(0, 15, 3)
    min_radius = rng.uniform(3, 10)
    count = 2500
    for radius in min_radius * rng.uniform(1e-3, 1, count) ** -0.6:
        colour = (rng.uniform(30, 235) + tint + rng.normal(0, 16, 3)).tolist()
        centre = rng.uniform(0, side, 2)
        if rng.random() < 0.5:
            axes = radius * rng.uniform(0.8, 2.4, 2)
            cv2.ellipse(image, (centre.tolist(), axes.tolist(), rng.uniform(0, 180)), colour, -1)
        else:
            cv2.fillPoly(
                image, [(centre + radius * rng.normal(size=(4, 2))).astype(np.int32)], colour
            )
    downscaled = cv2.resize(image, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_AREA)
    shading = 1 + 0.08 * sample_fractal_noise(rng, _SIDE_PX, _SIDE_PX, 1.1)[..., None]
    return (downscaled * shading).clip(0, 255).astype(np.uint8)
