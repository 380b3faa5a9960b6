"""Decoding of the planes in a TIFF file, by the axes that ImageJ, OME or a microscope recorded."""

import io
import math
import struct
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple
from xml.etree import ElementTree

import numpy as np
from PIL import Image, UnidentifiedImageError
from tifffile import PHOTOMETRIC, TIFF, TiffFile, TiffFrame, TiffPage, TiffPageSeries

from phasecast.errors import TooLargeError
from phasecast.io.file_types import RAW_PHOTO
from phasecast.io.image_errors import UnsupportedImageError, check_pixel_count

MAX_TIFF_PAGES = 10_000
_FORMATS_WITH_AXES = {"imagej", "ome", "shaped", "lsm", "stk", "fluoview", "scanimage", "sis"}
_PLANE_AXES = "ZIQ"  # depth, or else the innermost unlabelled sequence
_RAW_PHOTOMETRICS = PHOTOMETRIC.CFA, PHOTOMETRIC.LINEAR_RAW
_MAX_SUBIFDS = 8


class TiffPlane(NamedTuple):
    """One plane of a stack. Its samples are decoded only when `decode` is called."""

    page: TiffPage  # whose tags describe the samples
    decode: Callable[[], np.ndarray]  # returns (height, width, channels, samples), as stored
    pixel_count: float  # A pixel counts once for every four values.


@contextmanager
def open_tiff_planes(data: bytes, name: str) -> Iterator[list[TiffPlane]]:
    """Yield the planes of the first image in `data`, at its first time point."""
    # The options keep tifffile from opening the other files that the metadata may name.
    file = io.BytesIO(data)
    with TiffFile(file, _multifile=False, is_mmstack=False, is_ndtiff=False) as tiff:
        _check_structure(tiff, data, name)
        series = tiff.series[0] if tiff.flags & _FORMATS_WITH_AXES and tiff.series else None
        has_axes = series is not None and (
            series.kind == "ome"
            or (series.kind != "generic" and series.size > series.keyframe.size)
        )
        if series is not None and has_axes:
            yield _list_series_planes(series, data, name)
        else:
            yield _list_page_planes(tiff, data, name)


def list_ome_elements(tiff: TiffFile, tag: str) -> list[ElementTree.Element]:
    """Return the elements named `tag` in the OME metadata, if there is any."""
    if not tiff.ome_metadata:
        return []
    return ElementTree.fromstring(tiff.ome_metadata).findall(f".//{{*}}{tag}")


def _check_structure(tiff: TiffFile, data: bytes, name: str) -> None:
    """Reject a camera raw, volumetric or truncated file, and more than MAX_TIFF_PAGES pages."""
    if not tiff.pages:
        raise ValueError("it has no pages")
    first_page = tiff.pages.first
    pages = [first_page, *(first_page.pages[:_MAX_SUBIFDS] if first_page.pages else ())]
    is_raw = any(page.keyframe.photometric in _RAW_PHOTOMETRICS for page in pages)
    if is_raw or first_page.is_dng or data[8:11] == b"CR\x02":
        raise UnsupportedImageError(f"it is {RAW_PHOTO}. Develop it, and save it as TIFF or PNG.")
    if first_page.imagedepth > 1:
        raise UnsupportedImageError("it is a volumetric TIFF. Save it with one slice on each page.")
    # tifffile allocates a list of the length that OME declares.
    declared_count = sum(
        math.prod(abs(int(pixels.get(f"Size{axis}", 1))) for axis in "ZCT")
        for pixels in list_ome_elements(tiff, "Pixels")
    )
    listed_count = sum(
        abs(int(element.get("PlaneCount", element.get("NumPlanes", 1))))
        for element in list_ome_elements(tiff, "TiffData")
    )
    if max(declared_count, listed_count) > MAX_TIFF_PAGES or _has_page(tiff, MAX_TIFF_PAGES):
        raise TooLargeError(f"Cannot read {name}: it has more than {MAX_TIFF_PAGES:,} pages.")
    # tifffile only logs a link to a page past the end of the file.
    link_offset = tiff.pages.next_page_offset
    if link_offset and struct.unpack_from(tiff.tiff.offsetformat, data, link_offset)[0] >= len(
        data
    ):
        raise ValueError("it is truncated")


def _has_page(tiff: TiffFile, index: int) -> bool:
    try:
        tiff.pages[index]
    except IndexError:
        return False
    return True


