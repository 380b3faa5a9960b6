"""Decoding and normalisation of depth maps."""

import io
import zipfile
from functools import partial

import cv2
import numpy as np
import OpenEXR
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from PIL import Image

from phasecast import PhasecastError, read_depth, read_side_by_side
from phasecast.datasets.directories import make_rgbd_pair
from phasecast.errors import TooLargeError
from phasecast.scenes.readers.rgbd_video import RgbdVideo
from support.image_files import encode_npz
from support.sample_data import VOLUME_BENCH, encode_image_bytes, make_sample_scene

IMAGE, NEARNESS = make_sample_scene(VOLUME_BENCH)
UINT8_MAP = np.rint(255 * NEARNESS).astype(np.uint8)
UINT16_MAP = np.rint(65535 * NEARNESS).astype(np.uint16)
METRES = (1 / (0.25 + NEARNESS)).astype(np.float32)  # from 0.8 to 4
MILLIMETRES = np.rint(1000 * METRES).astype(np.uint16)


def encode_raster(values, suffix=".png"):
    return cv2.imencode(suffix, values)[1].tobytes()


def encode_as_npy(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def encode_exr(**channels):
    planes = {
        name.replace("_", "."): np.ascontiguousarray(plane) for name, plane in channels.items()
    }
    OpenEXR.File({}, planes).write(file := io.BytesIO())
    return file.getvalue()


def encode_pfm(values, byte_order="<"):
    magic = "PF" if values.ndim == 3 else "Pf"
    scale = -1.0 if byte_order == "<" else 1.0
    header = f"{magic}\n{values.shape[1]} {values.shape[0]}\n{scale}\n"
    return header.encode() + values[::-1].astype(f"{byte_order}f4").tobytes()


def repeat_as_rgb(plane):
    return np.dstack([plane] * 3)


FILES = {
    "8-bit PNG": (encode_raster(UINT8_MAP), "disparity", 2e-3),
    "grey as RGB": (encode_raster(repeat_as_rgb(UINT8_MAP)), "disparity", 2e-3),
    "grey as RGBA": (
        encode_image_bytes(Image.fromarray(UINT8_MAP).convert("RGBA")),
        "disparity",
        2e-3,
    ),
    "grey as a palette": (
        encode_image_bytes(Image.fromarray(UINT8_MAP).convert("P")),
        "disparity",
        2e-3,
    ),
    "JPEG": (encode_image_bytes(repeat_as_rgb(UINT8_MAP), "JPEG", quality=98), "disparity", 0.03),
    "16-bit PNG": (encode_raster(UINT16_MAP), "disparity", 1e-5),
    "16-bit grey as RGB": (encode_raster(repeat_as_rgb(UINT16_MAP)), "disparity", 1e-5),
    "16-bit TIFF": (encode_raster(UINT16_MAP, ".tiff"), "disparity", 1e-5),
    "big-endian TIFF": (
        encode_image_bytes(Image.fromarray(UINT16_MAP.astype(">u2")), "TIFF"),
        "disparity",
        1e-5,
    ),
    "float TIFF": (encode_image_bytes(NEARNESS, "TIFF"), "disparity", 1e-6),
    "double TIFF in metres": (encode_raster(METRES.astype(float), ".tiff"), "distance", 1e-5),
    "millimetres": (encode_raster(MILLIMETRES), "distance", 1e-3),
    "millimetres in NPY": (encode_as_npy(MILLIMETRES.astype(int)), "distance", 1e-3),
    "PFM": (encode_pfm(40 + 200 * NEARNESS), "disparity", 1e-5),
    "big-endian colour PFM": (
        encode_pfm(repeat_as_rgb(40 + 200 * NEARNESS), ">"),
        "disparity",
        1e-5,
    ),
    "NPY": (encode_as_npy(NEARNESS), "disparity", 1e-6),
    "NPZ in metres": (encode_npz(image=IMAGE, depth=METRES / 5), "distance", 1e-5),
    "NPZ of disparity": (encode_npz(disparity=9 + NEARNESS), "disparity", 1e-5),
    "NPZ with no name": (encode_npz(arr_0=METRES), "distance", 1e-5),
    "NPY with a batch axis": (encode_as_npy(METRES[None, None]), "distance", 1e-5),
    "EXR": (encode_exr(Z=METRES, R=NEARNESS, G=METRES, B=METRES), "distance", 1e-5),
    "EXR as RGB halves": (
        encode_exr(**dict.fromkeys("RGBA", METRES.astype("f2"))),
        "distance",
        2e-3,
    ),
    "EXR in layers": (encode_exr(View_Normal_Z=NEARNESS, View_Depth_Z=METRES), "distance", 1e-5),
}


UNLABELLED_FLOATS = {"float TIFF", "double TIFF in metres", "NPY", "NPY with a batch axis"}
UNLABELLED_FLOATS |= {"NPZ with no name"}


@pytest.mark.parametrize("name", FILES)
def test_every_format_decodes_to_the_same_nearness(name):
    file, quantity, tolerance = FILES[name]
    depth = read_depth(file, values=quantity if name in UNLABELLED_FLOATS else None)
    assert abs(depth.nearness - NEARNESS).max() < tolerance
    assert depth.reading.startswith(quantity)


@pytest.mark.parametrize(
    ("encode", "values", "hole", "quantity"),
    [
        (encode_raster, MILLIMETRES, 0, None),
        (encode_as_npy, METRES, np.nan, "distance"),
        (encode_as_npy, NEARNESS, np.nan, "disparity"),
        (encode_pfm, 9 + NEARNESS, np.inf, None),
    ],
)
def test_occlusion_holes_are_filled_from_the_background(encode, values, hole, quantity):
    with_holes = values.copy()
    shadow = (np.roll(NEARNESS, 5, 1) == 1) & (NEARNESS < 1)
    with_holes[shadow] = hole
    with_holes[0] = hole
    with_holes[82, 30:40] = hole
    depth = read_depth(encode(with_holes), values=quantity)
    assert abs(depth.nearness - NEARNESS).max() < 1e-3
    assert "holes filled" in depth.reading


@pytest.mark.parametrize("background", [np.inf, 1e10, 65504, 1000])
def test_renderer_background_is_far_and_excluded_from_the_range(background):
    metres = np.tile(np.linspace(9, 10, 50, dtype=np.float32), (40, 1))
    metres[:25] = background
    nearness = read_depth(encode_exr(Z=metres)).nearness
    assert (nearness[:25] == 0).all()
    assert nearness[30, [0, 25, 49]] == pytest.approx([1, 0.46, 0], abs=0.01)


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (255 - UINT8_MAP, {"bright": "FAR"}),
        (255 - UINT8_MAP, {"values": "distance"}),
        (65535 - UINT16_MAP, {"bright": "far"}),
        (1 - NEARNESS, {"bright": "far"}),
        (UINT8_MAP, {"values": "distance", "bright": "near"}),
        (30 + 90 * NEARNESS, {"values": "disparity"}),
        (-NEARNESS, {"values": "disparity", "bright": "far"}),
        (MILLIMETRES * 12, {"values": "distance"}),
        (MILLIMETRES * 12, {"near": 9600, "far": 48000}),
    ],
)
def test_options_override_detection(values, options):
    assert abs(read_depth(values, **options).nearness - NEARNESS).max() < 3e-3


