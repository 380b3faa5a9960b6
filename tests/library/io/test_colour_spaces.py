"""Colour tags convert images to sRGB, and never change measured data."""

import io
import struct
import zlib

import imagecodecs
import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from phasecast import Bench, Hologram, read_depth, read_picture, read_side_by_side
from phasecast.calibration.captures import read_capture
from support.image_files import (
    build_adobe_rgb_profile,
    build_grey_profile,
    build_neutral_ink_profile,
    encode_exr_channels,
    encode_tiff,
    insert_png_chunks,
)
from support.sample_data import encode_image_bytes

pillow_heif.register_heif_opener()

SRGB = np.array([[[200, 60, 50], [70, 180, 90], [60, 110, 210], [128, 128, 128], [9, 9, 9]]])
LINEAR = np.where(SRGB > 10, ((SRGB / 255 + 0.055) / 1.055) ** 2.4, SRGB / 255 / 12.92)
# Published matrices from linear sRGB.
ADOBE = LINEAR @ np.array([[0.71513, 0.28487, 0], [0, 1, 0], [0, 0.04116, 0.95884]]).T
P3 = LINEAR @ np.array([[0.82246, 0.17754, 0], [0.03319, 0.96681, 0], [0.01708, 0.0724, 0.91052]]).T
BT2020 = (
    LINEAR
    @ np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.088, 0.8956]]).T
)
ADOBE_ENCODED = ADOBE ** (256 / 563)
P3_ENCODED = np.where(P3 > 0.0031308, 1.055 * P3 ** (1 / 2.4) - 0.055, 12.92 * P3)
P3_CHROMATICITIES = 0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329


def quantise_levels(values, bits=16):
    return np.rint(values * (2**bits - 1)).astype("u2" if bits > 8 else "u1")


def enlarge_patches(pixels):
    return pixels.repeat(16, 0).repeat(16, 1)


def measure_error(pixels, expected=SRGB):
    """Return the largest difference in 8-bit levels, at the centre of each patch."""
    step = len(pixels)
    centres = pixels[step // 2 :: step, step // 2 :: step]
    return abs(centres / np.iinfo(pixels.dtype).max * 255 - expected).max()


def encode_tagged_png(pixels, **chunks):
    return insert_png_chunks(imagecodecs.png_encode(np.ascontiguousarray(pixels)), **chunks)


def encode_icc_chunk(profile):
    return b"name\0\0" + zlib.compress(profile)


def encode_pq(linear):
    power = (linear * 203 / 10_000) ** (2610 / 16384)
    return ((107 / 128 + 2413 / 128 * power) / (1 + 2392 / 128 * power)) ** (2523 / 32)


@pytest.mark.parametrize("format", ["PNG", "JPEG", "TIFF", "WEBP", "HEIF"])
def test_icc_profile_is_applied(format):
    options = {
        "WEBP": {"lossless": True},
        "JPEG": {"quality": 98},
        "HEIF": {"quality": 98},
    }.get(format, {})
    pixels = enlarge_patches(quantise_levels(ADOBE_ENCODED, 8))
    file = encode_image_bytes(pixels, format, icc_profile=build_adobe_rgb_profile(), **options)
    assert measure_error(read_picture(file)) <= 4


def test_avif_icc_profile_is_applied():
    pixels = enlarge_patches(quantise_levels(ADOBE_ENCODED, 8))
    file = imagecodecs.avif_encode(pixels, 100, speed=10, iccprofile=build_adobe_rgb_profile())
    assert measure_error(read_picture(file)) <= 1


def test_icc_profile_is_applied_at_16_bits():
    profile = build_adobe_rgb_profile()
    for file in (
        encode_tagged_png(quantise_levels(ADOBE_ENCODED), iCCP=encode_icc_chunk(profile)),
        encode_tiff(quantise_levels(ADOBE_ENCODED), iccprofile=profile, photometric="rgb"),
        encode_tiff(ADOBE_ENCODED.astype("f4"), iccprofile=profile, photometric="rgb"),
    ):
        pixels = read_picture(file)
        assert pixels.dtype == np.uint16
        assert measure_error(pixels) < 0.2


def test_grey_profile_is_applied():
    file = encode_tiff(quantise_levels(LINEAR[..., 0]), iccprofile=build_grey_profile(1))
    assert measure_error(read_picture(file), SRGB[..., 0]) < 0.1


@pytest.mark.parametrize("format", ["JPEG", "TIFF"])
def test_cmyk_uses_its_profile_or_else_ideal_inks(format):
    inks = enlarge_patches(np.uint8([[[0, 0, 0, 0], [255, 0, 0, 0], [0, 0, 0, 255]]]))
    image = Image.frombytes("CMYK", inks.shape[1::-1], inks.tobytes())
    file = encode_image_bytes(image, format, icc_profile=build_neutral_ink_profile())
    assert measure_error(read_picture(file), [[255], [145], [0]]) <= 3  # L* 60 is sRGB 145.
    ideal = [[255, 255, 255], [0, 255, 255], [0, 0, 0]]
    assert measure_error(read_picture(encode_image_bytes(image, format)), ideal) <= 1


@pytest.mark.parametrize(
    "chunks",
    [
        {
            "iCCP": encode_icc_chunk(
                ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
            )
        },
        {"iCCP": encode_icc_chunk(b"invalid")},
        {"iCCP": encode_icc_chunk(build_neutral_ink_profile())},
        {"gAMA": (45455).to_bytes(4)},
        {"gAMA": (100_000).to_bytes(4), "sRGB": b"\0"},
        {"cICP": bytes([1, 13, 0, 1])},
    ],
)
def test_srgb_or_unusable_tags_change_no_level(chunks):
    pixels = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype="u1")
    assert np.array_equal(read_picture(encode_tagged_png(pixels, **chunks)), pixels)


