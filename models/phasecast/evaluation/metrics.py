"""Quality metrics of a hologram, computed on its simulated camera image."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from phasecast.errors import BenchError
from phasecast.evaluation.panel_fields import iterate_panel_fields
from phasecast.evaluation.simulation import simulate_all_in_focus
from phasecast.hologram import Hologram
from phasecast.methods.spots import SpotBasis, compute_spot_envelope, compute_uniformity
from phasecast.scenes.rgbd_image import RgbdImage
from phasecast.scenes.spots import Spots
from phasecast.scenes.target import TargetBuilder


class ImageQuality(NamedTuple):
    """The simulated quality of an image hologram."""

    psnr_db: float  # of the amplitude, at the least-squares gain for each colour
    white_level: float  # white's intensity over the illumination's, in the dimmest colour
    intensity: np.ndarray  # the scored image, with each pixel focused at its own depth


@torch.inference_mode()
def measure_image_quality(hologram: Hologram, scene: RgbdImage) -> ImageQuality:
    """Score `hologram` against `scene`, which must be fitted to the region of interest."""
    intensity = simulate_all_in_focus(hologram, scene.depth.nearness if scene.depth else None)
    build_target = TargetBuilder(hologram.bench.colour_count, torch.device("cpu"))
    target = build_target(torch.tensor(scene.pixels.copy())).amplitude.double()
    simulated = torch.from_numpy(intensity).double() ** 0.5
    correlation = (simulated * target).sum((1, 2), keepdim=True)
    power = (simulated * simulated).sum((1, 2), keepdim=True)
    # A black colour has no least-squares gain, so its gain is 1.
    gain = torch.where(correlation > 0, correlation / power, 1)
    mean_square_error = (simulated * gain - target).square().mean().clamp_min(1e-12)
    return ImageQuality(-10 * float(mean_square_error.log10()), float(gain.max()) ** -2, intensity)


class SpotQuality(NamedTuple):
    """The simulated quality of a spot hologram."""

    uniformity: float  # 1 - (max - min) / (max + min), of each spot's power over its weight
    efficiency: float  # fraction of the beam in the spots, before the pixel envelope's loss
    powers: np.ndarray  # each spot's fraction of the beam, after that loss


@torch.inference_mode()
def measure_spots(hologram: Hologram, spots: Spots) -> SpotQuality:
    """Compute the uniformity, efficiency and powers of `spots` on a Fourier bench."""
    bench = hologram.bench
    if not bench.is_fourier:
        raise BenchError("Spots need a Fourier bench. Give the bench a focal_length_mm.")
    device = torch.device("cpu")
    ((_, fields),) = iterate_panel_fields(replace(hologram, drive=False), device)
    basis = SpotBasis.from_spots(spots, bench, device)
    amplitudes = torch.stack([basis.project_field(field) for field in fields[:, 0]], 1)
    powers = (amplitudes.abs().double() ** 2).mean(1) * compute_spot_envelope(spots, bench) ** 2
    # Power that overlapping spots have in common must be counted once.
    coefficients = torch.linalg.solve(
        basis.compute_gram_matrix() + 1e-4 * torch.eye(len(amplitudes)), amplitudes
    )
    power_uniformity = compute_uniformity(powers / torch.tensor(spots.weights))
    efficiency = float((amplitudes.conj() * coefficients).real.sum(0).mean())
    return SpotQuality(power_uniformity, efficiency, powers.numpy())
