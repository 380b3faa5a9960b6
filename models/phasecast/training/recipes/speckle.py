"""Networks that learn to invert propagation from random panel patterns and their speckle.

`speckle-resnet` (Horisaki and others, 2018) is for a phase panel, and `binary-unet` (Goi and
others, 2020) for a binary amplitude panel. Neither is trained on images.
"""

import math
from dataclasses import replace

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from phasecast.errors import BenchError
from phasecast.networks.model_card import ModelCard
from phasecast.networks.published.speckle import SpeckleInverter
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor
from phasecast.training import losses
from phasecast.training.multiplane import build_multiplane_camera, check_receptive_field
from phasecast.training.task import TrainingConfig, TrainingTask

_PHASE_BENCH = Bench(64, 64, 8.0, (520.0,), 20.0)
_BINARY_BENCH = Bench(128, 128, 8.0, (520.0,), 8.0, modulation="binary")
_BATCH_SIZE = 8
_SIDE_PX = 64


def pupil(network: SpeckleInverter, config: TrainingConfig) -> TrainingTask:
    """Build the training task, with speckle as the input and the panel's pattern as the label."""
    is_binary = network.is_binary
    device = config.device
    name = "binary-unet" if is_binary else "speckle-resnet"
    default_bench = _BINARY_BENCH if is_binary else _PHASE_BENCH
    bench = replace(config.bench or default_bench, depth_range_mm=0)
    if bench.modulation != default_bench.modulation or bench.is_off_axis:
        raise BenchError(
            f'{name} needs a bench with modulation = "{default_bench.modulation}" and no iris.'
        )
    check_receptive_field(name, bench, bench.diffraction_spreads_px[0], 200)
    small_bench = replace(bench, width=_SIDE_PX, height=_SIDE_PX, roi_width=0, roi_height=0)
    simulate_intensity = build_multiplane_camera(small_bench, device.torch, 1)

    def compute_loss(rng: np.random.Generator, _: float) -> tuple[Tensor, Tensor]:
        noise = torch.from_numpy(
            np.stack([_sample_noise(rng, is_binary) for _ in range(_BATCH_SIZE)])
        )[:, None]
        label = ((noise > 0).float() if is_binary else noise).to(device.torch)
        speckle = simulate_intensity(label + 0j if is_binary else make_phasor(label))
        with device.autocast():
            prediction = network(speckle)
        if is_binary:
            loss = functional.binary_cross_entropy_with_logits(prediction, label)
            return loss, losses.compute_psnr(prediction.sigmoid(), label)
        return losses.compute_mse(prediction, label), losses.compute_psnr(
            prediction / math.tau, label / math.tau
        )

    outputs = ("binary" if is_binary else "phase",)
    multiple = network.body.multiple
    card = ModelCard(("intensity",), outputs, bench, multiple=multiple, speckled=True)
    return TrainingTask(network, compute_loss, 2e-3, card, save_as_float16=True)


def _sample_noise(rng: np.random.Generator, is_binary: bool) -> np.ndarray:
    """Sample noise of a random grain size. For a binary panel, large regions are mostly on or off.

    Phase noise is weak, since intensity reveals a phase only beside unscattered reference light.
    """

    def sample_grain(size_px: float) -> np.ndarray:
        white_noise = rng.standard_normal((_SIDE_PX, _SIDE_PX), np.float32)
        noise = cv2.GaussianBlur(white_noise, (0, 0), size_px)
        return (noise - noise.mean()) / noise.std()

    noise = sample_grain(np.exp(rng.uniform(-1, 1.3))) * rng.uniform(0.3, 1)
    if is_binary:
        return noise + sample_grain(rng.uniform(3, 7)) * rng.uniform(0, 1.5)
    return noise
