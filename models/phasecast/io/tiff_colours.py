"""Conversion of a TIFF plane to sRGB, by its photometric tag, value range and channel colours."""

import io

import numpy as np
from PIL import Image
from tifffile import COMPRESSION, EXTRASAMPLE, PHOTOMETRIC, TiffPage

from phasecast.io.colour_spaces import convert_icc_to_srgb
from phasecast.io.image_errors import UnsupportedImageError, check_pixel_count
from phasecast.io.pixel_formats import (
    apply_exif_orientation,
    convert_floats_to_uint16,
    convert_wide_integers,
    multiply_levels,
)
from phasecast.io.tiff import TiffPlane, list_ome_elements

type ValueRange = tuple[float, float]  # the values of black and of white

_COLOUR_SAMPLE_COUNTS = {
    PHOTOMETRIC.MINISWHITE: 1,
    PHOTOMETRIC.MINISBLACK: 1,
    PHOTOMETRIC.PALETTE: 1,
    PHOTOMETRIC.RGB: 3,
    PHOTOMETRIC.YCBCR: 3,  # The JPEG codec has converted it to RGB.
    PHOTOMETRIC.SEPARATED: 4,
}
# ImageJ's defaults: red, green, blue, grey, cyan, magenta and yellow.
_CHANNEL_COLOURS = (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 1), (0, 1, 1), (1, 0, 1), (1, 1, 0)


def get_tiff_orientation(plane: TiffPlane) -> int:
    """Return the value of the orientation tag, or 1 (upright) if there is none."""
    return int(plane.page.tags.valueof("Orientation", 1))


def decode_tiff_values(plane: TiffPlane) -> np.ndarray:
    """Return the first channel's stored values without alpha, (height, width, 1 or 3)."""
    samples = plane.decode()[:, :, 0]
    if plane.page.photometric == PHOTOMETRIC.PALETTE:
        return _apply_palette(samples[..., 0], plane.page)
    return samples[..., : 3 if samples.shape[2] >= 3 else 1]


def decode_tiff_picture(plane: TiffPlane, data: bytes, name: str) -> np.ndarray:
    """Return `plane` of the file `data` as upright sRGB, (height, width, 1 or 3)."""
    page = plane.page
    if page.photometric not in _COLOUR_SAMPLE_COUNTS or (
        page.photometric == PHOTOMETRIC.YCBCR and page.compression != COMPRESSION.JPEG
    ):
        check_pixel_count(plane.pixel_count, name)
        return _decode_with_pillow(page, data)
    samples = plane.decode()
    has_alpha = page.extrasamples[:1] in ((EXTRASAMPLE.ASSOCALPHA,), (EXTRASAMPLE.UNASSALPHA,))
    is_grey = page.photometric == PHOTOMETRIC.MINISBLACK
    if samples.shape[2] > 1 or (is_grey and samples.shape[3] > 1 and not has_alpha):
        pixels = _merge_channels(samples.reshape(*samples.shape[:2], -1), page)
    else:
        pixels = _convert_samples(samples[:, :, 0], page)
    return apply_exif_orientation(pixels, get_tiff_orientation(plane))


def _decode_with_pillow(page: TiffPage, data: bytes) -> np.ndarray:
    """Decode CIELAB or YCbCr, which tifffile does not convert. Pillow applies the orientation."""
    if page.photometric not in (PHOTOMETRIC.CIELAB, PHOTOMETRIC.YCBCR) or page.bitspersample != 8:
        raise UnsupportedImageError(
            f"it is a {page.bitspersample}-bit TIFF with the photometric interpretation "
            f"{getattr(page.photometric, 'name', page.photometric)}. Save it as grey or RGB."
        )
    with Image.open(io.BytesIO(data), formats=["TIFF"]) as image:
        image.seek(page.index)
        return np.asarray(image.convert("RGB"))


def _convert_samples(samples: np.ndarray, page: TiffPage) -> np.ndarray:
    """Convert (height, width, samples), which are colours and then any extra samples."""
    colour_count = _COLOUR_SAMPLE_COUNTS[PHOTOMETRIC(page.photometric)]
    if samples.shape[2] < colour_count:
        raise ValueError(f"it has {samples.shape[2]} of {colour_count} samples for each pixel")
    colours = samples[..., :colour_count]
    if page.photometric == PHOTOMETRIC.PALETTE:
        colours = _apply_palette(colours[..., 0], page)
    else:
        colours = _scale_to_levels(colours, _find_value_range(page, 0))
    if page.photometric == PHOTOMETRIC.MINISWHITE:
        colours = ~colours
    pixels = convert_icc_to_srgb(colours, page.iccprofile)
    # Associated alpha is premultiplied, so those colours are already composited over black.
    if page.extrasamples[:1] != (EXTRASAMPLE.UNASSALPHA,):
        return pixels
    alpha = samples[..., colour_count]
    alpha = _scale_to_levels(alpha, _get_sample_range(page), pixels.dtype)
    return multiply_levels(pixels, alpha)


