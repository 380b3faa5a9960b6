"""Foci near the focal plane of a Fourier bench, for optical tweezers and photostimulation."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from phasecast.errors import SpotError, TooLargeError
from phasecast.optics.bench import Bench
from phasecast.scenes import srgb
from phasecast.scenes.base import Scene, require_depth_range
from phasecast.scenes.geometry import Cloud
from phasecast.scenes.orientation import Orientation
from phasecast.scenes.rgbd_image import RgbdImage

MAX_SPOTS = 2000


@dataclass(frozen=True, eq=False)
class Spots(Scene):
    """A list of foci. x is right and y is down from the optical axis; z is past the image plane."""

    kind = "spots"
    positions_um: np.ndarray  # (spots, 2 or 3)
    weights: Any = None  # each spot's relative power; equal by default

    def __post_init__(self) -> None:
        positions = np.asarray(self.positions_um, float)
        if positions.shape[1:] not in ((2,), (3,)) or not len(positions):
            raise SpotError(
                "Give at least one spot, each with x, y and optionally z: positions_um has shape "
                f"{positions.shape}."
            )
        if len(positions) > MAX_SPOTS:
            raise TooLargeError(f"There are {len(positions)} spots, and the limit is {MAX_SPOTS}.")
        if self.weights is None:
            weights = np.ones(len(positions))
        else:
            weights = np.asarray(self.weights, float)
        if not (abs(positions) < 1e9).all():
            raise SpotError("A spot's position must be finite, and under 1e9 micrometres.")
        if weights.shape != (len(positions),) or not 0 <= weights.min() <= weights.max() < 1e30:
            raise SpotError(
                f"Each of the {len(positions)} spots needs one finite weight, of 0 or more."
            )
        is_lit = weights > 1e-12 * weights.max()
        if not is_lit.any():
            raise SpotError("Every spot's weight is 0. At least one must be positive.")
        positions = np.pad(positions[is_lit], ((0, 0), (0, 3 - positions.shape[1])))
        unique_positions, counts = np.unique(positions, axis=0, return_counts=True)
        if counts.max() > 1:
            duplicate = _format_position(unique_positions[counts.argmax()])
            raise SpotError(f"The spot at {duplicate} is duplicated. Positions must be unique.")
        object.__setattr__(self, "positions_um", positions)
        object.__setattr__(self, "weights", weights[is_lit] / weights[is_lit].max())

    @classmethod
    def from_rgbd(cls, rgbd: RgbdImage, bench: Bench) -> Self:
        """Build a spot at the centroid of each bright region, weighted by its brightest pixel."""
        import cv2

        pixels = rgbd.pixels.max(2)
        mask = (pixels > pixels.max() // 5).astype(np.uint8)
        label_count, labels, _, centroids = cv2.connectedComponentsWithStats(mask)
        if label_count < 2:  # Label 0 is the background.
            raise SpotError("The image is black. Draw a bright dot for each spot.")
        peaks = np.zeros(label_count, pixels.dtype)
        np.maximum.at(peaks, labels[mask > 0], pixels[mask > 0])
        nearness_offsets = np.zeros(label_count - 1)
        if rgbd.depth:
            require_depth_range(bench)
            rows, columns = np.rint(centroids[1:, ::-1]).astype(int).T
            nearness_offsets = rgbd.depth.nearness[rows, columns] - 0.5
        xy_um = (centroids[1:] - (bench.roi_width // 2, bench.roi_height // 2)) * bench.pixel_um
        z_um = nearness_offsets * 1e3 * bench.depth_range_mm
        weights = srgb.make_amplitude_table(256**pixels.itemsize)[peaks[1:]] ** 2
        return cls(np.column_stack([xy_um, z_um]), weights)

    def check_within_field(self, bench: Bench) -> None:
        """Raise SpotError if a spot passes the field's edge, where its wave would alias."""
        field_radius_um = bench.pixel_um * max(bench.shape) / 2
        x, y, z = self.positions_um.T
        spread = (
            abs(z / 1e3 + bench.common_distance_mm) * bench.pitch_um / 2 / bench.focal_length_mm
        )
        extent_um = np.maximum(abs(x) + spread * bench.width, abs(y) + spread * bench.height)
        if extent_um.max() > field_radius_um:
            position = _format_position(self.positions_um[extent_um.argmax()])
            raise SpotError(
                f"The spot at {position} is out of range: with its defocus it extends to "
                f"{extent_um.max():.4g} µm from the axis, and the field ends at "
                f"{field_radius_um:.4g}. Positions are in micrometres."
            )

    def to_rgbd(self, bench: Bench) -> RgbdImage:
        """Draw the spots that are inside the region of interest, as a flat image."""
        positions_mm = self.positions_um * (1e-3, -1e-3, 0)
        half_size_um = (np.array([bench.roi_width, bench.roi_height]) / 2 - 1) * bench.pixel_um
        is_inside = (abs(self.positions_um[:, :2]) < half_size_um).all(1)
        colours = srgb.from_linear(self.weights) * is_inside
        return Cloud(positions_mm * is_inside[:, None], colours, true_size=True).to_rgbd(bench)

    def oriented(self, alignment: Orientation) -> Self:
        """Return the spots with x and y rotated and flipped by `alignment`."""
        xy_um = alignment.orient_positions(self.positions_um[:, :2])
        return replace(self, positions_um=np.column_stack([xy_um, self.positions_um[:, 2]]))


def _format_position(position_um: np.ndarray) -> str:
    return "({:g}, {:g}, {:g})".format(*position_um)
