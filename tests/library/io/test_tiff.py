"""TIFF axes, bit depths, photometric interpretations and limits."""

import io
import struct

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageOps

from phasecast import read_depth, read_picture, read_subject
from phasecast.errors import ImageError, TooLargeError
from support.image_files import encode_tiff
from support.sample_data import encode_image_bytes

RNG = np.random.default_rng(0)
VOLUME = RNG.integers(256, size=(3, 5, 2, 6, 8), dtype="u1")  # TZCYX
RGB = RNG.integers(65536, size=(32, 48, 3), dtype="u2")
FRACTIONS = np.array([[0, 0.2, 0.6, 1]] * 2)


def convert_to_fractions(pixels):
    return pixels / np.iinfo(pixels.dtype).max


def overwrite_tags(data, **values):
    with tifffile.TiffFile(file := io.BytesIO(data)) as tiff:
        for name, value in values.items():
            tiff.pages[0].tags[name].overwrite(value)
        return file.getvalue()


@pytest.mark.parametrize(
    ("axes", "options"),
    [
        ("TZCYX", {"imagej": True}),
        ("TZCYX", {"imagej": True, "truncate": True, "byteorder": ">"}),
        ("TZCYX", {"imagej": True, "compression": "zlib"}),
        ("CTZYX", {"ome": True}),
        ("ZCTYX", {"ome": True, "compression": "zstd", "bigtiff": True}),
        ("ZTCYX", {}),
    ],
)
def test_hyperstack_gives_slices_of_first_time_point_with_merged_channels(axes, options):
    values = VOLUME.transpose(["TZCYX".index(axis) for axis in axes])
    file = encode_tiff(values, metadata={"axes": axes}, photometric="minisblack", **options)
    expected = np.stack([VOLUME[0, :, 0], VOLUME[0, :, 1], 0 * VOLUME[0, :, 0]], -1) / 255
    assert np.allclose(convert_to_fractions(read_subject(file).pages), expected)
    assert np.allclose(convert_to_fractions(read_picture(file)), expected[0])


def test_time_series_gives_its_first_frame():
    file = encode_tiff(VOLUME[:, 0, 0], imagej=True, metadata={"axes": "TYX"})
    assert np.array_equal(read_subject(file), VOLUME[0, 0, 0])


def test_separately_written_pages_form_a_stack():
    with tifffile.TiffWriter(file := io.BytesIO()) as writer:
        for page, compression in zip(VOLUME[:, 0, 0], (None, "lzw", "zlib"), strict=True):
            writer.write(page, compression=compression)
    assert np.array_equal(read_subject(file.getvalue()).pages[..., 0], VOLUME[:, 0, 0])


def test_channels_take_their_recorded_colours_and_ranges():
    channels = np.uint16([[[1000, 0]], [[100, 300]]])
    tables = [np.outer(colour, range(256)).astype("u1") for colour in ((0, 0, 1), (1, 1, 0))]
    metadata = {"axes": "CYX", "LUTs": tables, "Ranges": (0, 1000, 100, 500)}
    file = encode_tiff(channels, imagej=True, metadata=metadata)
    assert np.allclose(read_picture(file) / 65535, [[[0, 0, 1], [0.5, 0.5, 0]]], atol=1e-4)
    metadata = {"axes": "CYX", "SignificantBits": 10, "Channel": {"Color": [65535, -65281]}}
    file = encode_tiff(channels, ome=True, metadata=metadata)
    assert np.allclose(
        read_picture(file) / 65535 * 1023, [[[100, 100, 1000], [300, 300, 0]]], atol=0.1
    )


@pytest.mark.parametrize(
    ("values", "options"),
    [
        ((FRACTIONS * 4095).astype("u2"), {"bitspersample": 12}),
        ((FRACTIONS * 15).astype("u1"), {"bitspersample": 4}),
        ((FRACTIONS * 4095).astype("u2"), {"imagej": True, "metadata": {"min": 0, "max": 4095}}),
        ((FRACTIONS * 50 - 9).astype("f4"), {"imagej": True, "metadata": {"min": -9, "max": 41}}),
        ((FRACTIONS * 4095).astype("u2"), {"extratags": [(281, "H", 1, 4095)]}),
        (~(FRACTIONS * 65535).astype("u2"), {"photometric": "miniswhite"}),
        (1 - FRACTIONS, {"photometric": "miniswhite"}),
        ((FRACTIONS * 65535).astype("i4"), {}),
        (FRACTIONS.astype("f2"), {"compression": "zstd"}),
        (FRACTIONS, {"byteorder": ">"}),
    ],
)
def test_grey_samples_are_scaled_by_their_declared_range(values, options):
    pixels = read_picture(encode_tiff(values, **options))
    assert np.allclose(convert_to_fractions(pixels), FRACTIONS, atol=3e-4)


