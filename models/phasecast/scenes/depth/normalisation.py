"""Conversion of a depth map's values to nearness. docs/guides/depth.md states these rules."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from phasecast.errors import DepthError
from phasecast.scenes.depth.detection import (
    detect_full_scale,
    detect_quantity,
    is_millimetres,
    is_normalised,
)
from phasecast.scenes.depth.hole_filling import fill_holes
from phasecast.scenes.depth.options import DepthOptions
from phasecast.scenes.depth.prediction import DepthPrediction, DisparityLimits

_FLOAT16_MAX = 65_504  # 16-bit sensors saturate just above it.
_OUTLIER_FRACTION = 1e-3  # of the pixels at either end of the range, which do not set a limit


class DepthSource(NamedTuple):
    """A map's values before they are interpreted."""

    values: np.ndarray  # (height, width)
    options: DepthOptions  # as the user specified them
    format: str = ""  # as in RawDepth
    label: str = ""  # the map's location in its file, as a prefix for `Depth.reading`


@dataclass(frozen=True, eq=False)
class Depth:
    """A depth map as nearness (normalised inverse depth), and how it was interpreted."""

    nearness: np.ndarray  # (height, width), float32; 1 is nearest the viewer and 0 farthest
    reading: str  # a description of the interpretation, for the user
    # Options that interpret a video's next map in the same way.
    options: DepthOptions = field(default_factory=DepthOptions)
    is_direction_assumed: bool = False  # whether bright is near only by convention
    # For a DepthStream to reinterpret. `replace` drops it, since the nearness may then differ.
    source: DepthSource | DepthPrediction | None = field(default=None, init=False, repr=False)

    def copy_with_source(self, source: DepthSource | DepthPrediction) -> Depth:
        """Return a copy that retains `source`, the values from which it was computed."""
        depth = replace(self)
        object.__setattr__(depth, "source", source)
        return depth

    @classmethod
    def from_prediction(cls, prediction: DepthPrediction, limits: DisparityLimits) -> Depth:
        """Build a depth map from a network's output, clipped to `limits`."""
        nearness = limits.compute_nearness(prediction.disparity).clip(0, 1)
        return cls(nearness, prediction.describe_limits(limits))

    @classmethod
    def from_nearness(cls, array: ArrayLike) -> Depth:
        """Build a depth map from (height, width) nearness.

        `array` is floats from 0 to 1, where NaN is a hole, or the full range of uint8 or uint16.
        """
        values = np.asarray(array)
        if values.ndim != 2 or not values.size or values.dtype.char not in "?BHefd":
            raise DepthError(
                f"depth must be nearness from 0 to 1, of shape (height, width), not "
                f"{values.dtype.name} of shape {values.shape}. For a file or other values, use "
                "phasecast.read_depth."
            )
        full_scale = np.iinfo(values.dtype).max if values.dtype.kind == "u" else 1
        nearness = np.divide(values, full_scale, dtype=np.float32)
        low, high = np.fmin.reduce(nearness, None), np.fmax.reduce(nearness, None)
        if (
            low < -1e-3
            or high > 1 + 1e-3
            or (values.dtype.char == "H" and is_millimetres(values.max()))
        ):
            raise DepthError(
                "depth must be nearness from 0 to 1, but its values reach "
                f"{np.nanmax(abs(values)):g}. phasecast.read_depth converts distance and disparity."
            )
        return _make_depth(nearness.clip(0, 1), "nearness from 0 (far) to 1 (near)", DepthOptions())