def _list_page_planes(tiff: TiffFile, data: bytes, name: str) -> list[TiffPlane]:
    """Return the pages that are not thumbnails if all have one size, or else the first."""
    pages = [page.aspage() for page in tiff.pages]
    pages = [page for page in pages if not (page.is_reduced or page.is_mask)] or pages[:1]
    if len({(page.imagelength, page.imagewidth) for page in pages}) > 1:
        del pages[1:]

    def decode_plane(page: TiffPage) -> np.ndarray:
        _check_page(page, page, data, name)
        return _arrange_axes(page.asarray(), page.axes)

    return [TiffPlane(page, partial(decode_plane, page), _count_pixels(page, 1)) for page in pages]


def _list_series_planes(series: TiffPageSeries, data: bytes, name: str) -> list[TiffPlane]:
    keyframe = series.keyframe
    axes = series.axes
    shape = series.shape
    # The outer axes index the pages, and the inner axes lie within a page.
    split = next(i for i in range(len(shape) + 1) if math.prod(shape[i:]) <= keyframe.size)
    plane_axis = next((axes.rindex(axis) for axis in _PLANE_AXES if axis in axes[:split]), None)
    channel_axis = axes.index("C") if "C" in axes[:split] else None
    plane_count = 1 if plane_axis is None else shape[plane_axis]
    channel_count = 1 if channel_axis is None else shape[channel_axis]
    if plane_count * channel_count > MAX_TIFF_PAGES:
        raise TooLargeError(f"Cannot read {name}: it has more than {MAX_TIFF_PAGES:,} pages.")
    plane_stride, channel_stride = (
        0 if axis is None else math.prod(shape[axis + 1 : split])
        for axis in (plane_axis, channel_axis)
    )

    def decode_page(index: int) -> np.ndarray:
        if series.dataoffset is not None:  # Contiguous pages may have no tags of their own.
            dtype = series.dtype.newbyteorder(keyframe.parent.byteorder)
            offset = series.dataoffset + index * keyframe.nbytes
            return np.frombuffer(data, dtype, keyframe.size, offset).astype(series.dtype)
        if (page := series[index]) is None:
            raise ValueError(f"page {index} is missing")
        _check_page(page, keyframe, data, name)
        return page.asarray()

    def decode_plane(plane_index: int) -> np.ndarray:
        check_pixel_count(pixel_count, name)
        pages = [
            decode_page(plane_index * plane_stride + channel * channel_stride).reshape(
                shape[split:]
            )
            for channel in range(channel_count)
        ]
        if channel_axis is None:
            return _arrange_axes(pages[0], axes[split:])
        return _arrange_axes(np.stack(pages), "C" + axes[split:])

    pixel_count = _count_pixels(keyframe, channel_count)
    return [
        TiffPlane(keyframe, partial(decode_plane, index), pixel_count)
        for index in range(plane_count)
    ]


def _count_pixels(page: TiffPage, channel_count: int) -> float:
    return max(page.imagelength * page.imagewidth, page.size * channel_count / 4)


def _arrange_axes(values: np.ndarray, axes: str) -> np.ndarray:
    """Return `values` with the axes YXCS, at index 0 of any other axis."""
    values = values[tuple(slice(None) if axis in "YXCS" else 0 for axis in axes)]
    present = [axis for axis in axes if axis in "YXCS"]
    missing = [axis for axis in "YXCS" if axis not in present]
    values = values.reshape(values.shape + (1,) * len(missing))
    return values.transpose([(present + missing).index(axis) for axis in "YXCS"])


def _check_page(page: TiffPage | TiffFrame, keyframe: TiffPage, data: bytes, name: str) -> None:
    """Check that `page` is supported, and that decoding it stays within the size limit."""
    segment_size = math.prod(keyframe.chunks)
    check_pixel_count(max(_count_pixels(keyframe, 1), segment_size / 4), name)
    if not keyframe.size or len(page.dataoffsets) < math.prod(keyframe.chunked):
        raise ValueError("its pixels are missing")
    compression = getattr(keyframe.compression, "name", keyframe.compression)
    unsupported_error = UnsupportedImageError(
        f"it is a TIFF with {keyframe.bitspersample}-bit samples and the compression "
        f"{compression}, which is not supported. Save it with LZW or no compression."
    )
    if keyframe.dtype is None or keyframe.compression not in TIFF.DECOMPRESSORS:
        raise unsupported_error
    if keyframe.compression not in TIFF.IMAGE_COMPRESSIONS:
        return
    # These codecs allocate by the size in each segment's own header.
    for offset, byte_count in zip(page.dataoffsets, page.databytecounts, strict=True):
        if byte_count:
            try:
                segment = io.BytesIO(data[offset : offset + min(byte_count, 2**20)])
                size = Image.open(segment, formats=("JPEG", "JPEG2000", "PNG", "WEBP")).size
            except UnidentifiedImageError:
                raise unsupported_error from None
            if math.prod(size) > 4 * segment_size + 2**10:
                raise ValueError("a segment is larger than its tags declare")
