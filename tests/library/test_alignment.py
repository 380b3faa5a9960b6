import re
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.polynomial.polynomial import polyval2d

from phasecast import Alignment, Bench, Hologram, Pattern, PhasecastError, simulate
from phasecast.optics import zernike
from phasecast.rendering.alignment_patterns import draw_letter_f
from support import reference_optics
from support.processes import assert_cli_error, run_cli
from support.sample_data import COLOUR_BENCH, GREY_BENCH

SQUARE_BENCH = Bench(128, 128, 8.0, (638.0, 520.0, 450.0), 40.0)


def find_peak_offsets(hologram):
    irradiance = reference_optics.compute_intensity(hologram.bench, hologram.levels)
    return np.array([np.unravel_index(plane.argmax(), plane.shape) for plane in irradiance]) - 63.5


def parse_error_limit(error_info):
    return float(re.findall(r"-?[\d.]+(?= mm, of| mrad\.| nm\.)", str(error_info.value))[-1])


def test_zernike_terms_follow_noll_order_and_are_orthonormal():
    y, x = np.mgrid[-1:1:401j, -1:1:401j]
    is_inside = x * x + y * y <= 1
    y, x = y[is_inside], x[is_inside]
    terms = np.array([polyval2d(y, x, zernike.compute_coefficients(j)) for j in range(1, 37)])
    assert np.allclose(terms @ terms.T / len(x), np.eye(36), atol=0.02)
    radius_squared = x * x + y * y
    expected_terms = {
        2: 2 * x,
        3: 2 * y,
        4: 3**0.5 * (2 * radius_squared - 1),
        5: 6**0.5 * 2 * x * y,
        7: 8**0.5 * (3 * radius_squared - 2) * y,
        10: 8**0.5 * (x**3 - 3 * x * y * y),
        11: 5**0.5 * (6 * radius_squared**2 - 6 * radius_squared + 1),
    }
    assert all(np.allclose(terms[index - 1], value) for index, value in expected_terms.items())


@pytest.mark.parametrize("bits", [8, 10])
def test_lens_focuses_every_colour_and_carrier_shifts_them_equally(bits):
    lens = Pattern("lens", focal_mm=40).hologram(replace(SQUARE_BENCH, bits=bits))
    tilted = Alignment(carrier_x_mrad=4, carrier_y_mrad=-2).apply(lens)
    assert abs(find_peak_offsets(lens)).max() <= 0.5
    assert abs(find_peak_offsets(tilted) - (-10, 20)).max() <= 0.5  # 40 mm times the angle, in 8 µm


def test_zernike_defocus_acts_as_a_lens_and_sign_negates_the_phase():
    sag_nm = -((128 * 8) ** 2) / 2 / (2 * 40)  # r² / 2f at the corner
    alignment = Alignment(sign=-1, zernike_nm={4: sag_nm / 12**0.5})
    aligned = alignment.apply(Pattern("flat").hologram(SQUARE_BENCH))
    lens = Pattern("lens", focal_mm=40).hologram(SQUARE_BENCH)
    aligned_peak = reference_optics.compute_intensity(SQUARE_BENCH, -aligned.levels).max()
    lens_peak = reference_optics.compute_intensity(SQUARE_BENCH, lens.levels).max()
    assert aligned_peak > 0.95 * lens_peak


def test_patterns_have_the_expected_far_fields():
    def compute_far_field(kind, **options):
        field = np.exp(
            2j * np.pi * (Pattern(kind, **options).hologram(SQUARE_BENCH).levels[0] / 256)
        )
        return abs(np.fft.fft2(field, norm="forward")) ** 2

    assert compute_far_field("grating", period_px=8)[0, 16] > 0.999
    assert compute_far_field("grating", period_px=4, angle_deg=90)[32, 0] > 0.999
    assert compute_far_field("checkerboard", period_px=2)[64, 64] > 0.999
    assert compute_far_field("flat", turns=0.3)[0, 0] > 0.999
    assert compute_far_field("vortex")[0, 0] < 1e-6 < 0.1 < compute_far_field("vortex")[0, 1]


def test_letter_f_renders_and_differs_in_every_orientation():
    letter = draw_letter_f(GREY_BENCH.roi_shape)
    assert abs(simulate(Pattern("F").hologram(GREY_BENCH)) - letter.astype(int)).mean() < 12
    orientations = [
        Alignment(flip_x=flip, rotation_deg=deg).oriented(draw_letter_f((64, 64)))
        for flip in (False, True)
        for deg in (0, 90, 180, 270)
    ]
    assert len({image.tobytes() for image in orientations}) == 8
    rotated = Alignment(rotation_deg=90).oriented(np.array([[1, 2], [3, 4]]))
    assert rotated.tolist() == [[3, 1], [4, 2]]


@given(st.sampled_from([-1, 1]), st.floats(-300, 300), st.integers(4, 11))
def test_aliasing_error_quotes_the_largest_valid_carrier(sign, nm, term):
    def apply_carrier(mrad):
        return Alignment(carrier_x_mrad=mrad, zernike_nm={term: nm}).build_overlay(COLOUR_BENCH)

    with pytest.raises(PhasecastError, match="would alias") as error_info:
        apply_carrier(sign * 90)
    apply_carrier(parse_error_limit(error_info))
    with pytest.raises(PhasecastError):
        apply_carrier(parse_error_limit(error_info) + sign * 0.03)
    assert nm or abs(parse_error_limit(error_info)) == pytest.approx(450 / 16, abs=0.011)


def test_aliasing_lens_zernike_term_and_grating_are_rejected():
    with pytest.raises(PhasecastError, match="would alias") as error_info:
        Pattern("lens", focal_mm=-5).hologram(COLOUR_BENCH)
    lens = Pattern("lens", focal_mm=parse_error_limit(error_info)).hologram(COLOUR_BENCH)
    steps = np.diff(lens.levels[2, 48]).view(np.int8)
    assert 124 < steps[0] < 128
    with pytest.raises(PhasecastError, match="would alias") as error_info:
        Alignment(zernike_nm={11: 1e5}).build_overlay(COLOUR_BENCH)
    Alignment(zernike_nm={11: parse_error_limit(error_info)}).build_overlay(COLOUR_BENCH)
    with pytest.raises(PhasecastError, match="shortest that works is 2"):
        Pattern("grating", period_px=1.9)


def test_cli_saves_a_pattern_for_a_preset_bench(tmp_path):
    run_cli("bench", "santec", "--wavelength-nm", 1064, cwd=tmp_path)
    bench = Bench.load(tmp_path / "bench.toml")
    assert (bench.shape, bench.bits, bench.wavelengths_nm) == ((1200, 1920), 10, (1064,))
    assert_cli_error(
        run_cli("bench", "pluto", "--wavelength-nm", 532, cwd=tmp_path), "would be lost"
    )
    run_cli(
        "pattern", "grating", "--period-px", 4, "--bench", "bench.toml", "-o", "g.png", cwd=tmp_path
    )
    levels = Hologram.load(tmp_path / "g.png", bench).levels
    assert levels[0, 0, :5].tolist() == [0, 256, 512, 768, 0]
