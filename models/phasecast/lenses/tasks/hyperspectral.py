"""Hyperspectral imaging: a spectrum per pixel, from an RGB sensor behind a dispersive DOE."""

from typing import ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from phasecast.lenses.camera import Camera
from phasecast.lenses.sensor import compute_spectral_response
from phasecast.lenses.surfaces import compute_lens_height_um, compute_pupil_grid
from phasecast.lenses.tasks.base import UNET_WIDTHS, Task
from phasecast.lenses.training_images import Images, sample_linear_crop, sample_regions
from phasecast.networks.unet import UNet

_MATERIAL_COUNT = 4
_REGION_PX = 64
_SMOOTH_NM = 22
_PRODUCT_COUNT = 12
_SHIFT_FRACTION = 0.35  # the centre wavelength's displacement, relative to the PSF patch


class SpectralReconstructor(nn.Module):
    """Predicts spectra from the relative displacement of detail between colour channels.

    That is a product of two detail signals, which a U-Net learns slowly, so products are inputs.
    """

    colours: Tensor

    def __init__(self, colours: Tensor) -> None:
        super().__init__()
        self.register_buffer("colours", colours[..., None, None])
        self.details = nn.Conv2d(3, 2 * _PRODUCT_COUNT, 7, padding=3, bias=False)
        self.body = UNet(3 + _PRODUCT_COUNT, colours.shape[1], UNET_WIDTHS)

    def forward(self, planes: Tensor) -> Tensor:
        with torch.autocast(planes.device.type, enabled=False):
            log_rgb = functional.conv2d(planes[:, 3:], self.colours).clamp_min(0.02).log()
            detail = log_rgb - functional.avg_pool2d(log_rgb, 5, 1, 2, count_include_pad=False)
        first, second = self.details(30 * detail).chunk(2, 1)
        products = first * second / (1 + first.square() + second.square())
        residual = self.body(torch.cat([log_rgb + 1.5, 4 * products], 1))
        return planes[:, 3:] + log_rgb.exp().mean(1, keepdim=True) * residual


class HyperspectralTask(Task):
    """Recover one channel per wavelength from an RGB capture."""

    name = "hyperspectral"
    default_camera: ClassVar = {
        "aperture_mm": 2.5,
        "focal_length_mm": 25.0,
        "nearest_m": 1e6,
        "wavelengths_nm": list(range(430, 671, 30)),
        "psf_px": 63,
        "pixel_um": 7.0,
        "read_noise_e": 20,
        "full_well_e": 20_000,
        "feature_um": 16.0,
        "max_height_um": 1.0,
    }
    default_surface = "free-form"
    steps = 1500
    has_image_output = False

    def __init__(self, camera: Camera) -> None:
        super().__init__(camera)
        self.target_projection = torch.eye(len(camera.wavelengths_nm))
        wavelengths_nm = np.array(camera.wavelengths_nm)
        smoothing = np.exp(
            -(((wavelengths_nm[:, None] - np.arange(250, 1201, 5)) / _SMOOTH_NM) ** 2)
        )
        self._smoothing = smoothing / np.linalg.norm(smoothing, axis=1, keepdims=True)

    def make_initial_heights(self) -> list[Tensor]:
        """Return a blazed grating, which displaces each wavelength by a different distance."""
        camera = self.camera
        _, x = compute_pupil_grid(camera)
        angle = (
            _SHIFT_FRACTION * camera.psf_px * camera.pixel_um / (1e3 * camera.sensor_distance_mm)
        )
        prism_um = (
            angle
            * 500
            * camera.aperture_mm
            * x
            / (camera.compute_refractive_index(camera.centre_wavelength_nm) - 1)
        )
        return [compute_lens_height_um(camera) + prism_um]

    def build_network(self) -> nn.Module:
        return SpectralReconstructor(compute_spectral_response(self.camera))

    def render_preview(self, prediction: Tensor) -> np.ndarray:
        """Show three narrow bands as red, green and blue."""
        wavelengths_nm = np.array(self.camera.wavelengths_nm)
        band_indices = abs(wavelengths_nm - np.array([[650], [550], [440]])).argmin(1).tolist()
        return super().render_preview(prediction[band_indices])

    def sample_intensity(self, rng: np.random.Generator, images: Images, side: int) -> np.ndarray:
        """Sample regions of materials with random smooth spectra, shaded by an image."""
        spectra = self._smoothing @ rng.standard_normal((self._smoothing.shape[1], _MATERIAL_COUNT))
        spectra = (1 / (1 + np.exp(0.5 - 1.5 * spectra))).astype(np.float32)
        shading = sample_linear_crop(rng, images, side).mean(0) ** 0.5
        return spectra[:, sample_regions(rng, side, _MATERIAL_COUNT, _REGION_PX)] * shading
