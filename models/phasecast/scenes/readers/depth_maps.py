"""Lossless decoding of the values in a depth file."""

import io
import math
import re
import zipfile
from typing import NamedTuple

import numpy as np

from phasecast.errors import DepthError
from phasecast.io.arrays import decode_npy
from phasecast.io.exr import EXR_SIGNATURE, decode_exr_depth
from phasecast.io.file_types import (
    NPY_SIGNATURE,
    NPZ_ARCHIVE,
    TIFF_SIGNATURES,
    match_file_signature,
)
from phasecast.io.float_maps import PFM_SIGNATURE, decode_pfm
from phasecast.io.image_errors import check_pixel_count, translate_decoder_errors
from phasecast.io.images import IMAGE_SUFFIXES, decode_stored_values, open_image
from phasecast.scenes.readers.embedded_depth import extract_disparity

DEPTH_SUFFIXES = IMAGE_SUFFIXES | {".npy", ".npz"}
_FORMAT_NAMES = "PFM, EXR, NPY, PNG, TIFF, NPZ, JPEG, HEIC, AVIF, BMP or WebP file"
_ERROR_LABEL = "the depth map"
# What the values of an NPZ array mean, by its name, in order of preference.
_ARRAY_NAMES = {
    "distance": r"(metric_?)?(depth|distance|z)s?(_?map|_m|_mm)?",
    "disparity": r".*(disp(arity|arities)?|inv(erse)?_?depth)(_?map)?",
    "": r".*depth.*",
}


class RawDepth(NamedTuple):
    """The uninterpreted values of a depth file."""

    values: np.ndarray  # (height, width) or (height, width, channels), with RGB first
    # "distance" or "disparity" if the file implies either. "embedded" is a portrait photo's map.
    format: str = ""


def decode_depth(data: bytes) -> RawDepth:
    """Decode a depth file, detecting its format from its content."""
    with translate_decoder_errors(_ERROR_LABEL, DepthError):
        if data.startswith(NPY_SIGNATURE):
            return RawDepth(decode_npy(data))
        if data.startswith(EXR_SIGNATURE):
            return RawDepth(*decode_exr_depth(data, _ERROR_LABEL))
        if PFM_SIGNATURE.match(data):
            return RawDepth(decode_pfm(data, _ERROR_LABEL), "disparity")
        if data.startswith(b"PK") and match_file_signature(data) == NPZ_ARCHIVE:
            return _decode_npz(data)
        if not data.startswith(TIFF_SIGNATURES):
            with open_image(data, _ERROR_LABEL, _FORMAT_NAMES) as image:
                if (disparity := extract_disparity(image, data)) is not None:
                    return RawDepth(disparity, "embedded")
        return RawDepth(decode_stored_values(data, _ERROR_LABEL, upright=True))


def _decode_npz(data: bytes) -> RawDepth:
    """Decode the array that is named as depth, or else the only array."""
    archive = zipfile.ZipFile(io.BytesIO(data))
    members = {info.filename.removesuffix(".npy"): info for info in archive.infolist()}
    matches = (
        (name, quantity)
        for quantity, pattern in _ARRAY_NAMES.items()
        for name in members
        if re.fullmatch(pattern, name[:100], re.IGNORECASE)
    )
    name, quantity = next(matches, (None, ""))
    if name is None and len(members) != 1:
        raise DepthError(
            f"The NPZ file has the arrays {', '.join(members)[:100]!r}. Name one of them depth or "
            "disparity."
        )
    member = members[name or next(iter(members))]
    if member.compress_type > zipfile.ZIP_DEFLATED:  # zipfile does not bound the others' output.
        raise DepthError("The NPZ file must be stored or deflated, as numpy writes it.")
    with archive.open(member) as file:
        if np.lib.format.read_magic(file) != (1, 0):  # Only structured dtypes need a later one.
            raise DepthError("The NPZ file's array must contain numbers, in NPY version 1.0.")
        shape, _, dtype = np.lib.format.read_array_header_1_0(file)
        value_count = math.prod(map(abs, shape))
        check_pixel_count(value_count * max(dtype.itemsize / 8, 1), _ERROR_LABEL)
        byte_count = file.tell() + value_count * dtype.itemsize
        file.seek(0)
        return RawDepth(decode_npy(file.read(byte_count)), quantity)


def extract_grey_plane(values: np.ndarray) -> np.ndarray | None:
    """Return the (height, width) plane of a grey map, even one saved as RGB, or None for colour."""
    while values.ndim >= 3 and len(values) == 1 and values.shape[-1] > 4:  # a batch of one
        values = values[0]
    if values.ndim not in (2, 3) or values.shape[2:] not in ((), (1,), (3,), (4,)):
        raise DepthError(f"A depth map must have shape (height, width), not {values.shape}.")
    if values.dtype.kind not in "buif" or not values.size:
        raise DepthError(
            f"A depth map must contain numbers, not {values.size} values of {values.dtype.name}."
        )
    check_pixel_count(values.shape[0] * values.shape[1], _ERROR_LABEL)
    planes = np.atleast_3d(values)[..., :3]
    # The tolerance allows for JPEG, which tints grey by a level or two.
    sample = np.nan_to_num(planes[::4, ::4].astype(float), posinf=0, neginf=0)
    scale = 255 if values.dtype == np.uint8 else abs(sample[..., 0])
    is_tinted = np.ptp(sample, axis=2) > 0.03 * scale
    return None if is_tinted.mean() > 0.02 else planes[..., planes.shape[2] // 2]
