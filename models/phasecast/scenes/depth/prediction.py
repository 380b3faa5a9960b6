"""A depth network's output for one image, and its conversion to nearness."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from phasecast.errors import DepthError
from phasecast.scenes.depth.options import DepthOptions

THUMBNAIL_SIDE_PX = 64
_MIN_DISTANCE_M = 0.01


class DisparityLimits(NamedTuple):
    """The disparities that are shown at a nearness of 0 and of 1."""

    far: float
    near: float

    def compute_nearness(self, disparity: np.ndarray) -> np.ndarray:
        """Rescale `disparity`, without clipping it. If the range is empty, the result is 0.5."""
        if self.near <= self.far:
            return np.full_like(disparity, 0.5)
        return (disparity - self.far) / (self.near - self.far)


@dataclass(frozen=True, eq=False)
class DepthPrediction:
    """Inverse depth, whose scale and shift may differ from one frame to the next."""

    disparity: np.ndarray  # (height, width), float32; in 1/m if `quantity` is "distance"
    thumbnail: np.ndarray  # the image in grey, from 0 to 1, square, of THUMBNAIL_SIDE_PX
    quantity: str  # what the network returned: "disparity" or "distance"
    convention: str  # the network's family, for `Depth.reading`
    options: DepthOptions

    @classmethod
    def from_output(
        cls,
        values: np.ndarray,
        image: np.ndarray,
        quantity: str,
        convention: str,
        options: DepthOptions,
    ) -> DepthPrediction:
        """Wrap the `values` that a network returned for `image`, which is RGB from 0 to 1."""
        disparity = 1 / values.clip(_MIN_DISTANCE_M) if quantity == "distance" else values
        return cls(disparity, make_thumbnail(image.mean(2)), quantity, convention, options)

    @staticmethod
    def check_options(options: DepthOptions, quantity: str) -> None:
        """Raise DepthError unless `options` apply to a network that returns `quantity`."""
        limits = [limit for limit in (options.near, options.far) if limit is not None]
        if limits and quantity != "distance":
            raise DepthError(
                "The depth limits near and far need a metric depth model. This one returns "
                "disparity of an arbitrary scale, so remove them."
            )
        if any(limit <= 0 for limit in limits):
            raise DepthError(f"The depth limits must be over 0 metres, not {min(limits):g}.")
        if options.bright not in (None, "far" if quantity == "distance" else "near"):
            raise DepthError(
                f"The depth model returns {quantity}, but the depth options imply that bright is "
                f"{options.bright}. To override the model, set values to distance or disparity."
            )

    def apply_fixed_limits(self, limits: DisparityLimits) -> DisparityLimits:
        """Replace either of `limits` that the options fix."""
        return DisparityLimits(
            1 / self.options.far if self.options.far else limits.far,
            1 / self.options.near if self.options.near else limits.near,
        )

    def describe_limits(self, limits: DisparityLimits) -> str:
        """Return the text of `Depth.reading`."""
        far, near = limits
        unit = ""
        if self.quantity == "distance":
            far, near = (1 / limit if limit > 0 else np.inf for limit in limits)
            unit = " m"
        return (
            f"{self.quantity} estimated by a {self.convention} model, "
            f"from {far:.4g}{unit} (far) to {near:.4g}{unit} (near)"
        )


type DepthPredictor = Callable[[np.ndarray, DepthOptions], DepthPrediction]


def make_thumbnail(plane: np.ndarray) -> np.ndarray:
    """Stretch a (height, width) float32 `plane` to a square of THUMBNAIL_SIDE_PX."""
    import cv2  # Lazy, so that arrays of the right size need only torch and numpy.

    return cv2.resize(plane, (THUMBNAIL_SIDE_PX,) * 2, interpolation=cv2.INTER_AREA)
