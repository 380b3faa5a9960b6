"""Fitting a calibration to captures."""

import shutil
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from phasecast import (
    Calibration,
    Hologram,
    PhasecastError,
    Renderer,
    VirtualBench,
    calibrate,
    refine,
    write_patterns,
)
from phasecast.calibration import patterns
from phasecast.calibration.captures import Captures
from phasecast.calibration.evaluation import evaluate_fit
from phasecast.calibration.fitter import CalibrationFitter
from phasecast.calibration.observations import Observations
from phasecast.optics.aberration import compute_local_coefficients
from support.calibration import measure_observed_psnr_db, save_calibration_captures
from support.processes import assert_cli_error, run_cli
from support.sample_data import (
    COLOUR_BENCH,
    GREY_BENCH,
    encode_image_bytes,
    format_flat_toml,
    make_sample_image,
)

NAMES = patterns.list_frame_names(GREY_BENCH, 520)
FRAMES = np.stack([patterns.make_frame(GREY_BENCH, index) for index in range(patterns.FRAME_COUNT)])


def load_observations(directory):
    return Observations(GREY_BENCH, FRAMES, Captures(directory, NAMES), torch.device("cpu"))


@pytest.fixture
def captures(tmp_path):
    return save_calibration_captures(VirtualBench(GREY_BENCH, 4), tmp_path / "captures")


@pytest.mark.large
def test_calibration_from_faulty_captures_corrects_the_bench(tmp_path):
    virtual_bench = VirtualBench(GREY_BENCH, 5)
    image = make_sample_image(GREY_BENCH)
    virtual_bench.imperfections = replace(
        virtual_bench.imperfections, response=-virtual_bench.imperfections.response
    )
    (tmp_path / "bench.toml").write_text(format_flat_toml(GREY_BENCH.to_dict()))
    (tmp_path / "picture.png").write_bytes(encode_image_bytes(image))
    bench_option = "--bench", "bench.toml"
    capture_directory = tmp_path / "captures"
    assert (
        run_cli("calibrate", "patterns", *bench_option, "-o", "frames", cwd=tmp_path).returncode
        == 0
    )
    capture_directory.mkdir()
    for index, file in enumerate(sorted((tmp_path / "frames").iterdir())):
        pixels = virtual_bench.capture(Hologram.load(file, GREY_BENCH).levels)
        pixels = {3: 0 * pixels + 960, 30: np.minimum(pixels, 5000) * 13}.get(index, pixels)
        if index != 12:
            name = {40: 44, 44: 40}.get(index, index)
            cv2.imwrite(str(capture_directory / f"Lab 2 FRAME_{name}.TIF"), pixels)
    (capture_directory / "notes.txt").write_text("exposure 4 ms")

    result = run_cli(
        "calibrate", "fit", *bench_option, "frames", "captures", "-o", "lab", cwd=tmp_path
    )
    assert result.returncode == 0, result.stderr
    calibration = Calibration.load(tmp_path / "lab")
    (report,) = calibration.reports
    assert report.left_out == {
        "frame-03": "dark",
        "frame-12": "missing",
        "frame-30": "saturated",
        "frame-40": "shuffled, and really frame-44",
        "frame-44": "shuffled, and really frame-40",
    }
    assert all(name in result.stdout for name in report.left_out)
    assert cv2.imread(str(tmp_path / "lab-520nm.png")).std() > 30
    assert report.held_out_error < 0.02 < 0.4 < report.ideal_error
    actual = calibration.fits[0].imperfections
    expected = virtual_bench.imperfections
    assert (actual.response - expected.response).abs().max() < 0.1
    assert (actual.crosstalk - expected.crosstalk).abs().max() < 0.01
    assert (actual.beam - expected.beam)[12:-12, 16:-16].std() < 0.02
    assert abs(actual.distance_error_mm - expected.distance_error_mm) < 0.15
    assert not actual.has_variation

    argv = "picture.png", *bench_option, "--method", "fine", "--calibration", "lab", "-o", "h.png"
    assert run_cli("render", *argv, cwd=tmp_path).returncode == 0
    after = measure_observed_psnr_db(
        virtual_bench.compute_intensity(Hologram.load(tmp_path / "h.png", GREY_BENCH).levels),
        image,
        True,
    )
    before = measure_observed_psnr_db(
        virtual_bench.compute_intensity(Renderer(GREY_BENCH, "fine").render(image).levels), image
    )
    assert after > max(27, before + 10)

    # Refinement corrects a change since the calibration: dust in the beam.
    y, x = np.mgrid[:96, :160]
    dust = torch.tensor(1 - 0.4 * np.exp(-((y - 50) ** 2 + (x - 70) ** 2) / 300)).float()
    virtual_bench.imperfections = replace(expected, beam=expected.beam * dust)
    initial = Renderer(GREY_BENCH, "gradient", calibration=calibration).render(image)
    refined = refine(
        image, GREY_BENCH, calibration, lambda hologram: virtual_bench.capture(hologram.levels)
    )
    scores = [
        measure_observed_psnr_db(virtual_bench.compute_intensity(h.levels), image, True)
        for h in (initial, refined.hologram)
    ]
    assert scores[1] > scores[0] + 2
    assert max(refined.db) > refined.db[0] + 2
    with pytest.raises(PhasecastError, match="if anything has moved"):
        refine(
            image,
            GREY_BENCH,
            calibration,
            lambda hologram: virtual_bench.capture(hologram.levels)[::-1],
        )


