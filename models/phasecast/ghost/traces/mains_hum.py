"""Estimation of mains hum from a trace's idle samples, for subtraction from the whole trace."""

import numpy as np

from phasecast.ghost.traces.activity import average_blocks

_MAX_FIT_SAMPLES = 2**14  # A longer trace is block-averaged to this length.
_INITIAL_IDLE_BAND = 0.15  # of the peak-to-peak range, around the initial level
_RAMP_SAMPLES = 8  # on each side of an active sample, which may contain weak light
_MIN_HUM_FRACTION = 0.002  # of the peak-to-peak range
_MIN_IDLE_CYCLES = 2  # The ramps of a slow object can resemble fewer cycles.
_FFT_PADDING = 8


def estimate_hum(samples: np.ndarray) -> np.ndarray:
    """Estimate the hum in one detector's (samples,) trace, which must start idle.

    Returns a stationary sinusoid with its first harmonics, or zeros if none is significant.
    """
    factor = len(samples) // _MAX_FIT_SAMPLES + 1
    means = average_blocks(samples[:, None], factor)[:, 0]
    no_hum = np.zeros(len(samples))
    if len(means) < 32 * _RAMP_SAMPLES or not (peak_to_peak := np.ptp(means)):
        return no_hum
    residual = means - np.median(means[:_RAMP_SAMPLES])
    times = np.arange(len(means)) / len(means)
    idle_band = _INITIAL_IDLE_BAND * peak_to_peak
    for _ in range(4):
        is_idle = (
            np.convolve(abs(residual) > idle_band, np.ones(2 * _RAMP_SAMPLES + 1), "same") == 0
        )
        if is_idle.sum() < 16 * _RAMP_SAMPLES:
            return no_hum
        cycle_count = _estimate_cycle_count(means, times, is_idle)
        if cycle_count * is_idle.mean() < _MIN_IDLE_CYCLES:
            return no_hum
        design_matrix = _make_design_matrix(times, cycle_count)
        weights = np.linalg.lstsq(design_matrix[is_idle], means[is_idle], None)[0]
        residual = means - design_matrix @ weights
        idle_band = 6 * np.median(abs(residual[is_idle]))  # four standard deviations
        if (
            hum_std := (design_matrix[:, 2:] @ weights[2:]).std()
        ) < _MIN_HUM_FRACTION * peak_to_peak:
            return no_hum
    # Signal misclassified as idle leaves a residual above the sample-to-sample noise.
    noise_std = np.diff(residual[is_idle]).std() / 2**0.5
    if hum_std < noise_std / 2 or residual[is_idle].std() > max(1.2 * noise_std, hum_std / 3):
        return no_hum
    # Evenly spaced objects are periodic too, but absent before the first transit.
    leading_idle = slice(max(int(np.argmax(abs(residual) > 2 * idle_band)) // 2, _RAMP_SAMPLES))
    if residual[leading_idle].std() >= 0.9 * means[leading_idle].std():
        return no_hum
    times = (np.arange(len(samples)) - (factor - 1) / 2) / factor / len(means)
    chunks = np.array_split(times, factor)
    return np.concatenate(
        [_make_design_matrix(chunk, cycle_count)[:, 2:] @ weights[2:] for chunk in chunks]
    )


def _make_design_matrix(
    times: np.ndarray, cycle_count: float, harmonic_count: int = 3
) -> np.ndarray:
    """Return the regressors: offset, linear drift, and the cosine and sine of each harmonic."""
    angles = 2 * np.pi * cycle_count * np.outer(times, 1 + np.arange(harmonic_count))
    return np.column_stack([np.ones_like(times), times, np.cos(angles), np.sin(angles)])


def _estimate_cycle_count(means: np.ndarray, times: np.ndarray, is_idle: np.ndarray) -> float:
    """Return the frequency that best fits the idle samples, in cycles per trace."""
    from scipy.optimize import minimize_scalar

    def compute_residual_variance(cycle_count: float) -> float:
        design_matrix = _make_design_matrix(times[is_idle], cycle_count, 1)
        weights = np.linalg.lstsq(design_matrix, means[is_idle], None)[0]
        return (means[is_idle] - design_matrix @ weights).var()

    trend = np.polyval(np.polyfit(times[is_idle], means[is_idle], 1), times)
    spectrum = abs(np.fft.rfft(is_idle * (means - trend), _FFT_PADDING * len(means)))
    peak = 1 + spectrum[_FFT_PADDING:].argmax() / _FFT_PADDING
    return minimize_scalar(compute_residual_variance, bounds=(peak - 0.5, peak + 0.5)).x
