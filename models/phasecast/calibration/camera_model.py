"""The trainable camera model: each sensor pixel's position in the image, and its response."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.fft import irfft2, rfft2
from torch.nn import functional

from phasecast.optics.aberration import make_frequency_axes

_MAP_POINTS = 33


class CameraModel(nn.Module):
    """A camera, initialised from a `homography` from sensor pixels to image pixels, as (x, y).

    An initial position is where the homography maps a pixel, in radii from the image's centre.
    `stretch` comes from `BenchParameters.compute_stretch`. The camera follows it, so that the fit
    need not adjust both together.
    """

    initial_homography: Tensor

    def __init__(self, homography: np.ndarray, image_shape: tuple[int, int]) -> None:
        super().__init__()
        rows, columns = image_shape
        radius = max(image_shape) / 2
        self._image_shape = image_shape
        self._radius = radius
        to_normalised = np.array(
            [[1, 0, (1 - columns) / 2], [0, 1, (1 - rows) / 2], [0, 0, radius]]
        )
        self.register_buffer(
            "initial_homography", torch.from_numpy(to_normalised @ homography), persistent=False
        )
        self.warp = nn.Parameter(torch.zeros(3, 3))  # Its last value is the barrel distortion.
        self.log_blur = nn.Parameter(torch.zeros(()))
        self.offset = nn.Parameter(torch.zeros(()))
        self.log_gamma = nn.Parameter(torch.zeros(()))

    def project_pixels(self, pixels: Tensor) -> Tensor:
        """Map sensor `pixels`, (count, 2), to their initial positions."""
        return _apply_homography(pixels, self.initial_homography)

    def is_inside_image(self, positions: Tensor) -> Tensor:
        """Return whether each of the initial `positions`, (count, 2), is inside the image."""
        image_size = positions.new_tensor(self._image_shape[::-1])
        return (2 * self._radius * positions.abs() < image_size).all(1)

    def warp_positions(self, positions: Tensor, stretch: Tensor) -> Tensor:
        """Map initial `positions` to fitted ones, in image pixels from the image's centre."""
        warp = self.warp * (0.04 * self._radius**-0.25)
        points = positions + positions @ warp[:2, :2] + warp[2, :2]
        points = points / (
            1 + positions @ warp[:2, 2:] + warp[2, 2] * positions.square().sum(1, True)
        )
        return points @ stretch * self._radius

    def compute_pixel_map(self, stretch: Tensor) -> Tensor:
        """Return the sensor x and y, (2, 33, 33), of a grid from corner to corner of the image."""
        y, x = (torch.linspace(-side / 2, side / 2, _MAP_POINTS) for side in self._image_shape)
        target = torch.cartesian_prod(y, x).flip(1).to(stretch)
        positions = target / self._radius
        for _ in range(12):
            positions = (
                positions + (target - self.warp_positions(positions, stretch)) / self._radius
            )
        return _apply_homography(positions, self.initial_homography.inverse()).T.unflatten(
            1, (_MAP_POINTS, -1)
        )

    @property
    def dark_level(self) -> Tensor:
        """The dark level above the minimum count, in units of the mean count."""
        return 0.05 * self.offset

    @property
    def gamma(self) -> Tensor:
        """The exponent that maps intensity to counts."""
        return (0.5 * self.log_gamma).exp()

    def forward(self, intensity: Tensor, zoom: int, positions: Tensor, stretch: Tensor) -> Tensor:
        """Return the counts above the dark level at the initial `positions`.

        `intensity` is (1, rows, columns), with `zoom` samples per image pixel along each axis.
        """
        if zoom > 1:  # Coarse frames, simulated with fewer samples, are too smooth to need blur.
            fy, fx = make_frequency_axes(
                (intensity.shape[-2], intensity.shape[-1]), intensity.device
            )
            blur_px = 0.3 * (2 * self.log_blur).exp()
            blur_y, blur_x = (
                (-2 * (math.pi * zoom * blur_px * f) ** 2).exp()
                for f in (fy[:, None], fx[: len(fx) // 2 + 1])
            )
            intensity = irfft2(rfft2(intensity) * (blur_y * blur_x), intensity.shape[-2:])
        grid = (
            2
            * zoom
            * self.warp_positions(positions, stretch)
            / intensity.new_tensor(intensity.shape[:0:-1])
        )
        samples = functional.grid_sample(
            intensity[None], grid[None, None], "bicubic", align_corners=False
        )
        return (samples.flatten().relu() + 1e-5) ** self.gamma


def _apply_homography(points: Tensor, homography: Tensor) -> Tensor:
    points = functional.pad(points.double(), (0, 1), value=1) @ homography.T
    return (points[:, :2] / points[:, 2:]).float()
