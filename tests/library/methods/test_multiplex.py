"""`multiplex` on the reference optics."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from phasecast import Hologram, PhasecastError, Renderer, Views, VirtualBench, simulate
from phasecast.methods.exposure import MAX_WHITE_LEVEL, ExposureMeter
from phasecast.scenes import srgb
from phasecast.scenes.rgbd_image import fit_rgbd
from support.calibration import measure_observed_psnr_db
from support.incoherent_scenes import (
    MULTIPLEX_BENCH,
    compute_pupil_intensity,
    make_bar_image,
    score_focus_db,
)
from support.subframes import PLM_TURNS, make_smooth_image

BENCH = MULTIPLEX_BENCH
BARS = make_bar_image(BENCH)
FAR = np.zeros(BENCH.roi_shape)


@pytest.fixture(scope="module")
def renderer():
    return Renderer(BENCH, "multiplex:30", "cpu")


@pytest.fixture(scope="module")
def hologram(renderer):
    return renderer.render(BARS, FAR)


def test_defocus_is_incoherent_blur_on_and_between_the_supervised_planes(hologram):
    supervised, between = (
        np.mean([score_focus_db(hologram, BARS, 0, focus) for focus in foci])
        for foci in ((2 / 7, 4 / 7, 6 / 7), (3 / 14, 7 / 14, 11 / 14))
    )
    assert supervised > 40
    assert between > supervised - 2


def test_light_fills_the_eyebox(hologram):
    centres = (0, 0), (0, 0.21), (0, -0.21), (0.21, 0), (-0.21, 0)
    powers = [compute_pupil_intensity(hologram, centre, 0.14).sum() for centre in centres]
    assert min(powers) > 0.5 * max(powers)


def test_saved_hologram_is_simulated_at_its_white_level(hologram, tmp_path):
    hologram.save(tmp_path / "hologram.png")
    loaded = Hologram.load(tmp_path / "hologram.png", BENCH)
    assert loaded.white_level == hologram.white_level == MAX_WHITE_LEVEL
    assert np.median(simulate(loaded, "far", "cpu")[BARS == 150]) == pytest.approx(150, abs=4)


@pytest.mark.large
def test_video_starts_from_the_previous_frame_until_a_cut(renderer, hologram):
    images = [BARS, BARS + 12, 220 - BARS]
    first, continued, cut = renderer.render_each(images, [FAR] * 3)
    assert np.array_equal(first.levels, hologram.levels)
    assert abs((continued.levels - first.levels).astype(np.int8)).mean() < 10
    assert score_focus_db(continued, images[1], 0, 0.5) > 33
    assert np.array_equal(cut.levels, renderer.render(images[2], FAR).levels)


def test_white_level_is_steady_while_a_bright_image_darkens():
    meter = ExposureMeter(BENCH)
    previous = None
    video_levels = []
    still_levels = []
    for grey in (*range(250, 130, -3), *range(130, 256, 3)):
        rgbd = fit_rgbd(np.full(BENCH.roi_shape, grey, np.uint8), None, BENCH.roi_shape)
        white_level, thumbnail, _ = meter.measure_frame(rgbd, previous)
        levels = np.zeros(BENCH.levels_shape, np.uint8)
        previous = Hologram(levels, BENCH, white_level=white_level, thumbnail=thumbnail)
        video_levels.append(white_level)
        still_levels.append(meter.measure_frame(rgbd).white_level)
    assert max(still_levels) > 2 * min(still_levels)
    assert abs(np.diff(np.log(video_levels))).max() < 0.003


@pytest.mark.large
@pytest.mark.parametrize("white_level", [0, 0.5])
def test_white_page_is_reached_at_its_stated_level(white_level):
    page = np.full(BENCH.roi_shape, 255, np.uint8)
    hologram = Renderer(replace(BENCH, white_level=white_level), "multiplex:30").render(page)
    assert hologram.white_level == pytest.approx(white_level or 1, abs=0 if white_level else 0.15)
    assert score_focus_db(hologram, page, 0.5, 0.5) > 30


@pytest.mark.large
@pytest.mark.parametrize("iris", [0.7, 0.99])
def test_long_solve_is_stable_beside_black(iris):
    bench = replace(BENCH, iris=iris, subframe_count=4)
    image = np.where(np.indices(bench.roi_shape)[1] < 28, 0, 150).astype(np.uint8)
    hologram = Renderer(bench, "multiplex", "cpu").render(image, FAR)
    assert score_focus_db(hologram, image, 0, 0.5) > 34


@pytest.mark.large
def test_optimising_for_a_panels_levels_beats_rounding_to_them(hologram):
    bench = replace(BENCH, phase_levels_turns=PLM_TURNS)
    optimised = Renderer(bench, "multiplex:30", "cpu").render(BARS, FAR)
    scores_db = [
        score_focus_db(x, BARS, 0, 0.5) for x in (optimised, replace(hologram, bench=bench))
    ]
    assert scores_db[0] > max(scores_db[1] + 3, 38)


@pytest.mark.large
def test_each_pupil_position_sees_its_view():
    images = [make_bar_image(BENCH, shift) for shift in (0, 4, 8, 12)]
    hologram = Renderer(BENCH, "multiplex:30", "cpu").render(Views(np.stack(images), columns=2))
    for index, centre in enumerate([(-0.12, -0.12), (-0.12, 0.12), (0.12, -0.12), (0.12, 0.12)]):
        intensity = compute_pupil_intensity(hologram, centre, 0.12)
        scores_db = np.array([measure_observed_psnr_db(intensity, image) for image in images])
        assert scores_db[index] > np.delete(scores_db, index).max() + 4


@pytest.mark.large
def test_calibration_restores_the_image_in_a_still_and_in_a_video():
    bench = replace(BENCH, width=112, height=96, roi_width=80, roi_height=64)
    virtual_bench = VirtualBench(bench, 3)
    image = make_smooth_image(bench)
    middle = np.full(bench.roi_shape, 0.5)
    calibrated = Renderer(bench, "multiplex:30", "cpu", virtual_bench.make_true_calibration())
    holograms = [
        Renderer(bench, "multiplex:30", "cpu").render(image, middle),
        *calibrated.render_each([image] * 2, [middle] * 2),
    ]
    plain_db, still_db, video_db = (
        measure_observed_psnr_db(virtual_bench.compute_intensity(x.levels), image)
        for x in holograms
    )
    assert still_db > max(plain_db + 10, 38)
    assert video_db > still_db - 2  # Its focal stack is coarser.
    assert not np.array_equal(holograms[1].levels, holograms[2].levels)


@pytest.mark.large
def test_render_phase_equals_render(renderer, hologram):
    amplitude = torch.tensor(srgb.make_amplitude_table(256)[BARS])[None]
    phase = renderer.render_phase(amplitude, torch.zeros_like(amplitude))
    difference = (Hologram.from_phase(phase, BENCH).levels - hologram.levels).astype(np.int8)
    assert abs(difference).mean() < 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"iris": 1.0}, "set iris = 0.7"),
        ({"modulation": "amplitude", "iris": 0.5, "subframe_count": 1}, "phase panel"),
        ({"width": 1920, "height": 1080, "distance_mm": 900, "subframe_count": 30}, "at most 27"),
    ],
)
def test_unsuitable_bench_is_rejected(keys, message):
    with pytest.raises(PhasecastError, match=message):
        Renderer(replace(BENCH, **keys), "multiplex")
