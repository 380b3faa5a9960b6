from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from phasecast import Bench, Renderer
from phasecast.optics import fft_convolution
from phasecast.optics.camera import compute_camera_intensity
from phasecast.optics.forward_model import IdealModel
from phasecast.optics.propagation import Propagation
from phasecast.optics.separable import PHASE_ONLY_TOLERANCE
from phasecast.optics.transfer_function import find_fast_length
from support import reference_optics
from support.sample_data import COLOUR_BENCH, make_sample_image

PITCH_MM = 8e-3
WAVELENGTH_MM = 500e-6
Y, X = (np.mgrid[:512, :512] - 256) * PITCH_MM


def propagate_field(field, distance_mm, **bench_options):
    bench = Bench(512, 512, 8.0, (500.0,), distance_mm, **bench_options)
    field = torch.tensor(field, dtype=torch.complex64)[None]
    return Propagation(bench, square_pixels=False)(field)[0].numpy()


def make_noise(*shape, seed=0):
    return torch.randn(shape, dtype=torch.complex64, generator=torch.Generator().manual_seed(seed))


@st.composite
def draw_bench(draw):
    width, height = draw(st.integers(16, 90)), draw(st.integers(16, 90))
    return Bench(
        width,
        height,
        draw(st.floats(3, 13)),
        draw(st.sampled_from([(450.0,), (1064.0,), (638.0, 520.0, 450.0)])),
        draw(st.floats(-60, 60)),
        draw(st.integers(8, width)),
        draw(st.integers(8, height)),
        draw(st.sampled_from([1, 1, 0.637])),
    )


def test_gaussian_beam_widens_by_sqrt2_at_the_rayleigh_range():
    waist = 0.15
    beam = propagate_field(np.exp(-(X**2 + Y**2) / waist**2), np.pi * waist**2 / WAVELENGTH_MM)
    irradiance = abs(beam) ** 2
    assert 2 * np.sqrt((irradiance * X**2).sum() / irradiance.sum()) == pytest.approx(
        waist * 2**0.5, 1e-3
    )
    assert irradiance.max() == pytest.approx(0.5, 1e-3)
    assert np.angle(beam[256, 256]) == pytest.approx(-np.pi / 4, abs=1e-3)  # the Gouy phase


def test_slit_matches_the_fresnel_integral():
    distance_mm = 60.0
    half_width_mm = 30.5 * PITCH_MM
    row = propagate_field((abs(X) < half_width_mm) * np.exp(-((Y / 1.2) ** 4)), distance_mm)[256]
    source = np.linspace(-half_width_mm, half_width_mm, 4001)
    waves = np.exp(1j * np.pi * (X[0, :, None] - source) ** 2 / WAVELENGTH_MM / distance_mm)
    expected = waves.mean(1) * 2 * half_width_mm / np.sqrt(1j * WAVELENGTH_MM * distance_mm)
    assert abs(row - expected)[156:356].max() < 0.02


@pytest.mark.parametrize(("talbot_fraction", "sign"), [(1, 1), (0.5, -1)])
def test_grating_self_images_at_the_talbot_distance_and_inverts_halfway(talbot_fraction, sign):
    period = 16 * PITCH_MM
    ripple = 0.5 * np.cos(2 * np.pi * X / period)
    window = np.exp(-((X**2 + Y**2) ** 4) / 1.7**8)
    propagated = propagate_field(
        (1 + ripple) * window, talbot_fraction * 2 * period**2 / WAVELENGTH_MM
    )
    assert abs(propagated - (1 + sign * ripple))[226:286, 226:286].max() < 0.01


def test_lens_focuses_to_the_airy_pattern():
    focal = 200.0
    radius = 0.5
    lens = (np.hypot(X, Y) < radius) * np.exp(-1j * np.pi * (X**2 + Y**2) / WAVELENGTH_MM / focal)
    row = abs(propagate_field(lens, focal)[256, 256:])
    assert row[0] == pytest.approx(np.pi * radius**2 / WAVELENGTH_MM / focal, 0.01)
    assert row[:22].argmin() == round(0.61 * WAVELENGTH_MM * focal / radius / PITCH_MM)


def test_rising_phase_ramp_steers_towards_higher_columns():
    beam = np.exp(-(X**2 + Y**2) / 0.2**2 + 2j * np.pi * X / (10 * PITCH_MM))
    irradiance = abs(propagate_field(beam, 100.0)) ** 2
    expected = 100 * np.tan(np.arcsin(WAVELENGTH_MM / (10 * PITCH_MM)))
    assert (irradiance * X).sum() / irradiance.sum() == pytest.approx(expected, 1e-3)


