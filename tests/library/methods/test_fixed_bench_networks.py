"""Six published networks on their own benches, scored by the independent reference."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from phasecast import Cloud, Renderer, Stack
from phasecast.methods.registry import find_method
from phasecast.networks.loading import load_trained_network
from phasecast.networks.registry import find_network_spec
from phasecast.onnx_models.session import Session
from support import reference_optics
from support.sample_data import draw_digit_image


def measure_stack_accuracy(name, plane_count, digit_px):
    """Return accuracy as DeepCGH's paper defines it, for a digit on each plane."""
    bench = find_method(name).card.bench
    stack = np.zeros((plane_count, *bench.roi_shape), np.uint8)
    offset_px = (bench.roi_width - digit_px) // 5
    for plane, image in enumerate(stack):
        image[plane * offset_px :, plane * offset_px :][:digit_px, :digit_px] = draw_digit_image(
            plane + 2, digit_px
        )
    hologram = Renderer(bench, name).render(Stack(stack) if plane_count > 1 else stack[0])
    if name == "binary-unet":
        field = hologram.levels[0] / 255
    else:
        field = reference_optics.compute_phasors(hologram)[0]
    depths = np.linspace(0, 1, plane_count) if plane_count > 1 else [0.5]
    views = np.array(
        [reference_optics.compute_plane_intensity(bench, field, depth) for depth in depths]
    )
    return reference_optics.compute_cosine_similarity(
        views + 1e-9, reference_optics.convert_to_amplitude(stack.transpose(1, 2, 0)) ** 2
    )


def measure_field_similarity(name, baseline, scene):
    """Return the cosine similarity of the complex holograms of `name` and `baseline`."""
    bench = replace(
        find_method(name).card.bench, width=128, height=128, roi_width=96, roi_height=96
    )
    bench = replace(bench, modulation="complex")
    actual = Renderer(bench, name).render(scene).levels
    expected = Renderer(bench, baseline).render(scene).levels
    return abs(reference_optics.compute_cosine_similarity(actual + 1e-9, expected.conj()))


METRICS_AND_THRESHOLDS = {
    "deepcgh": (lambda name: measure_stack_accuracy(name, 3, 48), 0.5),
    "speckle-resnet": (lambda name: measure_stack_accuracy(name, 1, 64), 0.75),
    "volume-unet": (lambda name: measure_stack_accuracy(name, 3, 44), 0.75),
    "binary-unet": (lambda name: measure_stack_accuracy(name, 1, 128), 0.9),
    "mdhgn": (
        lambda name: measure_field_similarity(
            name, "layers", Stack([draw_digit_image(n) for n in range(5)])
        ),
        0.995,
    ),
    "fringe-gan": (
        lambda name: measure_field_similarity(
            name, "points", Cloud(np.random.default_rng(0).random((99, 3)))
        ),
        0.995,
    ),
}


@pytest.mark.parametrize("name", METRICS_AND_THRESHOLDS)
def test_pretrained_export_meets_threshold_matches_weights_and_beats_untrained(monkeypatch, name):
    def measure_with_torch(network):
        monkeypatch.setattr(Session, "__call__", lambda _, inputs: [network.eval()(inputs)])
        return measure_score(name)

    measure_score, min_score = METRICS_AND_THRESHOLDS[name]
    onnx_score = measure_score(name)
    assert onnx_score > min_score
    Renderer(find_method(name).card.bench, name).render(np.zeros((9, 9)))  # no NaN for black
    assert measure_with_torch(load_trained_network(name)[0]) == pytest.approx(onnx_score, abs=1e-3)
    torch.manual_seed(0)
    assert measure_with_torch(find_network_spec(name).build_network("shipped")) < min_score - 0.15
