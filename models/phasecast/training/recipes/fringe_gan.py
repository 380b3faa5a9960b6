"""Kang and others (2021): a GAN generates the fringe pattern of one point."""

import numpy as np
import torch
from torch import Tensor, nn

from phasecast.networks.model_card import ModelCard
from phasecast.networks.published.fringe_gan import FRINGE_GAIN, Generator
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import split_complex
from phasecast.optics.point_fringes import PATCH_PX, compute_point_fringes
from phasecast.training import losses
from phasecast.training.discriminator import PatchDiscriminator
from phasecast.training.multiplane import check_receptive_field
from phasecast.training.task import TrainingConfig, TrainingTask

_DEFAULT_BENCH = Bench(512, 512, 8.0, (638.0,), 0.0, iris=0.7, depth_range_mm=6.0)
_BATCH_SIZE = 128
_DISCRIMINATOR_BATCH_SIZE = 16


def pupil(generator: Generator, config: TrainingConfig) -> TrainingTask:
    """Build the training task at the bench's longest wavelength."""
    bench = config.bench or _DEFAULT_BENCH
    device = config.device.torch
    discriminator = PatchDiscriminator(5)
    bench = max(bench.split_by_colour(), key=lambda colour: colour.wavelengths_nm)
    check_receptive_field("fringe-gan", bench, bench.depth_spreads_px[0], 65)
    scale = torch.tensor([1, 1, bench.depth_spreads_px[0]], device=device)

    def compute_loss(rng: np.random.Generator, _: float) -> tuple[Tensor, Tensor]:
        points = torch.from_numpy(rng.uniform(-0.52, 0.52, (_BATCH_SIZE, 3))).float().to(device)
        real = torch.stack(split_complex(compute_point_fringes(points * scale)), 1)
        fake = generator(points)
        condition = points[:_DISCRIMINATOR_BATCH_SIZE, :, None, None].expand(
            -1, -1, PATCH_PX, PATCH_PX
        )
        loss = discriminator.compute_adversarial_loss(
            condition,
            FRINGE_GAIN * real[:_DISCRIMINATOR_BATCH_SIZE],
            FRINGE_GAIN * fake[:_DISCRIMINATOR_BATCH_SIZE],
        )
        value_range = real.amax((1, 2, 3), keepdim=True) - real.amin((1, 2, 3), keepdim=True)
        psnr_db = losses.compute_psnr(fake / value_range, real / value_range)
        return 0.002 * loss + FRINGE_GAIN * losses.compute_rmse(fake, real), psnr_db

    card = ModelCard(("point",), ("real", "imaginary"), bench, "picture", portable=True)
    matrices = [layer.weight for layer in generator.layers if isinstance(layer, nn.Linear)][1:]
    return TrainingTask(
        generator, compute_loss, 1e-2, card, discriminator, matrices, save_as_float16=True
    )
