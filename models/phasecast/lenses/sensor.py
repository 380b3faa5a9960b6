"""The sensor model. Images are periodic, and a value of 1 is a pixel's full well."""

import numpy as np
import torch
from torch import Tensor
from torch.fft import irfft2, rfft2

from phasecast.lenses.camera import Camera

_PEAKS_NM = (610, 540, 460)
_WIDTH_NM = 35


def compute_spectral_response(camera: Camera) -> Tensor:
    """Return the spectral response, (3, wavelengths).

    Three wavelengths map directly to red, green and blue; more pass through Gaussian filters.
    """
    if len(camera.wavelengths_nm) == 3:
        return torch.eye(3)
    offsets = (torch.tensor(camera.wavelengths_nm) - torch.tensor(_PEAKS_NM)[:, None]) / _WIDTH_NM
    return (-(offsets**2) / 2).softmax(1)


def apply_blur(
    intensity: Tensor, depth_indices: Tensor, transfer: Tensor, spectral_response: Tensor
) -> Tensor:
    """Blur `intensity`, (scenes, wavelengths, side, side), into RGB, (scenes, 3, side, side).

    `depth_indices` has one index per scene or per pixel. Where the blurs of several depths overlap
    they are averaged, so that no seam is brighter or darker.
    """
    if depth_indices.ndim == 1:
        return _apply_colour_filters(
            irfft2(rfft2(intensity) * transfer[depth_indices]), spectral_response
        )
    scenes = []
    for scene, scene_indices in zip(intensity, depth_indices, strict=True):
        present_indices = scene_indices.unique()
        masks = (scene_indices == present_indices[:, None, None, None]).float()
        transfers = transfer[present_indices]
        total, coverage = (irfft2((rfft2(x) * transfers).sum(0)) for x in (masks * scene, masks))
        dc_gain = transfers[0, :, :1, :1].real
        scenes.append(total * dc_gain / coverage.maximum(0.05 * dc_gain))
    return _apply_colour_filters(torch.stack(scenes), spectral_response)


def _apply_colour_filters(intensity: Tensor, spectral_response: Tensor) -> Tensor:
    return torch.einsum("cw,nwyx->ncyx", spectral_response, intensity)


def compute_noise_variance(camera: Camera, intensity: Tensor | float) -> Tensor | float:
    """Return the variance of shot and read noise, in units of the full well squared."""
    return (intensity * camera.full_well_e + camera.read_noise_e**2) / camera.full_well_e**2


def simulate_readout(intensity: Tensor, camera: Camera, rng: np.random.Generator) -> Tensor:
    """Add noise, clip and quantise. The gradient passes through quantisation, but not clipping."""
    noise = torch.from_numpy(rng.standard_normal(intensity.shape, np.float32)).to(intensity.device)
    noisy = (
        intensity + noise * compute_noise_variance(camera, intensity.clamp_min(1e-6)) ** 0.5
    ).clamp(0, 1)
    max_count = 2**camera.bits - 1
    return (noisy.detach() * max_count).round() / max_count + (noisy - noisy.detach())
