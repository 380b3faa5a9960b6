"""The image sizes and normalisations that monocular depth networks are trained for."""

from dataclasses import dataclass
from typing import Literal

_IMAGENET_MEAN = 0.485, 0.456, 0.406
_IMAGENET_STD = 0.229, 0.224, 0.225
_MAX_ASPECT_RATIO = 3  # A panorama is scaled further, since attention's cost is quadratic in area.


@dataclass(frozen=True)
class DepthConvention:
    """How a depth network's RGB input, from 0 to 1, is resized and normalised."""

    multiple: int
    side_px: int
    fit: Literal["short-side", "long-side", "square"]  # what is scaled to `side_px`
    mean: tuple[float, ...] = _IMAGENET_MEAN
    std: tuple[float, ...] = _IMAGENET_STD

    def compute_input_shape(self, height: int, width: int) -> tuple[int, int]:
        """Return the (height, width) to which an image is resized for a graph of dynamic size."""
        if self.fit == "square":
            return self.side_px, self.side_px
        scale = self.side_px / max(height, width)
        if self.fit == "short-side":
            scale = min(self.side_px / min(height, width), _MAX_ASPECT_RATIO * scale)
        rows, columns = (
            self.multiple * max(round(side * scale / self.multiple), 1) for side in (height, width)
        )
        return rows, columns


# The keys are a depth model's `inputs` in its card, and DEPTH_QUANTITIES its `outputs`.
DEPTH_CONVENTIONS = {
    "depth-anything": DepthConvention(14, 518, "short-side"),
    "midas": DepthConvention(32, 384, "long-side"),
    "midas-small": DepthConvention(32, 256, "long-side"),
    # Transformers exports DPT with dynamic sizes, but the graph runs only on a square.
    "midas-dpt": DepthConvention(32, 384, "square", mean=(0.5,) * 3, std=(0.5,) * 3),
}
DEPTH_QUANTITIES = "disparity", "distance"
