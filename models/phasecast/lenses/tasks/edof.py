"""Extended depth of field: a sharp image at any scene depth."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor

from phasecast.lenses.psf import make_aperture
from phasecast.lenses.surfaces import (
    Surface,
    compute_defocus_sag_um,
    compute_lens_height_um,
    compute_pupil_grid,
    make_plain_lens,
)
from phasecast.lenses.tasks.base import SceneBatch, Task
from phasecast.lenses.wiener import ScenePrior

_DEPTHS_PER_STEP = 12


class EdofTask(Task):
    """Restore an RGB image, and score it at the worst depth."""

    name = "edof"
    metric = "worst_depth_psnr_db"
    default_camera: ClassVar = {"depths": 21, "max_height_um": 1.0, "read_noise_e": 40}
    default_surface = "radial"
    steps = 1000
    shaping_steps = 600

    def make_initial_heights(self) -> list[Tensor]:
        """Return lenses whose focus sweeps the depth range from centre to rim, either way."""
        y, x = compute_pupil_grid(self.camera)
        radial = y * y + x * x
        sag_um = compute_defocus_sag_um(self.camera)
        sweeps = (
            scale * sag_um * (radial**2 - radial) for scale in (-1.3, -1.1, -0.9, 0.9, 1.1, 1.3)
        )
        return [compute_lens_height_um(self.camera) + sweep for sweep in sweeps]

    def make_baselines(self) -> dict[str, list[Surface]]:
        camera = self.camera
        y, x = compute_pupil_grid(camera)
        # A cubic phase plate's PSF is off centre, so a tilt brings its peak back.
        cubics = (
            strength * compute_defocus_sag_um(camera) * (y**3 + x**3 - tilt * (y + x))
            for strength in np.geomspace(0.25, 3, 10)
            for tilt in (0, 0.1, 0.2, 0.4)
        )
        return {
            "plain": [make_plain_lens(camera)],
            "cubic": [
                Surface(compute_lens_height_um(camera) + cubic, make_aperture(camera))
                for cubic in cubics
            ],
            "stopped-down": [
                make_plain_lens(camera, radius) for radius in np.linspace(0.15, 0.7, 12)
            ],
        }

    def compute_merit(self, prior: ScenePrior, transfer: Tensor, nearness: Tensor) -> Tensor:
        return _compute_soft_max_log(
            prior.compute_wiener_errors(transfer, self.target_projection.to(nearness))
        )

    def sample_nearness(self, rng: np.random.Generator) -> np.ndarray:
        """Sample between the camera's depth planes too, or the DOE would focus only on those."""
        stratified = (np.arange(_DEPTHS_PER_STEP) + rng.random(_DEPTHS_PER_STEP)) / _DEPTHS_PER_STEP
        return (1.1 * stratified - 0.05).clip(0, 1)

    def compute_metrics(self, prediction: Tensor, scenes: SceneBatch) -> dict[str, Any]:
        errors = (prediction.clamp(0, 1) - scenes.target).square().mean((1, 2, 3))
        by_depth = (
            -10 * (scenes.depth_indices.bincount(errors) / scenes.depth_indices.bincount()).log10()
        )
        return {
            self.metric: float(by_depth.min()),
            "mean_psnr_db": float(by_depth.mean()),
            "psnr_db_by_depth": by_depth.tolist(),
        }


def _compute_soft_max_log(errors: Tensor) -> Tensor:
    return torch.logsumexp(10 * errors.log(), 0) / 10
