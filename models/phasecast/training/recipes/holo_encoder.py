"""Holo-Encoder (Wu, Liu, Sui and Cao, 2021): a U-Net trained unsupervised through diffraction."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from phasecast.datasets.sampling import sample_target
from phasecast.networks.model_card import ModelCard
from phasecast.networks.unet import UNet
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.camera import compute_camera_intensity
from phasecast.optics.complex_fields import make_phasor, split_complex
from phasecast.optics.propagation import Propagation
from phasecast.optics.stray_light import require_clearance
from phasecast.training import losses
from phasecast.training.task import TrainingConfig, TrainingTask

_DEFAULT_BENCH = Bench(1920, 1080, 6.4, (638.0, 520.0, 450.0), 200.0, 1600, 880)


def pupil(unet: UNet, config: TrainingConfig) -> TrainingTask:
    """Build the training task on randomly downscaled copies of the bench."""
    bench = replace(config.bench or _DEFAULT_BENCH, depth_range_mm=0)
    device = config.device
    require_clearance(bench)
    perceptual_loss = losses.PerceptualLoss(device) if config.perceptual else None

    def compute_loss(rng: np.random.Generator, progress: float) -> tuple[Tensor, Tensor]:
        row_count = rng.uniform(400, 700) if progress > 0.96 else rng.uniform(160, 280)
        colour = bench.split_by_colour()[rng.integers(bench.colour_count)]
        small_bench = _downscale_bench(colour, row_count, unet.multiple)
        amplitude = torch.from_numpy(sample_target(rng, config.images, *small_bench.roi_shape))
        target = amplitude[None].to(device.torch) * WHITE_LEVEL**0.5
        field = Propagation(small_bench, device.torch, square_pixels=False).adjoint(target + 0j)
        with device.autocast():
            phase = unet(torch.cat(split_complex(field))[None])
        simulated = (compute_camera_intensity(small_bench, make_phasor(phase[0])) + 1e-7) ** 0.5
        # NPCC ignores brightness, so the squared error holds it at the white level. Total
        # variation applies to each of the checkerboard's four sublattices separately.
        loss = losses.compute_npcc(simulated, target) + 30 * losses.compute_mse(simulated, target)
        loss = loss + 0.03 * losses.compute_total_variation(functional.pixel_unshuffle(phase, 2))
        if perceptual_loss:
            loss = loss + 0.5 * perceptual_loss(simulated, target)
        return loss, losses.compute_psnr(simulated, target)

    card = ModelCard(
        ("real", "imaginary"), ("phase",), bench, multiple=unet.multiple, tolerance=0.06
    )
    return TrainingTask(unet, compute_loss, 1e-3, card)


def _downscale_bench(bench: Bench, row_count: float, multiple: int) -> Bench:
    """Shrink the bench so that the same rays join corresponding points of panel and image."""
    scale = min(row_count / min(bench.shape), 1)
    width, height = (multiple * round(scale * side / multiple) for side in bench.shape[::-1])
    return replace(
        bench,
        width=width,
        height=height,
        distance_mm=scale * bench.common_distance_mm,
        roi_width=min(max(round(scale * bench.roi_width), 8), width),
        roi_height=min(max(round(scale * bench.roi_height), 8), height),
    )
