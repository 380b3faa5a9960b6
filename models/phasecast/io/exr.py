"""Decoding of the image and the depth pass in an OpenEXR file, over its display window."""

import io
import math
import re
from collections import defaultdict
from typing import Any, NamedTuple

import numpy as np

from phasecast.errors import DepthError, TooLargeError
from phasecast.io.colour_spaces import SRGB_CHROMATICITIES, convert_linear_to_srgb
from phasecast.io.image_errors import MAX_IMAGE_PIXELS, UnsupportedImageError, check_pixel_count

EXR_SIGNATURE = b"v/1\x01"
_MAX_VALUES = 4 * MAX_IMAGE_PIXELS  # in all channels, since OpenEXR decodes every one
_IMAGE_LAYER = re.compile(r"(^|\.)(combined|beauty|rgba?|colou?r|composite|finalimage|c)?$")
_DATA_LAYER = re.compile(
    r"depth|disparity|normal|position|vector|velocity|crypto|mist|(^|\.)(uv|n|p|z)$"
)
_DEPTH_NAME = re.compile(r"depth|disparity|distance|(^|\.)p?z$")
_DEPTH_COMPONENTS = "z", "v", "t", "y", "r", "x"  # in order of preference


class _Channel(NamedTuple):
    pixels: np.ndarray
    header: dict[str, Any]  # of its part


type _Layers = dict[str, dict[str, _Channel]]  # by lower-case layer name, then component name


def decode_exr_picture(data: bytes, name: str) -> np.ndarray:
    """Return the linear image as uint16 sRGB, (height, width, 1 or 3).

    Colours are premultiplied by alpha, so they are already composited over black.
    """
    channels = _select_image_channels(_read_layers(data, name))
    header = channels[0].header
    linear = np.dstack([_fill_display_window(channel, 0) for channel in channels])
    pixels = convert_linear_to_srgb(linear, header.get("chromaticities", SRGB_CHROMATICITIES))
    height, width = pixels.shape[:2]
    display_width = max(round(width * header["pixelAspectRatio"]), 1)
    if display_width == width:
        return pixels
    import cv2

    check_pixel_count(height * display_width, name)
    return np.atleast_3d(cv2.resize(pixels, (display_width, height)))


def decode_exr_depth(data: bytes, name: str) -> tuple[np.ndarray, str]:
    """Return the depth pass, (height, width, 1 or 3), and "distance" or "disparity".

    Pixels outside the data window are infinitely far.
    """
    label, channels = _select_depth_channels(_read_layers(data, name))
    quantity, background = ("disparity", 0) if "disparity" in label else ("distance", np.inf)
    return np.dstack([_fill_display_window(each, background) for each in channels]), quantity


def _select_image_channels(layers: _Layers) -> list[_Channel]:
    if any("ry" in layer for layer in layers.values()):
        raise UnsupportedImageError("it is an EXR image in luminance and chroma. Save it as RGB.")
    names = [name for name in layers if not _DATA_LAYER.search(name)]
    for name in sorted(names, key=lambda name: (bool(name), not _IMAGE_LAYER.search(name))):
        layer = layers[name]
        for components in ("rgb", ("red", "green", "blue")):
            if layer.keys() >= set(components):
                return [layer[component] for component in components]
        if "x" not in layer and (grey := layer.get("y") or layer.get("v")):
            return [grey]
    raise UnsupportedImageError(
        f"it is an EXR file with no R, G and B or Y channels, only {_list_channels(layers)}."
    )


def _select_depth_channels(layers: _Layers) -> tuple[str, list[_Channel]]:
    """Return the name and the channels of the depth pass, or of a file's only grey layer."""
    # Z beside X is a component of a normal or a position.
    candidates = [
        (f"{name}.{component}", channel)
        for name, layer in layers.items()
        if not _DATA_LAYER.search(name)
        for component, channel in layer.items()
        if _DEPTH_NAME.search(component) and not (component == "z" and "x" in layer)
    ]
    for name, layer in layers.items():
        if _DEPTH_NAME.search(name):
            component = next((each for each in _DEPTH_COMPONENTS if each in layer), min(layer))
            candidates.append((name, layer[component]))
    if candidates:  # The shortest name prefers Blender's "Depth" to its "Denoising Depth".
        label, channel = min(candidates, key=lambda pair: ("disparity" in pair[0], len(pair[0])))
        return label, [channel]
    (name, layer), *other_layers = layers.items()
    is_other_pass = name and (_IMAGE_LAYER.search(name) or _DATA_LAYER.search(name))
    components = sorted(layer.keys() - {"a"})
    if other_layers or is_other_pass or not (len(components) == 1 or components == [*"bgr"]):
        raise DepthError(
            f"The EXR file has no depth pass, only {_list_channels(layers)}. Enable the "
            "renderer's depth pass, or name the depth channel Z."
        )
    return name, [layer[component] for component in reversed(components)]


def _list_channels(layers: _Layers) -> str:
    names = (f"{name}.{each}".lstrip(".") for name, layer in layers.items() for each in layer)
    return repr(", ".join(names)[:160])


def _read_layers(data: bytes, name: str) -> _Layers:
    import OpenEXR

    value_count = 0
    for part in OpenEXR.File(io.BytesIO(data), header_only=True).parts:
        if part.header.get("type") in (OpenEXR.deepscanline, OpenEXR.deeptile):
            raise UnsupportedImageError("it is a deep EXR image. Flatten it.")
        pixel_count = math.prod(_get_window_shape(part.header["dataWindow"]))
        display_pixel_count = math.prod(_get_window_shape(part.header["displayWindow"]))
        check_pixel_count(max(pixel_count, display_pixel_count), name)
        value_count += pixel_count * len(part.header["channels"])
    if value_count > _MAX_VALUES:
        raise TooLargeError(
            f"Cannot read {name}: its channels hold {value_count:,} values, and the limit is "
            f"{_MAX_VALUES:,}. Save it with fewer passes."
        )
    parts = OpenEXR.File(io.BytesIO(data), separate_channels=True).parts
    layers: _Layers = defaultdict(dict)
    for part in parts:
        part_name = part.name().lower() if len(parts) > 1 else ""
        for channel_name, channel in part.channels.items():
            layer_name, _, component = channel_name.lower().rpartition(".")
            layers[layer_name or part_name][component] = _Channel(channel.pixels, dict(part.header))
    if not layers:
        raise ValueError("its pixels cannot be decoded")
    return layers


def _get_window_shape(window: tuple[np.ndarray, np.ndarray]) -> tuple[int, int]:
    (left, top), (right, bottom) = (corner.tolist() for corner in window)
    return bottom - top + 1, right - left + 1


def _fill_display_window(channel: _Channel, background: float) -> np.ndarray:
    """Crop or pad the channel from its data window to its display window."""
    data_window, display_window = channel.header["dataWindow"], channel.header["displayWindow"]
    pixels = channel.pixels if channel.pixels.dtype.kind == "f" else channel.pixels.astype("f4")
    if np.array_equal(data_window, display_window):
        return pixels
    plane = np.full(_get_window_shape(display_window), background, pixels.dtype)
    left, top = np.subtract(data_window[0], display_window[0], dtype=np.int64).tolist()
    source = pixels[max(-top, 0) :, max(-left, 0) :]
    target = plane[max(top, 0) :, max(left, 0) :]
    rows, columns = np.minimum(source.shape, target.shape)
    target[:rows, :columns] = source[:rows, :columns]
    return plane
