"""Depth maps that are embedded in portrait photos."""

from functools import partial

import numpy as np
import pytest

from phasecast import PhasecastError, read_depth, read_picture
from phasecast.scenes.depth.options import DepthOptions
from phasecast.scenes.readers.dispatch import read_render_input
from support import portrait_files
from support.processes import run_cli
from support.sample_data import (
    VOLUME_BENCH,
    encode_image_bytes,
    format_flat_toml,
    make_sample_scene,
)

IMAGE, NEARNESS = make_sample_scene(VOLUME_BENCH)
NEARNESS = (NEARNESS - NEARNESS.min()) / np.ptp(NEARNESS)
PORTRAIT_ENCODERS = {
    "heic": portrait_files.encode_heic,
    "apple disparity": portrait_files.encode_apple_jpeg,
    "apple distance": partial(portrait_files.encode_apple_jpeg, kind="depth"),
    "dynamic inverse": portrait_files.encode_dynamic_depth_jpeg,
    "dynamic linear": partial(portrait_files.encode_dynamic_depth_jpeg, format="RangeLinear"),
    "gdepth inverse": portrait_files.encode_gdepth_jpeg,
    "gdepth linear": partial(portrait_files.encode_gdepth_jpeg, format="RangeLinear"),
}


@pytest.mark.parametrize(("orientation", "quarter_turns"), [(1, 0), (6, -1), (3, 2)])
@pytest.mark.parametrize("format", PORTRAIT_ENCODERS)
def test_embedded_depth_follows_exif_orientation(format, orientation, quarter_turns):
    photo = PORTRAIT_ENCODERS[format](IMAGE, NEARNESS, orientation)
    depth = read_depth(photo)
    assert abs(read_picture(photo) - np.rot90(IMAGE, quarter_turns).astype(int)).mean() < 8
    assert abs(depth.nearness - np.rot90(NEARNESS, quarter_turns)).mean() < 0.02
    assert depth.reading.startswith("the photo's own map")


@pytest.mark.parametrize(
    "photo", [portrait_files.encode_heic(IMAGE), encode_image_bytes(IMAGE, "JPEG")], ids=len
)
def test_photo_without_depth_is_rejected_with_hint(photo):
    with pytest.raises(PhasecastError, match="use the original file"):
        read_depth(photo)


def test_segmentation_mask_is_rejected():
    with pytest.raises(PhasecastError, match="only a segmentation mask"):
        read_depth(
            portrait_files.encode_dynamic_depth_jpeg(IMAGE, NEARNESS, item_semantic="Segmentation")
        )


@pytest.mark.parametrize("format", PORTRAIT_ENCODERS)
def test_truncated_portrait_is_rejected(format):
    photo = PORTRAIT_ENCODERS[format](IMAGE, NEARNESS)
    end = 900 if "gdepth" in format else -2000
    with pytest.raises(PhasecastError):
        read_depth(photo[:end])


@pytest.mark.parametrize("is_extracted", [True, False])
@pytest.mark.parametrize(
    ("orientation", "quarter_turns", "width"), [(3, 2, 184), (6, -1, 184), (8, 1, 120)]
)
def test_separate_map_matches_rotated_photo(orientation, quarter_turns, width, is_extracted):
    stored = NEARNESS[:, :width]
    upright = np.rot90(stored, quarter_turns)
    photo = encode_image_bytes(
        IMAGE[:, :width], "JPEG", exif=portrait_files.make_orientation_exif(orientation)
    )
    depth_file = encode_image_bytes(
        portrait_files.quantise_to_uint8(stored if is_extracted else upright)
    )
    # The scene is not upright after these rotations, so its layout cannot confirm the direction.
    _, depth = read_render_input(photo, depth_file, depth_options=DepthOptions(bright="near"))
    assert abs(depth.nearness - upright).max() < 0.01
    assert ("turned as the photo is" in depth.reading) == is_extracted


def test_extracted_android_map_is_checked_against_embedded_map():
    nearness = np.tile(np.linspace(0, 1, NEARNESS.shape[1]), (len(NEARNESS), 1))  # no layout cue
    photo = portrait_files.encode_dynamic_depth_jpeg(IMAGE, nearness)
    extracted = encode_image_bytes(portrait_files.quantise_to_uint8(1 - nearness))
    with pytest.raises(
        PhasecastError, match=r"contradicts the photo's embedded map.*--depth-bright"
    ):
        read_render_input(photo, extracted)
    _, depth = read_render_input(photo, extracted, depth_options=DepthOptions(bright="far"))
    assert abs(depth.nearness - nearness).max() < 0.01


@pytest.mark.large
def test_render_command_suggests_and_reads_embedded_depth(tmp_path):
    (tmp_path / "IMG.HEIC").write_bytes(portrait_files.encode_heic(IMAGE, NEARNESS))
    (tmp_path / "bench.toml").write_text(format_flat_toml(VOLUME_BENCH.to_dict()))
    argv = "render", "IMG.HEIC", "--bench", "bench.toml", "-o", "h.png"
    assert "Give it as --depth too" in run_cli(*argv, cwd=tmp_path).stdout
    assert "the photo's own map" in run_cli(*argv, "--depth", "IMG.HEIC", cwd=tmp_path).stdout
