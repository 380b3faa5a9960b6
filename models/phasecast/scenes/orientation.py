"""The interface through which a scene is rotated and flipped."""

from typing import Protocol

import numpy as np

from phasecast.scenes.depth.normalisation import Depth


class Orientation(Protocol):
    """A rotation by a multiple of 90 degrees, followed by flips. `Alignment` implements it."""

    def oriented(self, pixels: np.ndarray) -> np.ndarray:
        """Rotate and flip an array of shape (height, width, ...)."""

    def orient_depth(self, depth: Depth | None) -> Depth | None:
        """Rotate and flip a depth map. Return None if `depth` is None."""

    def orient_positions(self, positions: np.ndarray) -> np.ndarray:
        """Rotate and flip (..., 2) positions, measured right and down from the centre."""
