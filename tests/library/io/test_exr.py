"""The image and the depth pass of EXR files."""

import io

import numpy as np
import OpenEXR
import pytest

from phasecast import read_depth, read_picture
from phasecast.errors import DepthError, ImageError, TooLargeError
from phasecast.scenes.readers.dispatch import read_render_input
from support.image_files import encode_exr_channels

NEARNESS = np.linspace(0, 1, 12, dtype="f4").reshape(3, 4)
METRES = 1 / (0.25 + NEARNESS)
ONES = np.ones_like(METRES)
LINEAR_COLOUR = 1, 0.21586, 0.05127
SRGB_COLOUR = [255, 128, 64]


def make_layer(prefix, components="RGB", values=LINEAR_COLOUR):
    return {prefix + name: value * ONES for name, value in zip(components, values, strict=True)}


def make_window(left, top, right, bottom):
    return np.int32([left, top]), np.int32([right, bottom])


def read_levels(file):
    return np.rint(read_picture(file) / 257)


@pytest.mark.parametrize(
    "channels",
    [
        make_layer("") | {"Z": METRES, "A": ONES / 2},
        make_layer("") | make_layer("N.", "XYZ") | {"depth.Z": METRES},
        make_layer("View.AO.", values=(1, 1, 1))
        | make_layer("View.Combined.")
        | make_layer("View.Normal.", "XYZ")
        | {"View.Denoising Depth.Z": ONES, "View.Depth.Z": METRES},
        make_layer("FinalImage.") | {f"SceneDepth.{name}": METRES for name in "RGB"},
        make_layer("") | {"disparity": 30 * NEARNESS},
    ],
    ids=["plain", "Nuke", "Blender", "Unreal", "disparity"],
)
def test_render_gives_its_image_and_its_depth_pass(channels):
    file = encode_exr_channels(channels)
    image, depth = read_render_input(file, file)
    assert (np.rint(image / 257) == SRGB_COLOUR).all()
    assert np.allclose(depth.nearness, NEARNESS, atol=1e-5)


def test_luminance_is_not_taken_for_depth():
    file = encode_exr_channels({"Y": 0.21586 * ONES, "depth.T": METRES})
    assert (read_levels(file) == 128).all()
    assert np.allclose(read_depth(file).nearness, NEARNESS, atol=1e-5)


def test_parts_are_layers():
    parts = [
        OpenEXR.Part({}, make_layer("", "XYZ"), "normal"),
        OpenEXR.Part({}, {"V": METRES}, "depth"),
        OpenEXR.Part({}, make_layer(""), "rgba"),
    ]
    OpenEXR.File(parts).write(file := io.BytesIO())
    assert (read_levels(file.getvalue()) == SRGB_COLOUR).all()
    assert np.allclose(read_depth(file.getvalue()).nearness, NEARNESS, atol=1e-5)


@pytest.mark.parametrize(
    "channels",
    [
        make_layer("View.Combined.", values=(1, 1, 1)),
        make_layer("View.Normal.", "XYZ"),
        make_layer("", values=(1, 1, 1)) | make_layer("N.", "XYZ"),
        make_layer("") | {"View.Mist.Z": NEARNESS},
    ],
)
def test_missing_depth_pass_is_rejected(channels):
    with pytest.raises(DepthError, match="no depth pass"):
        read_depth(encode_exr_channels(channels))


def test_missing_image_is_rejected():
    with pytest.raises(ImageError, match="EXR file with no R, G and B"):
        read_picture(encode_exr_channels({"Z": METRES}))


def test_highlights_are_clipped_and_nan_is_black():
    file = encode_exr_channels({"Y": [[-1, np.nan, 7, np.inf]]})
    assert read_levels(file).tolist() == [[0, 0, 255, 255]]


@pytest.mark.parametrize(("left", "top"), [(2, 1), (-1, -2), (4, 3), (-9, 20)])
def test_data_window_is_positioned_in_display_window(left, top):
    file = encode_exr_channels(
        {"Y": ONES, "Z": METRES},
        dataWindow=make_window(left + 10, top + 10, left + 13, top + 12),
        displayWindow=make_window(10, 10, 15, 14),
    )
    rows, columns = np.indices((5, 6)) - np.reshape([top, left], (2, 1, 1))
    is_inside = (rows >= 0) & (rows < 3) & (columns >= 0) & (columns < 4)
    assert np.array_equal(read_levels(file), 255 * is_inside)
    if is_inside.any():
        expected = is_inside * NEARNESS[rows.clip(0, 2), columns.clip(0, 3)]
        assert np.allclose(read_depth(file, near=0.8, far=4).nearness, expected, atol=1e-5)


def test_pixel_aspect_ratio_is_applied():
    assert read_picture(encode_exr_channels({"Y": ONES}, pixelAspectRatio=2.0)).shape == (3, 8)


def test_oversized_display_window_is_rejected():
    with pytest.raises(TooLargeError):
        read_picture(encode_exr_channels({"Y": ONES}, displayWindow=make_window(0, 0, 9999, 9999)))
