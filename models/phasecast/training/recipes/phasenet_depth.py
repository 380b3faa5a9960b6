"""Training of `fine` on RGB-D scenes. As for flat images, simulation replaces labels."""

import numpy as np
import torch
from torch import Tensor
from torch.fft import fft2, ifft2
from torch.nn import functional

from phasecast.datasets.random_benches import sample_depth_bench, sample_uniform_bench
from phasecast.networks.model_card import ModelCard
from phasecast.networks.phasenet.network import PhaseNet, build_ideal_model
from phasecast.networks.phasenet.phase_encoder import ENCODER_VERSION
from phasecast.optics.bench import WHITE_LEVEL
from phasecast.optics.camera import compute_camera_intensity
from phasecast.optics.complex_fields import compute_magnitude, make_phasor, split_complex
from phasecast.optics.stray_light import require_clearance
from phasecast.optics.volume import Volume, to_plane_indices
from phasecast.training.losses import compute_image_loss
from phasecast.training.task import TrainingConfig, TrainingTask

_BLUR_WEIGHT = 0.3


def initialise_weights(network: PhaseNet) -> None:
    """Copy the pretrained weights of `fine` into `network`, without the second refiner."""
    pretrained = PhaseNet.load("fine")
    del pretrained.refiners[1]
    network.load_state_dict(pretrained.state_dict(), strict=False)


def pupil(network: PhaseNet, config: TrainingConfig) -> TrainingTask:
    """Build the training task on `config.bench`, or on a new random bench at each step."""
    card = ModelCard.from_phasenet_preset(network.preset, config.bench)
    device = config.device
    network.encoder.version = ENCODER_VERSION
    fixed_bench = config.bench and config.bench.to_canonical()
    if fixed_bench:
        require_clearance(fixed_bench)

    def compute_loss(rng: np.random.Generator, progress: float) -> tuple[Tensor, Tensor]:
        is_large = config.is_fine_tuning or rng.random() < (0.3 if progress > 0.9 else 0.04)
        if fixed_bench:
            bench = sample_uniform_bench(rng, fixed_bench)
        else:
            bench = sample_depth_bench(rng, int(320 * 1.6 ** rng.random()) if is_large else 168)
        amplitude, nearness = config.sample_scene(rng, *bench.roi_shape, supersample=True)
        volume = Volume(bench, device.torch)
        model = build_ideal_model(bench, device.torch, volume)
        plan = network.prepare(bench, model, device.dtype, volume=volume)
        amplitude = amplitude[: bench.colour_count]
        field_at_panel = make_phasor(network(amplitude, plan, nearness))
        target = amplitude * WHITE_LEVEL**0.5
        depth_stage = plan.depth_stage
        assert depth_stage
        # Least squares would split an edge's error between its two sides. Favour the near side.
        weight = (-depth_stage.compute_occlusion(nearness)).exp()
        # In-focus pixels leave the phase unconstrained, so match the blur of layer compositing.
        layered = depth_stage.compositor(
            volume.pad_to_grid(target) + 0j, volume.pad_to_grid(to_plane_indices(nearness))
        )
        end_transfer = volume.make_transfer(rng.choice([-0.5, 0.5]))
        blurs = (
            functional.avg_pool2d(
                compute_magnitude(
                    *split_complex(volume.crop_to_roi(ifft2(fft2(field) * end_transfer)))
                ),
                3,
            )
            for field in (model.propagation(field_at_panel), layered)
        )
        blur_error = _BLUR_WEIGHT * torch.sub(*blurs).square().mean((-2, -1))
        simulated = compute_camera_intensity(bench, field_at_panel, nearness)
        return compute_image_loss(simulated, target, weight / weight.mean(), blur_error)

    return TrainingTask(network, compute_loss, 1e-3, card)
