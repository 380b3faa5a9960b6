"""The forward model of a bench with imperfections, and calibrated rendering."""

from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from phasecast import (
    Alignment,
    Bench,
    Calibration,
    Hologram,
    PhasecastError,
    Renderer,
    VirtualBench,
    focal_stack,
    simulate,
)
from phasecast.calibration import patterns
from phasecast.optics import aberration
from phasecast.optics.bench import WHITE_LEVEL
from phasecast.optics.calibrated.forward_model import CalibratedModel, compute_white_level
from phasecast.optics.calibrated.imperfections import convolve_symmetric
from phasecast.scenes import srgb
from support.calibration import (
    make_ground_truth_calibration,
    make_virtual_benches,
    measure_observed_psnr_db,
)
from support.sample_data import (
    COLOUR_BENCH,
    GREY_BENCH,
    VOLUME_BENCH,
    make_sample_image,
    make_sample_scene,
)

BORDERED_BENCH = Bench(256, 192, 8.0, (520.0,), 50.0, 200, 144)


def test_intensity_model_matches_reference_propagation_with_imperfections():
    virtual_bench = VirtualBench(BORDERED_BENCH, 3)
    arrays = {
        name: value.numpy() for name, value in virtual_bench.imperfections.get_tensors().items()
    }
    levels = np.rint(128 + 40 * np.sin(np.arange(256) / 3) * np.cos(np.arange(192) / 5)[:, None])
    kernel = arrays["crosstalk"][[2, 1, 0, 1, 2]][:, [2, 1, 0, 1, 2]]
    phase = cv2.filter2D(arrays["response"][levels.astype(int)], -1, kernel, borderType=1)
    field = arrays["beam"] * np.exp(1j * arrays["wavefront"])
    field = field * (np.exp(1j * phase) + arrays["undiffracted"])
    fy, fx = np.fft.fftfreq(1024)[:, None], np.fft.fftfreq(1024)
    z_px = (50 + arrays["distance_error_mm"].item()) * 1000 / 8
    wavelength_px = 0.520 / 8
    transfer_phase = 2 * np.pi * z_px * np.sqrt(wavelength_px**-2 - fy**2 - fx**2)
    for coefficient, (j, i) in zip(arrays["pupil"], aberration.PUPIL_TERMS, strict=True):
        transfer_phase = transfer_phase + coefficient * (2 * fy) ** j * (2 * fx) ** i
    spectrum = np.fft.fft2(field, (1024, 1024)) * np.exp(1j * transfer_phase)
    spectrum = spectrum * np.sinc(fy) * np.sinc(fx)
    shifts = [np.exp(0.5j * np.pi * (a * fy + b * fx)) for a in (-1, 1) for b in (-1, 1)]
    expected = np.mean([abs(np.fft.ifft2(spectrum * s)) ** 2 for s in shifts], 0)[24:168, 28:228]
    assert (
        np.std(virtual_bench.compute_intensity(levels.astype("u1")) - expected)
        < 0.01 * expected.std()
    )


@pytest.mark.parametrize("is_compressed", [False, True])
def test_varying_aberration_matches_pointwise_blur_and_has_an_adjoint(is_compressed):
    generator = torch.Generator().manual_seed(0)
    shape = 24, 32
    variation = 0.6 * torch.randn(3, 5, generator=generator)
    field = torch.tensor(make_sample_image(GREY_BENCH)[20:44, 8:40] / 255).to(torch.complex64)[None]
    fy, fx = aberration.make_frequency_axes(shape, field.device)
    coefficients = aberration.compute_local_coefficients(
        variation, *aberration.make_position_axes(shape, shape, field.device)
    )
    phase = torch.einsum("kyx,kvu->yxvu", coefficients, aberration.make_quadratic_basis(fy, fx))
    phase += 2 * np.pi * torch.arange(24).view(-1, 1, 1, 1) * fy[:, None]
    phase += 2 * np.pi * torch.arange(32).view(-1, 1, 1) * fx
    pointwise = (torch.fft.fft2(field[0]) * (1j * phase).exp()).mean((-2, -1))
    blur = aberration.VaryingAberration.from_variation(variation, shape, shape)
    if is_compressed:
        blur = blur.compress_kernels()
    tolerance = 0.25 if is_compressed else 0.15
    assert (blur(field) - pointwise).norm() < tolerance * (field - pointwise).norm()
    cotangent = torch.randn(field.shape, dtype=field.dtype, generator=generator)
    forward_product = (blur(field) * cotangent.conj()).sum()
    adjoint_product = (field * blur.adjoint(cotangent).conj()).sum()
    assert abs(forward_product - adjoint_product) < 1e-4 * abs(forward_product)