@pytest.mark.parametrize(
    "encode", [encode_as_npy, partial(encode_raster, suffix=".tiff")], ids=["NPY", "TIFF"]
)
@pytest.mark.parametrize(
    ("values", "options"),
    [
        (3 + 20 * NEARNESS, {"values": "disparity"}),
        (METRES, {"values": "distance"}),
        (METRES / 5, {"values": "distance"}),
        (NEARNESS, {"values": "disparity"}),
        (1 - NEARNESS, {"values": "disparity", "bright": "far"}),
    ],
    ids=["network output", "metres", "metres under 1", "normalised", "Marigold"],
)
def test_unlabelled_floats_need_the_values_option(encode, values, options):
    with pytest.raises(PhasecastError, match=r"--depth-values.*Marigold"):
        read_depth(encode(values))
    assert abs(read_depth(encode(values), **options).nearness - NEARNESS).max() < 1e-5


@pytest.mark.parametrize(
    "file",
    [encode_raster(255 - UINT8_MAP), encode_raster(65535 - UINT16_MAP), encode_pfm(9 - NEARNESS)],
    ids=["Android", "Marigold", "PFM"],
)
def test_map_that_looks_inverted_needs_the_bright_option(file):
    with pytest.raises(PhasecastError, match=r"inverted.*--depth-bright"):
        read_depth(file)
    corrected = read_depth(file, values="disparity", bright="far")
    assert abs(corrected.nearness - NEARNESS).max() < 2e-3
    assert abs(read_depth(file, bright="near").nearness + NEARNESS - 1).max() < 2e-3


