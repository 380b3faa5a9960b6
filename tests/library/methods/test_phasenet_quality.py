"""The pretrained weights, scored by the independent reference."""

from dataclasses import replace

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageFont
from scipy.ndimage import distance_transform_edt

from phasecast import Bench, Renderer
from support import reference_optics
from support.sample_data import make_sample_image, make_sample_scene

COLOUR = Bench(720, 480, 6.4, (638.0, 520.0, 450.0), 90.0, 600, 380)
GREEN = replace(COLOUR, wavelengths_nm=(520.0,))
PANELS = {
    "no border": Bench(1920, 1080, 8.0, (639.0,), 380.0),
    "odd and fine": Bench(1401, 901, 3.74, (450.0,), 60.0, 1200, 751),
    "infrared": Bench(1272, 1024, 12.5, (1064.0,), 320.0, 1120, 840),
}
EDGE_CASE_BENCHES = {
    "portrait": GREEN.swap_axes(),
    "behind the panel": replace(GREEN, distance_mm=-90.0),
    "iris at the panel": replace(GREEN, distance_mm=0.0, iris=0.7),
    "at the minimum distance": replace(GREEN, distance_mm=67.8),
    "small region": replace(GREEN, roi_width=320, roi_height=200),
    "ten bits": replace(GREEN, bits=10),
}


def score_methods(bench, *methods):
    image = make_sample_image(bench)
    holograms = (Renderer(bench, method).render(image) for method in methods)
    return [reference_optics.score_hologram(hologram, image) for hologram in holograms]


@pytest.mark.parametrize("bench", PANELS.values(), ids=PANELS)
@pytest.mark.large
def test_same_weights_meet_psnr_and_white_level_on_real_panels(bench):
    fast, fine = score_methods(bench, "fast", "fine")
    assert fast.psnr_db > 32
    assert fine.psnr_db > 37
    assert min(*fast.white_levels, *fine.white_levels) > 0.8


@pytest.mark.parametrize("bench", EDGE_CASE_BENCHES.values(), ids=EDGE_CASE_BENCHES)
def test_method_ranking_holds_on_edge_case_benches(bench):
    double_phase, fast, fine = score_methods(bench, "double-phase", "fast", "fine")
    assert 25 < double_phase.psnr_db < fast.psnr_db < fine.psnr_db - 0.5
    assert min(*fast.white_levels, *fine.white_levels) > 0.8


@pytest.mark.parametrize("method", ["fast", "fine"])
@pytest.mark.large
def test_white_level_is_independent_of_colour_and_image(method):
    chart = make_sample_image(COLOUR)
    renderer = Renderer(COLOUR, method)
    images = [
        chart,
        chart // 3,
        255 - chart,
        np.full_like(chart, 255),
        chart // np.uint8([1, 2, 6]),
    ]
    results = [reference_optics.score_hologram(renderer.render(image), image) for image in images]
    white_levels = np.array([result.white_levels for result in results])
    assert white_levels.min() > 0.8
    assert white_levels.max() / white_levels.min() < 1.1


@pytest.mark.large
def test_refinement_does_not_reduce_white_level():
    bench = Bench(960, 540, 8.0, (639.0,), 200.0)
    renderer = Renderer(bench, "fine")
    images = np.zeros((3, 540, 960), np.uint8)
    images[0] = 255
    images[1, :270] = 255
    images[2, 200:340, :300] = 255
    results = [reference_optics.score_hologram(renderer.render(image), image) for image in images]
    assert min(result.white_levels[0] for result in results) > 0.8


@pytest.mark.parametrize("method", ["fast", "fine"])
def test_black_stays_black_with_and_without_text(method):
    image = Image.new("L", (600, 380))
    renderer = Renderer(GREEN, method)
    black = reference_optics.compute_intensity(GREEN, renderer.render(image).levels)
    ImageDraw.Draw(image).text((60, 130), "SLM 1080", 255, ImageFont.load_default(110))
    background = reference_optics.compute_intensity(GREEN, renderer.render(image).levels)[:, :100]
    assert black.mean() < 1e-3
    assert background.mean() < 2e-3


@pytest.mark.parametrize(("method", "min_contrast"), [("fast", 600), ("fine", 3000)])
def test_small_text_on_black_has_high_contrast(method, min_contrast):
    bench = Bench(512, 384, 8.0, (520.0,), 100.0, 400, 288)
    canvas = Image.new("L", (400, 288))
    for row, size in enumerate((16, 28, 20, 24)):
        font = ImageFont.load_default(size)
        ImageDraw.Draw(canvas).text((40, 30 + 60 * row), "Laser 520 nm, 12.5 mW", 255, font)
    image = np.array(canvas)
    hologram = Renderer(bench, method).render(image)
    intensity = reference_optics.compute_intensity(bench, hologram.levels)[0]
    white_level = reference_optics.score_hologram(hologram, image).white_levels[0]
    assert white_level / intensity[distance_transform_edt(image == 0) > 6].mean() > min_contrast


@pytest.mark.large
def test_static_region_does_not_jump_while_black_grows_beside_it():
    bench = Bench(512, 384, 8.0, (520.0,), 100.0, 400, 288)
    image = make_sample_scene(bench)[0]
    frames = [image * (np.arange(400) < edge) for edge in range(400, 240, -4)]
    holograms = Renderer(bench).render_each(frames)
    views = np.array([reference_optics.compute_intensity(bench, x.levels)[0] for x in holograms])
    changes = np.diff(np.sqrt(views[..., :100]), axis=0)
    assert -10 * np.log10(np.mean(changes**2, (1, 2)).max()) > 37
    assert abs(np.diff(np.log(views[..., :100].mean((1, 2))))).max() < 0.01


@pytest.mark.parametrize(
    "bench",
    [
        Bench(640, 608, 8.0, (520.0,), 200.0, 500, 480),
        Bench(128, 96, 8.0, (520.0,), 22.0, 100, 72),
        Bench(128, 96, 8.0, (520.0,), 30.0, 100, 72, iris=0.7),
    ],
    ids=["large panel", "little clearance", "iris"],
)
def test_video_loses_no_quality_where_steadier_noise_would_not_repay_it(bench):
    renderer = Renderer(bench)
    image = make_sample_image(bench)
    (hologram,) = renderer.render_each([image])
    assert np.array_equal(hologram.levels, renderer.render(image).levels)


def test_sampling_on_panel_grid_does_not_inflate_score():
    image = make_sample_image(GREEN)
    hologram = Renderer(GREEN).render(image)
    simulated = reference_optics.compute_intensity(GREEN, hologram.levels)[0]
    field = reference_optics.propagate_field(
        GREEN, np.exp(2j * np.pi * (hologram.levels[0] / 256)), 520.0
    )
    assert np.mean((abs(field) - simulated**0.5) ** 2) < 1e-4