@pytest.mark.parametrize(
    ("encoded", "chunks"),
    [
        (LINEAR, {"gAMA": (100_000).to_bytes(4)}),
        (LINEAR ** (1 / 1.8), {"gAMA": (55_556).to_bytes(4)}),
        (
            P3,
            {
                "gAMA": (100_000).to_bytes(4),
                "cHRM": struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000),
            },
        ),
        (P3_ENCODED, {"cICP": bytes([12, 13, 0, 1]), "gAMA": (100_000).to_bytes(4)}),
        (encode_pq(BT2020), {"cICP": bytes([9, 16, 0, 1])}),
        ((16 + 219 * LINEAR) / 255, {"cICP": bytes([1, 8, 0, 0])}),
    ],
    ids=["linear", "gamma 1.8", "cHRM", "Display P3", "PQ", "narrow range"],
)
def test_png_colour_chunks_are_applied(encoded, chunks):
    assert measure_error(read_picture(encode_tagged_png(quantise_levels(encoded), **chunks))) < 0.3


def test_hlg_reference_levels_match_bt2408():
    # An 18% grey card is 38% HLG and 26 nits, and reference white is 75% and 203 nits.
    file = encode_tagged_png(
        quantise_levels(np.array([[0.38, 0.75, 1]])), cICP=bytes([9, 18, 0, 1])
    )
    assert measure_error(read_picture(file), [100, 255, 255]) < 1.5


@pytest.mark.parametrize("bits", [8, 10])
def test_nclx_is_applied_at_the_bit_depth_of_the_file(bits):
    avif = imagecodecs.avif_encode(
        enlarge_patches(quantise_levels(P3_ENCODED, bits)),
        99,
        speed=10,
        bitspersample=bits,
        primaries=12,
        transfer=13,
    )
    pixels = enlarge_patches(quantise_levels(P3_ENCODED, 8 if bits == 8 else 16))
    heif = pillow_heif.from_bytes("RGB" if bits == 8 else "RGB;16", (80, 16), pixels.tobytes())
    heif.save(file := io.BytesIO(), quality=98, color_primaries=12, transfer_characteristics=13)
    for data in (avif, file.getvalue()):
        decoded = read_picture(data)
        assert decoded.itemsize == (bits + 7) // 8
        assert measure_error(decoded) <= (4 if bits == 8 else 1.5)


def test_exr_chromaticities_are_applied():
    channels = dict(zip("RGB", P3.transpose(2, 0, 1), strict=True))
    file = encode_exr_channels(channels, chromaticities=P3_CHROMATICITIES)
    assert measure_error(read_picture(file)) < 0.3


def test_pfm_and_radiance_images_are_linear():
    pfm = b"PF\n5 1\n-1.0\n" + LINEAR.astype("<f4").tobytes()
    assert measure_error(read_picture(pfm)) < 0.01
    for pixels in (
        LINEAR,
        enlarge_patches(LINEAR),
    ):  # Only rows of 8 or more are run-length encoded.
        assert measure_error(read_picture(imagecodecs.rgbe_encode(pixels.astype("f4")))) < 2


@pytest.mark.parametrize(
    "encode",
    [
        lambda plane: encode_tagged_png(plane, gAMA=(100_000).to_bytes(4)),
        lambda plane: encode_tagged_png(plane, cICP=bytes([9, 16, 0, 1])),
        lambda plane: encode_tagged_png(plane, iCCP=encode_icc_chunk(build_grey_profile(1))),
        lambda plane: encode_tiff(plane, iccprofile=build_grey_profile(1)),
        lambda plane: encode_tiff(plane, imagej=True, metadata={"min": 20, "max": 100}),
    ],
    ids=["gAMA", "cICP", "PNG profile", "TIFF profile", "ImageJ range"],
)
def test_measured_data_is_never_converted(encode, tmp_path):
    ramp = np.arange(256, dtype=np.uint8).reshape(16, 16)
    file = encode(ramp)
    assert not np.array_equal(read_picture(file), ramp)
    assert np.allclose(read_depth(file, bright="near").nearness, ramp / 255)
    assert np.allclose(read_side_by_side(file, bright="near")[1].nearness, ramp[:, 8:] / 255)
    assert np.array_equal(
        Hologram.load(file, Bench(16, 16, 8, (520,), 0, iris=0.7)).levels[0], ramp
    )
    (tmp_path / "capture").write_bytes(file)
    assert np.array_equal(read_capture(tmp_path / "capture"), ramp)
