"""Conversion of decoded video frames to upright sRGB arrays with square pixels."""

import av
import numpy as np
from av.filter import Graph
from av.video.reformatter import ColorPrimaries, ColorTrc

from phasecast.io.image_errors import check_pixel_count

_UNSPECIFIED_MATRICES = 0, 2, 3  # of AVColorSpace. 0 is RGB, which some muxers write for YUV.
_HDR_TRANSFERS = ColorTrc.SMPTE2084, ColorTrc.ARIB_STD_B67
_WIDE_PRIMARIES = ColorPrimaries.BT2020, ColorPrimaries.SMPTE431, ColorPrimaries.SMPTE432
# YUV is converted to these first. At 8 bits that halves the time, and FFmpeg's direct conversion of
# 4:2:0 to packed 16-bit RGB gives wrong colours.
_PLANAR_FORMATS = {"rgb24": "gbrp", "rgb48le": "gbrp16le", "rgba64le": "gbrap16le"}


class FrameConverter:
    """Converts one track's frames. It keeps FFmpeg's tables, which take seconds to build for HDR.

    With `is_depth`, the values are measurements: they are not interpolated or colour-managed.
    """

    def __init__(
        self, track: av.VideoStream, name: str, is_depth: bool = False, thread_count: int = 0
    ) -> None:
        self._sample_aspect_ratio = float(track.sample_aspect_ratio or 1)
        self._name = name
        self._is_depth = is_depth
        self._thread_count = thread_count
        self._frame_properties: object = None
        self._graph = Graph()
        self._display_matrix: np.ndarray | None = None

    def convert_frame(self, frame: av.VideoFrame) -> np.ndarray:
        """Return (height, width) or (height, width, 3) pixels: uint8, or uint16 past 8 bits."""
        properties = (
            (frame.format.name, frame.width, frame.height),
            (frame.colorspace, frame.color_range, frame.color_trc, frame.color_primaries),
        )
        if properties != self._frame_properties:
            self._graph = self._build_graph(frame)
            self._frame_properties = properties
            if side_data := frame.side_data.get("DISPLAYMATRIX"):
                self._display_matrix = np.frombuffer(bytes(side_data), np.int32).reshape(3, 3)
        self._graph.vpush(frame)
        pixels = self._graph.vpull().to_ndarray()
        if pixels.shape[2:] == (4,):
            pixels = _composite_over_black(pixels)
        if self._display_matrix is not None:
            pixels = _apply_display_matrix(pixels, self._display_matrix)
        return np.ascontiguousarray(pixels)

    def _build_graph(self, frame: av.VideoFrame) -> Graph:
        # One side is stretched, so that no detail is lost.
        width = round(frame.width * max(self._sample_aspect_ratio, 1))
        height = round(frame.height / min(self._sample_aspect_ratio, 1))
        check_pixel_count(width * height, self._name)
        is_deep = max(component.bits for component in frame.format.components) > 8
        # Without these flags, FFmpeg's result is up to three 8-bit levels too dark.
        flags = f"{'neighbor' if self._is_depth else 'bilinear'}+accurate_rnd+full_chroma_int"
        scale_options = {"w": str(width), "h": str(height), "flags": flags}
        if frame.colorspace in _UNSPECIFIED_MATRICES and not frame.format.is_rgb:
            short_side, long_side = sorted((frame.width, frame.height))
            is_hd = long_side >= 1280 or short_side > 576
            scale_options["in_color_matrix"] = "bt709" if is_hd else "bt601"
        pixel_format = self._select_pixel_format(frame.format, is_deep)
        planar_format = None if frame.format.is_rgb else _PLANAR_FORMATS.get(pixel_format)
        filters = [
            ("scale", scale_options),
            ("format", {"pix_fmts": planar_format or pixel_format}),
        ]
        # This is a separate step, since it would convert YUV to packed 16-bit RGB.
        if not self._is_depth and (colour_options := _get_colour_management_options(frame)):
            filters.append(("scale", colour_options | {"flags": flags}))
        filters.append(("format", {"pix_fmts": pixel_format}))
        graph = Graph()
        graph.threads = self._thread_count
        graph.link_nodes(
            graph.add(
                "buffer",
                video_size=f"{frame.width}x{frame.height}",
                pix_fmt=frame.format.name,
                time_base="1/1000",
                colorspace=str(frame.colorspace),
                range=str(frame.color_range),
            ),
            *(graph.add(name, None, **options) for name, options in filters),
            graph.add("buffersink"),
        ).configure()
        return graph

    def _select_pixel_format(self, source: av.VideoFormat, is_deep: bool) -> str:
        if source.name.startswith("gray"):
            if self._is_depth and source.name.startswith("grayf"):
                return "grayf32le"
            return "gray16le" if is_deep else "gray"
        has_alpha = source.has_palette or len(source.components) in (2, 4)
        if has_alpha and not self._is_depth:
            return "rgba64le" if is_deep else "rgba"
        return "rgb48le" if is_deep else "rgb24"


def _get_colour_management_options(frame: av.VideoFrame) -> dict[str, str]:
    """Return the scale filter's options that map HDR, linear or wide-gamut video to sRGB.

    Other video is taken as sRGB, as players on a computer's monitor take it.
    """
    to_srgb = {"out_transfer": "iec61966-2-1", "out_primaries": "bt709"}
    if frame.color_trc in _HDR_TRANSFERS:
        return to_srgb | {"intent": "perceptual"}
    if frame.color_trc == ColorTrc.LINEAR:
        return to_srgb
    if frame.color_primaries in _WIDE_PRIMARIES:
        return to_srgb | {"in_transfer": "iec61966-2-1"}
    return {}


def _composite_over_black(pixels: np.ndarray) -> np.ndarray:
    opaque = np.iinfo(pixels.dtype).max
    if pixels[..., 3].min() == opaque:
        return pixels[..., :3]
    weighted = pixels[..., :3] * pixels[..., 3:].astype(np.uint32)
    return ((weighted + opaque // 2) // opaque).astype(pixels.dtype)


def _apply_display_matrix(pixels: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    """Rotate and mirror `pixels`. `matrix` maps a stored (x, y, 1) row to its displayed one."""
    (x_to_x, x_to_y), (y_to_x, y_to_y) = matrix[:2, :2].tolist()
    if abs(x_to_y) > abs(x_to_x):
        pixels = pixels.swapaxes(0, 1)
        x_to_x, y_to_y = y_to_x, x_to_y
    return pixels[:: -1 if y_to_y < 0 else 1, :: -1 if x_to_x < 0 else 1]
