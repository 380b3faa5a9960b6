from dataclasses import replace

import numpy as np
import pytest
import torch

import phasecast
from phasecast import Alignment, Bench, Hologram, Renderer, Spots, VirtualBench
from phasecast.errors import AlignmentError, ImageError
from phasecast.evaluation.simulation import simulate_all_in_focus
from phasecast.methods.registry import METHODS
from support import reference_optics
from support.calibration import measure_observed_psnr_db
from support.subframes import (
    IDEAL_BENCH,
    PLM_BENCH,
    PLM_LEVELS,
    PLM_TURNS,
    compute_mean_intensity,
    make_smooth_image,
    score_subframes_db,
    to_shown_turns,
)

IMAGE = make_smooth_image(PLM_BENCH)
AMPLITUDE = torch.tensor(reference_optics.convert_to_amplitude(IMAGE)).float()
SINGLE_BENCH = replace(PLM_BENCH, subframe_count=1)
PAIR_BENCH = replace(PLM_BENCH, subframe_count=2)


def render_on_cpu(bench, method="fast", **options):
    return Renderer(bench, method, "cpu", **options).render(make_smooth_image(bench))


@pytest.fixture(scope="module")
def hologram():
    return render_on_cpu(PLM_BENCH)


def test_subframes_recover_most_of_the_rounding_loss(hologram):
    assert hologram.levels.shape == (8, 1, 80, 112)
    assert set(hologram.levels.flat) == PLM_LEVELS
    single_db = score_subframes_db(render_on_cpu(SINGLE_BENCH), IMAGE)
    assert score_subframes_db(hologram, IMAGE) > single_db + 8


def test_gradient_optimises_for_the_panels_levels():
    rounded = Hologram(render_on_cpu(IDEAL_BENCH, "gradient").levels, SINGLE_BENCH)
    optimised = render_on_cpu(SINGLE_BENCH, "gradient")
    assert set(optimised.levels.flat) <= PLM_LEVELS
    assert score_subframes_db(optimised, IMAGE) > score_subframes_db(rounded, IMAGE) + 7


def test_the_simulation_and_compare_average_the_phases_that_the_panel_shows(hologram):
    unrounded = replace(hologram, levels=hologram.levels + 1)
    expected = compute_mean_intensity(PLM_BENCH, to_shown_turns(unrounded))
    np.testing.assert_allclose(simulate_all_in_focus(unrounded)[0], expected, atol=0.01)
    (row,) = phasecast.compare(IMAGE, PLM_BENCH, methods=["fast"], device="cpu").entries
    assert row.db == pytest.approx(score_subframes_db(hologram, IMAGE), abs=0.1)


def test_the_tensor_api_agrees_with_render_and_is_differentiable(hologram):
    amplitude = AMPLITUDE[None].clone().requires_grad_()
    phase = Renderer(PLM_BENCH, device="cpu").render_phase(amplitude)
    assert (Hologram.from_phase(phase[0], PLM_BENCH).levels == hologram.levels).mean() > 0.99
    intensity = phasecast.simulate_intensity(phase, PLM_BENCH)
    np.testing.assert_allclose(intensity.detach()[0], simulate_all_in_focus(hologram), atol=0.02)
    intensity.sum().backward()
    assert amplitude.grad.mean() > 0
    with pytest.raises(ImageError, match=r"\(\.\.\., 8, 1, 80, 112\)"):
        phasecast.simulate_intensity(phase[:, :3], PLM_BENCH)


@pytest.mark.parametrize("method", ["fast", "gradient:8"])
def test_a_renderer_with_an_alignment_rounds_once(method):
    alignment = Alignment(sign=-1, carrier_x_mrad=4)
    carrier_turns = (np.arange(112) - 55.5) * 10.8 * 4 / 520

    def score_aligned_db(aligned):
        assert set(aligned.levels.flat) <= PLM_LEVELS
        intensity = compute_mean_intensity(PAIR_BENCH, -to_shown_turns(aligned) - carrier_turns)
        return measure_observed_psnr_db(intensity, IMAGE)

    plain = render_on_cpu(PAIR_BENCH, method)
    aligned = render_on_cpu(PAIR_BENCH, method, alignment=alignment)
    aligned_db = score_aligned_db(aligned)
    assert aligned_db > score_subframes_db(plain, IMAGE) - 1
    assert aligned_db > score_aligned_db(alignment.apply(plain)) + 3
    simulated_db = measure_observed_psnr_db(simulate_all_in_focus(aligned)[0], IMAGE)
    assert simulated_db == pytest.approx(aligned_db, abs=0.1)
    assert alignment.apply(aligned) is aligned
    with pytest.raises(AlignmentError, match="another alignment"):
        Alignment(carrier_x_mrad=1).apply(aligned)


