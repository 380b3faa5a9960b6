"""Benches too close for stray light to clear the image, scored with the higher orders."""

from dataclasses import replace

import numpy as np
import pytest

from phasecast import Bench, PhasecastError, Renderer, VirtualBench, export, simulate
from phasecast.evaluation.simulation import simulate_all_in_focus
from support import reference_optics
from support.sample_data import make_sample_scene

BENCH = Bench(160, 96, 6.4, (520.0,), 9.0, 128, 72)
IMAGE, NEARNESS = make_sample_scene(BENCH)


def score_method(bench, name, image=IMAGE):
    return reference_optics.score_hologram(Renderer(bench, name).render(image), image)


@pytest.mark.large
def test_each_method_improves_on_the_last():
    fast, fine, gradient = (score_method(BENCH, name) for name in ("fast", "fine", "gradient"))
    assert fast.psnr_db > 26
    assert fine.psnr_db > fast.psnr_db + 3
    assert gradient.psnr_db > fine.psnr_db + 4
    assert fast.white_levels[0] > 0.8


def test_portrait_bench_behind_the_panel_scores_the_same():
    mirrored = replace(BENCH.swap_axes(), distance_mm=-BENCH.distance_mm)
    expected_db = score_method(BENCH, "fast").psnr_db
    assert score_method(mirrored, "fast", IMAGE.T).psnr_db == pytest.approx(expected_db, abs=0.1)


def test_colours_share_one_white_although_red_has_clearance():
    bench = replace(BENCH, wavelengths_nm=(638.0, 520.0, 450.0), distance_mm=12)
    image = make_sample_scene(bench)[0]
    hologram = Renderer(bench, "fine").render(image)
    score = reference_optics.score_hologram(hologram, image)
    assert score.psnr_db > 27
    assert score.white_levels.max() / score.white_levels.min() < 1.1
    assert abs(simulate(hologram).mean() - image.mean()) < 25


def test_white_level_key_holds_the_brightness():
    bench = replace(BENCH, white_level=1.5)
    for image in (IMAGE, IMAGE - IMAGE // 6):
        assert score_method(bench, "gradient", image).white_levels[0] == pytest.approx(
            1.5, rel=0.05
        )


@pytest.mark.large
@pytest.mark.parametrize("distance_mm", [9, -9])
def test_depth_is_in_focus_and_simulated_as_the_reference_does(distance_mm):
    bench = replace(BENCH, distance_mm=distance_mm, depth_range_mm=3)
    hologram = Renderer(bench, "gradient").render(IMAGE, NEARNESS)
    in_focus, swapped = (
        reference_optics.score_hologram(hologram, IMAGE, nearness).psnr_db
        for nearness in (NEARNESS, 1 - NEARNESS)
    )
    assert in_focus > max(30, swapped + 6)
    expected = reference_optics.compute_all_in_focus(bench, hologram.levels, NEARNESS)
    assert np.mean((simulate_all_in_focus(hologram, NEARNESS) ** 0.5 - expected**0.5) ** 2) < 5e-4


@pytest.mark.large
def test_export_scores_as_fine_does(tmp_path):
    export("near", tmp_path / "near.onnx")
    expected_db = score_method(BENCH, "fine").psnr_db
    assert score_method(BENCH, tmp_path / "near.onnx").psnr_db == pytest.approx(
        expected_db, abs=0.3
    )


def test_encoding_methods_and_calibration_name_the_alternatives():
    with pytest.raises(PhasecastError, match="use fast, fine or gradient"):
        Renderer(BENCH, "layers")
    calibration = VirtualBench(replace(BENCH, distance_mm=20), 0).make_true_calibration()
    with pytest.raises(PhasecastError, match="with no calibration"):
        Renderer(BENCH, calibration=calibration)