def test_training_accepts_map_with_ambiguous_direction():
    assert np.array_equal(make_rgbd_pair(IMAGE, encode_as_npy(NEARNESS))[..., 3], UINT8_MAP)


def test_fixed_limits_preserve_nearness_when_a_near_object_enters():
    with_hand = MILLIMETRES.copy()
    with_hand[:40, :40] = 300
    detected, fixed = (
        [read_depth(frame, **limits).nearness[60:] for frame in (MILLIMETRES, with_hand)]
        for limits in ({}, {"near": 500, "far": np.inf})
    )
    assert abs(detected[0] - detected[1]).max() > 0.5
    assert np.array_equal(*fixed)
    assert fixed[0].max() == pytest.approx(500 / 800)


@pytest.mark.parametrize("outlier", [25000, 65535])
def test_sensor_outlier_does_not_change_detected_quantity(outlier):
    millimetres = np.arange(800, 4000, dtype=np.uint16).reshape(40, 80)
    expected = read_depth(millimetres).nearness
    millimetres[20, 0] = outlier
    assert abs(read_depth(millimetres).nearness - expected)[:, 1:].max() < 0.01


@pytest.mark.parametrize(
    ("file", "options"),
    [(MILLIMETRES, {}), (UINT8_MAP, {"values": "distance"}), (9 + NEARNESS, {"bright": "near"})],
)
def test_resolved_options_reproduce_nearness_on_a_crop(file, options):
    full_depth = read_depth(file, **options)
    assert np.array_equal(
        read_depth(file[:60], **vars(full_depth.options)).nearness, full_depth.nearness[:60]
    )


def test_outliers_do_not_set_limits():
    with_outliers = MILLIMETRES.copy()
    with_outliers[3, 3] = 20
    with_outliers[4, 4] = 19000
    assert abs(read_depth(with_outliers).nearness - NEARNESS)[5:].max() < 1e-3


@pytest.mark.parametrize(
    ("is_depth_left", "gap_px"), [(False, 0), (True, 0), (False, 50), (False, 1)]
)
def test_side_by_side_splits_into_image_and_depth(is_depth_left, gap_px):
    halves = [IMAGE, np.full((120, gap_px, 3), 255, np.uint8), repeat_as_rgb(UINT8_MAP)]
    if is_depth_left:
        halves.reverse()
    image, depth = read_side_by_side(encode_image_bytes(np.hstack(halves)))
    assert np.array_equal(image, IMAGE)
    assert abs(depth.nearness - NEARNESS).max() < 2e-3
    assert depth.reading.startswith("left half" if is_depth_left else "right half")


def test_side_by_side_preserves_16_bits():
    file = encode_raster(np.hstack([IMAGE[..., ::-1] * np.uint16(257), repeat_as_rgb(UINT16_MAP)]))
    assert abs(read_side_by_side(file)[1].nearness - NEARNESS).max() < 1e-5


@pytest.mark.parametrize("colour_map", ["TURBO", "INFERNO", "MAGMA", "VIRIDIS", "JET", "BONE"])
def test_colour_mapped_preview_is_rejected(colour_map):
    preview = cv2.applyColorMap(UINT8_MAP, getattr(cv2, f"COLORMAP_{colour_map}"))
    with pytest.raises(PhasecastError, match="Export the raw depth"):
        read_depth(encode_raster(preview))
    with pytest.raises(PhasecastError, match="Export the raw depth"):
        read_side_by_side(encode_raster(np.hstack([IMAGE, preview])))


@pytest.mark.parametrize(
    ("first", "last", "step"), [(1833, 45000, 367), (20000, 65535, 9), (7, 45000, 7)]
)
def test_normalised_map_with_sparse_levels_is_not_detected_as_sensor_data(first, last, step):
    uint16_values = np.array([[0, *range(first, last, step), 65535]], np.uint16)
    assert np.allclose(read_depth(uint16_values).nearness, uint16_values / 65535)


def make_long_range_sensor_map():
    values = np.tile(np.linspace(2500, 40000, 9000).astype(np.uint16), (20, 1))
    values[:, :500] = 0
    return values


