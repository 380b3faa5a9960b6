"""High dynamic range: faint copies of a saturated highlight encode its brightness."""

from typing import Any, ClassVar

import cv2
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from phasecast.io.contact_sheet import quantise_to_uint8
from phasecast.lenses.psf import make_aperture
from phasecast.lenses.surfaces import (
    ScaledSurface,
    Surface,
    compute_lens_height_um,
    compute_pupil_grid,
    make_plain_lens,
)
from phasecast.lenses.tasks.base import UNET_WIDTHS, SceneBatch, Task
from phasecast.lenses.training_images import Images, sample_linear_crop
from phasecast.networks.unet import UNet

_MAX_STOPS = 6  # above the white level
_RIM_PX = 2  # around a highlight
_TARGET_MSE = 5e-4  # away from highlights


class HdrReconstructor(nn.Module):
    """Predicts the image up to the white level, and the stops by which each pixel exceeds it."""

    def __init__(self) -> None:
        super().__init__()
        self.body = UNet(7, 4, UNET_WIDTHS)

    def forward(self, planes: Tensor) -> Tensor:
        clipped = (planes[:, :3].amin(1, keepdim=True) > 0.95).float()
        output = self.body(torch.cat([4 * planes - 1, 2 * clipped], 1))
        image = planes[:, 3:] + output[:, :3] / 4
        return image * torch.exp2(clipped * (2 + output[:, 3:]).clamp(-1, 10))


class HdrTask(Task):
    """Recover highlights that saturate the sensor."""

    name = "hdr"
    metric = "highlight_rmse_stops"
    higher_is_better = False
    default_camera: ClassVar = {
        "nearest_m": 1e6,
        "psf_px": 41,
        "pixel_um": 10.0,
        "read_noise_e": 20,
        "full_well_e": 20_000,
        "feature_um": 36.0,
        "max_height_um": 1.0,
    }
    default_surface = "free-form"
    steps = 1500
    has_image_output = False

    def make_initial_heights(self) -> list[Tensor]:
        """Return a shallow sinusoidal grating, which puts a copy on each side."""
        camera = self.camera
        _, x = compute_pupil_grid(camera)
        cycles = (
            12
            * camera.pixel_um
            * camera.aperture_mm
            * 500
            / (camera.centre_wavelength_nm * camera.sensor_distance_mm)
        )
        ripple_um = (
            0.045
            * camera.compute_wave_height_um(camera.centre_wavelength_nm)
            * (2 * np.pi * cycles * x).sin()
        )
        return [compute_lens_height_um(camera) + ripple_um + camera.max_height_um / 2]

    def make_baselines(self) -> dict[str, list[Surface]]:
        """Return a plain lens, and a star filter with randomly spaced grooves along both axes."""
        lines = (torch.rand(self.camera.sample_count) < 0.15).float()
        grooves_um = (
            0.1
            * self.camera.compute_wave_height_um(self.camera.centre_wavelength_nm)
            * (lines[:, None] + lines)
        )
        return {
            "plain": [make_plain_lens(self.camera)],
            "star-filter": [ScaledSurface(grooves_um, make_aperture(self.camera))],
        }

    def build_network(self) -> nn.Module:
        return HdrReconstructor()

    def sample_intensity(self, rng: np.random.Generator, images: Images, side: int) -> np.ndarray:
        """Sample a scene with small highlights, whose shape is independent of their brightness."""
        intensity = 0.8 * sample_linear_crop(rng, images, side)
        for _ in range(1 + rng.poisson(side**2 / 8000)):
            highlight = np.zeros((side, side), np.uint8)
            ellipse = (
                rng.uniform(0, side, 2).tolist(),
                rng.uniform(3, 9, 2).tolist(),
                rng.uniform(0, 180),
            )
            cv2.ellipse(highlight, ellipse, 1, -1)
            intensity[:, highlight > 0] = 2 ** rng.uniform(0.5, _MAX_STOPS)
        return intensity

    def compute_loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        stops_mse, rim_mse, background_mse = _compute_errors(prediction, target)
        return (
            (stops_mse + 0.003).log() + 0.1 * (rim_mse + 0.01).log() + background_mse / _TARGET_MSE
        )

    def render_preview(self, prediction: Tensor) -> np.ndarray:
        """Tone-map logarithmically, so that highlights are distinguishable."""
        log_intensity = (8 * prediction.clamp_min(0)).log1p().permute(1, 2, 0).numpy()
        return quantise_to_uint8(log_intensity / np.log(8 * 2**_MAX_STOPS))

    def compute_metrics(self, prediction: Tensor, scenes: SceneBatch) -> dict[str, Any]:
        stops_mse, rim_mse, background_mse = _compute_errors(prediction, scenes.target)
        return {
            self.metric: float(stops_mse.sqrt()),
            "rim_psnr_db": -10 * float(rim_mse.log10()),
            "elsewhere_psnr_db": -10 * float(background_mse.log10()),
        }


def _compute_errors(prediction: Tensor, target: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return three mean square errors: in highlights, on their rims, and elsewhere.

    The first is in stops, and the others in intensity up to the white level. Rims are separate
    because glare floods them with any lens.
    """
    is_highlight = target[:, :1] > 1
    is_near = functional.max_pool2d(is_highlight.float(), 2 * _RIM_PX + 1, 1, _RIM_PX) > 0
    stop_errors = (prediction.clamp_min(0.1) / target.clamp_min(1)).log2().square()
    # Above the white level the value is clamped, but the gradient still points back to it.
    excess = 0.1 * prediction.clamp_min(1).log()
    intensity_errors = (prediction.clamp(max=1) + excess - excess.detach() - target).square()

    def compute_masked_mean(errors: Tensor, mask: Tensor) -> Tensor:
        return (errors * mask).sum() / (3 * mask.sum()).clamp_min(1)

    return (
        compute_masked_mean(stop_errors, is_highlight),
        compute_masked_mean(intensity_errors, is_near & ~is_highlight),
        compute_masked_mean(intensity_errors, ~is_near),
    )