def normalise_depth(raw_values: np.ndarray, options: DepthOptions, format: str = "") -> Depth:
    """Convert a (height, width) map to nearness, detecting whatever `options` leaves unset.

    Nearness is linear in disparity, as focus through an eyepiece is. `format` is as in `RawDepth`.
    """
    with np.errstate(over="ignore"):
        values = raw_values.astype(np.float32)
    is_integer_image = raw_values.dtype.char in "BH"
    finite_values = values.ravel() if is_integer_image else values[np.isfinite(values)]
    if not finite_values.size:
        raise DepthError("The depth map has no valid value: every value is NaN or infinite.")
    limits = [abs(limit) for limit in (options.near, options.far) if limit is not None]
    if (
        len(limits) == 2
        and not 0 < finite_values.max() <= 20 * max(limits)  # This is the quick test.
        and finite_values.min(where=finite_values > 0, initial=np.inf) > 20 * max(limits)
        and finite_values.any()
    ):
        raise DepthError(
            f"The depth map reaches {finite_values.max():g}, far beyond the limits "
            f"{options.near:g} and {options.far:g}. Give them in the map's own unit."
        )
    dtype = raw_values.dtype
    full_scale = detect_full_scale(dtype, finite_values, format)
    implied_quantity = {"near": "disparity", "far": "distance"}.get(options.bright or "")
    quantity = (
        options.values
        or implied_quantity
        or detect_quantity(dtype, finite_values, full_scale, format)
    )
    bright = options.bright or ("far" if quantity == "distance" else "near")
    if quantity == "distance" and bright == "far":
        is_background = _detect_background(values, finite_values)
        distances = values[(values > 0) & ~is_background]
        if not is_normalised(dtype, distances, finite_values):
            return _normalise_distance(values, distances, is_background, options)
    # A distance that was stretched or inverted has an unknown offset, so it has no reciprocal.
    quantity_name = "relative distance" if quantity == "distance" else quantity
    description = f"{quantity_name}, bright is {bright}"
    low, high = (0, full_scale) if full_scale else compute_robust_range(finite_values)
    near, far = (high, low) if bright == "near" else (low, high)
    near, far = _override_limits(options, near, far)
    if not np.isfinite([near, far]).all():
        raise DepthError(
            f"The limits of {description}, must be finite, not {near:g} (near) and {far:g} (far)."
        )
    if is_integer_image:  # Rescaling a lookup table is quicker than rescaling every pixel.
        values = np.arange(np.iinfo(dtype).max + 1, dtype=np.float32)
    values[np.isinf(values)] = np.nan
    sign = 1 if bright == "near" else -1
    flat_nearness = _get_flat_nearness(options, 0.5)
    nearness = _rescale_values(sign * values, sign * near, sign * far, flat_nearness)
    if is_integer_image:
        nearness = nearness.take(raw_values)
    # "disparity" selects this linear mapping again, whichever end is bright.
    resolved_limits = (near, far) if sign * near > sign * far else ()
    resolved_options = DepthOptions("disparity", bright, *resolved_limits)
    reading = f"{description}, from {far:g} (far) to {near:g} (near)"
    depth = _make_depth(nearness, reading, resolved_options)
    is_labelled = options.values or options.bright or format == "embedded"
    return replace(depth, is_direction_assumed=bright == "near" and not is_labelled)


def _normalise_distance(
    values: np.ndarray, distances: np.ndarray, is_background: np.ndarray, options: DepthOptions
) -> Depth:
    """Convert metric distance. `distances` is `values` without holes or background."""
    near, far = _override_limits(options, *compute_robust_range(distances))
    if min(near, far) <= 0:
        raise DepthError(
            f"The near and far limits of a distance must be over 0, not {near:g} and {far:g}."
        )
    with np.errstate(over="ignore"):
        disparity = 1 / np.where(values > 0, values, np.nan)
    flat_nearness = _get_flat_nearness(options, 1 if is_background.any() else 0.5)
    nearness = _rescale_values(disparity, 1 / near, 1 / far, flat_nearness)
    nearness[is_background] = 0
    resolved_limits = (near, far) if near < far else ()
    resolved_options = DepthOptions("distance", "far", *resolved_limits)
    reading = f"distance, bright is far, from {far:g} (far) to {near:g} (near)"
    return _make_depth(nearness, reading, resolved_options)


def _detect_background(values: np.ndarray, finite_values: np.ndarray) -> np.ndarray:
    """Mask a renderer's background: infinity, a huge value, or one value far above all others."""
    largest = finite_values.max()
    second_largest = finite_values.max(where=finite_values < largest, initial=0)
    threshold = min(largest, _FLOAT16_MAX) if largest > 8 * second_largest > 0 else _FLOAT16_MAX
    return values >= threshold


def compute_robust_range(values: np.ndarray) -> tuple[float, float]:
    """Return the minimum and the maximum, ignoring a few outliers."""
    quantiles = _OUTLIER_FRACTION, 1 - _OUTLIER_FRACTION
    low, high = np.quantile(values[:: 1 + len(values) // 200_000], quantiles, method="nearest")
    return (float(low), float(high)) if low < high else (float(values.min()), float(values.max()))


def _override_limits(options: DepthOptions, near: float, far: float) -> tuple[float, float]:
    return (
        near if options.near is None else options.near,
        far if options.far is None else options.far,
    )


def _get_flat_nearness(options: DepthOptions, default: float) -> float:
    """Return the nearness of a map that is constant, or lies wholly past its one fixed limit."""
    if options.near is not None:
        return 1
    if options.far is not None:
        return 0
    return default


def _rescale_values(
    values: np.ndarray, near: float, far: float, flat_nearness: float
) -> np.ndarray:
    """Map `far` to 0 and `near` to 1. If that range is empty, every value is `flat_nearness`."""
    if near <= far:
        return np.where(np.isnan(values), values, np.float32(flat_nearness))
    return (
        ((values.clip(far, near).astype(float) - far) / (near - far)).astype(np.float32).clip(0, 1)
    )


def _make_depth(nearness: np.ndarray, reading: str, options: DepthOptions) -> Depth:
    """Build a Depth, filling any holes and noting that in `reading`."""
    hole_fraction = np.count_nonzero(np.isnan(nearness)) / nearness.size
    if not hole_fraction:
        return Depth(nearness, reading, options)
    if hole_fraction == 1:
        raise DepthError("The depth map has no valid value: every pixel is a hole.")
    reading = f"{reading}, holes filled in {100 * hole_fraction:.2g}% of it"
    return Depth(fill_holes(nearness), reading, options)