@settings(max_examples=6)
@given(st.integers(0, 99), st.sampled_from([0, 1.5]))
def test_calibrated_model_matches_intensity_model(seed, variation_rad):
    virtual_bench = VirtualBench(GREY_BENCH, seed, variation_rad)
    model = CalibratedModel(GREY_BENCH, virtual_bench.imperfections, (5, 9))
    levels = patterns.make_frame(GREY_BENCH, 24)
    phase = virtual_bench.imperfections.look_up_phase(torch.tensor(levels), 8)[None]
    field, _ = model.linearise(phase - model.drive_encoder.mid_phase)
    predicted = (
        field[0].abs().square().numpy()
        * compute_white_level(virtual_bench.imperfections, GREY_BENCH)
        / WHITE_LEVEL
    )
    actual, expected = (
        cv2.blur(x, (2, 2)) for x in (predicted, virtual_bench.compute_intensity(levels))
    )
    assert np.std(actual - expected) < 0.06 * expected.std()


@given(st.lists(st.floats(-1, 1), min_size=9, max_size=9))
def test_symmetric_convolution_matches_opencv(weights):
    quadrant = np.float32(weights).reshape(3, 3)
    plane = make_sample_image(GREY_BENCH) / np.float32(255)
    kernel = quadrant[[2, 1, 0, 1, 2]][:, [2, 1, 0, 1, 2]]
    actual = convolve_symmetric(torch.tensor(plane)[None], torch.tensor(quadrant))[0]
    assert np.allclose(actual, cv2.filter2D(plane, -1, kernel, borderType=1), atol=1e-4)


@pytest.mark.parametrize(
    ("bench", "crosstalk"),
    [
        (BORDERED_BENCH, None),
        (replace(BORDERED_BENCH, bits=10, iris=0.7, distance_mm=0), None),
        (Bench(151, 221, 3.74, (450.0,), -12.0, 121, 181), None),
        (BORDERED_BENCH, 0.16),
        (BORDERED_BENCH.swap_axes(), 0.16),
    ],
)
def test_calibration_raises_psnr_on_an_imperfect_bench(bench, crosstalk):
    virtual_bench = VirtualBench(bench, 2)
    image = make_sample_image(bench)
    if crosstalk:  # so strong that a checkerboard cannot produce black
        taps = torch.tensor([1 - 2 * crosstalk, crosstalk, 0])
        virtual_bench.imperfections = replace(
            virtual_bench.imperfections, crosstalk=torch.outer(taps, taps)
        )

    def measure_psnr_db(renderer):
        return measure_observed_psnr_db(
            virtual_bench.compute_intensity(renderer.render(image).levels), image
        )

    uncalibrated_db = measure_psnr_db(Renderer(bench, "fine"))
    fast_db, fine_db, gradient_db = (
        measure_psnr_db(
            Renderer(bench, method, "cpu", make_ground_truth_calibration(virtual_bench))
        )
        for method in ("fast", "fine", "gradient")
    )
    assert uncalibrated_db + 5 < fast_db < fine_db < gradient_db
    assert fine_db > max(26 if crosstalk else 28, uncalibrated_db + 10)


@pytest.mark.parametrize("method", ["double-phase", "layers", "tensor-holography"])
def test_calibration_raises_psnr_of_other_methods(method):
    virtual_benches = make_virtual_benches(COLOUR_BENCH)
    image = make_sample_image(COLOUR_BENCH)
    uncalibrated_levels, calibrated_levels = (
        Renderer(COLOUR_BENCH, method, calibration=calibration).render(image).levels
        for calibration in (None, make_ground_truth_calibration(*virtual_benches))
    )
    for colour, virtual_bench in enumerate(virtual_benches):
        uncalibrated_db, calibrated_db = (
            measure_observed_psnr_db(
                virtual_bench.compute_intensity(levels[colour]), image[..., colour]
            )
            for levels in (uncalibrated_levels, calibrated_levels)
        )
        assert calibrated_db > uncalibrated_db + 3


