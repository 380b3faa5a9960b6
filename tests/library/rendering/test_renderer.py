import gc
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from phasecast import Bench, Hologram, PhasecastError, Renderer, simulate
from phasecast.evaluation.simulation import simulate_all_in_focus
from phasecast.methods.registry import METHODS
from support import reference_optics
from support.sample_data import (
    COLOUR_BENCH,
    GREY_BENCH,
    VOLUME_BENCH,
    make_sample_image,
    make_sample_scene,
)

ANY_BENCH_METHODS = [
    replace(method, steps=2) if method.name == "multiplex" else method
    for method in METHODS
    if "picture" in method.takes
    and (not method.card or not method.card.bench or method.card.portable)
    and not (method.card and method.card.takes_aberration)
]


@settings(max_examples=25)
@given(
    st.integers(16, 140),
    st.integers(16, 140),
    st.floats(0.5, 1),
    st.sampled_from([-10000, -3, 0, 1e-9, 40, 10000]),
    st.integers(2, 16),
    st.sampled_from(ANY_BENCH_METHODS),
)
def test_levels_have_the_shape_and_bit_depth_of_any_bench(
    width, height, roi_fraction, distance_mm, bits, method
):
    roi_size = int(width * roi_fraction), int(height * roi_fraction)
    bench = Bench(width, height, 5.0, (532.0,), distance_mm, *roi_size, iris=0.6, bits=bits)
    levels = Renderer(bench, method).render(make_sample_image(COLOUR_BENCH)).levels
    assert levels.shape == (1, height, width)
    assert levels.dtype == (np.uint8 if bits <= 8 else np.uint16)
    assert levels.max() < 2**bits
    # At this distance, a constant phase may be optimal.
    assert levels.any() or abs(distance_mm) == 10000


def test_frames_do_not_depend_on_order_thread_or_memory_layout():
    renderer = Renderer(COLOUR_BENCH, "fine")
    images = [make_sample_image(COLOUR_BENCH, shift) for shift in range(4)]
    expected_levels = [Renderer(COLOUR_BENCH, "fine").render(image).levels for image in images]
    sequential_levels = [hologram.levels for hologram in renderer.render_each(images)]
    assert np.array_equal(sequential_levels, expected_levels)
    with ThreadPoolExecutor(2) as pool:
        threaded_levels = [hologram.levels for hologram in pool.map(renderer.render, images)]
        assert np.array_equal(threaded_levels, expected_levels)
    reversed_view = images[0][::-1].copy()[::-1]
    assert np.array_equal(renderer.render(reversed_view).levels, expected_levels[0])
    assert not np.array_equal(expected_levels[0], expected_levels[1])


def test_renderers_share_no_state_between_benches():
    image = make_sample_image(GREY_BENCH)
    hologram = Renderer(GREY_BENCH).render(image)
    different_bench = replace(GREY_BENCH, pitch_um=7.0)
    stale_db = reference_optics.score_hologram(
        Hologram(hologram.levels, different_bench), image
    ).psnr_db
    assert (
        reference_optics.score_hologram(Renderer(different_bench).render(image), image).psnr_db
        > stale_db + 3
    )


def test_rendering_preserves_global_torch_state():
    rng_state = torch.get_rng_state()
    thread_count = torch.get_num_threads()
    Renderer(GREY_BENCH).render(make_sample_image(GREY_BENCH))
    assert torch.equal(torch.get_rng_state(), rng_state)
    assert (torch.get_num_threads(), torch.is_grad_enabled()) == (thread_count, True)


@pytest.mark.parametrize("method", ["fast", "fine", "gradient:1", "tensor-holography"])
def test_renderer_holds_no_tensors_in_reference_cycles(method):
    gc.collect()
    gc.set_debug(gc.DEBUG_SAVEALL)
    try:
        Renderer(VOLUME_BENCH, method).render(*make_sample_scene(VOLUME_BENCH))
        gc.collect()
        assert not [item.shape for item in gc.garbage if isinstance(item, torch.Tensor)]
    finally:
        gc.set_debug(0)
        gc.garbage.clear()


