"""The tensor API, and methods from other packages."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from phasecast import (
    Hologram,
    Method,
    PhasecastError,
    Propagation,
    Renderer,
    optimise_phase,
    simulate_intensity,
)
from support import reference_optics
from support.processes import run_cli
from support.sample_data import GREY_BENCH, make_sample_image, make_sample_scene, read_doc_example

BENCH = GREY_BENCH
IMAGE = make_sample_image(BENCH)
AMPLITUDE = torch.tensor(reference_optics.convert_to_amplitude(IMAGE), dtype=torch.float32)
PHASE = torch.rand(1, *BENCH.shape, generator=torch.Generator().manual_seed(0))
GUIDE = "docs/guides/torch.md"


def score_phase(phase, bench=BENCH):
    return reference_optics.score_hologram(Hologram.from_phase(phase, bench), IMAGE).psnr_db


def compute_image_loss(intensity):
    return ((intensity + 1e-9).sqrt() - 0.9 * AMPLITUDE).square().mean()


def test_real_field_propagates_as_a_complex_one():
    propagation = Propagation(BENCH)
    expected = reference_optics.propagate_field(BENCH, PHASE[0].numpy(), 520.0)
    assert abs(propagation(PHASE)[0].numpy() - expected).max() < 1e-3


@pytest.mark.parametrize("distance_mm", [28, 10], ids=["far", "near"])
def test_simulated_batch_matches_the_reference(distance_mm):
    bench = replace(BENCH, distance_mm=distance_mm)
    levels = np.random.default_rng(0).integers(90, size=(2, 1, *bench.shape), dtype=np.uint8)
    actual = simulate_intensity(torch.tensor(levels * (2 * np.pi / 256)), bench)
    for intensity, frame in zip(actual.numpy(), levels, strict=True):
        assert abs(intensity - reference_optics.compute_intensity(bench, frame)).mean() < 4e-3


@pytest.mark.parametrize("name", ["fine", "double-phase", "gradient:2"])
def test_each_image_of_a_batch_scores_as_render_does(name):
    renderer = Renderer(BENCH, name)
    phase = renderer.render_phase(torch.stack([AMPLITUDE.flip(-1), AMPLITUDE])[None])
    assert phase.shape == (1, 2, 1, *BENCH.shape)
    expected_db = reference_optics.score_hologram(renderer.render(IMAGE), IMAGE).psnr_db
    assert score_phase(phase[0, 1]) == pytest.approx(expected_db, abs=0.15)


def test_nearness_focuses_each_pixel_as_render_does():
    bench = replace(BENCH, iris=0.7, depth_range_mm=4)
    nearness = make_sample_scene(bench)[1]
    renderer = Renderer(bench)
    phase = renderer.render_phase(AMPLITUDE, torch.tensor(nearness)[None])
    actual, expected = (
        reference_optics.score_hologram(hologram, IMAGE, nearness).psnr_db
        for hologram in (Hologram.from_phase(phase, bench), renderer.render(IMAGE, nearness))
    )
    assert actual == pytest.approx(expected, abs=0.15)


def test_gradient_through_fast_matches_a_finite_difference():
    renderer = Renderer(BENCH)
    renderer.render(IMAGE)  # Its tensors are made in inference mode.

    def compute_brightness(gain):
        return simulate_intensity(renderer.render_phase(gain * AMPLITUDE), BENCH).mean()

    gain = torch.tensor(0.9, requires_grad=True)
    compute_brightness(gain).backward()
    expected = (compute_brightness(0.92) - compute_brightness(0.88)) / 0.04
    assert gain.grad.item() == pytest.approx(expected.item(), rel=0.1)


def test_own_loss_is_minimised_whatever_its_scale():
    start = Renderer(BENCH).render_phase(AMPLITUDE)
    original = start.clone()
    scores = [
        score_phase(optimise_phase(BENCH, lambda x, s=scale: s * compute_image_loss(x), start, 12))
        for scale in (1e-4, 1e5)
    ]
    assert scores[0] > score_phase(start) + 2
    assert scores[0] == pytest.approx(scores[1], abs=0.1)
    assert torch.equal(start, original)


def test_seed_alone_sets_the_start_and_the_global_state_is_untouched():
    state = torch.get_rng_state()
    first, again, other = (optimise_phase(BENCH, torch.mean, None, 1, seed) for seed in (1, 1, 2))
    assert torch.equal(first, again)
    assert not torch.equal(first, other)
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Propagation(BENCH)(AMPLITUDE), r"\(1, 72, 128\).*\(..., 1, 96, 160\)"),
        (lambda: Propagation(BENCH).adjoint(PHASE), r"\(1, 96, 160\).*\(..., 1, 72, 128\)"),
        (lambda: simulate_intensity(PHASE[0], BENCH), r"\(96, 160\)"),
        (lambda: simulate_intensity(PHASE.numpy(), BENCH), "torch.Tensor, not ndarray"),
        (lambda: simulate_intensity(PHASE + 0j, BENCH), "real floating-point"),
        (lambda: Hologram.from_phase(PHASE / 0, BENCH), "NaN or infinity"),
        (lambda: Renderer(BENCH).render_phase(AMPLITUDE.byte()), "torch.uint8"),
        (lambda: Renderer(BENCH).render_phase(AMPLITUDE.to("meta")), "is on meta"),
        (lambda: Renderer(BENCH, "novo-cgh").render_phase(AMPLITUDE), "Use fast"),
        (lambda: optimise_phase(BENCH, lambda x: x), "scalar"),
        (lambda: optimise_phase(BENCH, lambda x: (-x).sqrt().sum()), "NaN"),
        (
            lambda: Renderer(BENCH, Method("m", "", lambda *_: lambda x: x.amplitude)).render(
                IMAGE
            ),
            r"m returned \(1, 72, 128\)",
        ),
    ],
)
def test_invalid_input_is_named(call, message):
    with pytest.raises(PhasecastError, match=message):
        call()


def test_method_object_from_the_guide_focuses_a_spot():
    namespace = {}
    exec(read_doc_example(GUIDE, "python", 2), namespace)
    spot = np.pad(np.full((1, 1), 255, np.uint8), ((20, 51), (90, 37)))
    levels = Renderer(BENCH, namespace["METHOD"]).render(spot).levels
    intensity = reference_optics.compute_intensity(BENCH, levels)[0]
    assert np.unravel_index(intensity.argmax(), intensity.shape) == (20, 90)


@pytest.mark.large
def test_entry_point_is_listed_and_a_broken_one_is_ignored(tmp_path):
    (metadata := tmp_path / "lab_methods-1.0.dist-info").mkdir()
    (metadata / "METADATA").write_text("Metadata-Version: 2.1\nName: lab-methods\nVersion: 1.0")
    entry_points = "[phasecast.methods]\nkinoform = lab_methods:METHOD\nbroken = missing:METHOD\n"
    (metadata / "entry_points.txt").write_text(entry_points)
    (tmp_path / "lab_methods.py").write_text(read_doc_example(GUIDE, "python", 2))
    result = run_cli("methods", "--json", PYTHONPATH=str(tmp_path))
    assert [row["name"] for row in json.loads(result.stdout)][-2:] == ["fringe-gan", "kinoform"]
    assert "missing:METHOD is ignored" in result.stderr


@pytest.mark.large
def test_guide_optimises_a_ring_and_hosts_a_trained_network(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    exec(read_doc_example(GUIDE, "python", 0), names)
    start_loss, final_loss = (
        names["compute_loss"](simulate_intensity(names[key], names["bench"]))
        for key in ("start", "phase")
    )
    assert final_loss < start_loss / 20
    exec(read_doc_example(GUIDE, "python", 1), names)
    image = np.rint(255 * names["images"][0, 0].numpy()).astype(np.uint8)
    assert reference_optics.score_hologram(names["hologram"], image).psnr_db > 22
