from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy import ndimage

from phasecast import (
    Eye,
    Hologram,
    Pattern,
    PhasecastError,
    Renderer,
    VirtualBench,
    focal_stack,
    map_eyebox,
    simulate,
)
from phasecast.scenes import srgb
from support import reference_optics
from support.calibration import measure_observed_psnr_db
from support.subframes import (
    EYE_BENCH,
    EYE_SCALE_MM,
    IDEAL_BENCH,
    PLM_LEVELS,
    PLM_TURNS,
    make_smooth_image,
    to_shown_turns,
)

IMAGE = make_smooth_image(EYE_BENCH)
PUPIL_MM = 0.45, -0.25


@pytest.fixture(scope="module")
def renderer():
    return Renderer(EYE_BENCH, device="cpu")


def compute_reference_view(hologram, pupil_mm, diameter_mm):
    """Return the intensity behind a pupil that selects a disc of the angular spectrum."""
    bench = hologram.bench
    fy, fx = (np.fft.fftfreq(2 * side) * EYE_SCALE_MM for side in bench.shape)
    disc = np.hypot(fy[:, None] - pupil_mm[1], fx - pupil_mm[0]) <= diameter_mm / 2
    spectra = (
        disc * reference_optics.propagate_spectrum(bench, np.exp(2j * np.pi * turns[0]), 520)
        for turns in to_shown_turns(hologram)
    )
    return np.mean([abs(reference_optics.sample_roi(bench, x, (0, 0))) ** 2 for x in spectra], 0)


def locate_eyebox_mm(hologram):
    eyebox = map_eyebox(hologram, Eye(0.3), "cpu")
    weights = eyebox.fractions**2 / (eyebox.fractions**2).sum()
    return [weights.sum(axis) @ eyebox.positions_mm for axis in (0, 1)]


def test_the_eyebox_of_a_grating_lies_at_its_angle_times_the_focal_length():
    hologram = Pattern("grating", period_px=5, angle_deg=30).hologram(EYE_BENCH)
    expected_mm = EYE_SCALE_MM / 5 * np.array([np.cos(np.pi / 6), np.sin(np.pi / 6)])
    assert locate_eyebox_mm(hologram) == pytest.approx(expected_mm, abs=0.02)


def test_a_random_phase_fills_the_eyebox_in_proportion_to_the_pupils_area():
    bench = replace(EYE_BENCH, subframe_count=4, distance_mm=2.0)
    levels = np.random.default_rng(0).integers(0, 256, bench.levels_shape, np.uint8)
    eyebox = map_eyebox(Hologram(levels, bench), Eye(0.5), "cpu")
    frequencies = np.linspace(-0.35, 0.35, 201)
    radii = np.hypot(frequencies[:, None], frequencies)
    envelope = np.outer(np.sinc(frequencies), np.sinc(frequencies)) ** 2
    expected = envelope[radii < 0.25 / EYE_SCALE_MM].sum() / envelope[radii < 0.35].sum()
    assert eyebox.fractions[64, 64] == pytest.approx(expected, rel=0.1)
    assert eyebox.fractions[64, 0] < 0.01 * expected


def test_the_view_matches_reference_optics_and_darkens_off_the_axis(renderer):
    hologram = renderer.render(IMAGE)
    eye = Eye(0.8, (0.3, 0.1))
    white_level = 0.84 * map_eyebox(hologram, eye, "cpu").fractions.max()
    expected = np.sqrt(compute_reference_view(hologram, eye.pupil_mm, 0.8) / white_level)
    actual = srgb.make_amplitude_table(256)[simulate(hologram, eye=eye, device="cpu")]
    assert abs(actual - expected).mean() < 0.015
    assert simulate(hologram, eye=Eye(0.4, (1.25, 0)), device="cpu").mean() < 0.1 * IMAGE.mean()
    wide_view = simulate(hologram, eye=Eye(8), device="cpu").astype(int)
    assert abs(wide_view - simulate(hologram, device="cpu")).mean() < 1


def test_dioptres_follow_newtons_lens_equation(renderer):
    hologram = replace(renderer.render(IMAGE), bench=replace(EYE_BENCH, depth_range_mm=10.0))
    # With a focal length of 50 mm, 1 D is 2.5 mm from the far plane.
    for dioptres, focus in (("0D", "far"), ("4 dioptres", "near"), ("-0.2 D", "0.5mm")):
        np.testing.assert_array_equal(*(simulate(hologram, x, "cpu") for x in (dioptres, focus)))


