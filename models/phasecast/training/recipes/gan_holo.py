"""GAN-Holo (Khan and others, 2021): a generator learns the Fresnel holograms of digits."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from phasecast.datasets.digits import sample_digit
from phasecast.errors import BenchError
from phasecast.networks.model_card import ModelCard
from phasecast.networks.unet import UNet
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import split_complex
from phasecast.optics.propagation import Propagation
from phasecast.optics.stray_light import require_clearance
from phasecast.optics.volume import compute_centre_padding
from phasecast.training import losses
from phasecast.training.discriminator import PatchDiscriminator
from phasecast.training.task import TrainingConfig, TrainingTask

_DEFAULT_BENCH = Bench(128, 128, 8.0, (520.0,), 35.0)
_BATCH_SIZE = 4
_MAX_SPREAD_PX = 600
_MAX_SIDE_PX = 512


def pupil(generator: UNet, config: TrainingConfig) -> TrainingTask:
    """Build the training task, with back-propagated digits as labels."""
    bench = replace(config.bench or _DEFAULT_BENCH, depth_range_mm=0)
    device = config.device
    if (
        bench.colour_count > 1
        or bench.diffraction_spreads_px[0] > _MAX_SPREAD_PX
        or max(bench.shape) > _MAX_SIDE_PX
    ):
        max_distance_mm = _MAX_SPREAD_PX / bench.wavelengths_nm[0] * bench.pitch_um**2
        raise BenchError(
            f"gan-holo is for small holograms: one wavelength, at most {_MAX_SIDE_PX} pixels a "
            f"side and a distance_mm of at most {max_distance_mm:.0f}, the limit of its "
            "receptive field. Use fast."
        )
    require_clearance(bench)
    propagation = Propagation(bench, device.torch, square_pixels=False)
    discriminator = PatchDiscriminator(3)
    padding = [0, -bench.width % generator.multiple, 0, -bench.height % generator.multiple]
    panel_padding = compute_centre_padding(bench.roi_shape, bench.shape)

    def compute_loss(rng: np.random.Generator, _: float) -> tuple[Tensor, Tensor]:
        samples = [sample_digit(rng, config.images, bench.roi_shape) for _ in range(_BATCH_SIZE)]
        digits = torch.from_numpy(np.stack(samples))[:, None].to(device.torch)
        real = torch.cat(split_complex(propagation.adjoint(digits + 0j)), 1)
        real, digits = (
            functional.pad(x, padding) for x in (real, functional.pad(digits, panel_padding))
        )
        with device.autocast():
            fake = generator(digits)
            loss = discriminator.compute_adversarial_loss(digits, real, fake)
        return 0.002 * loss + losses.compute_l1(fake, real), losses.compute_psnr(fake, real)

    card = ModelCard(("amplitude",), ("real", "imaginary"), bench, multiple=generator.multiple)
    return TrainingTask(generator, compute_loss, 1.5e-3, card, discriminator)
