"""Training of PhaseNet on flat images. It needs no labels: simulation scores each hologram."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from phasecast.datasets.random_benches import (
    LARGEST_BENCH,
    sample_bench,
    sample_distant_bench,
    sample_large_bench,
    sample_uniform_bench,
)
from phasecast.datasets.sampling import sample_display_target, sample_frame_pair
from phasecast.networks.model_card import ModelCard
from phasecast.networks.phasenet.network import PhaseNet, build_ideal_model
from phasecast.networks.phasenet.phase_encoder import ENCODER_VERSION
from phasecast.optics.bench import WHITE_LEVEL
from phasecast.optics.camera import compute_camera_intensity
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.stray_light import require_clearance
from phasecast.training.losses import compute_black_error, compute_flicker_error, compute_image_loss
from phasecast.training.task import TrainingConfig, TrainingTask

_BLACK_WEIGHT = 20  # against the squared error of the amplitude
_FLICKER_WEIGHT = 4
_PAIR_FRACTION = 0.4
_VIDEO_CARRIER_STRENGTH = 0.5


def initialise_weights(network: PhaseNet) -> None:
    """Copy the pretrained weights of `fast` into `fast-video`, with a stronger carrier."""
    network.load_state_dict(PhaseNet.load("fast").state_dict())
    network.encoder.log_strength.data.fill_(math.log(_VIDEO_CARRIER_STRENGTH))


def pupil(network: PhaseNet, config: TrainingConfig) -> TrainingTask:
    """Build the training task. Each step has a new bench, and a different image in each colour.

    In some steps, two colours have one wavelength and are consecutive frames of a video.
    Fine-tuning uses only large benches, for a network that was trained on small ones.
    """
    device = config.device
    network.encoder.version = ENCODER_VERSION
    fixed_bench = config.bench and replace(config.bench.to_canonical(), depth_range_mm=0)
    if fixed_bench:
        require_clearance(fixed_bench)

    def compute_loss(rng: np.random.Generator, progress: float) -> tuple[Tensor, Tensor]:
        # Small panels are the most cost-effective. Large ones, mostly at the end, set the scale.
        is_large = rng.random() < (0.5 if progress > 0.96 else 0.04)
        if fixed_bench:
            bench = sample_uniform_bench(rng, fixed_bench)
        elif config.is_fine_tuning:
            bench = sample_distant_bench(rng, 520) if rng.random() < 0.4 else sample_bench(rng, 520)
        elif not progress:  # A run without enough memory fails at the first step, not hours later.
            bench = LARGEST_BENCH
        else:
            bench = sample_large_bench(rng) if is_large else sample_bench(rng, 168)
        targets = [
            sample_display_target(rng, config.images, *bench.roi_shape)
            for _ in range(bench.colour_count)
        ]
        if has_pair := bench.colour_count == 3 and rng.random() < _PAIR_FRACTION:
            first_nm, second_nm, _ = rng.permutation(bench.wavelengths_nm).tolist()
            bench = replace(bench, wavelengths_nm=(first_nm, first_nm, second_nm))
            targets[:2] = sample_frame_pair(rng, targets[0])
        amplitude = torch.from_numpy(np.stack(targets)).to(device.torch)
        model = build_ideal_model(bench, device.torch)
        phase = network(amplitude, network.prepare(bench, model, device.dtype))
        intensity = compute_camera_intensity(bench, make_phasor(phase))
        extra_mse = _BLACK_WEIGHT * compute_black_error(intensity, amplitude)
        if has_pair:
            flicker = _FLICKER_WEIGHT * compute_flicker_error(intensity[:2], amplitude[:2])
            extra_mse = extra_mse + functional.pad(flicker.expand(2), (0, 1))
        return compute_image_loss(intensity, amplitude * WHITE_LEVEL**0.5, extra_mse=extra_mse)

    learning_rate = 5e-4 if config.is_fine_tuning or network.preset == "fast-video" else 1.5e-3
    return TrainingTask(
        network,
        compute_loss,
        learning_rate,
        ModelCard.from_phasenet_preset(network.preset, config.bench),
    )