@pytest.mark.parametrize("distance_mm", [6.0, -6.0, 0.0])
def test_steering_shows_the_same_image_to_a_moved_pupil(distance_mm):
    renderer = Renderer(replace(EYE_BENCH, distance_mm=distance_mm), device="cpu")
    plain = renderer.render(IMAGE)
    steered = renderer.render(IMAGE, pupil_mm=PUPIL_MM)
    on_axis, moved, unsteered = (
        compute_reference_view(*arguments, 0.7)
        for arguments in ((plain, (0, 0)), (steered, PUPIL_MM), (plain, PUPIL_MM))
    )
    assert moved.mean() > 0.8 * on_axis.mean() > 20 * unsteered.mean()
    assert measure_observed_psnr_db(moved, IMAGE) > 27


def test_refocusing_an_eye_off_the_axis_does_not_move_its_view(renderer):
    dot = np.zeros_like(IMAGE)
    dot[18:30, 34:46] = 255
    hologram = renderer.render(dot, pupil_mm=PUPIL_MM)
    for view in focal_stack(hologram, ["6mm", "12mm"], "cpu", Eye(0.5, PUPIL_MM)):
        assert ndimage.center_of_mass((view / 255) ** 4) == pytest.approx((23.5, 39.5), abs=0.5)


def test_a_gaze_steers_to_where_the_turning_eye_takes_its_pupil():
    bench = replace(EYE_BENCH, pitch_um=40.0, distance_mm=80.0, eyepiece_focal_length_mm=100.0)
    expected_mm = [10 * np.sin(np.arctan(mm / 100)) for mm in (80 * 0.04 / 2, -48 * 0.04 / 4)]
    for method in ("fast", "foveated"):
        hologram = Renderer(bench, method, "cpu").render(IMAGE, gaze=(1, 0.25))
        assert locate_eyebox_mm(hologram) == pytest.approx(expected_mm, abs=0.02)


def test_a_pupil_beyond_the_iris_is_steered_to_the_nearest_position(renderer):
    x_mm, y_mm = locate_eyebox_mm(renderer.render(IMAGE, pupil_mm=(-30, 0)))
    assert (x_mm, y_mm) == pytest.approx((-0.8 * 0.35 * EYE_SCALE_MM, 0), abs=0.05)


def test_gradient_is_steered_at_a_plms_levels():
    renderer = Renderer(replace(EYE_BENCH, phase_levels_turns=PLM_TURNS), "gradient:10", "cpu")
    steered = renderer.render(IMAGE, pupil_mm=PUPIL_MM)
    assert set(steered.levels.flat) <= PLM_LEVELS
    assert measure_observed_psnr_db(compute_reference_view(steered, PUPIL_MM, 0.7), IMAGE) > 28


@pytest.mark.large
def test_an_eye_sees_a_calibrated_bench_but_is_not_steered_to():
    calibration = VirtualBench(EYE_BENCH, 1, variation_rad=0.3).make_true_calibration()
    renderer = Renderer(EYE_BENCH, "fast", "cpu", calibration)
    hologram = renderer.render(IMAGE)
    wide_view = simulate(hologram, eye=Eye(8), device="cpu").astype(int)
    assert abs(wide_view - simulate(hologram, device="cpu")).mean() < 2
    with pytest.raises(PhasecastError, match="Remove the calibration"):
        renderer.render(IMAGE, pupil_mm=PUPIL_MM)


@pytest.mark.parametrize(
    ("action", "message"),
    [
        (lambda _: Eye(0), "pupil_diameter_mm is 0"),
        (lambda _: Eye(3, (0, float("nan"))), "pupil_mm must be X,Y"),
        (lambda _: Eye(3, "left"), "not 'left'"),
        (lambda x: simulate(x, eye=Eye()), "Set eyepiece_focal_length_mm"),
        (lambda x: simulate(x, "2D"), "needs an eyepiece"),
        (lambda x: simulate(x, eye=Eye(eyepiece_focal_length_mm=-5)), "is -5"),
        (lambda x: Renderer(x.bench).render(IMAGE, pupil_mm=(0, 0)), "needs an eyepiece"),
    ],
)
def test_an_invalid_eye_is_rejected(action, message):
    with pytest.raises(PhasecastError, match=message):
        action(Hologram.from_phase(torch.zeros(1, 80, 112), IDEAL_BENCH))