@pytest.mark.parametrize(("cycles_per_px", "expected_amplitude"), [(0.15, 1), (0.35, 0)])
def test_iris_blocks_only_high_frequencies(cycles_per_px, expected_amplitude):
    beam = np.exp(-(X**2 + Y**2) / 0.3**2 + 2j * np.pi * cycles_per_px * X / PITCH_MM)
    assert abs(propagate_field(beam, 0.0, iris=0.5)).max() == pytest.approx(
        expected_amplitude, abs=0.01
    )


@given(draw_bench())
def test_propagation_matches_the_twice_padded_reference(bench):
    field = make_noise(bench.colour_count, *bench.shape)
    actual = Propagation(bench, has_orders=False)(field).numpy()
    for colour, nm in enumerate(bench.wavelengths_nm):
        expected = reference_optics.propagate_field(bench, field[colour].numpy(), nm)
        assert np.sqrt(np.mean(abs(actual[colour] - expected) ** 2)) < 0.01


@given(draw_bench(), st.sampled_from([(0, 0), (0.25, -0.25)]))
def test_higher_orders_match_their_sum_in_the_reference(bench, offset_px):
    bench = replace(bench, iris=1)
    field = make_noise(bench.colour_count, *bench.shape)
    actual = Propagation(bench, offset_px=offset_px, has_orders=True)(field).numpy()
    for colour, nm in enumerate(bench.wavelengths_nm):
        expected = reference_optics.propagate_orders(bench, field[colour].numpy(), nm, [offset_px])
        assert np.sqrt(np.mean(abs(actual[colour] - expected[0]) ** 2)) < 0.01


def test_first_order_of_a_blazed_beam_has_the_sinc_efficiency_and_angle():
    bench = Bench(512, 512, 8.0, (500.0,), 25.0)
    beam = np.exp(-(X**2 + Y**2) / 0.1**2 + 2j * np.pi * 0.4 * X / PITCH_MM)
    power = (abs(Propagation(bench)(torch.tensor(beam)[None])[0].numpy()) ** 2).sum(0)
    for frequency in (0.4, -0.6):
        sine = frequency * WAVELENGTH_MM / PITCH_MM
        is_spot = abs(X[0] - 25 * np.tan(np.arcsin(sine))) < 0.3
        efficiency = power[is_spot].sum() / (abs(beam) ** 2).sum()
        assert efficiency == pytest.approx(np.sinc(frequency) ** 2, rel=0.02)


def test_unpruned_kernel_matches_the_reference_to_rounding_error():
    bench = Bench(301, 200, 6.4, (450.0,), 36.0, 100, 181)
    field = make_noise(1, *bench.shape)
    expected = reference_optics.propagate_field(bench, field[0].numpy(), 450.0)
    assert abs(Propagation(bench)(field)[0].numpy() - expected).max() < 1e-5


@pytest.mark.parametrize("distance_mm", [100.0, 200.0, 600.0])
def test_pruned_kernel_matches_the_reference_on_a_rendered_hologram(distance_mm):
    bench = Bench(900, 500, 6.4, (520.0,), distance_mm, 800, 460)
    levels = Renderer(bench, "double-phase").render(make_sample_image(bench)).levels
    field = np.exp(2j * np.pi * (levels / 256))
    actual = Propagation(bench, has_orders=False)(
        torch.tensor(field, dtype=torch.complex64)
    ).numpy()
    assert (
        np.mean(abs(actual - reference_optics.propagate_field(bench, field[0], 520.0)) ** 2) < 1e-5
    )


@given(draw_bench())
def test_adjoint_identity(bench):
    propagation = Propagation(bench, overhang=(3, 5))
    x = make_noise(bench.colour_count, *bench.shape)
    y = make_noise(bench.colour_count, *bench.roi_shape, seed=1)
    forward_product = (propagation(x).conj() * y).sum()
    adjoint_product = (x.conj() * propagation.adjoint(y)).sum()
    assert abs(forward_product - adjoint_product) < 1e-5 * x.norm() * y.norm()


