"""Simulation of a bucket (single-pixel) detector."""

import numpy as np

from phasecast.errors import GhostError
from phasecast.ghost.constants import MAX_DETECTORS, MAX_SAMPLES
from phasecast.ghost.masks.timing_marks import add_timing_marks
from phasecast.ghost.masks.validation import expand_patterns, validate_mask
from phasecast.ghost.readers.objects import read_objects
from phasecast.io.images import Source


def simulate_signals(
    objects: np.ndarray, mask: np.ndarray, noise: float = 0.01, seed: int = 0
) -> np.ndarray:
    """Simulate (objects, measurements) signals from (objects, rows, columns) transmissions.

    Sample m is the sum of the object times pattern m, which for a sliding mask is the window that
    starts at column m. `noise` is the standard deviation as a fraction of the object's mean signal.
    An object with a multiple of the mask's rows uses that many detectors, and gives (objects,
    detectors, measurements).
    """
    patterns = expand_patterns(validate_mask(mask))
    strips = _split_into_strips(objects, patterns.shape[1:])
    noiseless = strips.reshape(*strips.shape[:2], -1) @ patterns.reshape(len(patterns), -1).T
    noise_std = _compute_noise_std(noiseless, noise)
    signals = noiseless + noise_std * np.random.default_rng(seed).normal(size=noiseless.shape)
    return signals[:, 0] if signals.shape[1] == 1 else signals


def simulate_trace(
    objects: np.ndarray,
    mask: np.ndarray,
    samples_per_column: float,
    *,
    backward: bool = False,
    marks: bool = True,
    noise: float = 0.01,
    gain: float = 1,
    offset: float = 0,
    seed: int = 0,
) -> np.ndarray:
    """Simulate a raw trace, (samples, detectors), as the objects pass the mask one at a time.

    `objects` is (objects, rows, columns). Each transit has idle time before and after it.
    """
    mask = validate_mask(mask)
    rng = np.random.default_rng(seed)
    if mask.ndim != 2:
        raise GhostError("A raw trace requires a sliding mask, not a pattern set.")
    size = len(mask)
    printed_mask = add_timing_marks(mask) if marks else mask
    strips = _split_into_strips(objects, (size, size))
    if not 0 < samples_per_column * (printed_mask.shape[1] + 3 * size) * len(strips) < MAX_SAMPLES:
        raise GhostError(
            f"samples_per_column must be greater than 0 and give at most {MAX_SAMPLES:,} samples "
            f"in total, not {samples_per_column}."
        )
    patterns = expand_patterns(np.pad(printed_mask, ((0, 0), (size, size))))
    segments = []
    noise_stds = _compute_noise_std(
        simulate_signals(objects, mask, 0).reshape(len(strips), -1), noise
    )
    for strip, noise_std in zip(strips, noise_stds, strict=True):
        # The overlap of square pixels varies linearly between two columns.
        knots = np.tensordot(strip, patterns, ((1, 2), (1, 2)))
        if backward:
            knots = knots[:, ::-1]
        idle_lengths = rng.uniform(1, 2, 2) * 12 * size
        times = np.arange(-idle_lengths[0], idle_lengths[1] + samples_per_column * knots.shape[1])
        noiseless = [
            np.interp(times / samples_per_column, np.arange(len(row)), row) for row in knots
        ]
        segments.append(
            np.transpose(noiseless) + noise_std * rng.normal(size=(len(times), len(knots)))
        )
    return offset + gain * np.concatenate(segments)


def simulate_from_source(
    mask: np.ndarray,
    source: Source | None,
    object_count: int,
    binary: bool,
    detector_count: int,
    noise: float,
    seed: int,
    samples_per_column: float | None,
    backward: bool,
    marks: bool,
) -> np.ndarray:
    """Simulate the objects in `source`: their signals, or with `samples_per_column` a raw trace."""
    rows, columns = mask.shape[1:] if mask.ndim == 3 else (len(mask),) * 2
    objects = read_objects(source, (detector_count * rows, columns), object_count, binary)
    if samples_per_column is None:
        return simulate_signals(objects, mask, noise, seed)
    return simulate_trace(
        objects, mask, samples_per_column, backward=backward, marks=marks, noise=noise, seed=seed
    )


def validate_noise(noise: float) -> None:
    """Raise GhostError unless `noise` is from 0 to 10."""
    if not 0 <= noise <= 10:
        raise GhostError(
            f"noise must be a fraction of the mean signal from 0 to 10, such as 0.01, not {noise}."
        )


def _compute_noise_std(noiseless: np.ndarray, noise: float) -> np.ndarray:
    validate_noise(noise)
    return noise * abs(noiseless).mean(tuple(range(1, noiseless.ndim)), keepdims=True)


def _split_into_strips(objects: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Split each object into one strip per detector: (objects, detectors, rows, columns)."""
    objects = np.asarray(objects, np.float32)
    if objects.ndim == 2:
        objects = objects[None]
    detector_count, remainder = divmod(objects.shape[1], shape[0]) if objects.ndim == 3 else (0, 0)
    if (
        not objects.size
        or not 1 <= detector_count <= MAX_DETECTORS
        or remainder
        or objects.shape[2] != shape[1]
    ):
        raise GhostError(
            f"The objects have shape {objects.shape[1:]}, but the mask takes {tuple(shape)}, or up "
            f"to {MAX_DETECTORS} times as many rows."
        )
    return objects.reshape(len(objects), detector_count, *shape)
