"""Conversion of pixels to sRGB, from an ICC profile, CICP codes, a gamma or linear intensity.

`pixels` is uint8 or uint16, (height, width, 1 or 3), and keeps its dtype. Colours outside sRGB are
clipped. Little CMS is called through imagecodecs, since Pillow's ImageCms has no 16-bit colour.
"""

from collections.abc import Callable, Sequence
from functools import lru_cache

import imagecodecs
import numpy as np

from phasecast.io.pixel_formats import multiply_levels
from phasecast.io.transfer_curves import decode_hlg, decode_pq, from_linear, to_linear

type Curve = Callable[[np.ndarray], np.ndarray]
type Chromaticities = Sequence[float]  # x and y of red, green, blue and white

_D65 = 0.3127, 0.3290
SRGB_CHROMATICITIES = (0.64, 0.33, 0.30, 0.60, 0.15, 0.06, *_D65)
# The code points of ITU-T H.273. Other codes, BT.709's curve included, are displayed as sRGB.
_CICP_CHROMATICITIES = {
    5: (0.64, 0.33, 0.29, 0.60, 0.15, 0.06, *_D65),
    6: (0.63, 0.34, 0.31, 0.595, 0.155, 0.07, *_D65),
    9: (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *_D65),
    11: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.314, 0.351),
    12: (0.68, 0.32, 0.265, 0.69, 0.15, 0.06, *_D65),
}
_CICP_CURVES: dict[int, Curve] = {
    4: lambda encoded: encoded**2.2,
    5: lambda encoded: encoded**2.8,
    8: lambda encoded: encoded,
    16: decode_pq,
    17: lambda encoded: encoded**2.6 * 52.37 / 48,
    18: decode_hlg,
}
_BAND_VALUES = 2**16  # Float temporaries of this size stay in the CPU's cache.
_SRGB_TOLERANCE = 1.5 / 255  # Vendors' sRGB profiles differ from each other by less.


def convert_linear_to_srgb(
    linear: np.ndarray, chromaticities: Chromaticities = SRGB_CHROMATICITIES
) -> np.ndarray:
    """Convert float intensity, (height, width, 1 or 3), to uint16. White is 1, and NaN is black."""

    def make_finite(band: np.ndarray) -> np.ndarray:
        return np.nan_to_num(band.astype(np.float32).clip(-1e4, 1e4), copy=False)

    matrix = _compute_matrix(chromaticities) if linear.shape[2] == 3 else None
    return _encode_bands(linear, make_finite, matrix, np.dtype(np.uint16))


def convert_cicp_to_srgb(
    pixels: np.ndarray, primaries: int, transfer: int, is_full_range: bool = True
) -> np.ndarray:
    """Convert `pixels` from the colour space of the H.273 codes `primaries` and `transfer`."""
    curve = _CICP_CURVES.get(transfer, to_linear)

    def decode_narrow_range(encoded: np.ndarray) -> np.ndarray:
        return curve(((encoded * 255 - 16) / 219).clip(0, 1))

    chromaticities = _CICP_CHROMATICITIES.get(primaries, SRGB_CHROMATICITIES)
    return _convert_curve(pixels, curve if is_full_range else decode_narrow_range, chromaticities)


def convert_gamma_to_srgb(
    pixels: np.ndarray, gamma: float | None, chromaticities: Chromaticities
) -> np.ndarray:
    """Convert `pixels` that are intensity to the power `gamma`, as in PNG's gAMA chunk."""
    # Encoders write 1 / 2.2 to mean sRGB.
    if not gamma or abs(gamma * 2.2 - 1) < 0.02:
        return _convert_curve(pixels, to_linear, chromaticities)
    return _convert_curve(pixels, lambda encoded: encoded ** (1 / gamma), chromaticities)


def convert_icc_to_srgb(pixels: np.ndarray, profile: bytes | None) -> np.ndarray:
    """Convert grey, RGB or four-channel CMYK `pixels` from the ICC profile `profile`.

    A profile that is invalid, or is for other channels, is ignored, as browsers ignore it.
    """
    channel_count = pixels.shape[2]
    space = _get_profile_space(profile) if profile else None
    if channel_count == 4:
        if profile and space == "cmyk":
            return _transform_pixels(pixels, profile, space, is_exact=False)
        remaining = np.iinfo(pixels.dtype).max - pixels
        return multiply_levels(remaining[..., :3], remaining[..., 3])
    if not profile or space not in ("gray", "rgb"):
        return pixels
    if space == "gray" or channel_count == 1:
        ramp = np.arange(np.iinfo(pixels.dtype).max + 1, dtype=pixels.dtype)[None, :, None]
        table = _transform_pixels(ramp.repeat(3 if space == "rgb" else 1, 2), profile, space)
        return table[0, :, 1][pixels]
    is_matrix_profile = imagecodecs.cms_info(profile)["ismatrixshaper"]
    if pixels.dtype == np.uint8 or not is_matrix_profile:
        return _transform_pixels(pixels, profile, space, is_exact=False)
    return _convert_matrix_profile(pixels, profile)


