"""The focal stack that `multiplex` aims at, and the model that it optimises."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from phasecast.optics.incoherent_stack import MAX_FOCUS_INDEX, IncoherentStack
from phasecast.optics.spectrum_models import PlaneSamples, build_ideal_spectrum
from phasecast.optics.view_samples import ViewSamples
from phasecast.optics.volume import Volume
from phasecast.scenes import srgb
from support import reference_optics
from support.incoherent_scenes import MULTIPLEX_BENCH, blur_plane, make_bar_image

BENCH = replace(MULTIPLEX_BENCH, subframe_count=2)
CPU = torch.device("cpu")
PHASE = 6.3 * torch.rand(BENCH.levels_shape, generator=torch.Generator().manual_seed(0))


@pytest.mark.parametrize(("downsampling", "tolerance"), [(1, 0.004), (2, 0.012)])
def test_plane_is_blurred_by_the_image_of_the_iris(downsampling, tolerance):
    image = make_bar_image(BENCH)
    intensity = torch.tensor(srgb.make_amplitude_table(256)[image])[None] ** 2
    foci = torch.tensor([0, 7, 18, MAX_FOCUS_INDEX])
    stack = IncoherentStack(BENCH, CPU, downsampling)(intensity, 0 * intensity, foci)
    for plane, focus in zip(stack[:, 0].sqrt().numpy(), foci.tolist(), strict=True):
        assert abs(plane - blur_plane(BENCH, image, focus / MAX_FOCUS_INDEX)).mean() < tolerance


def test_black_foreground_hides_a_white_background_until_it_is_out_of_focus():
    nearness = (torch.arange(BENCH.roi_width) < 28).float().expand(1, *BENCH.roi_shape)
    foci = torch.tensor([0, MAX_FOCUS_INDEX])
    far, near = IncoherentStack(BENCH, CPU)(1 - nearness, nearness, foci)[:, 0, 20]
    torch.testing.assert_close(near, 1 - nearness[0, 0], atol=0.01, rtol=0)
    assert far[28] == pytest.approx(0.53, abs=0.03)  # The blurred edge covers half of the pupil.
    assert far[-1] == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("distance_mm", [6.0, -9.0])
def test_plane_samples_equal_the_reference_field(distance_mm):
    bench = replace(BENCH, distance_mm=distance_mm)
    model = PlaneSamples(build_ideal_spectrum(bench, CPU), Volume(bench, CPU), [0.5], [(0.25, 0)])
    actual = model.linearise(PHASE)[0][0, 0, 0].numpy()
    near_bench = replace(bench, distance_mm=bench.get_plane_distance_mm(1))
    field = np.exp(1j * PHASE[0, 0].numpy())
    expected = reference_optics.propagate_field(near_bench, field, 520, (0.25, 0))
    assert np.mean(abs(actual - expected) ** 2) < 0.01 * np.mean(abs(expected) ** 2)


@pytest.mark.parametrize("kind", ["planes", "views"])
def test_product_is_the_gradient(kind):
    spectrum = build_ideal_spectrum(BENCH, CPU)
    if kind == "planes":
        model = PlaneSamples(spectrum, Volume(BENCH, CPU), [-0.5, 0.2], [(0.25, 0), (0, -0.25)])
    else:
        model = ViewSamples(spectrum, BENCH, (2, 3), 0.24, CPU)
    phase = PHASE.clone().requires_grad_()
    samples, pull_back = model.linearise(phase)
    cotangents = torch.randn(samples.shape, generator=torch.Generator().manual_seed(1)) + 0j
    (expected,) = torch.autograd.grad(samples, phase, cotangents / (2 if kind == "planes" else 1))
    torch.testing.assert_close(pull_back(cotangents), expected, atol=1e-4, rtol=1e-4)
