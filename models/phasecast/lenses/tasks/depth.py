"""Monocular depth estimation from a depth-dependent blur."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from phasecast.errors import LensError
from phasecast.io.contact_sheet import quantise_to_uint8
from phasecast.lenses.camera import Camera
from phasecast.lenses.psf import make_aperture
from phasecast.lenses.surfaces import (
    CodedAperture,
    ScaledSurface,
    Surface,
    compute_defocus_sag_um,
    compute_lens_height_um,
    compute_pupil_grid,
    make_plain_lens,
)
from phasecast.lenses.tasks.base import UNET_WIDTHS, SceneBatch, Task
from phasecast.lenses.training_images import Images, sample_linear_crop, sample_regions
from phasecast.lenses.wiener import ScenePrior
from phasecast.networks.unet import UNet
from phasecast.training import losses

_FILTER_DEPTH_COUNT = 6  # the depths that have whitening filters
_REGION_COUNT = 3  # per scene
_REGION_PX = 96


class DepthEstimator(nn.Module):
    """Predicts nearness from the capture and each candidate depth's residual at each pixel."""

    def __init__(self) -> None:
        super().__init__()
        self.body = UNet(3 + _FILTER_DEPTH_COUNT + 1, 1, UNET_WIDTHS)

    def forward(self, planes: Tensor) -> Tensor:
        residuals = planes[:, 3:].square().unflatten(1, (_FILTER_DEPTH_COUNT, 3)).mean(2)
        mean = residuals.mean(1, keepdim=True)
        features = [2 * planes[:, :3] - 1, (residuals - mean) / (mean + 1), mean.log1p()]
        return 0.5 + self.body(torch.cat(features, 1)) / 4


class DepthTask(Task):
    """Estimate a depth map from one capture."""

    name = "depth"
    metric = "rmse_dioptres"
    higher_is_better = False
    default_camera: ClassVar = {
        "aperture_mm": 3.0,
        "nearest_m": 0.7,
        "farthest_m": 3.0,
        "depths": 12,
        "psf_px": 31,
        "feature_um": 40.0,
        "max_height_um": 1.0,
    }
    default_surface = "free-form"
    steps = 1000
    shaping_steps = 0
    has_image_output = False

    def __init__(self, camera: Camera) -> None:
        super().__init__(camera)
        if camera.depths < _FILTER_DEPTH_COUNT or camera.nearest_m == camera.farthest_m:
            raise LensError(
                f"depth needs {_FILTER_DEPTH_COUNT} depths or more, and nearest_m below "
                f"farthest_m; not {camera.depths} from {camera.nearest_m:g} to "
                f"{camera.farthest_m:g} m."
            )

    def make_initial_heights(self) -> list[Tensor]:
        """Return astigmatic surfaces of increasing strength."""
        camera = self.camera
        y, x = compute_pupil_grid(camera)
        saddles = (
            scale * compute_defocus_sag_um(camera) * (x * x - y * y)
            for scale in np.linspace(0.1, 1, 10)
        )
        return [compute_lens_height_um(camera) + saddle for saddle in saddles]

    def make_baselines(self) -> dict[str, list[Surface]]:
        return {
            "plain": [make_plain_lens(self.camera)],
            "astigmatic": [
                ScaledSurface(height_um, make_aperture(self.camera))
                for height_um in self.make_initial_heights()
            ],
            "coded-aperture": [CodedAperture(self.camera).requires_grad_(False) for _ in range(40)],
        }

    def compute_merit(self, prior: ScenePrior, transfer: Tensor, nearness: Tensor) -> Tensor:
        return prior.estimate_depth_error(transfer, nearness).log()

    def compute_filters(self, prior: ScenePrior, transfer: Tensor) -> Tensor:
        depth_indices = torch.linspace(0, len(transfer) - 1, _FILTER_DEPTH_COUNT).round().long()
        return prior.compute_whitening_filters(transfer[depth_indices])

    @property
    def input_channel_count(self) -> int:
        return 3 + 3 * _FILTER_DEPTH_COUNT

    def build_network(self) -> nn.Module:
        return DepthEstimator()

    def sample_scenes(
        self, rng: np.random.Generator, images: Images, count: int, side: int, depth_count: int
    ) -> SceneBatch:
        """Sample scenes of several regions, each with its own texture and depth."""
        intensities = []
        depth_maps = []
        for _ in range(count):
            regions = sample_regions(rng, side, _REGION_COUNT, _REGION_PX)
            textures = np.stack(
                [sample_linear_crop(rng, images, side) for _ in range(_REGION_COUNT)]
            )
            intensities.append(np.take_along_axis(textures, regions[None, None], 0)[0])
            depth_maps.append(rng.integers(depth_count, size=_REGION_COUNT)[regions])
        intensity = torch.from_numpy(np.stack(intensities))
        depth_indices = torch.from_numpy(np.stack(depth_maps))
        return SceneBatch(intensity, depth_indices, depth_indices[:, None] / (depth_count - 1))

    def convert_prediction(self, prediction: Tensor) -> np.ndarray:
        """Convert the predicted nearness to depth in metres, (rows, columns)."""
        far, near = self.camera.range_dioptres
        return 1 / (far + (near - far) * prediction[0].clamp(0, 1).numpy())

    def render_preview(self, prediction: Tensor) -> np.ndarray:
        """Return nearness as grey levels. Bright is near, as in a hologram's depth map."""
        return quantise_to_uint8(prediction[0].numpy())

    def compute_metrics(self, prediction: Tensor, scenes: SceneBatch) -> dict[str, Any]:
        far, near = self.camera.range_dioptres
        return {
            self.metric: (near - far)
            * float(losses.compute_rmse(prediction.clamp(0, 1), scenes.target))
        }
