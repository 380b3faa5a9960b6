"""Every feature on a GPU, against the CPU. With no GPU, they run on a simulated one."""

from dataclasses import replace

import pytest
import torch

from phasecast import (
    Alignment,
    Bench,
    Eye,
    LensDesign,
    Reconstructor,
    Renderer,
    Spots,
    Training,
    VirtualBench,
    calibrate,
    focal_stack,
    make_mask,
    write_patterns,
)
from phasecast.methods.registry import METHODS
from phasecast.runtime.device import Device
from support import reference_optics
from support.calibration import measure_observed_psnr_db, save_calibration_captures
from support.ghost import DIGITS, simulate_reference_signals
from support.gpu_quality import measure_psnr_db
from support.lenses import CAMERA
from support.sample_data import COLOUR_BENCH, GREY_BENCH, VOLUME_BENCH, make_sample_image
from support.simulated_gpu import DEVICE, SimulatedGpu
from support.subframes import PLM_BENCH, make_smooth_image

pytestmark = pytest.mark.large

DEVICES = ("cpu", "cuda")
FOURIER = Bench(256, 192, 8.0, (520.0,), 0.0, focal_length_mm=100.0)
IMAGE_METHODS = [
    ("multiplex:6" if method.name == "multiplex" else method.name, kind == "depth")
    for method in METHODS
    for kind in method.takes
    if kind in ("picture", "depth") and not method.is_onnx
]
OTHER_METHODS = [
    method.name
    for method in METHODS
    if method.takes[0] not in ("picture", "spots") and not method.is_onnx
]


@pytest.fixture(autouse=True)
def gpu(monkeypatch):
    if torch.cuda.is_available():
        yield
        return
    original_from_name = Device.from_name
    simulated = Device(DEVICE, torch.float32)
    monkeypatch.setattr(
        Device, "from_name", lambda x: simulated if x == "cuda" else original_from_name(x)
    )
    with SimulatedGpu():
        yield


def test_tensor_left_on_the_cpu_is_an_error():
    on_device = torch.ones(3, device=Device.from_name("cuda").torch)
    with pytest.raises(RuntimeError, match=r"(?i)cpu"):
        on_device.exp() + torch.ones(3)
    with pytest.raises(TypeError, match=r"(?i)numpy"):
        on_device.numpy()
    assert on_device.cpu().numpy().sum() == 3


@pytest.mark.parametrize(
    ("name", "has_depth"), [*IMAGE_METHODS, *((name, True) for name in OTHER_METHODS)]
)
def test_method_matches_cpu(name, has_depth):
    expected, actual = (
        measure_psnr_db(Renderer(VOLUME_BENCH, name, x), has_depth) for x in DEVICES
    )
    assert actual == pytest.approx(expected, abs=0.3)


@pytest.mark.parametrize("name", ["fast", "gradient:3"])
def test_steered_subframes_and_their_view_match_cpu(name):
    bench = replace(PLM_BENCH, subframe_count=2, eyepiece_focal_length_mm=50.0)
    image = make_smooth_image(bench)
    eye = Eye(0.8, (0.4, 0.1))
    scores_db = []
    for device in DEVICES:
        renderer = Renderer(bench, name, device, alignment=Alignment(sign=-1, carrier_x_mrad=2))
        (view,) = focal_stack(renderer.render(image, pupil_mm=eye.pupil_mm), [0.5], device, eye)
        intensity = reference_optics.convert_to_amplitude(view)[0] ** 2
        scores_db.append(measure_observed_psnr_db(intensity, image))
    assert scores_db[1] == pytest.approx(scores_db[0], abs=0.7)


def test_spots_match_cpu():
    positions = [(137 * x, 137 * y, 0) for x in range(1, 6) for y in range(-2, 3)]
    expected, actual = (
        reference_optics.compute_spot_powers(
            Renderer(FOURIER, "spots", x).render(Spots(positions)), positions
        )
        for x in DEVICES
    )
    assert actual == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("is_calibrated", [False, True])
def test_simulation_matches_cpu(is_calibrated):
    bench = replace(GREY_BENCH, depth_range_mm=2.0)
    calibration = VirtualBench(bench, 3).make_true_calibration() if is_calibrated else None
    hologram = Renderer(bench, "fast", "cpu", calibration).render(make_sample_image(bench))
    expected, actual = (focal_stack(hologram, 3, device).astype(int) for device in DEVICES)
    assert abs(actual - expected).max() <= 1


@pytest.mark.parametrize("name", ["fast", "fine-depth", "deepcgh", "gan-holo", "unrolled"])
def test_training_matches_cpu(name, tmp_path):
    losses = []
    for device in DEVICES:
        output = tmp_path / f"{device}.safetensors"
        training = Training(name, output, steps=2, perceptual=False, device=device)
        training.run()
        losses.append(training.loss)
    assert losses[1] == pytest.approx(losses[0], rel=0.1)


def test_calibration_recovers_the_virtual_bench(tmp_path):
    virtual, image = VirtualBench(GREY_BENCH, 4), make_sample_image(GREY_BENCH)
    write_patterns(GREY_BENCH, tmp_path / "frames")
    captures = save_calibration_captures(virtual, tmp_path / "captures")
    fitted = calibrate(GREY_BENCH, tmp_path / "frames", captures, device="cuda")
    holograms = (
        Renderer(GREY_BENCH, "fine", "cpu", x).render(image)
        for x in (virtual.make_true_calibration(), fitted)
    )
    expected, actual = (
        measure_observed_psnr_db(
            virtual.compute_intensity(x.levels[0]), image, register_affine=True
        )
        for x in holograms
    )
    assert actual > expected - 2


@pytest.mark.parametrize("method", [None, "tv"])
def test_ghost_reconstruction_matches_cpu(method):
    mask = make_mask("learned", 32, 128)
    signals = simulate_reference_signals(DIGITS[:4], mask)
    expected, actual = (Reconstructor(mask, method, device=x)(signals).pictures for x in DEVICES)
    assert abs(actual - expected).mean() < 0.01


def test_lens_design_and_decoder_match_cpu():
    on_cpu, on_gpu = (LensDesign("edof", CAMERA, steps=4, device=x).run() for x in DEVICES)
    assert on_gpu.report["scores"] == pytest.approx(on_cpu.report["scores"], abs=0.5)
    expected, actual = (on_cpu.decoder(x)(make_sample_image(COLOUR_BENCH)) for x in DEVICES)
    assert abs(actual - expected).mean() < 0.01 * abs(expected).mean()
