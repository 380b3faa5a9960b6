"""Scenes with depth, scored by the independent reference."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from phasecast import Bench, PhasecastError, Renderer
from support import reference_optics
from support.sample_data import VOLUME_BENCH, make_sample_scene

GREEN = replace(VOLUME_BENCH, wavelengths_nm=(520.0,))
METHODS = ["fast", "fine", "layers", "gradient", "tensor-holography"]
BENCHES = {
    "behind the panel": replace(GREEN, distance_mm=-8.0),
    "portrait": GREEN.swap_axes(),
    "deep": replace(GREEN, depth_range_mm=16.0),
    "no iris": Bench(360, 240, 6.4, (520.0,), 44.0, 290, 170, depth_range_mm=8.0),
}


def make_four_plane_scene(bench):
    """Return the sample scene quantised to four planes, which the reference scores quickly."""
    image, nearness = make_sample_scene(bench)
    return image, np.rint(3 * nearness) / 3


def assert_in_focus(bench, method):
    """Assert a PSNR close to the flat image's, and much lower with near and far swapped."""
    image, nearness = make_four_plane_scene(bench)
    renderer = Renderer(bench, method)
    flat_score = reference_optics.score_hologram(renderer.render(image), image)
    hologram = renderer.render(image, nearness)
    score = reference_optics.score_hologram(hologram, image, nearness)
    inverted_score = reference_optics.score_hologram(hologram, image, 1 - nearness)
    assert score.psnr_db > max(24.5, flat_score.psnr_db - 3, inverted_score.psnr_db + 4.5)
    assert score.white_levels.min() > 0.8


@pytest.mark.parametrize("method", METHODS)
def test_near_and_far_focus_at_their_distances(method):
    assert_in_focus(VOLUME_BENCH, method)


@pytest.mark.parametrize("bench", BENCHES.values(), ids=BENCHES)
@pytest.mark.parametrize("method", ["fast", "fine"])
def test_same_weights_preserve_depth_on_any_bench(method, bench):
    assert_in_focus(bench, method)


@pytest.mark.parametrize("method", METHODS)
def test_dark_foreground_edge_occludes_bright_background(method):
    image = np.full(GREEN.roi_shape, 230, np.uint8)
    image[30:90, 50:130] = 70
    nearness = np.zeros(GREEN.roi_shape)
    nearness[30:90, 50:130] = 1
    renderer = Renderer(GREEN, method)
    edge_region = np.s_[0, 31:37, 56:124]
    all_near, occluding, all_far = (
        reference_optics.compute_all_in_focus(GREEN, renderer.render(image, depth).levels, 1.0)[
            edge_region
        ].mean()
        for depth in (0 * nearness + 1, nearness, 0 * nearness)
    )
    assert occluding - all_near < 0.3 * (all_far - all_near)


@pytest.mark.parametrize("method", METHODS)
def test_uniform_surface_has_no_speckle_out_of_focus(method):
    image = np.full(GREEN.roi_shape, 180, np.uint8)
    nearness = make_sample_scene(GREEN)[1]
    levels = Renderer(GREEN, method).render(image, nearness).levels
    for focus in (0.0, 1.0):
        intensity = reference_optics.compute_all_in_focus(GREEN, levels, focus)
        assert intensity.std() < 0.05 * intensity.mean()


@pytest.mark.parametrize("method", ["fast", "fine"])
def test_operator_count_is_independent_of_depth_content(method):
    image, varied_nearness = make_sample_scene(GREEN)
    renderer = Renderer(GREEN, method)
    operator_counts = []
    renderer.render(image, varied_nearness)
    for nearness in (0 * varied_nearness, varied_nearness):
        with torch.profiler.profile() as profile:
            renderer.render(image, nearness)
        operator_counts.append({event.key: event.count for event in profile.key_averages()})
    assert operator_counts[0] == operator_counts[1]


@settings(max_examples=12)
@given(
    st.integers(16, 90),
    st.integers(16, 90),
    st.sampled_from([-10000, -3, 0, 40, 10000]),
    st.sampled_from([1e-6, 0.5, 30, 1000]),
    st.sampled_from(["fast", "fine", "layers", "gradient:2"]),
)
@pytest.mark.large
def test_any_bench_and_depth_range_renders_levels(width, height, distance_mm, range_mm, method):
    bench = Bench(width, height, 5.0, (532.0,), distance_mm, iris=0.6, depth_range_mm=range_mm)
    levels = Renderer(bench, method).render(*make_sample_scene(VOLUME_BENCH)).levels
    assert levels.shape == (1, height, width)
    assert levels.min() < levels.max()


def test_depth_is_letterboxed_with_its_image():
    image = np.full((30, 30), 200, np.uint8)
    nearness = np.zeros((2, 2))
    nearness[:, 1] = 1
    fitted_image = np.zeros(GREEN.roi_shape, np.uint8)
    fitted_image[:, 32:152] = 200
    fitted_nearness = np.zeros(GREEN.roi_shape)
    fitted_nearness[:, 92:] = 1
    renderer = Renderer(GREEN)
    first, second = renderer.render_each([image, fitted_image], [nearness, fitted_nearness])
    assert np.array_equal(first.levels, second.levels)


def test_unsupported_depth_is_rejected_and_flat_images_still_render():
    image, nearness = make_sample_scene(GREEN)
    min_clearance_bench = replace(GREEN, iris=1, distance_mm=35.0)
    for bench, method, depth, message in (
        (replace(GREEN, depth_range_mm=0), "fast", nearness, "Set depth_range_mm"),
        (GREEN, "double-phase", nearness, "takes no depth"),
        (min_clearance_bench, "layers", nearness, "At 32 mm.*Set distance_mm to 41"),
        (GREEN, "fast", nearness * 4000, "read_depth"),
        (GREEN, "fast", (nearness * 4000).astype(np.uint16), "read_depth"),
        (GREEN, "fast", np.dstack([nearness] * 3), "height, width"),
        (GREEN, "fast", nearness.T, "rotated by 90 degrees"),
        (GREEN, "fast", nearness * np.nan, "no valid value"),
        (replace(GREEN, depth_range_mm=9), "tensor-holography", nearness, "up to 7.36.*train"),
    ):
        renderer = Renderer(bench, method)
        with pytest.raises(PhasecastError, match=message):
            renderer.render(image, depth)
        assert renderer.render(image).depth_reading is None


def test_depth_range_does_not_change_flat_hologram():
    image = make_sample_scene(GREEN)[0]
    first = Renderer(GREEN).render(image)
    second = Renderer(replace(GREEN, depth_range_mm=0)).render(image)
    assert np.array_equal(first.levels, second.levels)


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.large
@pytest.mark.parametrize("method", ["fine", "tensor-holography"])
def test_1080p_colour_frame_with_depth_needs_under_3_gb(method):
    script = (
        "import numpy, phasecast\n"
        "bench = phasecast.Bench(1920, 1080, 8, [638, 520, 450], 320.0, depth_range_mm=6)\n"
        "image = numpy.full((1080, 1920, 3), 99, 'uint8')\n"
        "depth = numpy.eye(1080, 1920)\n"
        f"renderer = phasecast.Renderer(bench, '{method}', 'cpu')\n"
        "for _ in range(2): renderer.render(image, depth)\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) * 1024 < 3e9