@given(draw_bench())
def test_back_equals_adjoint_for_a_field_inside_the_region(bench):
    propagation = Propagation(bench, overhang=(3, 5))
    top, left = bench.roi_corner
    field = make_noise(bench.colour_count, *bench.roi_shape)
    grid_field = torch.zeros(
        bench.colour_count, bench.height + 6, bench.width + 10, dtype=field.dtype
    )
    grid_field[:, top + 3 :, left + 5 :][:, : bench.roi_height, : bench.roi_width] = field
    assert torch.allclose(propagation.back(grid_field), propagation.adjoint(field), atol=1e-5)


def test_gradients_match_finite_differences_to_second_order():
    propagation = Propagation(Bench(16, 16, 8.0, (500.0,), 2.0, 9, 8))
    field = make_noise(1, 16, 16).to(torch.complex128).requires_grad_()
    assert torch.autograd.gradcheck(propagation, field, fast_mode=True)
    assert torch.autograd.gradgradcheck(propagation, field, fast_mode=True)


def test_ideal_model_pullback_matches_autograd():
    model = IdealModel(Propagation(Bench(40, 30, 8.0, (500.0,), 9.0, 20, 20)))
    phase = make_noise(1, 30, 40).real.requires_grad_()
    cotangent = make_noise(1, 20, 20, seed=1)
    field, pull_back = model.linearise(phase)
    assert torch.allclose(
        pull_back(cotangent), torch.autograd.grad(field, phase, cotangent)[0], atol=1e-5
    )


def test_result_is_independent_of_batching_and_block_size(monkeypatch):
    bench = Bench(70, 51, 8.0, (638.0, 520.0, 450.0), 20.0)
    fields = make_noise(2, 3, 51, 70)
    batched = Propagation(bench)(fields)
    monkeypatch.setattr(fft_convolution, "_BLOCK_VALUES", 1)
    green = Propagation(replace(bench, wavelengths_nm=(520.0,)))(fields[1, 1:2])
    assert torch.allclose(batched[1, 1:2], green, atol=1e-5)


@given(st.integers(1, 20000))
def test_fft_lengths_have_small_factors_and_little_padding(min_length):
    length = find_fast_length(min_length)
    remainder = length
    for factor in (2, 3, 5):
        while remainder % factor == 0:
            remainder //= factor
    assert remainder == 1
    assert min_length <= length <= 1.15 * min_length + 32


@pytest.mark.parametrize(("distance_mm", "iris"), [(10, 1), (10, 0.9), (30, 1), (45, 1), (100, 1)])
def test_camera_averages_four_subpixels_whichever_axes_pass_nyquist(distance_mm, iris):
    bench = replace(COLOUR_BENCH, distance_mm=distance_mm, iris=iris)
    phase = torch.rand(3, *bench.shape, generator=torch.Generator().manual_seed(0))
    field = (2j * torch.pi * phase).exp()
    points = [
        Propagation(bench, offset_px=offset_px)(field)
        for offset_px in product((-0.25, 0.25), repeat=2)
    ]
    expected = torch.stack(points).abs().square().mean(0)
    assert (compute_camera_intensity(bench, field) - expected).abs().max() < 1e-5


@pytest.mark.parametrize("distance_mm", [30.0, -12.0])
@pytest.mark.parametrize("allows_half", [True, False])
def test_separable_propagation_matches_the_exact_one_in_every_direction(distance_mm, allows_half):
    bench = Bench(70, 45, 8.0, (638.0, 520.0, 450.0), distance_mm, 51, 30)
    exact, separable = (
        Propagation(
            bench,
            overhang=(3, 5),
            offset_px=(0.25, 0),
            separable_tolerance=tolerance,
            allows_half=allows_half,
        )
        for tolerance in (0, PHASE_ONLY_TOLERANCE)
    )
    assert separable.uses_matrices == allows_half
    for name, shape in (
        ("__call__", bench.shape),
        ("adjoint", bench.roi_shape),
        ("back", (51, 80)),
    ):
        field = make_noise(2, 3, *shape)
        expected = getattr(exact, name)(field)
        assert (getattr(separable, name)(field) - expected).norm() < 0.01 * expected.norm()


@pytest.mark.parametrize(
    "bench",
    [Bench(96, 64, 8.0, (520.0,), 10.0, iris=0.6), Bench(512, 256, 1.0, (638.0,), 0.8)],
    ids=["iris", "wide angle"],
)
def test_non_separable_bench_falls_back_to_ffts(bench):
    assert not Propagation(bench, separable_tolerance=PHASE_ONLY_TOLERANCE).uses_matrices
