"""Supervised training of Tensor Holography's network on the fields of the `layers` method."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.fft import fft2, ifft2

from phasecast.errors import BenchError
from phasecast.networks.model_card import ModelCard
from phasecast.networks.published.tensor_holography import TensorNet
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import compute_magnitude, make_phasor, split_complex
from phasecast.optics.layer_compositing import LayerCompositor
from phasecast.optics.volume import PLANE_COUNT, Volume, compute_blur_px, to_plane_indices
from phasecast.training import losses
from phasecast.training.task import TrainingConfig, TrainingTask

# The paper's optics. Only the pitch, the wavelengths and the depth range matter.
_DEFAULT_BENCH = Bench(384, 384, 8.0, (638.0, 520.0, 450.0), 0.0, iris=0.7, depth_range_mm=6.0)
_PATCH_PX = 128
_FOCUS_COUNT = 3
_RECEPTIVE_RADIUS_PX = 30


def pupil(network: TensorNet, config: TrainingConfig) -> TrainingTask:
    """Build the training task on RGB-D patches, with the paper's two losses."""
    bench = config.bench or _DEFAULT_BENCH
    if not 0 < compute_blur_px(bench) <= _RECEPTIVE_RADIUS_PX:
        raise BenchError(
            f"tensor-holography needs a depth_range_mm whose blur is over 0 and at most "
            f"{_RECEPTIVE_RADIUS_PX} pixels, its receptive field's radius. This bench's is "
            f"{compute_blur_px(bench):.0f}."
        )
    bench = replace(bench, wavelengths_nm=(bench.wavelengths_nm * 3)[:3])
    patch_bench = replace(bench, width=_PATCH_PX, height=_PATCH_PX, roi_width=0, roi_height=0)
    volume = Volume(replace(patch_bench, distance_mm=0), config.device.torch)
    compositor = LayerCompositor(volume)
    transfers = torch.stack(
        [volume.make_transfer(k / (PLANE_COUNT - 1) - 0.5) for k in range(PLANE_COUNT)]
    )

    def compute_loss(rng: np.random.Generator, _: float) -> tuple[Tensor, Tensor]:
        amplitude, nearness = config.sample_scene(rng, *volume.shape)
        label = compositor(amplitude.to(torch.complex64), to_plane_indices(nearness))
        with config.device.autocast():
            prediction = network(torch.cat([amplitude, nearness])[None])[0]
        field = prediction[:3] * make_phasor(prediction[3:])
        focus_indices = torch.tensor(
            rng.choice(PLANE_COUNT, _FOCUS_COUNT, replace=False), device=label.device
        )
        simulated, target = (
            compute_magnitude(
                *split_complex(volume.crop_to_roi(ifft2(fft2(x) * transfers[focus_indices])))
            )
            for x in (field, label)
        )
        defocus = volume.crop_to_roi(nearness) - focus_indices.view(-1, 1, 1, 1) / (PLANE_COUNT - 1)
        loss = losses.compute_data_fidelity_loss(
            volume.crop_to_roi(field), volume.crop_to_roi(label)
        )
        return loss + losses.compute_focal_stack_loss(
            simulated, target, defocus
        ), losses.compute_psnr(simulated, target)

    card = ModelCard(
        ("amplitude", "nearness"),
        ("amplitude", "phase"),
        bench,
        plane="picture",
        portable=True,
        blur_px=0.38,
    )
    return TrainingTask(network, compute_loss, 2e-3, card)
