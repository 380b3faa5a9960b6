"""Detection of the intervals of a raw trace in which an object is behind the mask."""

from typing import NamedTuple

import numpy as np

_LEADING_IDLE_SAMPLES = 8  # A trace must start with this many idle samples.
_GLITCH_FACTOR = 2  # times the sum of the neighbours' range and the mean range
# An active sample exceeds both thresholds.
_THRESHOLD_STDS = 4.5  # in standard deviations of the noise
_THRESHOLD_PEAK_FRACTION = 0.02


class Activity(NamedTuple):
    """A baseline-corrected trace, with its active samples and its noise level."""

    intensity: np.ndarray  # (samples, detectors), with 0 as dark and light positive
    active_indices: np.ndarray  # the samples at which the summed intensity exceeds the threshold
    noise_std: float  # of the idle samples, summed over the detectors


def detect_activity(trace: np.ndarray) -> Activity:
    """Detect the active samples of a (samples, detectors) trace with any gain and offset.

    The amplifier may invert the signal, and the baseline may drift linearly.
    """
    idle_indices = np.arange(min(_LEADING_IDLE_SAMPLES, len(trace)))
    trace = _remove_glitches(trace)
    for _ in range(4):
        intensity = trace - _fit_baseline(trace, idle_indices)
        intensity *= np.where(intensity.max(0) >= -intensity.min(0), 1, -1)
        total = intensity.sum(1)
        noise_std = float(total[idle_indices].std())
        noise_threshold = _THRESHOLD_STDS * noise_std * (1 + 6 / len(idle_indices)) / 3**0.5
        smoothed_total = np.convolve(total, np.ones(3) / 3)[1:-1]
        active_indices = np.flatnonzero(
            smoothed_total > max(noise_threshold, _THRESHOLD_PEAK_FRACTION * smoothed_total.max())
        )
        if len(active_indices):
            # The ramps at both ends start below the threshold.
            margin = int(0.04 * (active_indices[-1] - active_indices[0]))
            idle_end = max(
                active_indices[0] - margin,
                active_indices[0] // 2,
                len(idle_indices[:_LEADING_IDLE_SAMPLES]),
            )
            idle_start = max(active_indices[-1] + margin + 1, idle_end)
        else:
            idle_end = idle_start = len(trace)
        idle_indices = np.r_[:idle_end, idle_start : len(trace)]
    differences = np.diff(total[idle_indices])
    noise_std = min(noise_std, float(differences.std()) / 2**0.5) if len(differences) else 0
    return Activity(intensity, active_indices, noise_std)


def average_blocks(trace: np.ndarray, factor: int) -> np.ndarray:
    """Downsample a (samples, detectors) trace by averaging blocks of `factor` samples."""
    return trace[: len(trace) // factor * factor].reshape(-1, factor, trace.shape[1]).mean(1)


def find_first_idle_index(trace: np.ndarray) -> int:
    """Return the first index at which the trace settles at its modal level.

    This is for a trace that starts during a transit. One that starts idle gives 0.
    """
    block_size = 2 * _LEADING_IDLE_SAMPLES
    blocks = trace.sum(1)[: len(trace) // block_size * block_size].reshape(-1, block_size)
    if not len(blocks):
        return 0
    counts, edges = np.histogram(blocks.mean(1), 50)
    is_near_mode = abs(blocks.mean(1) - edges[counts.argmax() :][:2].mean()) <= edges[1] - edges[0]
    if is_near_mode[0] and blocks[0].std() < edges[1] - edges[0]:
        return 0
    idle_level = np.median(blocks[is_near_mode])
    block_stds = blocks.std(1)
    idle_std = np.median(block_stds[is_near_mode])
    is_idle = (
        is_near_mode
        & (block_stds <= 1.5 * idle_std)
        & (abs(blocks.mean(1) - idle_level) <= 2 * idle_std)
    )
    return block_size * int(is_idle.argmax())


def _remove_glitches(trace: np.ndarray) -> np.ndarray:
    """Replace single-sample spikes between steady neighbours, which no object can cause."""
    if len(trace) < 5:
        return trace
    neighbours = np.stack([trace[:-4], trace[1:-3], trace[3:-1], trace[4:]])
    local_mean = neighbours.mean(0)
    local_range = np.ptp(neighbours, axis=0)
    is_glitch = abs(trace[2:-2] - local_mean) > _GLITCH_FACTOR * (local_range + local_range.mean(0))
    return np.concatenate([trace[:2], np.where(is_glitch, local_mean, trace[2:-2]), trace[-2:]])


def _fit_baseline(trace: np.ndarray, idle_indices: np.ndarray) -> np.ndarray:
    """Return a line through the leading and trailing idle samples, or their mean if too few."""
    (breaks,) = np.nonzero(np.diff(idle_indices) > 1)
    intervals = np.split(idle_indices, breaks[:1] + 1)
    if len(intervals) < 2 or min(map(len, intervals)) < 4 * _LEADING_IDLE_SAMPLES:
        return trace[idle_indices].mean(0)
    leading, trailing = intervals
    start_time, end_time = leading.mean(), trailing.mean()
    start_level, end_level = trace[leading].mean(0), trace[trailing].mean(0)
    fraction = (np.arange(len(trace)) - start_time) / (end_time - start_time)
    return start_level + (end_level - start_level) * fraction[:, None]
