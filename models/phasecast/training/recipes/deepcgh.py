"""DeepCGH (Eybposh and others, 2020): an interleaved multiplane U-Net, trained unsupervised."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from phasecast.errors import BenchError
from phasecast.networks.model_card import ModelCard
from phasecast.networks.published.builders import DEEPCGH_PLANES
from phasecast.networks.unet import UNet
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor, to_unit_phasor
from phasecast.optics.fourier_lens import FourierLens
from phasecast.training import losses
from phasecast.training.multiplane import (
    build_multiplane_camera,
    check_receptive_field,
    sample_shape_stack,
)
from phasecast.training.task import TrainingConfig, TrainingTask

_DEFAULT_BENCH = Bench(512, 512, 8.0, (520.0,), 0.0, depth_range_mm=60.0, focal_length_mm=200.0)
_BATCH_SIZE = 4
_SIDE_PX = 128


def pupil(unet: UNet, config: TrainingConfig) -> TrainingTask:
    """Build the training task on a downscaled copy of the Fourier bench."""
    bench = config.bench or _DEFAULT_BENCH
    device = config.device
    if not bench.is_fourier:
        raise BenchError("deepcgh is for a Fourier bench. Set the bench's focal_length_mm.")
    check_receptive_field("deepcgh", bench, bench.depth_spreads_px[0], 150)
    small_bench = _downscale_bench(bench)
    lens = FourierLens(small_bench, device.torch)
    simulate_intensity = build_multiplane_camera(small_bench, device.torch, DEEPCGH_PLANES)
    padding = [0, -small_bench.width % unet.multiple, 0, -small_bench.height % unet.multiple]

    def compute_loss(rng: np.random.Generator, _: float) -> tuple[Tensor, Tensor]:
        samples = [
            sample_shape_stack(rng, DEEPCGH_PLANES, small_bench.shape) for _ in range(_BATCH_SIZE)
        ]
        stacks = torch.from_numpy(np.stack(samples)).to(device.torch)
        with device.autocast():
            prediction = unet(functional.pad(stacks, padding))[
                ..., : small_bench.height, : small_bench.width
            ]
        simulated = simulate_intensity(
            to_unit_phasor(lens.adjoint(prediction[:, :1] * make_phasor(prediction[:, 1:])))
        )
        loss = losses.compute_accuracy_loss(simulated.flatten(1, 2), stacks.square().flatten(1, 2))
        return loss, -10 * loss.detach().log10()

    card = ModelCard(
        ("stack",),
        ("amplitude", "phase"),
        bench,
        "picture",
        unet.multiple,
        tolerance=0.1,
        portable=True,
        planes=DEEPCGH_PLANES,
        speckled=True,
    )
    return TrainingTask(unet, compute_loss, 2e-3, card, save_as_float16=True)


def _downscale_bench(bench: Bench) -> Bench:
    """Shrink the panel and the focal length together, preserving image pixel size and defocus."""
    scale = min(_SIDE_PX / max(bench.shape), 1)
    width, height = (max(round(scale * side), 16) for side in (bench.width, bench.height))
    focal_length_mm = scale * bench.focal_length_mm
    return replace(
        bench,
        width=width,
        height=height,
        roi_width=0,
        roi_height=0,
        focal_length_mm=focal_length_mm,
    )
