"""The iterative solver, as the method `gradient`."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from phasecast import Bench, Renderer
from phasecast.optics.focus_interpolation import FocusedModel
from phasecast.optics.forward_model import IdealModel
from phasecast.optics.order_focus import OrderFocuser
from phasecast.optics.propagation import Propagation
from phasecast.optics.subpixel_models import (
    PropagatedSamples,
    ShiftedSamples,
    average_intensity,
    compute_shift_region,
)
from support import reference_optics
from support.calibration import (
    make_ground_truth_calibration,
    make_virtual_benches,
    measure_observed_psnr_db,
)
from support.sample_data import GREY_BENCH, make_sample_image

BENCH = GREY_BENCH
IMAGE = make_sample_image(BENCH)
CPU = torch.device("cpu")


def build_shifted_model():
    propagation = Propagation(BENCH, region=compute_shift_region(BENCH))
    return ShiftedSamples.from_model(IdealModel(propagation), BENCH, CPU)


def build_near_depth_model():
    bench = replace(BENCH, distance_mm=10, depth_range_mm=2)
    focuser = OrderFocuser(bench, CPU)
    weights = focuser.compute_weights((torch.arange(128) % 16).expand(1, 72, -1))
    return FocusedModel(PropagatedSamples.from_bench(bench, CPU, focuser.region), focuser, weights)


@pytest.mark.parametrize("build_model", [build_shifted_model, build_near_depth_model])
def test_pull_back_matches_autograd(build_model):
    generator = torch.Generator().manual_seed(0)
    phase = torch.rand(1, *BENCH.shape, generator=generator).requires_grad_()
    weight = torch.randn(1, *BENCH.roi_shape, generator=generator)
    samples, pull_back = build_model().linearise(phase)
    (expected,) = torch.autograd.grad((average_intensity(samples) * weight).sum() / 2, phase)
    assert torch.allclose(pull_back((samples * weight).detach()), expected, atol=1e-4)


def test_interpolated_samples_match_the_reference():
    levels = Renderer(BENCH).render(IMAGE).levels
    samples, _ = build_shifted_model().linearise(torch.tensor(levels) * (2 * np.pi / 256))
    expected = reference_optics.compute_intensity(BENCH, levels)
    assert abs(average_intensity(samples).numpy() - expected).mean() < 1e-3


@pytest.mark.parametrize("image", [IMAGE, IMAGE // 5, IMAGE * (IMAGE > 230)], ids="abc")
def test_no_step_count_is_worse_than_fast(image):
    fast_db, *gradient_db = (
        reference_optics.score_hologram(Renderer(BENCH, name).render(image), image).psnr_db
        for name in ("fast", "gradient:1", "gradient:10")
    )
    assert gradient_db[0] > fast_db - 0.05
    assert gradient_db[1] > fast_db + 0.5


def test_video_continues_from_the_previous_frame_and_restarts_at_a_cut():
    renderer = Renderer(BENCH, "gradient:3")
    cut = 255 - IMAGE
    *still, after_cut = renderer.render_each([IMAGE] * 4 + [cut])
    scores = [reference_optics.score_hologram(hologram, IMAGE).psnr_db for hologram in still]
    assert scores == sorted(scores)
    assert scores[-1] > scores[0] + 0.5
    assert np.array_equal(still[0].levels, renderer.render(IMAGE).levels)
    assert np.array_equal(after_cut.levels, renderer.render(cut).levels)


def test_display_continues_from_its_previous_frame(server):
    server.client.put_display("continued", BENCH.to_dict(), "gradient:3")
    with server.client.stream("continued") as stream:
        for expected in Renderer(BENCH, "gradient:3").render_each([IMAGE] * 2):
            server.client.show("continued", IMAGE)
            frame = stream.receive(30)
            stream.acknowledge(frame)
            assert np.array_equal(frame.levels, expected.levels)
    server.client.delete_display("continued")


def test_calibrated_video_starts_from_the_previous_frame():
    bench = Bench(128, 96, 8.0, (520.0,), 30.0, 96, 72)
    (virtual_bench,) = make_virtual_benches(bench)
    calibration = make_ground_truth_calibration(virtual_bench)
    image = make_sample_image(bench).squeeze()
    first, *_, last = (
        measure_observed_psnr_db(virtual_bench.compute_intensity(hologram.levels), image)
        for hologram in Renderer(bench, "gradient:3", "cpu", calibration).render_each([image] * 4)
    )
    assert last > first + 0.5
