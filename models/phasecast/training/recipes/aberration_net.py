"""Yoo and others (2022): a GAN learns aberration compensation through a propagation model."""

import numpy as np
import torch
from torch import Tensor
from torch.fft import fft2, ifft2

from phasecast.datasets.sampling import sample_target
from phasecast.networks.model_card import ABERRATION_CHANNELS, ModelCard
from phasecast.networks.published.aberration_net import MAX_ABERRATION_RAD, AberrationNet
from phasecast.optics import aberration
from phasecast.optics.complex_fields import compute_magnitude, make_phasor, split_complex
from phasecast.training import losses
from phasecast.training.discriminator import PatchDiscriminator
from phasecast.training.task import TrainingConfig, TrainingTask

_BATCH_SIZE = 12
_PATCH_SHAPE = (56, 56)
_MARGIN_PX = 6


def pupil(generator: AberrationNet, config: TrainingConfig) -> TrainingTask:
    """Build the training task.

    A patch is a small region of an image, so its aberration is uniform plus a small gradient.
    """
    device = config.device
    discriminator = PatchDiscriminator(6)
    quadratics = aberration.make_quadratic_basis(
        *aberration.make_frequency_axes(_PATCH_SHAPE, device.torch)
    )
    positions = aberration.make_position_axes(_PATCH_SHAPE, _PATCH_SHAPE, device.torch)
    interior = (..., slice(_MARGIN_PX, -_MARGIN_PX), slice(_MARGIN_PX, -_MARGIN_PX))

    def compute_loss(rng: np.random.Generator, _: float) -> tuple[Tensor, Tensor]:
        targets = [sample_target(rng, config.images, *_PATCH_SHAPE) for _ in range(_BATCH_SIZE)]
        # Natural images have little fine detail.
        targets[0] = targets[0] * rng.uniform(0.3, 1, _PATCH_SHAPE)
        amplitude, uniform, variation = (
            torch.tensor(values, dtype=torch.float32, device=device.torch)
            for values in (
                np.stack(targets)[:, None],
                rng.uniform(-1, 1, (_BATCH_SIZE, 3))
                * MAX_ABERRATION_RAD
                * rng.random((_BATCH_SIZE, 1)) ** 0.5,
                rng.normal(0, 0.15, (3, 5)),
            )
        )
        varying = aberration.VaryingAberration.from_variation(variation, _PATCH_SHAPE, _PATCH_SHAPE)
        pupils = make_phasor(torch.tensordot(uniform, quadratics, 1))[:, None]
        inputs = torch.cat(
            [
                amplitude,
                uniform[..., None, None]
                + aberration.compute_local_coefficients(variation, *positions),
            ],
            1,
        )
        label = torch.cat(
            split_complex(ifft2(fft2(varying.adjoint(amplitude + 0j)) * pupils.conj())), 1
        )
        with device.autocast():
            prediction = generator(inputs)
            adversarial_loss = discriminator.compute_adversarial_loss(
                inputs[interior], label[interior], prediction[interior]
            )
        simulated = compute_magnitude(
            *split_complex(varying(ifft2(fft2(torch.complex(*prediction.chunk(2, 1))) * pupils)))
        )
        loss = losses.compute_rmse(prediction[interior], label[interior]) + losses.compute_rmse(
            simulated[interior], amplitude[interior]
        )
        return 10 * loss + 0.002 * adversarial_loss, losses.compute_psnr(
            simulated[interior], amplitude[interior]
        )

    card = ModelCard(
        ("amplitude", *ABERRATION_CHANNELS),
        ("real", "imaginary"),
        None,
        plane="picture",
        multiple=generator.unet.multiple,
    )
    return TrainingTask(generator, compute_loss, 4e-3, card, discriminator)
