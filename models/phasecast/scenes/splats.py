"""Gaussian splats: a cloud whose points are translucent 3D Gaussians."""

from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from phasecast.errors import ImageError
from phasecast.optics.bench import Bench
from phasecast.scenes.base import require_depth_range
from phasecast.scenes.depth.normalisation import Depth
from phasecast.scenes.geometry import FILL_FRACTION, Cloud
from phasecast.scenes.orientation import Orientation
from phasecast.scenes.rgbd_image import RgbdImage

_FRAMING_SAMPLE_COUNT = 2**14
_FRAMING_RADIUS = 2  # standard deviations
_MIN_FRAMING_OPACITY = 0.1  # relative to the most opaque splat
# Splats are outliers beyond a margin around the box that holds all but a fraction at each side.
_OUTLIER_FRACTION = 0.02
_OUTLIER_MARGIN = 0.5  # of that box's longest side
_MAX_GRID_VALUE = 1e12  # keeps squares finite in float32


@dataclass(frozen=True, eq=False)
class Splats(Cloud):
    """Gaussian splats, scaled to fit the bench, or in millimetres with `true_size`."""

    covariances: np.ndarray = field(kw_only=True)  # (splats, 3, 3), in the units of `positions`
    opacities: np.ndarray = field(kw_only=True)  # (splats,), from 0 to 1

    def __post_init__(self) -> None:
        super().__post_init__()
        covariances = np.asarray(self.covariances, np.float32)
        opacities = np.asarray(self.opacities, np.float32)
        splat_count = len(self.positions)
        if covariances.shape != (splat_count, 3, 3) or not np.isfinite(covariances).all():
            raise ImageError(
                f"covariances must be finite and have shape ({splat_count}, 3, 3); their shape is "
                f"{covariances.shape}."
            )
        if opacities.shape != (splat_count,) or not 0 <= opacities.min() <= opacities.max() <= 1:
            raise ImageError(
                f"opacities must be from 0 to 1 and have shape ({splat_count},); their shape is "
                f"{opacities.shape}."
            )
        object.__setattr__(self, "covariances", covariances)
        object.__setattr__(self, "opacities", opacities)

    def oriented(self, alignment: Orientation) -> Self:
        """Return the splats with x and y rotated and flipped by `alignment`."""
        matrix = np.eye(3, dtype=np.float32)
        matrix[:2, :2] = alignment.orient_positions(np.diag([1.0, -1.0])) * (1, -1)
        if (matrix == np.eye(3)).all():
            return self
        covariances = (self.covariances.reshape(-1, 9) @ np.kron(matrix, matrix)).reshape(-1, 3, 3)
        return replace(self, positions=self.positions @ matrix, covariances=covariances)

    def to_points(self, bench: Bench) -> Cloud:
        """Return one point for each lit pixel of the front view."""
        return Cloud.from_rgbd(self.to_rgbd(bench), bench)

    def to_rgbd(self, bench: Bench) -> RgbdImage:
        """Composite the splats in depth order. They blend as sRGB values, as in training."""
        from phasecast.scenes.splat_rasteriser import rasterise_splats  # Imports torch.

        centre, pixel_scale, depth_scale = self._compute_framing(bench)
        positions = np.empty((3, len(self.positions)), np.float32)
        origin = (bench.roi_height // 2, bench.roi_width // 2, 0.5)
        scales = (-pixel_scale, pixel_scale, depth_scale)
        for row, axis, scale, offset in zip(positions, (1, 0, 2), scales, origin, strict=True):
            values = (self.positions[:, axis] - centre[axis]) * scale + offset
            row[:] = values.clip(-_MAX_GRID_VALUE, _MAX_GRID_VALUE, out=values)
        covariances = np.stack([self.covariances[:, i, j] for i, j in ((1, 1), (0, 1), (0, 0))])
        with np.errstate(over="ignore"):  # The rasteriser clips infinite variances.
            covariances *= np.float32([[1], [-1], [1]]) * np.float32(pixel_scale**2)
        colours = np.ascontiguousarray(self.colours[:, 0].T) / np.float32(
            np.iinfo(self.colours.dtype).max
        )
        pixels, nearness = rasterise_splats(
            positions, covariances, self.opacities, colours, bench.roi_shape
        )
        depth = Depth(nearness, "the front of Gaussian splats") if depth_scale else None
        return RgbdImage((pixels * 65535 + 0.5).astype(np.uint16, order="C"), depth)

    def _compute_framing(self, bench: Bench) -> tuple[np.ndarray, float, float]:
        """Return the view's centre, pixels per unit, and nearness per unit, or 0 if it is flat."""
        centres, low, high = self._compute_bounds()
        has_depth = high[2] > low[2] or (self.true_size and high[2])
        if self.true_size:  # Raises ImageError unless the centres fit.
            Cloud(centres, true_size=True).compute_grid_positions(bench)
            return np.zeros(3), 1e3 / bench.pixel_um, 1 / bench.depth_range_mm if has_depth else 0
        if has_depth:
            require_depth_range(bench)
        size = np.maximum(high - low, 1e-15)
        pixel_scale = (FILL_FRACTION * (np.array(bench.roi_shape) - 1) / size[1::-1]).min()
        return (low + high) / 2, float(pixel_scale), 1 / size[2] if has_depth else 0

    def _compute_bounds(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return sampled centres and their splats' bounding box, without faint or distant ones."""
        indices = np.flatnonzero(self.opacities >= _MIN_FRAMING_OPACITY * self.opacities.max())
        if len(indices) > _FRAMING_SAMPLE_COUNT:
            indices = np.random.default_rng(0).choice(indices, _FRAMING_SAMPLE_COUNT)
        centres = self.positions[indices]
        variances = self.covariances[indices].diagonal(axis1=1, axis2=2).clip(0)
        radii = _FRAMING_RADIUS * np.sqrt(variances) * (1, 1, 0)  # A splat is drawn at one depth.
        lows = centres - radii
        highs = centres + radii
        low = np.quantile(lows, _OUTLIER_FRACTION, 0, method="lower")
        high = np.quantile(highs, 1 - _OUTLIER_FRACTION, 0, method="higher")
        margin = _OUTLIER_MARGIN * (high - low).max()
        is_inlier = ((lows >= low - margin) & (highs <= high + margin)).all(1)
        return centres[is_inlier], lows[is_inlier].min(0), highs[is_inlier].max(0)
