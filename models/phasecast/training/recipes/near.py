"""Training of NearNet, through the higher diffraction orders. It needs no labels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from phasecast.datasets.random_benches import sample_near_bench
from phasecast.datasets.sampling import sample_display_target
from phasecast.errors import BenchError
from phasecast.networks.model_card import ModelCard
from phasecast.networks.near_net import STEP_COUNTS, NearNet
from phasecast.optics.bench import WHITE_LEVEL
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.stray_light import is_near_bench, require_near_distance
from phasecast.optics.subpixel_models import average_intensity
from phasecast.optics.white_level import scale_to_white_level
from phasecast.training.losses import compute_image_loss
from phasecast.training.task import TrainingConfig, TrainingTask


def pupil(network: NearNet, config: TrainingConfig) -> TrainingTask:
    """Build the training task, which scores the phase of `fast` and that of `fine`."""
    device = config.device
    fixed_bench = config.bench and replace(config.bench.to_canonical(), depth_range_mm=0)
    if fixed_bench:
        if not is_near_bench(fixed_bench):
            raise BenchError("near is for a phase panel close to its image. Train fast or fine.")
        require_near_distance(fixed_bench)

    def compute_loss(rng: np.random.Generator, progress: float) -> tuple[Tensor, Tensor]:
        if fixed_bench:
            bench = fixed_bench.split_by_colour()[rng.integers(fixed_bench.colour_count)]
        else:
            bench = sample_near_bench(rng, 192 if progress > 0.9 else 112)
        image = sample_display_target(rng, config.images, *bench.roi_shape)
        amplitude = scale_to_white_level(
            torch.from_numpy(image)[None].to(device.torch), bench, True
        )
        if rng.random() < 0.3:  # A colour that is not the brightest must discard more light.
            amplitude = amplitude * rng.uniform(0.6, 1)
        plan = network.prepare(bench, device.dtype, STEP_COUNTS["fine"])
        corners = [*plan.models[-1].propagations, *plan.models[-2].propagations]
        fields = make_phasor(torch.stack(network.compute_steps(amplitude, plan)))
        # In units of white, as for any other bench.
        white = amplitude.amax().square().clamp_min(1)
        intensity = average_intensity(propagate(fields) for propagate in corners) / white
        return compute_image_loss(intensity, amplitude * (WHITE_LEVEL / white).sqrt())

    card = ModelCard.from_phasenet_preset(network.preset, config.bench)
    return TrainingTask(network, compute_loss, 3e-3, card)
