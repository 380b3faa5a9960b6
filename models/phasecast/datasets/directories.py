"""Loading of the user's images and RGB-D pairs from a directory."""

import re
from pathlib import Path, PurePath

import numpy as np

from phasecast.errors import ImageError
from phasecast.io.images import (
    FLOAT_IMAGE_SUFFIXES,
    IMAGE_FORMAT_NAMES,
    IMAGE_SUFFIXES,
    read_picture,
)
from phasecast.io.pixel_formats import convert_to_uint8
from phasecast.scenes.depth.detection import AmbiguousDepthError
from phasecast.scenes.readers.depth_maps import DEPTH_SUFFIXES
from phasecast.scenes.readers.rgbd import read_depth
from phasecast.scenes.rgbd_image import fit_rgbd

# Beside an image of these types, an EXR or PFM file is its depth map.
_INTEGER_IMAGE_SUFFIXES = IMAGE_SUFFIXES - FLOAT_IMAGE_SUFFIXES
_DEPTH_TOKEN = "depth|disparity|disp"
_IMAGE_TOKEN = "rgb|colou?r|image"
_NAMING_HINT = "Name them like scene.png and scene-depth.png."


def read_images(directory: Path) -> list[np.ndarray]:
    """Read every image in `directory` as (height, width, 3) uint8."""
    files = [
        file for file in sorted(directory.glob("[!.]*")) if file.suffix.lower() in IMAGE_SUFFIXES
    ]
    files = [file for file in files if file.suffix.lower() in _INTEGER_IMAGE_SUFFIXES] or files
    if not files:
        raise ImageError(f"There is no {IMAGE_FORMAT_NAMES} image in {directory}.")
    return [_convert_to_rgb(read_picture(file)) for file in files]


def read_pairs(directory: Path) -> list[np.ndarray]:
    """Read every RGB-D pair in `directory` as (height, width, 4) uint8, with nearness last.

    NAME.png is paired with NAME-depth.png, depth_NAME.exr or depth/NAME.pfm.
    """
    image_files: dict[str, Path] = {}
    depth_files: dict[str, Path] = {}
    for file in sorted([*directory.glob("[!.]*"), *directory.glob("[!.]*/[!.]*")]):
        if file.suffix.lower() not in DEPTH_SUFFIXES:
            continue
        is_depth, name = parse_pair_role(file.relative_to(directory))
        files_by_name = depth_files if is_depth else image_files
        existing = files_by_name.setdefault(name, file)
        if existing != file:
            raise ImageError(f"{existing} and {file} have the same name. Rename or remove one.")
    if unpaired_names := image_files.keys() ^ depth_files.keys():
        unpaired_file = (image_files | depth_files)[min(unpaired_names)]
        raise ImageError(f"{unpaired_file} is not one of a pair. {_NAMING_HINT}")
    if not image_files:
        raise ImageError(f"There is no image with a depth map in {directory}. {_NAMING_HINT}")
    return [_read_pair(image_files[name], depth_files[name]) for name in image_files]


def parse_pair_role(file: PurePath) -> tuple[bool, str]:
    """Return whether `file` is named as a depth map, and the name common to both of its pair."""
    tokens = re.split(r"[-_. /]+", file.with_suffix("").as_posix().lower())
    has_depth_token = any(re.fullmatch(f"({_DEPTH_TOKEN})s?", token) for token in tokens)
    is_depth = file.suffix.lower() not in _INTEGER_IMAGE_SUFFIXES or has_depth_token
    role_pattern = f"({_DEPTH_TOKEN}|{_IMAGE_TOKEN})s?"
    name = " ".join(token for token in tokens if not re.fullmatch(role_pattern, token))
    return is_depth, name


def _read_pair(image_file: Path, depth_file: Path) -> np.ndarray:
    image = read_picture(image_file)
    try:
        return make_rgbd_pair(image, depth_file)
    except ImageError as error:
        raise ImageError(f"{depth_file}: {error}") from error


def make_rgbd_pair(image: np.ndarray, depth_file: Path | bytes) -> np.ndarray:
    """Stack `image` and the nearness from `depth_file` as (height, width, 4) uint8."""
    try:
        source_depth = read_depth(depth_file)
    except AmbiguousDepthError:  # Training simulates its own labels, so either direction is valid.
        source_depth = read_depth(depth_file, values="disparity")
    _, depth = fit_rgbd(image, source_depth, image.shape[:2])
    assert depth
    return np.dstack([_convert_to_rgb(image), np.rint(255 * depth.nearness).astype(np.uint8)])


def _convert_to_rgb(image: np.ndarray) -> np.ndarray:
    return np.broadcast_to(np.atleast_3d(convert_to_uint8(image)), (*image.shape[:2], 3))