@pytest.mark.large
def test_fit_recovers_varying_aberration_from_8_bit_colour_camera_with_gamma(tmp_path):
    virtual_bench = VirtualBench(GREY_BENCH, 1, variation_rad=2)

    def convert_pixels(pixels):
        green = np.rint(255 * ((pixels - 900.0).clip(0) / 65535) ** 0.5).astype("u1")
        return np.dstack([green // 8, green, green // 5])

    observations = load_observations(
        save_calibration_captures(virtual_bench, tmp_path / "captures", convert_pixels)
    )
    fitter = CalibrationFitter(observations, 500)
    assert len(list(fitter)) == 500
    fitted = evaluate_fit(observations, fitter.parameters)
    assert fitted.camera_geometry.gamma == pytest.approx(0.5, abs=0.05)
    positions = torch.linspace(-0.8, 0.8, 9)
    actual = compute_local_coefficients(fitted.imperfections.variation, positions, positions)
    expected = compute_local_coefficients(
        virtual_bench.imperfections.variation, positions, positions
    )
    assert (actual - expected).norm() < 0.4 * expected.norm()


@settings(max_examples=6)
@given(st.integers(0, 3), st.booleans(), st.sampled_from([0.7, 1, 3.3]), st.integers(0, 8))
@pytest.mark.large
def test_registration_recovers_any_camera_pose(
    tmp_path_factory, quarter_turns, mirrored, zoom, shift
):
    virtual_bench = VirtualBench(GREY_BENCH, 0)
    virtual_bench.capture = lambda levels: np.pad(
        9000 * virtual_bench.compute_intensity(levels), ((9, 30), (25, 4))
    )

    def convert_pixels(intensity):
        intensity = np.rot90(intensity[:, :: -1 if mirrored else 1], -quarter_turns)
        intensity = cv2.resize(intensity, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_LINEAR)
        return (intensity + 300).astype("u2") >> min(shift, 6)

    observations = load_observations(
        save_calibration_captures(
            virtual_bench, tmp_path_factory.mktemp("c") / "captures", convert_pixels
        )
    )
    scale, rotation_deg, is_mirrored = observations.get_geometry(torch.eye(2), 0, 1).compute_pose(
        GREY_BENCH.roi_shape
    )
    assert (is_mirrored, round(rotation_deg / 90) % 4) == (mirrored, quarter_turns)
    assert scale == pytest.approx(zoom, rel=0.1)


@pytest.mark.large
def test_inaccurate_fit_is_rejected_on_save_and_render(captures, tmp_path):
    observations = load_observations(captures)
    calibration = Calibration(
        (evaluate_fit(observations, CalibrationFitter(observations).parameters),)
    )
    for action in (
        lambda: calibration.save(tmp_path / "c"),
        lambda: Renderer(GREY_BENCH, calibration=calibration),
    ):
        with pytest.raises(PhasecastError, match="does not predict"):
            action()
    assert not (tmp_path / "c").exists()


@pytest.mark.large
def test_resumed_fit_matches_uninterrupted_fit(captures, tmp_path):
    uninterrupted = CalibrationFitter(load_observations(captures), 40)
    for _ in uninterrupted:
        if uninterrupted.completed_steps == 23:
            (tmp_path / "checkpoint").write_bytes(uninterrupted.serialise_checkpoint())
    resumed = CalibrationFitter(load_observations(captures), 40)
    resumed.resume(tmp_path / "checkpoint")
    assert len(list(resumed)) == 17
    assert torch.allclose(
        resumed.parameters().wavefront, uninterrupted.parameters().wavefront, atol=1e-3
    )


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda images: [np.minimum(x, 3000) for x in images], "Saturated: frame-00, .*Shorten"),
        (lambda images: [x // 400 + 900 for x in images], "Dark: frame-00, .*laser"),
        (lambda images: images[:40], "Missing: frame-40, .* and 8 more"),
        (lambda images: images[:1] + images[:-1], "frame-05 shows frame-04"),
        (lambda images: images[::-1], "shuffled"),
        (lambda images: [images[0][1:], *images[1:]], "frame-00 and frame-01 differ in size"),
        (lambda images: [x[:, :120] for x in images], "The camera sees|do not show their frames"),
    ],
)
@pytest.mark.large
def test_error_names_unusable_captures(captures, tmp_path, corrupt, message):
    images = [cv2.imread(str(file), -1) for file in sorted(captures.iterdir())]
    shutil.rmtree(captures)
    for name, pixels in zip(NAMES, corrupt(images), strict=False):
        cv2.imwrite(str(tmp_path / f"{name}.png"), pixels)
    with pytest.raises(PhasecastError, match=message):
        calibrate(GREY_BENCH, None, tmp_path)


@pytest.mark.large
def test_three_colours_need_192_frames_and_mismatched_frames_are_rejected(tmp_path):
    files = write_patterns(COLOUR_BENCH, tmp_path / "frames")
    assert (len(files), files[0].name, files[-1].name) == (192, "450nm-00.png", "638nm-63.png")
    (tmp_path / "bench.toml").write_text(format_flat_toml(GREY_BENCH.to_dict()))
    save_calibration_captures(VirtualBench(GREY_BENCH), tmp_path / "captures")
    argv = "calibrate", "fit", "--bench", "bench.toml", "frames", "captures", "-o", "lab"
    assert_cli_error(run_cli(*argv, cwd=tmp_path), "frames has no frame-00.png")