def test_planar_and_tiled_colour_keep_16_bits():
    planar = encode_tiff(RGB.transpose(2, 0, 1), photometric="rgb", planarconfig="separate")
    tiled = encode_tiff(RGB, tile=(16, 16), compression="lzw", predictor=True)
    assert np.array_equal(read_subject(planar), RGB)
    assert np.array_equal(read_subject(tiled), RGB)


@pytest.mark.parametrize(("kind", "expected"), [("unassalpha", 200), ("assocalpha", 1000)])
def test_only_straight_alpha_is_multiplied(kind, expected):
    file = encode_tiff(np.uint16([[[1000] * 3 + [13107]]]), photometric="rgb", extrasamples=[kind])
    assert read_picture(file).tolist() == [[[expected] * 3]]


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("RGB", {"compression": "jpeg"}),
        ("YCbCr", {"compression": "jpeg"}),
        ("YCbCr", {"compression": "tiff_lzw"}),
        ("YCbCr", {}),
        ("LAB", {}),
    ],
)
def test_other_colour_encodings_are_converted(mode, options):
    image = Image.new("RGB", (24, 24), (200, 90, 40)).convert(mode)
    pixels = read_picture(encode_image_bytes(image, "TIFF", **options))
    assert abs(pixels - np.array([200, 90, 40])).max() <= 3


@pytest.mark.parametrize("orientation", range(1, 9))
def test_orientation_matches_pillow(orientation):
    image = Image.fromarray(VOLUME[0, 0, 0])
    image.getexif()[274] = orientation
    expected = np.asarray(ImageOps.exif_transpose(image))
    file = encode_tiff(VOLUME[0, 0, 0], extratags=[(274, "H", 1, orientation)])
    assert np.array_equal(read_picture(file), expected)
    assert np.allclose(read_depth(file, bright="near").nearness, expected / 255)


@pytest.mark.parametrize("options", [{}, {"compression": "zstd", "predictor": True}])
@pytest.mark.parametrize("dtype", ["f2", "f4"])
def test_float_depth_is_read(dtype, options):
    file = encode_tiff((1 / (0.25 + FRACTIONS)).astype(dtype), **options)
    assert np.allclose(read_depth(file, values="distance").nearness, FRACTIONS, atol=2e-3)


@pytest.mark.parametrize(
    ("values", "options", "message"),
    [
        (RGB[..., 0], {"photometric": "cfa", "extratags": [(33421, "H", 2, (2, 2))]}, "camera raw"),
        (RGB, {"extratags": [(50706, "B", 4, (1, 4, 0, 0))]}, "camera raw"),
        (RGB, {"photometric": "cielab"}, "16-bit TIFF .* CIELAB"),
        (RGB[..., 0].astype("c8"), {}, "complex64"),
        (VOLUME[0, :, 0], {"volumetric": True}, "volumetric"),
        (np.zeros((9, 2, 2), "u1"), {"imagej": True, "metadata": {"axes": "CYX"}}, "9 channels"),
    ],
)
def test_unsupported_tiff_is_named(values, options, message):
    with pytest.raises(ImageError, match=message) as caught:
        read_subject(encode_tiff(values, **options))
    assert "damaged" not in str(caught.value)


def test_truncated_stack_is_rejected():
    file = encode_tiff(VOLUME[0, :, 0], metadata=None, compression="zlib")
    with pytest.raises(ImageError, match="damaged"):
        read_subject(file[: len(file) // 2])


def test_declared_sizes_are_checked_before_decoding():
    tiled = encode_tiff(RGB, tile=(32, 48), compression="zlib", metadata=None)
    ome = encode_tiff(VOLUME[0, :, 0], ome=True, metadata={"axes": "ZYX"})
    description = tifffile.tiffcomment(io.BytesIO(ome))
    for file in (
        overwrite_tags(tiled, ImageWidth=60_000, ImageLength=60_000),
        overwrite_tags(tiled, TileWidth=60_000, TileLength=60_000),
        overwrite_tags(ome, ImageDescription=description.replace('Count="5"', f'Count="{2**31}"')),
    ):
        with pytest.raises(TooLargeError):
            read_subject(file)
    jpeg = encode_tiff(np.zeros((32, 48), "u1"), compression="jpeg")
    with pytest.raises(ImageError, match="larger than its tags"):
        read_picture(
            jpeg.replace(struct.pack(">BHH", 8, 32, 48), struct.pack(">BHH", 8, 5000, 5000))
        )


def test_ome_reference_to_another_file_is_not_followed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other.tif").write_bytes(encode_tiff(VOLUME[1, 0, 0]))
    ome = encode_tiff(VOLUME[0, 0, 0], ome=True)
    reference = '><UUID FileName="other.tif">urn:uuid:0</UUID></TiffData>'
    description = tifffile.tiffcomment(io.BytesIO(ome)).replace(
        'Count="1"/>', f'Count="1"{reference}'
    )
    assert reference in description
    (tmp_path / "a.tif").write_bytes(overwrite_tags(ome, ImageDescription=description))
    assert np.array_equal(read_picture(tmp_path / "a.tif"), VOLUME[0, 0, 0])
