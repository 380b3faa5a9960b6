"""The base class of lens design tasks. By default a task restores an RGB image."""

from typing import Any, ClassVar, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from phasecast.io.contact_sheet import quantise_to_uint8
from phasecast.lenses.camera import Camera
from phasecast.lenses.sensor import compute_spectral_response
from phasecast.lenses.surfaces import Surface, compute_lens_height_um, make_plain_lens
from phasecast.lenses.training_images import Images, sample_linear_crop
from phasecast.lenses.wiener import ScenePrior
from phasecast.networks.unet import UNet
from phasecast.scenes import srgb
from phasecast.training import losses

UNET_WIDTHS = (32, 40, 48)  # the channels at each level of a decoder's U-Net


class SceneBatch(NamedTuple):
    """A batch of scenes with their targets."""

    intensity: Tensor  # (count, wavelengths, side, side)
    depth_indices: Tensor  # one depth index per scene, or per pixel
    target: Tensor  # (count, outputs, side, side)


class RestorationNet(nn.Module):
    """Predicts a residual for the filters' outputs, which follow the capture's three channels."""

    def __init__(self, output_count: int) -> None:
        super().__init__()
        self.body = UNet(3 + output_count, output_count, UNET_WIDTHS)

    def forward(self, planes: Tensor) -> Tensor:
        return planes[:, 3:] + self.body(4 * planes - 1) / 4


class Task:
    """A design objective: its scenes, decoder network, loss, metrics and baselines."""

    name: ClassVar[str]
    metric: ClassVar[str] = "psnr_db"
    higher_is_better: ClassVar[bool] = True
    default_camera: ClassVar[dict[str, Any]]
    default_surface: ClassVar[str]
    steps: ClassVar[int]  # per network
    shaping_steps: ClassVar[int] = 0  # for the DOE alone, on `compute_merit`, before the network
    has_image_output: ClassVar[bool] = True  # False if a PNG cannot hold the result
    learning_rate: ClassVar[float] = 2e-3

    def __init__(self, camera: Camera) -> None:
        self.camera = camera
        self.target_projection = compute_spectral_response(camera)  # (outputs, wavelengths)

    def make_initial_heights(self) -> list[Tensor]:
        """Return candidate heights in µm. The learned DOE starts from the best by merit."""
        return [compute_lens_height_um(self.camera)]

    def make_baselines(self) -> dict[str, list[Surface]]:
        """Return the candidates of each classical design, of which the best by merit is used."""
        return {"plain": [make_plain_lens(self.camera)]}

    def compute_merit(self, prior: ScenePrior, transfer: Tensor, nearness: Tensor) -> Tensor:
        """Return a fast closed-form proxy for the loss. Lower is better."""
        return (
            prior.compute_wiener_errors(transfer, self.target_projection.to(nearness)).mean().log()
        )

    def compute_filters(self, prior: ScenePrior, transfer: Tensor) -> Tensor:
        """Return the decoder's linear filters for `transfer`, in the frequency domain."""
        return prior.compute_wiener_filter(transfer, self.target_projection.to(transfer.device))

    @property
    def input_channel_count(self) -> int:
        """The network's input channels: the capture's three, and one per filter."""
        return 3 + len(self.target_projection)

    def build_network(self) -> nn.Module:
        """Build an untrained decoder network."""
        return RestorationNet(len(self.target_projection))

    def sample_nearness(self, rng: np.random.Generator) -> np.ndarray:
        """Return the nearness of the depths for one training step of the DOE."""
        return self.camera.plane_nearness

    def sample_intensity(self, rng: np.random.Generator, images: Images, side: int) -> np.ndarray:
        """Sample one scene's linear intensity, (wavelengths, side, side)."""
        return sample_linear_crop(rng, images, side)

    def sample_scenes(
        self, rng: np.random.Generator, images: Images, count: int, side: int, depth_count: int
    ) -> SceneBatch:
        """Sample `count` scenes, each at one of `depth_count` depths."""
        samples = [self.sample_intensity(rng, images, side) for _ in range(count)]
        intensity = torch.from_numpy(np.stack(samples))
        depth_indices = torch.from_numpy(rng.integers(depth_count, size=count))
        target = torch.einsum("ow,nwyx->noyx", self.target_projection, intensity)
        return SceneBatch(intensity, depth_indices, target)

    def compute_loss(self, prediction: Tensor, target: Tensor) -> Tensor:
        """Return the training loss."""
        return losses.compute_mse(prediction, target).log()

    def convert_prediction(self, prediction: Tensor) -> np.ndarray:
        """Convert one `prediction`, (outputs, rows, columns), to the user's channels-last array."""
        return prediction.clamp_min(0).permute(1, 2, 0).numpy()

    def render_preview(self, prediction: Tensor) -> np.ndarray:
        """Convert one `prediction` to uint8 pixels for a PNG."""
        return quantise_to_uint8(srgb.from_linear(prediction).permute(1, 2, 0).numpy())

    def compute_metrics(self, prediction: Tensor, scenes: SceneBatch) -> dict[str, Any]:
        """Return the metrics over a batch of test scenes. One of the keys is `metric`."""
        return {self.metric: float(losses.compute_psnr(prediction.clamp(0, 1), scenes.target))}
