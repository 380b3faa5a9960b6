"""The white level of a method whose light is diffuse, and its continuity in a video.

Both are decided on the host, from a thumbnail, so that a frame on the device has no branch.
"""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch.nn import functional

from phasecast.hologram import Hologram
from phasecast.optics.bench import Bench
from phasecast.optics.volume import compute_max_frequency
from phasecast.scenes.rgbd_image import RgbdImage
from phasecast.scenes.target import TargetBuilder

MAX_WHITE_LEVEL = 2.2
# A square's side, in units of the largest lateral shift of light, and the fraction of the light
# on that square of the panel that the same square of the image may take.
_MAX_EFFICIENCIES = (4.0, 0.55), (1.8, 0.9)
# In a video, white changes only if it is this factor from the frame's own level.
_WHITE_TOLERANCE = 1.3
_MAX_WHITE_RISE = 1.002  # in one frame
# A larger root mean square change of the thumbnail is a cut.
_MAX_THUMBNAIL_CHANGE = 0.08
_THUMBNAIL_SIDE = 48
_SAMPLES_PER_CELL = 4  # along each axis


class Exposure(NamedTuple):
    """What a frame is rendered with."""

    white_level: float
    thumbnail: np.ndarray  # (colours + 1, rows, columns): the amplitude, then the nearness
    is_continued: bool  # whether the frame is close enough to the previous one to start from it


class ExposureMeter:
    """Measures the frames of one bench."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        self._target_builder = TargetBuilder(bench.colour_count, torch.device("cpu"))
        cell_px = max(max(bench.roi_shape) / _THUMBNAIL_SIDE, 1)
        self._stride = max(int(cell_px / _SAMPLES_PER_CELL), 1)
        rows, columns = (math.ceil(side / cell_px) for side in bench.roi_shape)
        self._shape = rows, columns

    def measure_frame(self, rgbd: RgbdImage, previous: Hologram | None = None) -> Exposure:
        """Return the exposure of `rgbd`, which is fitted, after the hologram `previous`."""
        samples = np.s_[:: self._stride, :: self._stride]
        amplitude = self._target_builder(torch.from_numpy(rgbd.pixels[samples].copy())).amplitude
        nearness = torch.full_like(amplitude[:1], 0.5)
        if rgbd.depth:
            nearness[0] = torch.from_numpy(rgbd.depth.nearness[samples].copy())
        planes = functional.adaptive_avg_pool2d(torch.cat([amplitude**2, nearness]), self._shape)
        white_level = compute_white_level(planes[:-1], self._bench)
        thumbnail = torch.cat([planes[:-1].sqrt(), planes[-1:]]).numpy()
        if previous is None or previous.thumbnail is None:
            return Exposure(white_level, thumbnail, False)
        changes = np.sqrt(np.square(thumbnail - previous.thumbnail).mean((1, 2)))
        if max(*changes[:-1], changes[-1] / 2) > _MAX_THUMBNAIL_CHANGE:
            return Exposure(white_level, thumbnail, False)
        risen = min(previous.white_level * _MAX_WHITE_RISE, white_level / _WHITE_TOLERANCE)
        held = min(max(previous.white_level, risen), white_level * _WHITE_TOLERANCE)
        return Exposure(held, thumbnail, True)


def compute_white_level(intensity: torch.Tensor, bench: Bench) -> float:
    """Return the bench's `white_level`, or else the highest that the panel's light can supply.

    `intensity` is (colours, rows, columns), and covers the region of interest at any resolution.
    """
    if bench.white_level:
        return bench.white_level
    white_level = MAX_WHITE_LEVEL
    cell_counts = intensity.shape[-2:]
    for plane, colour in zip(intensity.cpu(), bench.split_by_colour(), strict=True):
        shift_px = max(colour.diffraction_spreads_px[0] * compute_max_frequency(colour), 1)
        for side_ratio, efficiency in _MAX_EFFICIENCIES:
            vertical, horizontal = (
                _compute_overlaps(side_ratio * shift_px, *sides)
                for sides in zip(cell_counts, bench.roi_shape, bench.shape, strict=True)
            )
            demand = float((vertical @ plane @ horizontal.T).max())
            white_level = min(white_level, efficiency / max(demand, 1e-9))
    return white_level


def _compute_overlaps(
    window_px: float, cell_count: int, roi_px: int, panel_px: int
) -> torch.Tensor:
    """Return the overlap of a window at each cell with each cell, over that with the panel."""
    edges = torch.linspace(-roi_px / 2, roi_px / 2, cell_count + 1)
    centres = (edges[1:, None] + edges[:-1, None]) / 2
    low = (centres - window_px / 2).clamp(min=-panel_px / 2)
    high = (centres + window_px / 2).clamp(max=panel_px / 2)
    return edges.clamp(low, high).diff() / (high - low)