def _convert_matrix_profile(pixels: np.ndarray, profile: bytes) -> np.ndarray:
    """Apply a profile's three curves and matrix to uint16 `pixels`.

    At 16 bits, Little CMS either errs by 5% near the gamut's edge or is several times slower.
    """
    levels = np.linspace(0, 1, 2**16, dtype=np.float32)
    ramps = levels[:, None] * np.eye(3, dtype=np.float32)[:, None]
    responses = _transform_pixels(ramps, profile, "rgb", "linearrgb")
    matrix = responses[:, -1]
    curves = np.einsum("clo,co->cl", responses, matrix / np.square(matrix).sum(1, keepdims=True))
    offsets = np.arange(3) * len(levels)
    return _encode_bands(pixels, lambda band: curves.take(band + offsets), matrix, pixels.dtype)


@lru_cache(maxsize=4)
def _get_profile_space(profile: bytes) -> str | None:
    """Return "gray", "rgb" or "cmyk", or None if `profile` is invalid or equivalent to sRGB."""
    try:
        space = imagecodecs.cms_info(profile)["colorspace"]
        channel_count = {"gray": 1, "rgb": 3, "cmyk": 4}[space]
        levels = np.array([0, 8, 24, 64, 128, 192, 255], np.uint16) * 257
        grid = np.stack(np.meshgrid(*[levels] * channel_count), -1).reshape(1, -1, channel_count)
        converted = _transform_pixels(grid, profile, space)
    except imagecodecs.CmsError, LookupError, ValueError:
        return None
    is_srgb = space != "cmyk" and abs(converted / 65535 - grid / 65535).max() < _SRGB_TOLERANCE
    return None if is_srgb else space


def _transform_pixels(
    pixels: np.ndarray, profile: bytes, space: str, target: str = "srgb", is_exact: bool = True
) -> np.ndarray:
    """Convert `pixels` to the RGB space `target`, by the relative colorimetric intent."""
    flags = imagecodecs.CMS.FLAGS
    return imagecodecs.cms_transform(
        np.ascontiguousarray(pixels[..., 0] if space == "gray" else pixels),
        profile,
        imagecodecs.cms_profile(target),  # type: ignore[arg-type]
        colorspace=space,
        outcolorspace="rgb",
        planar=False,
        intent=imagecodecs.CMS.INTENT.RELATIVE_COLORIMETRIC,
        flags=flags.BLACKPOINTCOMPENSATION | (flags.NOOPTIMIZE if is_exact else 0),
    )


def _compute_matrix(chromaticities: Chromaticities) -> np.ndarray | None:
    """Return the matrix whose rows are the primaries in linear sRGB, or None if they are sRGB's."""
    if np.allclose(chromaticities, SRGB_CHROMATICITIES, atol=2e-3) or not any(chromaticities):
        return None
    profile = imagecodecs.cms_profile(
        "rgb", primaries=list(chromaticities[:6]), whitepoint=list(chromaticities[6:]), gamma=1.0
    )
    return _transform_pixels(np.eye(3, dtype=np.float32)[None], profile, "rgb", "linearrgb")[0]


def _convert_curve(pixels: np.ndarray, curve: Curve, chromaticities: Chromaticities) -> np.ndarray:
    matrix = _compute_matrix(chromaticities) if pixels.shape[2] == 3 else None
    if curve is to_linear and matrix is None:
        return pixels
    table = curve(np.linspace(0, 1, np.iinfo(pixels.dtype).max + 1)).astype(np.float32)
    if matrix is None:
        return _encode_bands(table[None], np.asarray, None, pixels.dtype)[0][pixels]
    return _encode_bands(pixels, table.take, matrix, pixels.dtype)


def _encode_bands(
    values: np.ndarray, linearise: Curve, matrix: np.ndarray | None, dtype: np.dtype
) -> np.ndarray:
    """Linearise `values`, multiply by `matrix` and encode as sRGB, a few rows at a time."""
    result = np.empty(values.shape, dtype)
    row_count = max(_BAND_VALUES // values[0].size, 1)
    for top in range(0, len(values), row_count):
        linear = linearise(values[top : top + row_count])
        if matrix is not None:
            linear = linear @ matrix
        result[top : top + row_count] = from_linear(linear) * np.iinfo(dtype).max + 0.5
    return result