@pytest.mark.large
def test_gradient_optimises_the_subframes_together_and_continues_a_video(hologram):
    first, second = Renderer(PLM_BENCH, "gradient:10", "cpu").render_each([IMAGE] * 2)
    assert score_subframes_db(first, IMAGE) > score_subframes_db(hologram, IMAGE) + 2
    assert score_subframes_db(second, IMAGE) >= score_subframes_db(first, IMAGE)


@pytest.mark.large
def test_optimise_phase_returns_subframes_at_the_panels_levels():
    def compute_loss(intensity):
        return (intensity.sqrt() - 0.9 * AMPLITUDE).square().mean()

    phase = phasecast.optimise_phase(PAIR_BENCH, compute_loss, steps=40)
    assert phase.shape == PAIR_BENCH.levels_shape
    np.testing.assert_allclose(phase.unique() / (2 * np.pi), PLM_TURNS, atol=1e-6)
    assert score_subframes_db(Hologram.from_phase(phase, PAIR_BENCH), IMAGE) > 27


@pytest.mark.large
@pytest.mark.parametrize(
    "method",
    [replace(x, steps=x.steps and 2) for x in METHODS if not x.is_onnx and x.name != "spots"],
    ids=lambda method: method.name,
)
def test_every_method_renders_depth_in_subframes_of_the_panels_levels(method):
    bench = replace(PAIR_BENCH, depth_range_mm=3.0)
    nearness = np.linspace(0, 1, 80)[None].repeat(48, 0) if method.takes_depth else None
    hologram = Renderer(bench, method, "cpu").render(IMAGE, nearness)
    assert set(hologram.levels.flat) <= PLM_LEVELS
    assert (hologram.levels[0] != hologram.levels[1]).mean() > 0.5
    assert phasecast.focal_stack(hologram, 2, "cpu").shape == (2, 48, 80)


def test_spots_are_measured_over_the_subframes():
    keys = {"focal_length_mm": 100.0, "phase_levels_turns": PLM_TURNS, "subframe_count": 4}
    bench = Bench(96, 96, 10.8, (520.0,), 0.0, **keys)
    positions = [(300, 150, 0), (-450, 200, 0), (100, -600, 0)]
    hologram = Renderer(bench, "spots", "cpu").render(Spots(positions))
    single_bench = replace(bench, phase_levels_turns=(), subframe_count=1, bits=16)
    subframes = (Hologram((x * 2**16).astype("u2"), single_bench) for x in to_shown_turns(hologram))
    expected = np.mean([reference_optics.compute_spot_powers(x, positions) for x in subframes], 0)
    quality = phasecast.measure_spots(hologram, Spots(positions))
    np.testing.assert_allclose(quality.powers, expected, rtol=2e-3)
    assert quality.uniformity > 0.98


@pytest.mark.large
def test_subframes_average_a_binary_panels_halftone_noise():
    bench = replace(IDEAL_BENCH, modulation="binary", iris=0.4)
    single_db, multiplexed_db = (
        measure_observed_psnr_db(simulate_all_in_focus(render_on_cpu(x))[0], IMAGE)
        for x in (bench, replace(bench, subframe_count=4))
    )
    assert multiplexed_db > single_db + 2


@pytest.mark.large
def test_a_calibrated_plm_is_driven_at_its_own_levels(tmp_path):
    bench = replace(PLM_BENCH, subframe_count=4)
    virtual = VirtualBench(bench, 4)
    calibration = virtual.make_true_calibration()

    def observe_db(hologram):
        assert set(hologram.levels.flat) <= PLM_LEVELS
        return measure_observed_psnr_db(virtual.compute_intensity(hologram.levels), IMAGE, True)

    fast, gradient = (
        render_on_cpu(bench, x, calibration=calibration) for x in ("fast", "gradient")
    )
    assert observe_db(gradient) - 4 > observe_db(fast) > observe_db(render_on_cpu(bench)) + 3
    frame = Hologram.load(phasecast.write_patterns(bench, tmp_path)[-1], bench)
    assert set(frame.levels.flat) <= PLM_LEVELS
