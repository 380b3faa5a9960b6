"""The maximum object speed and the imaging time of a sliding-mask system."""

from dataclasses import dataclass

from phasecast.errors import GhostError
from phasecast.ghost.masks.timing_marks import MIN_SAMPLES_PER_COLUMN, count_marked_columns


@dataclass(frozen=True)
class SpeedLimits:
    """Speed limits and imaging times. docs/guides/ghost-imaging.md has the formulas."""

    coherence_limit_m_s: float
    sampling_limit_m_s: float
    speed_m_s: float  # the requested speed, or else the lower of the two limits
    imaging_time_ms: float
    with_marks_ms: float
    without_overlap_ms: float


def speed_limits(
    *,
    wavelength_nm: float,
    distance_mm: float,
    sample_rate_hz: float,
    pixel_um: float,
    size: int = 32,
    measurements: int = 128,
    detail_um: float | None = None,
    exposures: int | None = None,
    speed_m_s: float | None = None,
) -> SpeedLimits:
    """Compute the coherence and sampling limits on object speed, and the imaging times.

    `detail_um` defaults to `pixel_um`, `exposures` to `measurements`, and `speed_m_s` to the lower
    limit.
    """
    for name, value in locals().items():
        if value is not None and not 1e-12 < value < 1e12:
            raise GhostError(f"{name} must be between 1e-12 and 1e12, not {value}.")
    detail_m = (detail_um or pixel_um) * 1e-6
    pixel_m = pixel_um * 1e-6
    coherence_m = wavelength_nm * 1e-9 * distance_mm * 1e-3 / detail_m
    coherence_limit_m_s = coherence_m * sample_rate_hz / (exposures or measurements)
    sampling_limit_m_s = pixel_m * sample_rate_hz / MIN_SAMPLES_PER_COLUMN
    speed = speed_m_s or min(coherence_limit_m_s, sampling_limit_m_s)
    column_count = measurements + size - 1
    lengths_px = column_count, count_marked_columns(size, column_count), measurements * size
    times_ms = (1e3 * length_px * pixel_m / speed for length_px in lengths_px)
    return SpeedLimits(coherence_limit_m_s, sampling_limit_m_s, speed, *times_ms)
