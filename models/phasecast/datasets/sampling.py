"""Training targets, cropped from images or synthesised."""

from collections.abc import Sequence

import cv2
import numpy as np

from phasecast.datasets.synthetic_images import draw_interface_image, draw_synthetic_image
from phasecast.scenes import srgb

_SYNTHETIC_FRACTION = 0.15
_INTERFACE_FRACTION = 0.15


def sample_target(
    rng: np.random.Generator, images: Sequence[np.ndarray], height: int, width: int
) -> np.ndarray:
    """Sample one colour's amplitude, (height, width), from RGB uint8 `images`."""
    if not images or rng.random() < _SYNTHETIC_FRACTION:
        return srgb.make_amplitude_table(256)[draw_synthetic_image(rng, height, width)]
    weights = np.sqrt([image.size for image in images])
    plane = images[rng.choice(len(weights), p=weights / weights.sum())][..., rng.integers(3)]
    amplitude = srgb.make_amplitude_table(256)[sample_crop(rng, plane, height, width, 0.9)]
    style = rng.random()
    if style < 0.15:  # the weak channel of a saturated colour
        black_level = np.quantile(amplitude[::4, ::4], rng.uniform(0.05, 0.9))
        amplitude = ((amplitude - black_level) / (1.01 - black_level)).clip(0)
    elif style < 0.4:
        amplitude = (amplitude * rng.uniform(1, 1.5)).clip(max=1)
    if rng.random() < 0.08:  # the letterbox bars of an image with another aspect ratio
        view = amplitude.T if rng.random() < 0.7 else amplitude
        bar = 1 + int(len(view) * rng.uniform(0, 0.3))
        view[:bar] = view[-bar:] = 0
    return amplitude.astype(np.float32)


def sample_display_target(
    rng: np.random.Generator, images: Sequence[np.ndarray], height: int, width: int
) -> np.ndarray:
    """Sample as `sample_target` does, or sometimes an interface on black."""
    if rng.random() < _INTERFACE_FRACTION:
        return srgb.make_amplitude_table(256)[draw_interface_image(rng, height, width)]
    return sample_target(rng, images, height, width)


def sample_frame_pair(rng: np.random.Generator, amplitude: np.ndarray) -> list[np.ndarray]:
    """Return two consecutive frames, in which a uniform object moves over `amplitude`."""
    frames = [amplitude.copy(), amplitude.copy()]
    turn_count = int(rng.integers(4))
    level = rng.choice([0, rng.random()])
    width = np.rot90(amplitude, turn_count).shape[1]
    edge = int(width * rng.uniform(0.5, 1))
    for frame, shift in zip(frames, (0, int(rng.integers(1, 6))), strict=True):
        np.rot90(frame, turn_count)[:, edge - shift :] = level
    return frames


def sample_crop(
    rng: np.random.Generator, image: np.ndarray, height: int, width: int, max_log_zoom: float
) -> np.ndarray:
    """Crop `image` with a random rotation, flip and scale, padding by reflection if too small."""
    image = np.rot90(image, int(rng.integers(4)))[:: rng.choice([-1, 1])]
    zoom = np.exp(rng.uniform(0, max_log_zoom))
    rows, columns = int(height * zoom), int(width * zoom)
    top = rng.integers(max(image.shape[0] - rows, 0) + 1)
    left = rng.integers(max(image.shape[1] - columns, 0) + 1)
    crop = image[top : top + rows, left : left + columns]
    padding = (0, rows - crop.shape[0]), (0, columns - crop.shape[1]), (0, 0)
    crop = np.pad(crop, padding[: crop.ndim], "symmetric")
    return cv2.resize(crop, (width, height), interpolation=cv2.INTER_AREA)
