"""Reading of images with their depth maps."""

from typing import Any

import numpy as np

from phasecast.errors import DepthError
from phasecast.io.images import Source, decode_image, read_picture, read_source_bytes
from phasecast.io.pixel_formats import validate_image
from phasecast.scenes.depth.direction import check_direction
from phasecast.scenes.depth.normalisation import Depth, DepthSource
from phasecast.scenes.depth.options import DepthOptions
from phasecast.scenes.depth.prediction import DepthPredictor
from phasecast.scenes.depth.stream_limits import DepthStream
from phasecast.scenes.readers.depth_maps import RawDepth, decode_depth, extract_grey_plane
from phasecast.scenes.readers.depth_rotation import match_image_orientation
from phasecast.scenes.readers.embedded_depth import has_embedded_depth

_COLOUR_MAP_MESSAGE = (
    "The depth map is in colour, and a colour-mapped preview has lost its values. Export the raw "
    "depth, as grey PNG, TIFF, PFM, EXR, NPY or NPZ."
)


def read_depth(source: Source | np.ndarray, **options: Any) -> Depth:
    """Read a depth map as nearness, from a path, bytes, an open file or an array of raw values.

    The options are `values` ("distance" or "disparity"), `bright` ("near" or "far"), and the
    limits `near` and `far`, in the map's unit. The result's `reading` describes what was used.
    """
    depth_source = _decode_source(source, DepthOptions(**options))
    return DepthStream().read(depth_source, _check_depth).copy_with_source(depth_source)


def read_side_by_side(source: Source | np.ndarray, **options: Any) -> tuple[np.ndarray, Depth]:
    """Read the image and the depth map from a file that holds them side by side.

    The depth map is the right half if that is grey, or else the left. `options` are as for
    `read_depth`.
    """
    image, depth_source = _split_side_by_side(source, DepthOptions(**options))
    return image, DepthStream().read(depth_source, _check_depth).copy_with_source(depth_source)


def _decode_source(source: Source | np.ndarray, options: DepthOptions) -> DepthSource:
    if isinstance(source, np.ndarray):
        raw_depth = RawDepth(source.copy())  # A Depth retains it; a camera may reuse its buffer.
    else:
        raw_depth = decode_depth(read_source_bytes(source))
    if (plane := extract_grey_plane(raw_depth.values)) is None:
        raise DepthError(
            f"{_COLOUR_MAP_MESSAGE} If it also contains the image, read it as side by side. A "
            "phone's portrait photo loses its depth when it is edited or sent by a messaging app: "
            "use the original file."
        )
    label = "the photo's own map" if raw_depth.format == "embedded" else ""
    return DepthSource(plane, options, raw_depth.format, label)


def _split_side_by_side(
    source: Source | np.ndarray, options: DepthOptions
) -> tuple[np.ndarray, DepthSource]:
    if isinstance(source, np.ndarray):
        image = validate_image(source)
        values = image
    else:
        data = read_source_bytes(source)
        image = read_picture(data)
        values = decode_depth(data).values
    left, right = _find_halves(image)
    for side, depth_columns, image_columns in (("right", right, left), ("left", left, right)):
        if (plane := extract_grey_plane(values[:, depth_columns])) is not None:
            return image[:, image_columns], DepthSource(plane.copy(), options, label=f"{side} half")
    raise DepthError(f"Neither half of the file is grey. {_COLOUR_MAP_MESSAGE}")


def _check_depth(depth: Depth, image_file: Source | None = None) -> Depth:
    """Check an assumed direction, against the map embedded in `image_file` if there is one."""
    if depth.is_direction_assumed:
        reference = (
            read_depth(image_file) if image_file and has_embedded_depth(image_file) else None
        )
        check_direction(depth, reference)
    return depth


def _find_halves(image: np.ndarray) -> tuple[slice, slice]:
    """Return each half's columns, without the white separator that some depth networks add."""
    width = image.shape[1]
    is_white = (np.atleast_3d(image) == np.iinfo(image.dtype).max).all((0, 2))
    is_white_in_both = (is_white & is_white[::-1])[: width // 2]
    half_width = len(np.trim_zeros(~is_white_in_both, "b")) or width // 2
    return slice(0, half_width), slice(width - half_width, width)


def require_no_depth_map(has_depth_map: bool) -> None:
    """Raise DepthError if an input for a depth model also has a depth map."""
    if has_depth_map:
        raise DepthError("A depth model excludes a depth map and side by side. Give only one.")


def read_rgbd(
    image: Source | np.ndarray,
    depth: Source | np.ndarray | None,
    side_by_side: bool,
    options: DepthOptions,
    stream: DepthStream | None = None,
    predictor: DepthPredictor | None = None,
) -> tuple[np.ndarray, Depth | None]:
    """Read an image and its depth map, which is in `depth`, in half of `image`, or absent.

    A `predictor` estimates the depth instead. With a `stream`, the depth is normalised to that
    stream's limits.
    """
    stream = stream or DepthStream()
    if predictor:
        require_no_depth_map(side_by_side or depth is not None)
    if side_by_side and depth is not None:
        raise DepthError("A side-by-side image contains its own depth. Omit the separate map.")
    if side_by_side:
        pixels, source = _split_side_by_side(image, options)
        return pixels, stream.read(source, _check_depth)
    if depth is None and not predictor and options != DepthOptions():
        raise DepthError("There are depth options but no depth. Give a depth map, or remove them.")
    if isinstance(image, np.ndarray):
        pixels = validate_image(image) if image.shape[2:] == (4,) else image
        orientation = 1
    else:
        pixels, orientation = decode_image(image)
    if predictor:
        return pixels, stream.stabilise(predictor(pixels, options))
    if depth is None:
        return pixels, None
    source = _decode_source(depth, options)

    def orient_and_check(depth_map: Depth) -> Depth:
        if orientation != 1 and source.format != "embedded":
            depth_map = match_image_orientation(depth_map, pixels, orientation)
        return _check_depth(depth_map, None if isinstance(image, np.ndarray) else image)

    return pixels, stream.read(source, orient_and_check)