def test_model_and_network_compensate_varying_aberration():
    bench = replace(BORDERED_BENCH, distance_mm=10, iris=0.7)
    virtual_bench = VirtualBench(bench, 1, variation_rad=7)
    image = np.full((144, 200), 130, "u1")
    image[::8, ::8] = image[1::8, ::8] = image[::8, 1::8] = image[1::8, 1::8] = 255
    varying_calibration = make_ground_truth_calibration(virtual_bench)
    uniform_fit = replace(
        varying_calibration.fits[0], imperfections=virtual_bench.imperfections.drop_variation()
    )
    for method in ("fast", "aberration-net"):
        renderers = (
            Renderer(bench, method, "cpu", calibration)
            for calibration in (Calibration((uniform_fit,)), varying_calibration)
        )
        uniform_db, varying_db = (
            measure_observed_psnr_db(
                virtual_bench.compute_intensity(renderer.render(image).levels), image
            )
            for renderer in renderers
        )
        assert varying_db > uniform_db + 1.5


@pytest.mark.parametrize("method", ["fast", "fine"])
def test_calibrated_hologram_focuses_each_region_at_its_depth(method):
    image, nearness = make_sample_scene(VOLUME_BENCH)
    calibration = make_ground_truth_calibration(*make_virtual_benches(VOLUME_BENCH))
    hologram = Renderer(VOLUME_BENCH, method, calibration=calibration).render(image, nearness)
    errors = abs(focal_stack(hologram, ["far", "near"]) - image.astype(float)).mean(-1)
    for index, region in enumerate((nearness < 0.2, nearness > 0.8)):
        assert errors[index][region].mean() < 0.8 * errors[1 - index][region].mean()


def test_drive_levels_are_flagged_and_skip_alignment(tmp_path):
    (virtual_bench,) = make_virtual_benches(GREY_BENCH)
    image = make_sample_image(GREY_BENCH)
    make_ground_truth_calibration(virtual_bench).save(tmp_path / "calibration")
    hologram = Renderer(GREY_BENCH, "fine", calibration=tmp_path / "calibration").render(image)
    simulated = srgb.make_amplitude_table(256)[simulate(hologram)]
    assert np.std(simulated - srgb.make_amplitude_table(256)[image]) < 0.06
    loaded = Hologram.load(hologram.to_png(), GREY_BENCH)
    assert loaded.drive
    assert np.array_equal(Alignment(sign=-1).apply(loaded).levels, hologram.levels)
    with pytest.raises(PhasecastError, match="drive levels"):
        simulate(loaded)


def test_calibration_requires_matching_panel_and_wavelengths():
    calibration = make_ground_truth_calibration(VirtualBench(GREY_BENCH))
    Renderer(replace(GREY_BENCH, distance_mm=40, roi_width=100), calibration=calibration)
    for incompatible_bench in (
        COLOUR_BENCH,
        replace(GREY_BENCH, bits=10),
        replace(GREY_BENCH, pitch_um=6.4),
        BORDERED_BENCH,
    ):
        with pytest.raises(PhasecastError, match="Calibrate this bench"):
            Renderer(incompatible_bench, calibration=calibration)


@given(st.data())
def test_truncated_or_newer_calibration_file_is_rejected(data):
    file_bytes = make_ground_truth_calibration(
        VirtualBench(Bench(16, 16, 8, (520,), 0, iris=0.7))
    ).to_bytes()
    truncated_length = data.draw(st.integers(0, len(file_bytes) - 1))
    with pytest.raises(PhasecastError, match="damaged"):
        Calibration.load(file_bytes[:truncated_length])
    with pytest.raises(PhasecastError, match="later release"):
        Calibration.load(file_bytes.replace(b'"format": 1', b'"format": 2'))