def _apply_palette(indices: np.ndarray, page: TiffPage) -> np.ndarray:
    palette = np.asarray(page.colormap).T
    if palette.max() > 255 and page.bitspersample <= 8:
        palette = palette >> 8
    return palette.astype(np.uint8 if page.bitspersample <= 8 else np.uint16)[indices.astype("u2")]


def _merge_channels(channels: np.ndarray, page: TiffPage) -> np.ndarray:
    """Add (height, width, channels) in their colours, as ImageJ's composite mode does."""
    channel_count = channels.shape[2]
    if channel_count > len(_CHANNEL_COLOURS):
        raise UnsupportedImageError(
            f"it is a TIFF with {channel_count} channels, and at most {len(_CHANNEL_COLOURS)} are "
            "merged. Remove some, or relabel them as slices if they are a stack."
        )
    total = np.zeros((3, *channels.shape[:2]), np.float32)
    for index, colour in enumerate(_find_channel_colours(page, channel_count)):
        levels = _scale_to_levels(channels[..., index], _find_value_range(page, index))
        for component in np.flatnonzero(colour):
            total[component] += levels * np.float32(colour[component] / np.iinfo(levels.dtype).max)
    return convert_floats_to_uint16(total.clip(0, 1)).transpose(1, 2, 0)


def _find_channel_colours(page: TiffPage, channel_count: int) -> np.ndarray:
    """Return each channel's RGB at full intensity, from 0 to 1, as (channel_count, 3)."""
    colours = np.array(_CHANNEL_COLOURS[:channel_count], float)
    for index, element in enumerate(list_ome_elements(page.parent, "Channel")[:channel_count]):
        if rgba := element.get("Color"):
            colours[index] = np.divide(list((int(rgba) % 2**32).to_bytes(4)[:3]), 255)
    tables = (page.parent.imagej_metadata or {}).get("LUTs", [])
    for index, table in enumerate(np.reshape(tables, (-1, 3, 256))[:channel_count]):
        colours[index] = table[:, -1] / 255
    return colours


def _find_value_range(page: TiffPage, channel: int) -> ValueRange | None:
    """Return ImageJ's display range, or else the range of the significant bits."""
    imagej = page.parent.imagej_metadata or {}
    limits = imagej.get("Ranges", ())[2 * channel : 2 * channel + 2]
    if len(limits) < 2:
        limits = imagej.get("min", 0), imagej.get("max", 0)
    if -np.inf < limits[0] < limits[1] < np.inf:
        return float(limits[0]), float(limits[1])
    if page.dtype is not None and page.dtype.kind == "f":
        return (0, 1) if page.iccprofile else None  # With a profile, values over 1 are highlights.
    for pixels in list_ome_elements(page.parent, "Pixels")[:1]:
        if 0 < (bit_count := int(pixels.get("SignificantBits", 0))) < page.bitspersample:
            return 0, 2**bit_count - 1
    max_value = np.max(page.tags.valueof("MaxSampleValue", 0))
    if page.bitspersample == 16 and max_value in (1023, 4095, 16383):
        return 0, int(max_value)
    return _get_sample_range(page)


def _get_sample_range(page: TiffPage) -> ValueRange | None:
    """Return the range of unsigned samples of up to 16 bits, or None for any other type."""
    if page.dtype is None or page.dtype.kind not in "ub" or page.dtype.itemsize > 2:
        return None
    # tifffile expands RGB565 to 8 bits.
    return 0, 2**page.bitspersample - 1 if isinstance(page.bitspersample, int) else 255


def _scale_to_levels(
    samples: np.ndarray, value_range: ValueRange | None, dtype: np.dtype | None = None
) -> np.ndarray:
    """Map `value_range` to the range of `dtype`: by default, uint8 or uint16 as `samples` needs."""
    if samples.dtype.kind not in "buif":
        raise UnsupportedImageError(f"it is a TIFF of {samples.dtype}. Save its magnitude.")
    if value_range is None:
        is_float = samples.dtype.kind == "f"
        return convert_floats_to_uint16(samples) if is_float else convert_wide_integers(samples)
    dtype = dtype or np.dtype(np.uint8 if samples.itemsize == 1 else np.uint16)
    full_scale = np.iinfo(dtype).max
    if samples.dtype == dtype and value_range == (0, full_scale):
        return samples
    black, white = value_range
    with np.errstate(over="ignore", invalid="ignore"):
        scaled = (samples.astype(np.float32) - black) * (full_scale / (white - black))
    return np.rint(np.fmin(np.fmax(scaled, 0), full_scale)).astype(dtype)