@pytest.mark.parametrize(
    ("file", "options", "message"),
    [
        (b"", {}, "not a PFM, EXR, NPY, PNG"),
        (encode_as_npy(np.array([[None]])), {}, "damaged"),
        (encode_as_npy(np.zeros((2, 3, 4, 5))), {}, "height, width"),
        (encode_as_npy(np.array([["a"]])), {}, "must contain numbers"),
        (encode_as_npy(np.full((9, 9), np.nan)), {}, "no valid value"),
        (encode_exr(U=METRES, W=METRES), {}, "channel Z"),
        (encode_raster(make_long_range_sensor_map()), {}, "Specify whether"),
        (
            encode_raster(
                np.where(
                    make_long_range_sensor_map() > 0, make_long_range_sensor_map() // 4, 65535
                ).astype("u2")
            ),
            {},
            "holes",
        ),
        (encode_as_npy(np.linspace(0, 300, 9000).reshape(90, 100)), {}, "depth network"),
        (encode_raster(MILLIMETRES), {"near": 1, "far": 4}, "own unit"),
        (encode_raster(UINT8_MAP), {"values": "metres"}, "distance or disparity"),
        (encode_raster(UINT8_MAP), {"near": 5, "far": 5}, "both 5"),
        (encode_raster(UINT8_MAP), {"near": np.nan}, "NaN"),
        (encode_raster(MILLIMETRES), {"near": 0, "far": 900}, "over 0"),
        (
            encode_raster(MILLIMETRES),
            {"values": "distance", "near": 900, "far": 9},
            "Swap the limits",
        ),
    ],
    ids=range(15),
)
def test_error_message_names_the_cause(file, options, message):
    with pytest.raises(PhasecastError, match=message):
        read_depth(file, **options)


def test_pfm_scale_does_not_change_the_values():
    file = encode_pfm(40 + 200 * NEARNESS).replace(b"-1.0", b"-0.003922", 1)
    assert abs(read_depth(file, near=240, far=40).nearness - NEARNESS).max() < 1e-5


def test_npz_without_a_depth_array_is_rejected():
    with pytest.raises(PhasecastError, match="NPZ file has the arrays 'a, b'"):
        read_depth(encode_npz(a=METRES, b=METRES))


def test_oversized_npz_is_rejected_from_its_header():
    with (
        zipfile.ZipFile(file := io.BytesIO(), "w") as archive,
        archive.open("depth.npy", "w") as npy,
    ):
        header = {"descr": "<f4", "fortran_order": False, "shape": (9000, 9000)}
        np.lib.format.write_array_header_1_0(npy, header)
    with pytest.raises(TooLargeError):
        read_depth(file.getvalue())


def test_oversized_map_is_rejected_from_its_header():
    with pytest.raises(TooLargeError):
        read_depth(b"Pf\n90000 90000\n-1.0\n")


@given(
    st.sampled_from([file for file, *_ in FILES.values()]),
    st.integers(0, 400),
    st.binary(max_size=4),
)
def test_corrupt_file_decodes_or_is_rejected(file, offset, corruption):
    corrupt_file = file[:offset]  # With no bytes to overwrite, the file is truncated.
    if corruption:
        corrupt_file += corruption + file[offset + len(corruption) :]
    try:
        nearness = read_depth(corrupt_file).nearness
    except PhasecastError:
        return
    assert 0 <= nearness.min() <= nearness.max() <= 1


@pytest.mark.filterwarnings("error")
@given(
    arrays(
        st.sampled_from(["u1", "u2", "i4", "f2", "f4", "f8", "?"]),
        array_shapes(min_dims=2, max_dims=2),
    ),
    st.sampled_from([None, "distance", "disparity"]),
    st.sampled_from([None, "near", "far"]),
)
def test_arbitrary_array_gives_valid_nearness_or_is_rejected(values, quantity, bright):
    try:
        nearness = read_depth(values, values=quantity, bright=bright).nearness
    except PhasecastError:
        return
    assert (nearness.shape, nearness.dtype) == (values.shape, np.float32)
    assert 0 <= nearness.min() <= nearness.max() <= 1


def test_extra_depth_map_is_rejected_if_it_shifts_the_pairing(tmp_path):
    for directory, numbers in (("images", (1, 2)), ("late", (1, 2, 3)), ("early", (0, 1, 2))):
        (tmp_path / directory).mkdir()
        for number in numbers:
            (tmp_path / directory / f"{directory}{number}.png").write_bytes(
                encode_raster(UINT8_MAP)
            )
    assert len([*RgbdVideo(str(tmp_path / "images"), tmp_path / "late")]) == 2
    with pytest.raises(PhasecastError, match=r"images1\.png would be paired with early0\.png"):
        RgbdVideo(str(tmp_path / "images"), tmp_path / "early")
