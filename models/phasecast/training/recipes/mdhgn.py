"""MDHGN (Lee and others, 2020): a ResNet from five depth slices to their complex hologram."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from phasecast.datasets.sampling import sample_target
from phasecast.networks.blocks import ResNet
from phasecast.networks.model_card import ModelCard
from phasecast.networks.published.builders import MDHGN_PLANES
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import split_complex
from phasecast.optics.multiplane_propagation import MultiplanePropagation
from phasecast.training import losses
from phasecast.training.multiplane import check_receptive_field, sample_shape_stack
from phasecast.training.task import TrainingConfig, TrainingTask

_DEFAULT_BENCH = Bench(512, 512, 8.0, (520.0,), 0.0, iris=0.7, depth_range_mm=6.0)
_BATCH_SIZE = 4
_SIDE_PX = 80


def pupil(resnet: ResNet, config: TrainingConfig) -> TrainingTask:
    """Build the training task.

    The predicted field lies in the middle of the slices, and is propagated to the panel later.
    """
    bench = config.bench or _DEFAULT_BENCH
    device = config.device
    bench.require_lensless_phase_panel("mdhgn")
    check_receptive_field("mdhgn", bench, bench.depth_spreads_px[0], 80)
    square_size = dict.fromkeys(("width", "height", "roi_width", "roi_height"), _SIDE_PX)
    small_bench = replace(bench, distance_mm=0, iris=min(bench.common_iris, 0.7), **square_size)  # type: ignore[arg-type]
    propagation = MultiplanePropagation.from_bench(small_bench, device.torch, square_pixels=False)

    def sample_stack(rng: np.random.Generator) -> np.ndarray:
        """Sample dots, as in the paper, or an image on one slice or split among several."""
        if rng.random() < 0.5:
            return sample_shape_stack(rng, MDHGN_PLANES, small_bench.shape)
        quadrant_planes = rng.integers(MDHGN_PLANES, size=(2, 2))
        plane_indices = quadrant_planes.repeat(_SIDE_PX // 2, 0).repeat(_SIDE_PX // 2, 1)
        plane_indices = np.roll(plane_indices, rng.integers(_SIDE_PX, size=2).tolist(), (0, 1))
        image = sample_target(rng, config.images, *small_bench.shape)
        return image * (plane_indices == np.arange(MDHGN_PLANES)[:, None, None])

    def compute_loss(rng: np.random.Generator, _: float) -> tuple[Tensor, Tensor]:
        stacks = torch.from_numpy(np.stack([sample_stack(rng) for _ in range(_BATCH_SIZE)])).to(
            device.torch
        )
        label = torch.cat(
            split_complex(propagation.adjoint(stacks.transpose(0, 1)[:, :, None] + 0j)), 1
        )
        with device.autocast():
            prediction = resnet(stacks)
        return 10 * losses.compute_mse(prediction, label) + losses.compute_l1(
            prediction, label
        ), losses.compute_psnr(prediction, label)

    output_names = "real", "imaginary"
    card = ModelCard(
        ("stack",), output_names, bench, "picture", 2, 0.1, portable=True, planes=MDHGN_PLANES
    )
    return TrainingTask(resnet, compute_loss, 1e-3, card, save_as_float16=True)
