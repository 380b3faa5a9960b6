"""Detection of what a depth map's values mean, when the user does not specify it.

docs/guides/depth.md states these rules. `dtype` is the map's dtype, `finite_values` is its finite
values, and `format` is as in `RawDepth`.
"""

from typing import NamedTuple

import numpy as np

from phasecast.errors import DepthError

_MAX_MILLIMETRES = 20_000
_UINT16_MAX = 65_535
_VALUES_HINT = (
    "Specify whether its values are distance or disparity, with --depth-values (the field "
    "depth_values, or read_depth's values)."
)
DIRECTION_HINT = (
    "Specify whether bright is near or far, with --depth-bright (the field depth_bright, or "
    "read_depth's bright). It is far for Marigold and Android, and near for most depth networks."
)


class AmbiguousDepthError(DepthError):
    """A depth map whose direction, from near to far, is ambiguous."""


class _SensorRange(NamedTuple):
    """The lowest and highest level in a sensor's map, excluding black and white."""

    low: int
    high: int


def _detect_sensor_range(uint16_values: np.ndarray) -> _SensorRange | None:
    """Detect finely spaced levels that start well above 0, which a normalised map lacks."""
    levels = 1 + np.flatnonzero(np.bincount(uint16_values.astype(np.uint16))[1:_UINT16_MAX])
    if len(levels) < 64 or levels[-1] > 60_000:
        return None
    has_gap_above_zero = levels[0] > max(20 * np.median(np.diff(levels)), 100)
    return _SensorRange(int(levels[0]), int(levels[-1])) if has_gap_above_zero else None


def is_millimetres(max_value: float) -> bool:
    """Return whether a uint16 map whose maximum is `max_value` is plausibly in millimetres."""
    return 255 < max_value <= _MAX_MILLIMETRES


def detect_full_scale(dtype: np.dtype, finite_values: np.ndarray, format: str) -> int | None:
    """Return the value of white if the map is normalised to its dtype's range, or else None."""
    if dtype.char == "B":
        return 255
    if dtype.char == "H":
        distant_fraction = (finite_values > _MAX_MILLIMETRES).mean()
        is_from_sensor = (
            distant_fraction < 0.01
            and finite_values.any()
            and (not distant_fraction or _detect_sensor_range(finite_values))
        )
        return None if is_from_sensor else _UINT16_MAX
    if format != "distance" and finite_values.min() > -1e-3 and finite_values.max() < 1 + 1e-3:
        return 1
    return None


def detect_quantity(
    dtype: np.dtype, finite_values: np.ndarray, full_scale: int | None, format: str
) -> str:
    """Return "distance" or "disparity". Raise AmbiguousDepthError if both are plausible."""
    if full_scale == _UINT16_MAX and (sensor_range := _detect_sensor_range(finite_values)):
        has_hole_markers = finite_values.min() == 0 or (
            sensor_range.high <= _MAX_MILLIMETRES and finite_values.max() == _UINT16_MAX
        )
        if has_hole_markers:
            raise AmbiguousDepthError(
                f"The depth map has values of {sensor_range.low} to {sensor_range.high}, plus "
                f"black or white pixels that may be a sensor's holes. {_VALUES_HINT}"
            )
    if dtype.kind == "f" and not format:
        raise AmbiguousDepthError(
            f"The depth map contains floats from {finite_values.min():.3g} to "
            f"{finite_values.max():.3g}, which may be a sensor's distance or a depth network's "
            f"output. {_VALUES_HINT} For Marigold, whose 0 is near, give disparity and "
            "--depth-bright far."
        )
    if (
        full_scale
        or format == "disparity"
        or finite_values.min() < 0
        or (dtype.kind in "ui" and finite_values.max() < 256)
    ):
        return "disparity"
    return "distance"


def is_normalised(dtype: np.dtype, distances: np.ndarray, finite_values: np.ndarray) -> bool:
    """Return whether a distance map was stretched to its file's range.

    `distances` is the map's values without holes or background.
    """
    if dtype.char == "B" or not distances.size:
        return True
    if dtype.char == "H" and finite_values.max() == _UINT16_MAX:
        return finite_values.min() == 0 and not _detect_sensor_range(finite_values)
    return bool(finite_values.max() == 1 and finite_values.min() == 0) or (
        finite_values.max() < 1 and distances.min() < distances.max() / 200
    )