@pytest.mark.large
def test_rendering_arrays_imports_only_torch_numpy_and_safetensors():
    script = (
        "import sys, numpy, phasecast\n"
        "bench = phasecast.Bench(32, 32, 8.0, [520.0], 20.0)\n"
        "phasecast.Renderer(bench, 'fine').render(numpy.zeros((32, 32), 'uint8'))\n"
        "print({'cv2', 'PIL', 'pydantic', 'typer'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
@pytest.mark.large
def test_1080p_colour_frame_needs_under_2_gb():
    script = (
        "import numpy, phasecast\n"
        "bench = phasecast.Bench(1920, 1080, 6.4, [638, 520, 450], 300.0)\n"
        "renderer = phasecast.Renderer(bench, 'fine', 'cpu')\n"
        "for _ in range(3): renderer.render(numpy.full((1080, 1920, 3), 99, 'uint8'))\n"
        "print(open('/proc/self/status').read().split('VmHWM:')[1].split()[0])"
    )
    assert int(subprocess.check_output([sys.executable, "-c", script])) * 1024 < 2e9


def test_errors_name_their_cause():
    with pytest.raises(PhasecastError, match="fast, fine"):
        Renderer(GREY_BENCH, "quick")
    with pytest.raises(PhasecastError, match=r"stray light overlaps.*use fast, fine or gradient"):
        Renderer(replace(GREY_BENCH, distance_mm=5), "double-phase")
    with pytest.raises(PhasecastError, match="forms no image at 1 mm"):
        Renderer(replace(GREY_BENCH, distance_mm=1))
    with pytest.raises(PhasecastError, match="depth"):
        Renderer(GREY_BENCH).render(
            make_sample_image(GREY_BENCH), depth=np.zeros(GREY_BENCH.roi_shape)
        )


@pytest.mark.parametrize("bench", [GREY_BENCH, COLOUR_BENCH, replace(COLOUR_BENCH, bits=10)])
def test_png_stores_unscaled_levels_in_wavelength_order(tmp_path, bench):
    hologram = Renderer(bench).render(make_sample_image(bench))
    path = tmp_path / "hologram.png"
    hologram.save(path)
    stored = np.atleast_3d(cv2.imread(str(path), cv2.IMREAD_UNCHANGED))[..., ::-1]
    assert np.array_equal(stored.transpose(2, 0, 1), hologram.levels)
    assert np.array_equal(Hologram.load(path, bench).levels, hologram.levels)
    for different_bench in (
        replace(bench, width=161),
        replace(bench, bits=12 if bench.bits == 8 else 9),
    ):
        with pytest.raises(PhasecastError, match="bench"):
            Hologram.load(path, different_bench)


def test_failed_save_leaves_no_temporary_file(tmp_path):
    (tmp_path / "directory.png").mkdir()
    with pytest.raises(PhasecastError, match="Cannot write"):
        Renderer(GREY_BENCH).render(make_sample_image(GREY_BENCH)).save(tmp_path / "directory.png")
    assert [path.name for path in tmp_path.iterdir()] == ["directory.png"]


def test_simulation_includes_stray_light_at_marginal_clearance():
    bench = Bench(400, 300, 8.0, (520.0,), 74.0, 340, 250)
    stripes = np.zeros((1, 300, 400), np.uint8)
    stripes[:, ::2] = 128
    expected = reference_optics.compute_intensity(bench, stripes)
    assert (
        abs(simulate_all_in_focus(Hologram(stripes, bench)) - expected).sum()
        < 0.02 * expected.sum()
    )


def test_simulation_matches_the_reference_and_the_input_image():
    image = make_sample_image(COLOUR_BENCH)
    hologram = Renderer(COLOUR_BENCH, "fine").render(image)
    expected = reference_optics.compute_intensity(COLOUR_BENCH, hologram.levels)
    assert abs(simulate_all_in_focus(hologram) - expected).mean() < 1e-6
    assert abs(simulate(hologram) - image.astype(int)).mean() < 6


@pytest.mark.parametrize("mode", ["P", "RGBA", "CMYK", "1"])
def test_pillow_image_renders_like_its_rgb_conversion(mode):
    image = Image.fromarray(make_sample_image(COLOUR_BENCH)).convert(mode)
    renderer = Renderer(COLOUR_BENCH)
    expected = renderer.render(np.asarray(image.convert("RGB")))
    assert np.array_equal(renderer.render(image).levels, expected.levels)


def test_render_each_yields_earlier_holograms_before_an_invalid_image():
    holograms = Renderer(GREY_BENCH).render_each(
        [make_sample_image(GREY_BENCH), make_sample_image(GREY_BENCH), "no image"]
    )
    assert np.array_equal(next(holograms).levels, next(holograms).levels)
    with pytest.raises(PhasecastError):
        next(holograms)
