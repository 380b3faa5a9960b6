"""Gaussian-splat PLY files, in the layout of Kerbl and others (2023)."""

import math
import re

import numpy as np

from phasecast.errors import ImageError, TooLargeError
from phasecast.scenes.axes import convert_axes
from phasecast.scenes.readers.ply import PlyFile, get_ply_header
from phasecast.scenes.splats import Splats

MAX_SPLAT_BYTES = 2**31

_MAX_LOG_SCALE = 30
_HARMONIC_COUNTS = (0, 3, 8, 15, 24)  # for each colour, above degree 0, by maximum degree


def is_splat_ply(data: bytes) -> bool:
    """Return whether the PLY file `data` has the properties of Gaussian splats."""
    pattern = rb"(?m)^property +\w+ +(f_dc_0|scale_0|packed_rotation)\s"
    return bool(re.search(pattern, get_ply_header(data)))


def decode_splats(data: bytes, axes: str | None, true_size: bool) -> Splats:
    """Decode splats, with their colours as seen from the front. Non-finite splats are dropped."""
    if len(data) > MAX_SPLAT_BYTES:
        raise TooLargeError(
            f"A splat file must be at most {MAX_SPLAT_BYTES >> 20:,} MiB, not {len(data):,} bytes."
        )
    if b"packed_rotation" in get_ply_header(data):
        raise ImageError(
            "SuperSplat's compressed PLY is not supported. Export the splats as uncompressed PLY."
        )
    ply = PlyFile(data)
    # Training keeps COLMAP's camera axes, except in Nerfstudio, which writes this comment.
    axes = axes or ("z-up" if re.search(r"(?i)vertical axis: z", ply.header) else "opencv")
    positions = convert_axes(_read_properties(ply, "x", "y", "z"), axes)
    opacities = 1 / (1 + np.exp(-_read_properties(ply, "opacity")[:, 0]))
    colours = _read_colours(ply, -convert_axes(np.eye(3), axes)[:, 2])
    covariances = _read_covariances(ply, axes)
    is_valid = np.isfinite(positions.sum(1) + opacities + colours.sum(1) + covariances.sum((1, 2)))
    return Splats(
        positions[is_valid],
        colours[is_valid].clip(0, 1),
        true_size,
        covariances=covariances[is_valid],
        opacities=opacities[is_valid],
    )


def _read_properties(ply: PlyFile, *names: str) -> np.ndarray:
    """Return the vertex properties `names` as float32, (splats, len(names))."""
    values = ply.stack_columns("vertex", *names)
    if values is None:
        raise ImageError(f"The Gaussian-splat PLY file needs vertices with {', '.join(names)}.")
    return values.astype(np.float32, copy=False)


def _read_colours(ply: PlyFile, direction: np.ndarray) -> np.ndarray:
    """Evaluate each splat's spherical harmonics along the viewing `direction`. Returns sRGB."""
    if ply.get_columns("vertex", "red") and not ply.get_columns("vertex", "f_dc_0"):
        return _read_properties(ply, "red", "green", "blue") / 255
    colours = 0.5 + _read_properties(ply, "f_dc_0", "f_dc_1", "f_dc_2") * (4 * math.pi) ** -0.5
    harmonic_count = ply.header.count(" f_rest_") // 3
    if harmonic_count not in _HARMONIC_COUNTS:
        raise ImageError(
            f"The Gaussian-splat PLY file has {harmonic_count} f_rest properties for each colour; "
            f"the count must be one of {_HARMONIC_COUNTS}."
        )
    for index in range(harmonic_count):
        weight = _evaluate_harmonic(index + 1, direction)
        if abs(weight) > 1e-9:  # Most vanish along a coordinate axis.
            names = (f"f_rest_{channel * harmonic_count + index}" for channel in range(3))
            colours += weight * _read_properties(ply, *names)
    return colours


def _evaluate_harmonic(index: int, direction: np.ndarray) -> float:
    """Return the real spherical harmonic `index`, with the Condon-Shortley phase."""
    from scipy.special import sph_harm_y

    degree = math.isqrt(index)
    order = index - degree * (degree + 1)
    x, y, z = direction
    value = complex(sph_harm_y(degree, abs(order), math.acos(z), math.atan2(y, x) % math.tau))
    return (value.imag if order < 0 else value.real) * (math.sqrt(2) if order else 1)


def _read_covariances(ply: PlyFile, axes: str) -> np.ndarray:
    """Return (splats, 3, 3) from the log scales and the quaternions, which have w first."""
    # 2D Gaussian splatting has two scales.
    scale_count = 3 if ply.get_columns("vertex", "scale_2") else 2
    log_scales = _read_properties(ply, *(f"scale_{index}" for index in range(scale_count)))
    quaternions = _read_properties(ply, "rot_0", "rot_1", "rot_2", "rot_3")
    norms = np.linalg.norm(quaternions, axis=1, keepdims=True)
    w, x, y, z = np.ascontiguousarray((quaternions * 2**0.5 / norms.clip(1e-20)).T)
    principal_axes = np.array(
        [
            [1 - y * y - z * z, x * y + w * z, x * z - w * y],
            [x * y - w * z, 1 - x * x - z * z, y * z + w * x],
            [x * z + w * y, y * z - w * x, 1 - x * x - y * y],
        ]
    )[:scale_count]
    scales = np.exp(log_scales.clip(max=_MAX_LOG_SCALE))[..., None]
    vectors = convert_axes(principal_axes.transpose(2, 0, 1), axes) * scales
    return np.einsum("nki,nkj->nij", vectors, vectors)
