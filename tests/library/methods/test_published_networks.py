"""The published networks and the classical methods, scored by the independent reference."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

from phasecast import Bench, PhasecastError, Renderer, compare
from phasecast.networks.loading import load_trained_network
from phasecast.networks.registry import find_network_spec
from phasecast.onnx_models.tensor_adapter import TensorAdapter
from support import reference_optics
from support.processes import run_cli
from support.sample_data import (
    COLOUR_BENCH,
    GREY_BENCH,
    VOLUME_BENCH,
    draw_digit_image,
    encode_image_bytes,
    format_flat_toml,
    make_sample_image,
    make_sample_scene,
)

FULL_HD = Bench(1920, 1080, 6.4, (520.0,), 200.0, 1600, 880)
DIGITS = Bench(128, 128, 8.0, (520.0,), 35.0)


def patch_onnx_runtime(monkeypatch, network):
    """Replace ONNX Runtime with the torch module `network`, leaving the optics unchanged."""
    monkeypatch.setattr(
        TensorAdapter,
        "__call__",
        lambda self, inputs: network(torch.cat(inputs)[None])[0].split(self.colours),
    )


def evaluate_holo_encoder():
    image = make_sample_image(FULL_HD)
    hologram = Renderer(FULL_HD, "holo-encoder").render(image)
    score = reference_optics.score_hologram(hologram, image)
    return score.psnr_db, score.white_levels.min() > 0.75, hologram.levels


def evaluate_tensor_holography():
    image, nearness = make_sample_scene(VOLUME_BENCH)
    nearness = np.rint(nearness)
    hologram = Renderer(VOLUME_BENCH, "tensor-holography").render(image, nearness)
    score = reference_optics.score_hologram(hologram, image, nearness)
    return score.psnr_db, score.white_levels.min() > 0.8, hologram.levels


def evaluate_gan_holo():
    """20 dB is an RMSE of 0.1. No gain is fitted, and each digit must match its own target best."""
    renderer = Renderer(DIGITS, "gan-holo")
    targets = [reference_optics.convert_to_amplitude(draw_digit_image(n)) for n in range(10)]
    levels = np.array([renderer.render(draw_digit_image(n)).levels for n in range(10)])
    views = [(reference_optics.compute_intensity(DIGITS, frame) / 0.84) ** 0.5 for frame in levels]
    errors = np.array([[np.mean((view - target) ** 2) for target in targets] for view in views])
    return (
        -10 * np.log10(errors.diagonal().max()),
        list(errors.argmin(1)) == list(range(10)),
        levels,
    )


@pytest.mark.parametrize(
    ("name", "measure", "min_psnr_db"),
    [
        ("holo-encoder", evaluate_holo_encoder, 28),
        ("tensor-holography", evaluate_tensor_holography, 26),
        ("gan-holo", evaluate_gan_holo, 20),
    ],
)
@pytest.mark.large
def test_pretrained_export_meets_psnr_matches_weights_and_beats_untrained(
    monkeypatch, name, measure, min_psnr_db
):
    psnr_db, is_valid, onnx_levels = measure()
    assert psnr_db > min_psnr_db
    assert is_valid
    patch_onnx_runtime(monkeypatch, load_trained_network(name)[0])
    assert abs((measure()[2] - onnx_levels).view(np.int8).astype(int)).max() <= 1
    patch_onnx_runtime(monkeypatch, find_network_spec(name).build_network("shipped"))
    assert measure()[0] < min_psnr_db - 1


def test_psnr_rises_with_steps_and_smooth_initialisation_beats_random():
    image = make_sample_image(GREY_BENCH)
    names = "gerchberg-saxton:3", "gerchberg-saxton", "double-phase", "gradient:3", "Gradient"
    scores = [
        reference_optics.score_hologram(Renderer(GREY_BENCH, name).render(image), image)
        for name in names
    ]
    short_gs_db, gs_db, double_phase_db, short_gradient_db, gradient_db = (
        score.psnr_db for score in scores
    )
    assert short_gs_db + 3 < gs_db < gradient_db - 3
    assert double_phase_db + 1 < short_gradient_db < gradient_db - 1
    assert min(score.white_levels[0] for score in scores[3:]) > 0.8
    for name in ("gradient:0", "gradient:501", "gradient:many", "fast:3"):
        with pytest.raises(PhasecastError, match=r"1 to 500|no method"):
            Renderer(GREY_BENCH, name)


def test_comparison_scores_match_reference():
    bench = replace(VOLUME_BENCH, wavelengths_nm=(520.0,))
    image, nearness = make_sample_scene(bench)
    (entry,) = compare(image, bench, nearness, ["layers"]).entries
    expected = reference_optics.score_hologram(
        Renderer(bench, "layers").render(image, nearness), image, nearness
    )
    assert (entry.db, entry.white) == pytest.approx(
        (expected.psnr_db, expected.white_levels[0]), rel=3e-3
    )
    with pytest.raises(PhasecastError, match="takes no depth"):
        compare(image, bench, nearness, ["double-phase"])


@pytest.mark.large
def test_compare_command_lists_scores_and_skipped_methods(tmp_path):
    (tmp_path / "bench.toml").write_text(format_flat_toml(GREY_BENCH.to_dict()))
    (tmp_path / "picture.png").write_bytes(encode_image_bytes(make_sample_image(COLOUR_BENCH)))
    result = run_cli("compare", "picture.png", "--bench", "bench.toml", cwd=tmp_path)
    rows = [line.split() for line in result.stdout.splitlines() if line.startswith("| ")][1:]
    scores = {row[1]: float(row[3]) for row in rows}
    assert (len(scores), result.stderr) == (7, "")
    assert scores["fine"] > scores["fast"] > scores["double-phase"]
    assert "Left out: holo-encoder was trained for" in result.stdout
    assert "aberration-net" in result.stdout.partition("Left out")[2]
    assert Image.open(tmp_path / "comparison.png").width > 2400
