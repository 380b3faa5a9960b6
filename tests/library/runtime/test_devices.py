import re
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

from phasecast import Alignment, Hologram, Renderer
from phasecast.errors import DeviceError
from phasecast.methods.registry import METHODS, find_method
from phasecast.rendering.pipeline import build_frame
from phasecast.runtime.device import Device
from support import reference_optics
from support.sample_data import COLOUR_BENCH, GREY_BENCH, VOLUME_BENCH, make_sample_image
from support.subframes import PLM_BENCH

TORCH_IMAGE_METHODS = [
    (method.name, kind == "depth")
    for method in METHODS
    for kind in method.takes
    if kind in ("picture", "depth") and not method.is_onnx
]


@pytest.mark.parametrize("name", [f"cuda:{torch.cuda.device_count()}", "tpu", "cuda:-1"])
def test_a_missing_device_is_an_error_and_never_a_fallback(name):
    with pytest.raises(DeviceError, match=name):
        Renderer(COLOUR_BENCH, device=name)


@pytest.mark.parametrize("name", ["fast", "fine"])
def test_reduced_precision_costs_no_visible_quality(name):
    image = make_sample_image(COLOUR_BENCH)
    scores = []
    for dtype in (torch.float32, torch.bfloat16):
        frame = build_frame(COLOUR_BENCH, find_method(name), Device(torch.device("cpu"), dtype))
        with torch.inference_mode():
            levels = frame(torch.tensor(image)).numpy()
        scores.append(
            reference_optics.score_hologram(Hologram(levels, COLOUR_BENCH), image).psnr_db
        )
    assert scores[1] == pytest.approx(scores[0], abs=0.2)


@pytest.mark.parametrize("name", ["fast", "fine", "gradient:3"])
def test_matrix_products_cost_under_a_twentieth_of_a_decibel(name, monkeypatch):
    image = make_sample_image(GREY_BENCH)
    with_ffts = Renderer(GREY_BENCH, name, "cpu").render(image)
    monkeypatch.setattr(Device, "has_tensor_cores", True)
    with_matrices = Renderer(GREY_BENCH, name, "cpu").render(image)
    assert not np.array_equal(with_matrices.levels, with_ffts.levels)
    expected_db = reference_optics.score_hologram(with_ffts, image).psnr_db
    assert reference_optics.score_hologram(with_matrices, image).psnr_db == pytest.approx(
        expected_db, abs=0.05
    )


@pytest.mark.parametrize(("name", "has_depth"), TORCH_IMAGE_METHODS)
def test_a_frame_never_reads_a_value_on_the_host(name, has_depth):
    """A CUDA graph needs that. Tensors on the meta device have no values to read."""
    method = find_method(f"{name}:2" if find_method(name).is_iterative else name)
    with torch.inference_mode():
        frame = build_frame(
            VOLUME_BENCH, method, Device(torch.device("meta"), torch.float32), has_depth
        )
        pixels = torch.empty((*VOLUME_BENCH.roi_shape, 3), dtype=torch.uint8, device="meta")
        levels = frame(
            pixels, *[torch.empty((1, *VOLUME_BENCH.roi_shape), device="meta")] * has_depth
        )
    assert levels.shape == (3, *VOLUME_BENCH.shape)


@pytest.mark.parametrize("name", ["fast", "gradient:2"])
def test_steered_and_aligned_subframes_never_read_a_value_on_the_host(name):
    bench = replace(PLM_BENCH, subframe_count=2, eyepiece_focal_length_mm=50.0)
    device = Device(torch.device("meta"), torch.float32)
    alignment = Alignment(sign=-1, carrier_x_mrad=2)
    with torch.inference_mode():
        frame = build_frame(bench, find_method(name), device, alignment=alignment, is_steered=True)
        levels = frame(
            torch.empty((*bench.roi_shape, 3), dtype=torch.uint8, device="meta"),
            torch.empty(2, device="meta"),
            torch.empty(bench.levels_shape, dtype=torch.uint8, device="meta"),
        )
    assert levels.shape == bench.levels_shape


@pytest.mark.large
@torch.inference_mode()
def test_a_multiplexed_video_frame_never_reads_a_value_on_the_host():
    bench = replace(PLM_BENCH, depth_range_mm=6.0)
    device = Device(torch.device("meta"), torch.float32)
    frame = build_frame(bench, find_method("multiplex"), device, True, has_gain=True)
    with device.torch:
        pixels = torch.empty((*bench.roi_shape, 3), dtype=torch.uint8)
        previous_levels = torch.empty(bench.levels_shape, dtype=torch.uint8)
        inputs = pixels, torch.empty(1, *bench.roi_shape), torch.empty(1), previous_levels
    assert frame(*inputs).shape == bench.levels_shape


@pytest.mark.skipif(
    not torch.version.cuda or sys.platform != "linux", reason="needs torch's CUDA build on Linux"
)
def test_onnx_runtimes_cuda_provider_lacks_no_library_but_the_driver():
    from phasecast.onnx_models.session import onnxruntime

    provider = Path(onnxruntime.__file__).parent / "capi/libonnxruntime_providers_cuda.so"
    if not provider.exists():
        pytest.skip("needs onnxruntime-gpu")
    directories = Path(torch.__file__).parents[1].glob("nvidia/*/lib")
    environment = {"LD_LIBRARY_PATH": ":".join(map(str, directories))}
    output = subprocess.check_output([shutil.which("ldd"), provider], env=environment, text=True)
    assert set(re.findall(r"(\S+) => not found", output)) <= {"libcuda.so.1"}
    assert re.search(r"libcurand\S+ => \S+/nvidia/", output)
