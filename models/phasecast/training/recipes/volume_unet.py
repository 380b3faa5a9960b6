"""Horisaki and others (2021): a U-Net from an intensity volume to its hologram."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from phasecast.errors import BenchError
from phasecast.networks.model_card import ModelCard
from phasecast.networks.published.builders import VOLUME_UNET_PLANES
from phasecast.networks.unet import UNet
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.volume import compute_centre_padding
from phasecast.training import losses
from phasecast.training.multiplane import (
    build_multiplane_camera,
    check_receptive_field,
    sample_digit_stack,
)
from phasecast.training.task import TrainingConfig, TrainingTask

_DEFAULT_BENCH = Bench(96, 96, 8.0, (520.0,), 12.0, 64, 64, depth_range_mm=10.0)
_BATCH_SIZE = 6
_MAX_SIDE_PX = 256


def pupil(unet: UNet, config: TrainingConfig) -> TrainingTask:
    """Build the training task on stacks of digits."""
    bench = config.bench or _DEFAULT_BENCH
    device = config.device
    bench.require_lensless_phase_panel("volume-unet")
    check_receptive_field("volume-unet", bench, bench.depth_spreads_px[0], 200)
    check_receptive_field("volume-unet", bench, bench.diffraction_spreads_px[0], 200)
    if max(bench.shape) > _MAX_SIDE_PX:
        raise BenchError(
            f"volume-unet supports panels of up to {_MAX_SIDE_PX} pixels a side, not "
            f"{bench.width} x {bench.height}."
        )
    simulate_intensity = build_multiplane_camera(bench, device.torch, VOLUME_UNET_PLANES)
    panel_padding = compute_centre_padding(bench.roi_shape, bench.shape)
    padding = [0, -bench.width % unet.multiple, 0, -bench.height % unet.multiple]

    def compute_loss(rng: np.random.Generator, _: float) -> tuple[Tensor, Tensor]:
        shape = bench.roi_shape
        samples = [
            sample_digit_stack(rng, config.images, VOLUME_UNET_PLANES, shape)
            for _ in range(_BATCH_SIZE)
        ]
        stacks = torch.from_numpy(np.stack(samples)).to(device.torch)
        with device.autocast():
            phase = unet(functional.pad(functional.pad(stacks, panel_padding), padding))
        simulated = simulate_intensity(make_phasor(phase[..., : bench.height, : bench.width]))
        target = stacks.square()
        simulated = losses.apply_optimal_gain(
            simulated.flatten(1, 2), target.flatten(1, 2)
        ).view_as(target)
        return losses.compute_rmse(simulated, target), losses.compute_psnr(simulated, target)

    card = ModelCard(
        ("stack",),
        ("phase",),
        bench,
        multiple=unet.multiple,
        planes=VOLUME_UNET_PLANES,
        speckled=True,
    )
    return TrainingTask(unet, compute_loss, 3e-3, card, save_as_float16=True)
