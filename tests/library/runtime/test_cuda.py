"""The compiled frame, streams and ONNX Runtime on a GPU. `make gpu-check` runs these."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
import torch

from phasecast import (
    Renderer,
    VirtualBench,
)
from phasecast.runtime import cuda_graph
from support.calibration import measure_observed_psnr_db
from support.gpu_quality import measure_psnr_db
from support.processes import wait_until
from support.sample_data import COLOUR_BENCH, GREY_BENCH, VOLUME_BENCH, make_sample_image

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")

DEVICES = ("cpu", "cuda")


def test_onnx_model_matches_cpu():
    from phasecast.onnx_models.session import onnxruntime

    if "CUDAExecutionProvider" not in onnxruntime.get_available_providers():
        pytest.skip("needs onnxruntime-gpu")
    expected = measure_psnr_db(Renderer(VOLUME_BENCH, "tensor-holography", "cpu"), True)
    renderer = Renderer(VOLUME_BENCH, "tensor-holography", "cuda")
    for _ in range(2):  # The second frame is the first with bound memory.
        assert measure_psnr_db(renderer, True) == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize(
    ("bench", "name", "has_depth"),
    [
        (COLOUR_BENCH, "fast", False),
        (replace(GREY_BENCH, bits=10), "fine", False),
        (VOLUME_BENCH, "fast", True),
        (GREY_BENCH, "gradient:4", False),
    ],
)
def test_compiled_frame_matches_cpu(bench, name, has_depth):
    renderer = Renderer(bench, name, "cuda")
    eager_db = measure_psnr_db(renderer, has_depth)
    assert renderer.compile()
    compiled_db = measure_psnr_db(renderer, has_depth)
    assert compiled_db == pytest.approx(eager_db, abs=0.05)
    cpu_db = measure_psnr_db(Renderer(bench, name, "cpu"), has_depth)
    assert compiled_db == pytest.approx(cpu_db, abs=0.3)


def test_compiled_calibrated_frame_matches_cpu():
    virtual, image = VirtualBench(GREY_BENCH, 3), make_sample_image(GREY_BENCH)
    on_cpu, on_gpu = (
        Renderer(GREY_BENCH, "fast", device, virtual.make_true_calibration()) for device in DEVICES
    )
    on_gpu.render(image)
    assert on_gpu.compile()
    expected, actual = (
        measure_observed_psnr_db(virtual.compute_intensity(x.render(image).levels[0]), image)
        for x in (on_cpu, on_gpu)
    )
    assert actual == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("dtype", [np.uint8, np.uint16, np.float32])
def test_upload_keeps_the_values_of_any_view(dtype):
    array = np.random.default_rng(0).integers(255, size=(6, 8, 3)).astype(dtype)
    planar = np.ascontiguousarray(array.transpose(2, 0, 1)).transpose(1, 2, 0)
    for view in (array, array[::-1], array[:, ::-2], np.rot90(array), planar, array[None, ..., 0]):
        tensor = cuda_graph.upload_array(view, torch.device("cuda"))
        assert tensor.is_contiguous()
        assert np.array_equal(tensor.cpu().numpy(), view)


def test_overlapped_frames_of_mixed_types_do_not_mix():
    images = [make_sample_image(COLOUR_BENCH, shift) for shift in range(40)]
    images[3] = images[3][..., 0]
    images[7] = images[7].astype(np.uint16) * 257
    renderer = Renderer(COLOUR_BENCH, device="cuda")
    renderer.render(images[0])
    renderer.compile()
    overlapped = [hologram.levels for hologram in renderer.render_each(images)]
    assert np.array_equal(overlapped, [renderer.render(image).levels for image in images])


def test_frames_stay_correct_while_another_renderer_is_captured_and_compiled():
    image = make_sample_image(GREY_BENCH)
    live, other = (Renderer(GREY_BENCH, name, "cuda") for name in ("double-phase", "fast"))
    live.render(image)
    assert live.compile()
    expected = live.render(image).levels
    other.render(image)
    with ThreadPoolExecutor(1) as pool:
        compilation = pool.submit(other.compile)
        while not compilation.done():
            assert np.array_equal(live.render(image).levels, expected)
    assert compilation.result()


def test_frame_runs_uncompiled_and_logs_why_when_there_is_no_compiler(
    monkeypatch, caplog, tmp_path
):
    monkeypatch.setenv("CC", str(tmp_path / "no-compiler"))
    for name in ("TORCHINDUCTOR_CACHE_DIR", "TRITON_CACHE_DIR"):
        monkeypatch.setenv(name, str(tmp_path))
    renderer, image = Renderer(GREY_BENCH, "double-phase", "cuda"), make_sample_image(GREY_BENCH)
    levels = [renderer.render(image).levels for _ in range(cuda_graph.COMPILE_AFTER_FRAMES)]
    wait_until(lambda: "runs uncompiled" in caplog.text, timeout_s=200)
    assert "no-compiler" in caplog.text
    assert np.array_equal(renderer.render(image).levels, levels[0])
