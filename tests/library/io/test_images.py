"""Image decoding, letterboxing, and conversion to target amplitude."""

import struct
import zlib
from contextlib import suppress

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from phasecast import read_picture
from phasecast.errors import ImageError, TooLargeError
from phasecast.io.images import FORMATS
from phasecast.scenes.resize import fit_image
from phasecast.scenes.target import TargetBuilder
from support import reference_optics
from support.sample_data import COLOUR_BENCH, encode_image_bytes, make_sample_image

RGB = make_sample_image(COLOUR_BENCH)


def compute_amplitude(pixels, colour_count):
    pixels = torch.tensor(np.atleast_3d(pixels))
    return TargetBuilder(colour_count, torch.device("cpu"))(pixels).amplitude.numpy()


@pytest.mark.parametrize("format", ["PNG", "BMP", "TIFF", "WEBP"])
@pytest.mark.parametrize("mode", ["RGB", "L", "P", "1", "RGBA"])
def test_lossless_formats_and_modes_decode_exactly(format, mode):
    image = Image.fromarray(RGB).convert(mode)
    decoded = np.atleast_3d(read_picture(encode_image_bytes(image, format, lossless=True)))
    assert (decoded == np.asarray(image.convert("RGB"))).all()


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_jpeg_preserves_colours(mode):
    decoded = read_picture(
        encode_image_bytes(Image.fromarray(RGB).convert(mode), "JPEG", quality=98)
    )
    assert abs(decoded - RGB.astype(int)).mean() < 3


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
def test_16_bit_values_are_scaled_without_clipping(suffix):
    ramp = np.arange(2**16, dtype=np.uint16).reshape(256, 256)
    assert (read_picture(cv2.imencode(suffix, ramp)[1].tobytes()) == ramp).all()
    colours = np.dstack([ramp, ramp.T, ~ramp])
    assert (read_picture(cv2.imencode(suffix, colours[..., ::-1])[1].tobytes()) == colours).all()


def test_float_tiff_must_range_from_0_to_1():
    assert read_picture(encode_image_bytes(np.float32([[0, 0.5, 1]]), "TIFF")).tolist() == [
        [0, 32768, 65535]
    ]
    with pytest.raises(ImageError, match="from 0 to 1"):
        read_picture(encode_image_bytes(np.float32([[0, 255]]), "TIFF"))


@pytest.mark.parametrize("format", ["PNG", "TIFF", "WEBP"])
def test_alpha_is_composited_over_black(format):
    pixels = np.uint8([[[200, 100, 50, 255], [200, 100, 50, 128], [200, 100, 50, 0]]])
    decoded = read_picture(encode_image_bytes(pixels, format, lossless=True))
    assert decoded.tolist() == [[[200, 100, 50], [100, 50, 25], [0, 0, 0]]]


@pytest.mark.parametrize("mode", ["L", "P"])
def test_transparent_colour_key_decodes_as_black(mode):
    image = Image.fromarray(np.uint8([[255, 90]])).convert(mode)
    pixels = np.atleast_3d(read_picture(encode_image_bytes(image, transparency=255)))
    assert pixels[0, :, 0].tolist() == [0, 90]


@pytest.mark.parametrize("format", ["JPEG", "PNG", "TIFF", "WEBP"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, -1)])
def test_exif_rotation_is_applied_once(format, orientation, quarter_turns):
    exif = Image.Exif()
    exif[0x0112] = orientation
    options = {"JPEG": {"quality": 98}, "WEBP": {"lossless": True}}.get(format, {})
    file = encode_image_bytes(np.rot90(RGB, quarter_turns), format, exif=exif, **options)
    assert abs(read_picture(file) - RGB.astype(int)).mean() < 3


@pytest.mark.parametrize("format", FORMATS)
def test_truncated_file_is_rejected(format):
    file = encode_image_bytes(RGB, format)
    with pytest.raises(ImageError, match="damaged"):
        read_picture(file[: len(file) // 2])


@pytest.mark.filterwarnings("ignore:::PIL")
@pytest.mark.parametrize("format", FORMATS)
@given(st.integers(0, 200), st.binary(min_size=1, max_size=4))
def test_corrupt_header_decodes_or_raises_picture_error(format, offset, corruption):
    file = encode_image_bytes(RGB, format)
    with suppress(ImageError):
        decoded = read_picture(file[:offset] + corruption + file[offset + len(corruption) :])
        assert fit_image(decoded, (8, 8)).shape[:2] == (8, 8)


@pytest.mark.parametrize("side", [9000, 100_000])
def test_oversized_image_is_rejected_from_its_header(side):
    file = encode_image_bytes(RGB)
    header = b"IHDR" + struct.pack(">II", side, side) + file[24:29]
    with pytest.raises(TooLargeError, match="64,000,000"):
        read_picture(file[:12] + header + struct.pack(">I", zlib.crc32(header)) + file[33:])


@given(st.integers(1, 400), st.integers(1, 400), st.integers(8, 99), st.integers(8, 99))
def test_letterboxing_preserves_aspect_ratio_and_centres(height, width, rows, columns):
    is_lit = fit_image(np.full((height, width), 200, np.uint8), (rows, columns))[..., 0] == 200
    lit_rows = is_lit.any(1)
    lit_columns = is_lit.any(0)
    scale = min(rows / height, columns / width)
    assert lit_rows.all() or lit_columns.all()
    assert abs(lit_rows.sum() - height * scale) <= 1
    assert abs(lit_columns.sum() - width * scale) <= 1
    assert abs(lit_rows.argmax() - lit_rows[::-1].argmax()) <= 1
    assert abs(lit_columns.argmax() - lit_columns[::-1].argmax()) <= 1


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((3, 20, 20), np.uint8), "height, width, 3"),
        (np.zeros((0, 20), np.uint8), "height, width, 3"),
        ("photo.png", "read_picture"),
        (np.zeros((20, 20), np.int64), "not int64"),
        (np.full((20, 20), np.nan), "from 0 to 1"),
    ],
)
def test_invalid_image_array_is_rejected(image, message):
    with pytest.raises(ImageError, match=message):
        fit_image(image, (20, 20))


def test_target_amplitude_is_square_root_of_linear_intensity():
    assert np.allclose(
        compute_amplitude(RGB, 3), reference_optics.convert_to_amplitude(RGB), atol=1e-6
    )
    assert np.allclose(
        compute_amplitude(RGB.astype(np.uint16) * 257, 3), compute_amplitude(RGB, 3), atol=1e-6
    )


def test_rgb_converts_to_luminance_and_grey_broadcasts_to_rgb():
    primaries = np.uint8([[[255, 0, 0], [0, 255, 0], [0, 0, 255], [255, 255, 255]]])
    assert np.allclose(compute_amplitude(primaries, 1) ** 2, [0.2126, 0.7152, 0.0722, 1], atol=1e-6)
    assert (compute_amplitude(RGB[..., 0], 3) == compute_amplitude(RGB, 3)[0]).all()
