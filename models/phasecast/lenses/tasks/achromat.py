"""Achromatic imaging: a single flat lens that must focus the whole visible range."""

from typing import ClassVar

import numpy as np
from torch import Tensor

from phasecast.lenses.camera import Camera
from phasecast.lenses.psf import make_aperture
from phasecast.lenses.surfaces import Surface, compute_lens_height_um, make_plain_lens
from phasecast.lenses.tasks.base import Task
from phasecast.lenses.training_images import Images, sample_linear_crop


class AchromatTask(Task):
    """Restore an RGB image through a DOE that is the camera's only lens."""

    name = "achromat"
    default_camera: ClassVar = {
        "lens": "none",
        "focal_length_mm": 25.0,
        "aperture_mm": 1.0,
        "nearest_m": 1e6,
        "wavelengths_nm": list(range(430, 671, 12)),
        "pixel_um": 8.0,
        "psf_px": 63,
        "feature_um": 5.0,
        "max_height_um": 4.0,
        "levels": 64,
        "read_noise_e": 30,
    }
    default_surface = "radial"
    steps = 1000
    shaping_steps = 150

    def __init__(self, camera: Camera) -> None:
        super().__init__(camera)
        # Each wavelength mixes the image's channels in proportion to the sensor's response to it.
        self._spectra = (self.target_projection / self.target_projection.sum(0)).numpy()

    def make_initial_heights(self) -> list[Tensor]:
        """Return focusing lenses of slightly different powers."""
        return [
            scale * compute_lens_height_um(self.camera) for scale in np.linspace(0.88, 1.12, 13)
        ]

    def make_baselines(self) -> dict[str, list[Surface]]:
        """Return a thick singlet, and Fresnel lenses that are each ideal at one wavelength."""
        camera = self.camera
        fresnel_lenses = []
        for nm in camera.wavelengths_nm:
            height_um = (
                compute_lens_height_um(camera)
                * (camera.compute_refractive_index(camera.centre_wavelength_nm) - 1)
                / (camera.compute_refractive_index(nm) - 1)
            )
            fresnel_lenses.append(
                Surface(height_um % camera.compute_wave_height_um(nm), make_aperture(camera))
            )
        return {"plain": [make_plain_lens(camera)], "fresnel": fresnel_lenses}

    def sample_intensity(self, rng: np.random.Generator, images: Images, side: int) -> np.ndarray:
        """Sample an RGB crop, and spread it over the camera's wavelengths."""
        return np.tensordot(self._spectra, sample_linear_crop(rng, images, side), (0, 0))
