"""Arrays with alpha, or in another channel order."""

import imagecodecs
import numpy as np
import pytest

from phasecast import Renderer, Stack, convert_to_rgb, read_picture
from phasecast.errors import ImageError
from phasecast_client.api.uploads import build_scene_parts
from support.sample_data import COLOUR_BENCH, make_sample_image

RGB = make_sample_image(COLOUR_BENCH)
OPAQUE = np.dstack([RGB, np.full_like(RGB[..., 0], 255)])
RGBA = np.random.default_rng(0).integers(256, size=(9, 7, 4), dtype="u1")
COMPOSITED = np.rint(RGBA[..., :3] / 255 * RGBA[..., 3:])


def test_opaque_rgba_and_bgra_render_as_rgb():
    renderer = Renderer(COLOUR_BENCH, "double-phase")
    expected = renderer.render(RGB).levels
    assert np.array_equal(renderer.render(OPAQUE).levels, expected)
    bgra = OPAQUE[..., [2, 1, 0, 3]]
    assert np.array_equal(renderer.render(convert_to_rgb(bgra, "BGRA")).levels, expected)


@pytest.mark.parametrize("order", ["RGB", "BGR", "RGBA", "BGRA", "RGBX", "bgrx"])
@pytest.mark.parametrize("scale", [np.uint8(1), np.uint16(257), np.float16(1 / 255)])
def test_channels_are_reordered_and_alpha_is_composited(order, scale):
    indices = ["RGBA".index(name) for name in order.upper().replace("X", "A")]
    converted = convert_to_rgb((RGBA * scale)[..., indices][::-1], order)[::-1]
    expected = COMPOSITED if "A" in order else RGBA[..., :3]
    assert abs(converted / np.iinfo(converted.dtype).max * 255 - expected).max() < 0.7


def test_rgba_is_composited_in_scenes_and_uploads():
    assert np.array_equal(Stack([RGBA]).pages[0], COMPOSITED)
    assert np.array_equal(read_picture(build_scene_parts(RGBA, None)["picture"][1]), COMPOSITED)


@pytest.mark.parametrize("channels", [[0, 3], [0, 1, 2, 3]])
def test_16_bit_png_alpha_is_composited(channels):
    pixels = np.uint16([[[1005, 2005, 3005, 13107]] * 2])[..., channels]
    decoded = np.atleast_3d(read_picture(imagecodecs.png_encode(pixels.copy())))
    assert decoded[0, 0].tolist() == [201, 401, 601][: len(channels) - 1]


@pytest.mark.parametrize(("order", "message"), [("ARGB", "one of RGB"), ("BGR", "width, 3")])
def test_wrong_channel_order_is_rejected(order, message):
    with pytest.raises(ImageError, match=message):
        convert_to_rgb(RGBA, order)
