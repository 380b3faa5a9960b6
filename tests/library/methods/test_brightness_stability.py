"""The white level is the same in every frame, independent of the frame's content."""

import numpy as np
import pytest

from phasecast import Bench, Cloud, Renderer, Stack, Views
from support import reference_optics

BENCH = Bench(192, 160, 8.0, (520.0,), 10.0, 160, 128, iris=0.7, depth_range_mm=6.0)
EXPECTED_WHITE_LEVEL = 0.84


def simulate_intensity(hologram):
    return reference_optics.compute_plane_intensity(
        hologram.bench, reference_optics.compute_phasors(hologram)[0], 0.5
    )


def make_cloud(pixels):
    """Build a cloud from (points, 2) offsets in pixels from the centre, right and up."""
    return Cloud(np.pad(0.008 * np.asarray(pixels, float), ((0, 0), (0, 1))), true_size=True)


@pytest.mark.parametrize("method", ["points", "polygons", "fringe-gan", "stereogram"])
def test_grey_square_keeps_its_brightness_when_a_white_one_appears(method):
    renderer = Renderer(BENCH, method)
    image = np.zeros(BENCH.roi_shape, np.uint8)
    image[30:90, 10:60] = 128
    before = simulate_intensity(renderer.render(image))[40:80, 20:50].mean()
    image[30:90, 100:150] = 255
    after = simulate_intensity(renderer.render(image))
    assert after[40:80, 20:50].mean() == pytest.approx(before, rel=0.05)
    assert after[40:80, 110:140].mean() > 2.5 * before


@pytest.mark.parametrize("method", ["layers", "mdhgn"])
def test_grey_plane_of_a_stack_keeps_its_brightness_when_a_white_one_appears(method):
    renderer = Renderer(BENCH, method)
    pages = np.zeros((5, *BENCH.roi_shape), np.uint8)
    pages[2, 30:90, 10:60] = 188  # half of white's intensity
    for level in (0, 255):
        pages[4, 30:90, 100:150] = level
        intensity = simulate_intensity(renderer.render(Stack(pages)))
        assert intensity[40:80, 20:50].mean() == pytest.approx(EXPECTED_WHITE_LEVEL / 2, rel=0.1)


@pytest.mark.parametrize("method", ["points", "fringe-gan"])
def test_white_level_is_independent_of_point_density(method):
    renderer = Renderer(BENCH, method)
    isolated = simulate_intensity(renderer.render(make_cloud([(0, 0)])))
    assert isolated.max() == pytest.approx(EXPECTED_WHITE_LEVEL, rel=0.35)
    for step_px in (1, 0.5):
        patch = np.mgrid[-15:15:step_px, -15:15:step_px].reshape(2, -1).T
        intensity = simulate_intensity(renderer.render(make_cloud(patch)))
        assert intensity[56:72, 72:88].mean() == pytest.approx(EXPECTED_WHITE_LEVEL, rel=0.15)


def test_sparse_points_have_a_dark_background():
    intensity = simulate_intensity(Renderer(BENCH, "fringe-gan").render(make_cloud([(-40, 0)])))
    assert intensity.max() > 1000 * intensity[:, 60:].mean()


def test_stereogram_white_level_is_independent_of_view_count():
    renderer = Renderer(BENCH, "stereogram")
    view_grids = [
        Views.of_sheet(np.ones((128 * count, 160 * count)), count, count) for count in (2, 4)
    ]
    coarse_mean, fine_mean = (
        simulate_intensity(renderer.render(views)).mean() for views in view_grids
    )
    assert coarse_mean == pytest.approx(fine_mean, rel=0.1)
