"""The amplitude of each point of a cloud, on a scale that is the same for every frame."""

import cv2
import numpy as np
import torch
from torch import Tensor

from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.scenes.geometry import Cloud
from phasecast.scenes.target import compute_target_amplitude

_WINDOW_PX = 3


def compute_point_amplitudes(
    cloud: Cloud, positions: np.ndarray, bench: Bench, device: torch.device
) -> Tensor:
    """Return (colours, points): each point's colour times the area that it represents.

    `positions` is `cloud.compute_grid_positions(bench)`. An isolated white point peaks at the
    white level. Dense points divide their pixels' area, so a white surface is white however densely
    it was sampled.
    """
    rows, columns = np.rint(positions[:, :2]).astype(int).T
    pixels = np.ravel_multi_index((rows, columns), bench.roi_shape, mode="clip")
    counts = np.bincount(pixels, minlength=bench.roi_height * bench.roi_width)
    density = cv2.blur(counts.reshape(bench.roi_shape).astype(np.float32), (_WINDOW_PX,) * 2)
    areas_px = np.minimum(1 / density.ravel()[pixels], cloud.max_area_px)
    colours = compute_target_amplitude(cloud.colours, bench.colour_count, device)[..., 0]
    return colours * torch.from_numpy(areas_px * WHITE_LEVEL**0.5).to(device)
