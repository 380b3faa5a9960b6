"""Objects for ghost imaging, and a reference detector that is independent of the library."""

import cv2
import numpy as np
from scipy.signal import correlate2d

from phasecast.ghost.readers.objects import read_objects

DIGITS = read_objects(None, (32, 32), 40)  # From fonts; the bundled weights used only MNIST.
BLOCKS = np.zeros((32, 32), np.float32)
BLOCKS[2:10, 2:30] = 1
BLOCKS[19:30, 2:9] = 1
BLOCKS[21:29, 20:30] = 1


def draw_shapes(count):
    """Return (count, 32, 32) binary ellipses, rectangles, triangles and pairs of discs."""
    rng = np.random.default_rng(0)
    shapes = np.zeros((count, 32, 32), np.uint8)
    for index, shape in enumerate(shapes):
        box = rng.uniform(12, 20, 2).tolist(), rng.uniform(6, 17, 2).tolist(), rng.uniform(0, 180)
        corners = cv2.boxPoints(box).round().astype(int)
        if index % 4 == 0:
            cv2.ellipse(shape, box, 1, -1)
        elif index % 4 == 3:
            for corner in corners[::2]:
                cv2.circle(shape, corner.tolist(), 4, 1, -1)
        else:
            cv2.fillPoly(shape, [corners[: 2 + index % 4]], 1)
    return shapes.astype(np.float32)


def simulate_reference_signals(objects, mask, noise=0.01):
    """Return detector signals, (objects, measurements), with `noise` relative to their mean."""
    clean = np.array([correlate2d(mask.astype(float), image, "valid")[0] for image in objects])
    unit_noise = np.random.default_rng(0).normal(size=clean.shape)
    return clean + noise * clean.mean(1)[:, None] * unit_noise


def simulate_reference_trace(image, track, samples_per_column, idle_samples=200, seed=0):
    """Return the trace, in volts, of a forward transit of `image` along all of `track`.

    The image's frame reaches the track at sample `idle_samples`.
    """
    column_signals = correlate2d(np.pad(track.astype(float), ((0, 0), (32, 32))), image, "valid")[0]
    times = np.arange(2 * idle_samples + samples_per_column * len(column_signals)) - idle_samples
    intensity = np.interp(
        times / samples_per_column, np.arange(len(column_signals)), column_signals
    )
    intensity += 0.005 * image.sum() * np.random.default_rng(seed).normal(size=len(intensity))
    return 0.3 + 0.004 * intensity


def measure_pixel_error_percent(images, objects, shifts=(0,)):
    """Return the percentage of wrong binarised pixels, at the best of the horizontal `shifts`.

    A raw trace does not determine the object's position within its frame.
    """
    error_rates = [
        ((np.roll(images, shift, -1) > 0.5) != (objects > 0.5)).mean((-2, -1)) for shift in shifts
    ]
    return 100 * np.min(error_rates, 0).mean()
