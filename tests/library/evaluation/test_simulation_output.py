import io
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageSequence

from phasecast import Hologram, PhasecastError, Renderer, focal_stack, read_depth, simulate
from phasecast.evaluation.simulation import expose_intensity
from phasecast.evaluation.simulation_output import SimulationOutput
from support import reference_optics
from support.processes import assert_cli_error, run_cli
from support.sample_data import (
    VOLUME_BENCH,
    encode_image_bytes,
    format_flat_toml,
    make_sample_scene,
)

GREEN_BENCH = replace(VOLUME_BENCH, wavelengths_nm=(520.0,))


@pytest.fixture(scope="module")
def hologram():
    return Renderer(VOLUME_BENCH).render(*make_sample_scene(VOLUME_BENCH))


@pytest.mark.parametrize(
    "bench",
    [
        GREEN_BENCH,
        replace(GREEN_BENCH, depth_range_mm=400),
        replace(GREEN_BENCH, distance_mm=60, iris=1),
    ],
    ids=["shallow", "very deep", "no iris"],
)
def test_focal_stack_planes_match_reference_optics(bench):
    hologram = Renderer(bench).render(*make_sample_scene(bench))
    for view, nearness in zip(focal_stack(hologram, 4), np.linspace(0, 1, 4), strict=True):
        expected = expose_intensity(
            reference_optics.compute_all_in_focus(bench, hologram.levels, nearness)
        )
        assert abs(view - expected.astype(int)).mean() < 1


def test_focus_accepts_name_nearness_or_distance(hologram):
    views = [simulate(hologram, focus) for focus in (" Near", 1, "3 mm", "far")]
    assert np.array_equal(views[0], views[1])
    assert np.array_equal(views[0], views[2])
    assert not np.array_equal(views[0], views[3])
    for focus, expected_message in (
        (203, "such as 203.5mm"),
        ("nan", "near, far"),
        ("nanmm", "distance_mm"),
    ):
        with pytest.raises(PhasecastError, match=expected_message):
            simulate(hologram, focus)
    with pytest.raises(PhasecastError, match="no near and far"):
        simulate(Hologram(hologram.levels, replace(VOLUME_BENCH, depth_range_mm=0)), "near")


@pytest.mark.parametrize(
    ("kind", "format", "order", "tolerance"),
    [
        ("stack", "tif", [0, 1, 2], 0),
        ("sweep", "png", [0, 1, 2, 1], 0),
        ("sweep", "webp", [0, 1, 2, 1], 4),
        ("sweep", "gif", [0, 1, 2, 1], 7),
    ],
)
def test_stack_runs_far_to_near_and_sweep_reverses(hologram, kind, format, order, tolerance):
    output = SimulationOutput.from_options(kind, format, None, 3)
    expected = focal_stack(hologram, 3)[order]
    file = Image.open(io.BytesIO(output.encode(output.simulate_views(hologram))))
    frames = np.array([np.asarray(frame.convert("RGB")) for frame in ImageSequence.Iterator(file)])
    assert abs(frames - expected.astype(int)).mean() <= tolerance


@pytest.mark.large
def test_cli_renders_depth_reports_its_interpretation_and_refocuses(tmp_path):
    image, nearness = make_sample_scene(VOLUME_BENCH)
    (tmp_path / "bench.toml").write_text(format_flat_toml(VOLUME_BENCH.to_dict()))
    (tmp_path / "picture.png").write_bytes(encode_image_bytes(image))
    (tmp_path / "mm.png").write_bytes(
        encode_image_bytes((3000 - 2000 * nearness[::2, ::2]).astype(np.uint16))
    )

    def run_with_bench(command_line):
        return run_cli(*command_line.split(), "--bench", "bench.toml", cwd=tmp_path)

    stdout = run_with_bench("render picture.png --depth mm.png --depth-near 900 -o h.png").stdout
    expected = Renderer(VOLUME_BENCH).render(image, read_depth(tmp_path / "mm.png", near=900))
    saved = Hologram.load(tmp_path / "h.png", VOLUME_BENCH)
    assert np.array_equal(saved.levels, expected.levels)
    assert saved.depth_reading == "distance, bright is far, from 3000 (far) to 900 (near)"
    assert saved.depth_reading in stdout
    run_with_bench("simulate h.png --focus near -o near.png")
    assert np.array_equal(Image.open(tmp_path / "near.png"), simulate(expected, 1))
    run_with_bench("simulate h.png --sweep --planes 4 -o sweep.GIF")
    assert Image.open(tmp_path / "sweep.GIF").n_frames == 6
    for command_line, expected_message in (
        ("render picture.png --depth picture.png -o h.png", "Export the raw depth"),
        ("render picture.png --depth mm.png -o mm.png", "would be lost"),
        ("render picture.png --depth-near 5 -o h.png", "no depth"),
        ("simulate h.png --stack -o stack.png", ".tiff"),
        ("simulate h.png --sweep --focus 1 -o sweep.gif", "takes planes"),
    ):
        assert_cli_error(run_with_bench(command_line), expected_message)
