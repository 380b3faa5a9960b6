"""An image and its depth map, fitted to the region of interest together."""

from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np
from numpy.typing import ArrayLike

from phasecast.errors import DepthError
from phasecast.io.pixel_formats import validate_image
from phasecast.scenes.depth.normalisation import Depth
from phasecast.scenes.resize import compute_letterbox, fit_image

if TYPE_CHECKING:
    from PIL.Image import Image


class RgbdImage(NamedTuple):
    """An sRGB image with an optional depth map of the same size."""

    pixels: np.ndarray  # (rows, columns, 1 or 3), uint8 or uint16
    depth: Depth | None


def convert_to_array(image: ArrayLike) -> np.ndarray:
    if hasattr(image, "getbands"):  # A Pillow image, whose palette np.asarray would discard.
        from phasecast.io.pillow_images import load_pixels

        return load_pixels(cast("Image", image))
    return np.asarray(image)


def fit_rgbd(
    image: ArrayLike, depth: ArrayLike | Depth | None, shape: tuple[int, int]
) -> RgbdImage:
    """Letterbox `image` and `depth` to `shape`, (rows, columns).

    A depth map of any size is stretched over the whole image, and its edge is replicated into the
    black bars. An array as `depth` is nearness from 0 to 1.
    """
    image = convert_to_array(image)
    pixels = fit_image(image, shape)
    if depth is None:
        return RgbdImage(pixels, None)
    if not isinstance(depth, Depth):
        depth = Depth.from_nearness(depth)
    height, width = np.shape(image)[:2]
    depth_shape = depth.nearness.shape
    if (
        max(height / width, width / height) > 1.1
        and abs(depth_shape[0] / depth_shape[1] * height / width - 1) < 0.03
    ):
        raise DepthError(
            f"The image is {width} x {height} and its depth map {depth_shape[1]} x "
            f"{depth_shape[0]}: one is rotated by 90 degrees. Rotate it to match."
        )
    if depth_shape == shape == (height, width):
        return RgbdImage(pixels, depth)
    # Nearest-neighbour sampling: interpolating across an edge would create false middle depths.
    corner, fitted_shape = compute_letterbox((height, width), shape)
    rows, columns = (
        ((np.arange(side) - start + 0.5) * depth_side / length).astype(int).clip(0, depth_side - 1)
        for side, start, length, depth_side in zip(
            shape, corner, fitted_shape, depth_shape, strict=True
        )
    )
    return RgbdImage(pixels, Depth(depth.nearness[rows][:, columns], depth.reading))


def downscale_rgbd(
    image: ArrayLike, depth: ArrayLike | Depth | None, shape: tuple[int, int]
) -> tuple[np.ndarray, Depth | None]:
    """Downscale `image` and `depth` to fit in `shape` if they are larger, adding no black bars."""
    image = validate_image(convert_to_array(image))
    size = image.shape[:2]
    if size[0] > shape[0] or size[1] > shape[1]:
        size = compute_letterbox(size, shape)[1]
    return fit_rgbd(image, depth, size)
