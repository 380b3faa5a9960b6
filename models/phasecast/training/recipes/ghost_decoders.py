"""Training of a ghost decoder, and optionally its mask, on simulated signals of binary objects."""

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from phasecast.datasets.digits import draw_digit
from phasecast.networks.ghost_decoders.dlgi import Dlgi
from phasecast.networks.ghost_decoders.unrolled import Unrolled
from phasecast.networks.model_card import ModelCard
from phasecast.scenes.resize import fit_image
from phasecast.training import losses
from phasecast.training.task import TrainingConfig, TrainingTask

_SYNTHETIC_DIGIT_COUNT = 2000
_MASK_FREEZE_PROGRESS = 0.7  # From this fraction of the run, the decoder trains on the final mask.
_SOFT_EDGE_FRACTION = 0.2  # the fraction of objects whose edges are not aligned to pixels
_WARP_STD = (0.06, 0.06, 0.04)


def pupil(decoder: Unrolled | Dlgi, config: TrainingConfig) -> TrainingTask:
    """Build the training task, with randomly warped and thresholded images as objects."""
    device = config.device
    size = decoder.mask.size
    sources = _prepare_source_images(config, size).to(device.torch)
    batch_size = 128 if isinstance(decoder, Dlgi) else 256

    def compute_loss(rng: np.random.Generator, progress: float) -> tuple[Tensor, Tensor]:
        def to_tensor(values: np.ndarray) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=device.torch)

        warps = to_tensor(np.eye(2, 3) + rng.normal(size=(batch_size, 2, 3)) * _WARP_STD)
        grid = functional.affine_grid(warps, [batch_size, 1, size, size], align_corners=False)
        selected = sources[rng.integers(len(sources), size=batch_size).tolist()] / 255
        grey = functional.grid_sample(selected, grid, align_corners=False)[:, 0]
        threshold = to_tensor(rng.normal(0.5, 0.05, (batch_size, 1, 1)))
        edge_slope = to_tensor(
            np.where(rng.random((batch_size, 1, 1)) < _SOFT_EDGE_FRACTION, 3, 1e4)
        )
        objects = ((grey - threshold) * edge_slope + 0.5).clamp(0, 1)
        matrix = decoder.mask(float(config.learn_mask and progress < _MASK_FREEZE_PROGRESS))
        signals = objects.flatten(1) @ matrix.T
        noise = to_tensor(rng.normal(size=signals.shape) * rng.uniform(0, 0.02, (batch_size, 1)))
        with device.autocast():
            estimates = decoder.compute_estimates(
                signals + noise * signals.mean(1, keepdim=True), matrix
            )
        first_loss, last_loss = (
            functional.binary_cross_entropy_with_logits(x, objects)
            for x in (estimates[0], estimates[-1])
        )
        return 10 * last_loss + first_loss, losses.compute_psnr(estimates[-1].sigmoid(), objects)

    matrices = [module.weight for module in decoder.modules() if isinstance(module, nn.Linear)]
    card = ModelCard.from_mask(decoder.mask.to_array())
    return TrainingTask(decoder, compute_loss, 3e-3, card, matrices=matrices, save_as_float16=True)


def _prepare_source_images(config: TrainingConfig, size: int) -> Tensor:
    """Return bright shapes on black, (count, 1, side, side), at native size up to 2 * `size`."""
    rng = np.random.default_rng(0)
    images = [cv2.cvtColor(np.ascontiguousarray(p), cv2.COLOR_RGB2GRAY) for p in config.images]
    images = images or [draw_digit(rng) for _ in range(_SYNTHETIC_DIGIT_COUNT)]
    side = min(max(max(image.shape) for image in images), 2 * size)
    return torch.from_numpy(np.stack([fit_image(p, (side, side))[..., 0] for p in images]))[:, None]
