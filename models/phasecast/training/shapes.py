"""Synthetic RGB-D scenes, after MIT-CGH-4K: textured shapes with uniformly distributed depths."""

from collections.abc import Sequence

import cv2
import numpy as np

from phasecast.datasets.sampling import sample_crop
from phasecast.datasets.synthetic_images import draw_synthetic_image


def random_scene(
    rng: np.random.Generator, height: int, width: int, photographs: Sequence[np.ndarray] = ()
) -> tuple[np.ndarray, np.ndarray]:
    """Generate a (height, width, 3) uint8 image and its (height, width) float32 nearness.

    Most textures are cropped from `photographs`. A shape's depth is independent of what it covers,
    so it is either an occluder or a window.
    """
    # The canvas is larger than the frame, so that shapes cross the frame's edge.
    canvas_height, canvas_width = int(1.3 * height) + 2, int(1.3 * width) + 2
    image = _sample_texture(rng, canvas_height, canvas_width, photographs)
    nearness = _sample_depth_surface(rng, canvas_height, canvas_width)
    for _ in range(rng.integers(3, 16 + height * width // 4000)):
        rows, columns = (int(side * np.exp(rng.uniform(-1.6, 0))) + 2 for side in (height, width))
        top, left = rng.integers(canvas_height - rows + 1), rng.integers(canvas_width - columns + 1)
        box = np.s_[top : top + rows, left : left + columns]
        coverage = _sample_coverage(rng, rows, columns)
        texture = _sample_texture(rng, rows, columns, photographs)
        image[box] += coverage[..., None] * (texture - image[box])
        nearness[box] = np.where(
            coverage > 0.5, _sample_depth_surface(rng, rows, columns), nearness[box]
        )
    frame = np.s_[(canvas_height - height) // 2 :, (canvas_width - width) // 2 :]
    image, nearness = (planes[frame][:height, :width] for planes in (image, nearness))
    return np.rint(image.clip(0, 255)).astype(np.uint8), nearness.astype(np.float32)


def _sample_depth_surface(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Sample a tilted, curved surface, reflected at 0 and 1 so that depth stays uniform."""
    y, x = np.ogrid[-1 : 1 : rows * 1j, -1 : 1 : columns * 1j]
    slope_y, slope_x, curvature = rng.normal(0, 0.08, 3)
    return abs(
        (rng.uniform(0, 2) + slope_y * y + slope_x * x + curvature * (x * x + y * y)) % 2 - 1
    )


def _sample_coverage(rng: np.random.Generator, rows: int, columns: int) -> np.ndarray:
    """Sample the fraction of each pixel that a disc, a ring, a polyline or a polygon covers."""
    mask = np.zeros((rows, columns), np.uint8)
    kind = rng.random()
    corners = rng.integers((columns, rows), size=(rng.integers(3, 8), 2)).astype(np.int32)
    if kind < 0.4:
        centre = (columns // 2, rows // 2)
        radii = (int(0.45 * columns), int(0.45 * rows))
        thickness = -1 if kind < 0.32 else int(rng.integers(2, 9))
        cv2.ellipse(mask, centre, radii, rng.uniform(-20, 20), 0, 360, 255, thickness, cv2.LINE_AA)
    elif kind < 0.55:
        cv2.polylines(mask, [corners[:3]], False, 255, int(rng.integers(2, 9)), cv2.LINE_AA)
    else:
        cv2.fillPoly(mask, [cv2.convexHull(corners) if kind < 0.9 else corners], 255, cv2.LINE_AA)
    return mask / np.float32(255)


def _sample_texture(
    rng: np.random.Generator, rows: int, columns: int, images: Sequence[np.ndarray]
) -> np.ndarray:
    """Sample a (rows, columns, 3) float32 texture with values from 0 to 255."""
    kind = rng.random()
    colours = rng.uniform(-40, 295, (2, 3)).clip(0, 255).astype(np.float32)
    if images and kind < 0.75:
        crop = sample_crop(rng, images[int(rng.integers(len(images)))], rows, columns, 1.4)
        tint = rng.uniform(0.3, 1.3, 3) if rng.random() < 0.4 else np.ones(3)
        return (crop * tint.astype(np.float32)).clip(0, 255)
    if kind > 0.93:  # flat, and often black: the hardest case in front of a bright background
        blend = np.zeros((rows, columns))
        colours = colours * rng.integers(2)
    elif kind > 0.85 and min(rows, columns) > 16:
        blend = draw_synthetic_image(rng, rows, columns) / 255
    else:
        blend = 0.5 + 0.25 * sample_fractal_noise(rng, rows, columns, rng.uniform(1, 2))
    return (colours[0] + blend.clip(0, 1)[..., None] * (colours[1] - colours[0])).astype(np.float32)


def sample_fractal_noise(
    rng: np.random.Generator, rows: int, columns: int, exponent: float
) -> np.ndarray:
    """Sample unit-variance noise whose amplitude spectrum is frequency ** -`exponent`."""
    frequency = np.hypot(np.fft.fftfreq(rows)[:, None], np.fft.rfftfreq(columns)) + 5e-3
    spectrum = np.fft.rfft2(rng.normal(size=(rows, columns))) / frequency**exponent
    noise = np.fft.irfft2(spectrum, (rows, columns))
    return (noise - noise.mean()) / noise.std()
