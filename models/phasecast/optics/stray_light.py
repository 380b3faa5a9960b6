"""Checks that a phase-only panel's stray light, which it cannot absorb, misses the image."""

import math
from dataclasses import replace

from phasecast.errors import BenchError
from phasecast.optics.bench import Bench

# The recommended distance exceeds the minimum by this factor, for the stray light's soft edge.
_DISTANCE_MARGIN = 1.1
# Below this diffraction spread, light cannot move far enough to turn phase into an image.
_MIN_NEAR_SPREAD_PX = 16


def has_clearance(bench: Bench) -> bool:
    """Return whether an iris or the distance keeps each colour's stray light off the image."""
    return _find_overlapping_colour(bench) is None


def is_near_bench(bench: Bench) -> bool:
    """Return whether all of a phase panel's light reaches the image, with its higher orders."""
    return bench.modulation == "phase" and not bench.is_fourier and not has_clearance(bench)


def require_near_distance(bench: Bench) -> None:
    """Raise BenchError if a near bench has a plane too close to the panel for any method."""
    colour = min(
        _sort_colours(bench), key=lambda colour: colour.to_closest_plane().diffraction_spreads_px
    )
    if colour.to_closest_plane().diffraction_spreads_px[0] < _MIN_NEAR_SPREAD_PX:
        min_mm = _MIN_NEAR_SPREAD_PX * bench.pitch_um**2 / colour.wavelengths_nm[0]
        raise BenchError(
            f"With no iris, a phase panel forms no image at {_describe_plane(bench, colour)}. Set "
            f"distance_mm to {math.ceil(min_mm + bench.depth_range_mm / 2)} or more, or put an "
            "iris in a Fourier plane and set iris = 0.7."
        )


def require_clearance(bench: Bench) -> None:
    """Raise BenchError, with settings that would work, unless `has_clearance(bench)`.

    Stray light can be deflected by at most λz / (2·pitch²) pixels. Any iris blocks it. Without
    one, the light from the panel's far edge must pass beyond the image along one axis.
    """
    if (colour := _find_overlapping_colour(bench)) is None:
        return
    alternative = ""
    if is_near_bench(bench):
        require_near_distance(bench)
        alternative = " On this bench, use fast, fine or gradient, with no calibration."
    raise BenchError(
        f"At {_describe_plane(bench, colour)}, this encoding's stray light overlaps the "
        f"image. Set distance_mm to {_recommend_distance_mm(colour)} or more, or put an iris in a "
        f"Fourier plane and set iris = 0.7.{alternative}"
    )


def make_default_bench(panel: Bench) -> Bench:
    """Return a bench for `panel` that needs no iris, with a border and a small depth range."""
    roi_height, roi_width = (2 * round(side * 5 / 12) for side in panel.shape)
    range_mm = max(round(6 * (panel.pitch_um / 8) ** 2), 1)
    bench = replace(panel, roi_width=roi_width, roi_height=roi_height, depth_range_mm=range_mm)
    return replace(bench, distance_mm=_recommend_distance_mm(bench))


def _sort_colours(bench: Bench) -> list[Bench]:
    """Return each colour's bench, from the shortest wavelength, which diffracts least."""
    return sorted(bench.split_by_colour(), key=lambda colour: colour.wavelengths_nm)


def _find_overlapping_colour(bench: Bench) -> Bench | None:
    """Return the shortest wavelength's bench whose stray light overlaps the image, or None."""
    for colour in _sort_colours(bench):
        closest_mm = abs(colour.to_closest_plane().common_distance_mm)
        if colour.common_iris == 1 and closest_mm < _compute_min_distance_mm(colour):
            return colour
    return None


def _describe_plane(bench: Bench, colour: Bench) -> str:
    description = f"{colour.to_closest_plane().common_distance_mm:g} mm"
    return description if bench.is_uniform else f"{description} for {colour.wavelengths_nm[0]:g} nm"


def _compute_min_distance_mm(bench: Bench) -> float:
    span_px = min(bench.height + bench.roi_height, bench.width + bench.roi_width)
    return span_px * bench.pitch_um**2 / min(bench.wavelengths_nm)


def _recommend_distance_mm(bench: Bench) -> int:
    return math.ceil(_DISTANCE_MARGIN * _compute_min_distance_mm(bench) + bench.depth_range_mm / 2)
