"""Validation of a model by one trial run, before a display depends on it."""

from dataclasses import replace

import numpy as np
import torch

from phasecast.evaluation.metrics import measure_image_quality
from phasecast.ghost.decoders import make_onnx_decoder
from phasecast.methods.onnx_image import build_aberration_compensator
from phasecast.onnx_models.depth_estimator import DepthEstimator
from phasecast.onnx_models.model import Model
from phasecast.onnx_models.tensor_adapter import TensorAdapter
from phasecast.optics.bench import Bench
from phasecast.rendering.renderer import Renderer
from phasecast.runtime.device import Device
from phasecast.scenes.geometry import Cloud
from phasecast.scenes.rgbd_image import RgbdImage
from phasecast.scenes.target import Target, compute_target_amplitude

_SIDE_PX = 256
_DISTANCE_MM = 5
_NEAR_DISTANCE_MM = 30
_PERIOD_PX = 16


def make_warm_up_input(renderer: Renderer) -> np.ndarray | Cloud:
    """Return a warm-up input for `renderer`.

    An image method gets a ramp, since uniform grey gives 0/0 in a model that normalises. Any other
    method gets one point, since its cost grows with the point count.
    """
    if renderer.method.takes[0] != "picture":
        return Cloud(np.zeros((1, 3)))
    shape = renderer.bench.roi_shape
    return np.broadcast_to(np.linspace(200, 250, shape[1]).astype(np.uint8)[:, None], (*shape, 3))


def validate_model(model: Model, device: str) -> float | None:
    """Run `model` once on its own bench, or else on a small bench of the graph's size.

    Returns the simulated PSNR of a test image in dB, which an incorrect model card lowers; or None
    for a model that makes no hologram of a plain image.
    """
    selected_device = Device.from_name(device)
    if model.card.estimates_depth:
        DepthEstimator(model, device).estimate_depth(
            _draw_test_image((_SIDE_PX, _SIDE_PX * 4 // 3))
        )
        return None
    if model.card.mask:
        mask = model.card.get_mask_array()
        signal = torch.ones(1, mask.shape[1] - len(mask) + 1, device=selected_device.torch)
        make_onnx_decoder(model, mask, selected_device)(signal)
        return None
    bench = model.card.bench or _make_trial_bench(model, selected_device)
    image = _draw_test_image(bench.roi_shape)
    if model.card.takes_aberration:
        _run_without_aberration(model, bench, selected_device, image)
        return None
    renderer = Renderer(bench, model, device)
    if model.card.kind != "picture":
        renderer.render(make_warm_up_input(renderer))
        return None
    return round(measure_image_quality(renderer.render(image), RgbdImage(image, None)).psnr_db, 1)


def _make_trial_bench(model: Model, device: Device) -> Bench:
    if model.card.network == "near":
        return Bench(_SIDE_PX, _SIDE_PX, 8, (520,), _NEAR_DISTANCE_MM)
    fixed_shape = (0, 0) if model.card.is_staged else TensorAdapter(model, device).fixed_shape
    height, width = (side or _SIDE_PX for side in fixed_shape)
    # A nonzero distance, so that an incorrect `plane` lowers the PSNR.
    bench = Bench(width, height, 8, (520,), _DISTANCE_MM, iris=0.5, depth_range_mm=1)
    return replace(bench, modulation="binary") if "binary" in model.card.outputs else bench


def _draw_test_image(shape: tuple[int, int]) -> np.ndarray:
    """Return smooth grey blobs, (rows, columns, 1), fine enough to defocus on any bench."""
    rows, columns = (np.cos(2 * np.pi * np.arange(side) / _PERIOD_PX) for side in shape)
    return (195 + 55 * np.outer(rows, columns)).astype(np.uint8)[..., None]


@torch.inference_mode()
def _run_without_aberration(model: Model, bench: Bench, device: Device, image: np.ndarray) -> None:
    variations = [torch.zeros(3, 5, device=device.torch)] * bench.colour_count
    solve = build_aberration_compensator(
        replace(bench, depth_range_mm=0), device, model, variations
    )
    solve(Target(compute_target_amplitude(image, bench.colour_count, device.torch), None))
