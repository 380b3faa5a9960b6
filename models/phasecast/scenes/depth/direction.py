"""Check a depth map's assumed direction against the scene that it shows.

Most 8- and 16-bit maps are bright near, but Marigold's and Android's are bright far, and their
files look the same. Scenes are mostly nearer at the bottom and in the centre.
"""

import numpy as np

from phasecast.scenes.depth.detection import DIRECTION_HINT, AmbiguousDepthError
from phasecast.scenes.depth.normalisation import Depth

_GRID_SIZE = 32
_MIN_CORRELATION = -0.2


def check_direction(depth: Depth, reference: Depth | None = None) -> None:
    """Raise AmbiguousDepthError if `depth` looks inverted.

    `reference` is the same scene's depth with a known direction, such as a photo's embedded map.
    """
    nearness = _sample_grid(depth.nearness)
    expected = _sample_grid(reference.nearness) if reference else _make_typical_nearness()
    if nearness.std() < 1e-6 or expected.std() < 1e-6:
        return
    if np.corrcoef(nearness.ravel(), expected.ravel())[0, 1] < _MIN_CORRELATION:
        evidence = (
            "it contradicts the photo's embedded map"
            if reference
            else "the top or the border of the scene would be nearest"
        )
        raise AmbiguousDepthError(
            f"The depth map may be inverted: with bright as near, {evidence}. {DIRECTION_HINT}"
        )


def _sample_grid(plane: np.ndarray) -> np.ndarray:
    rows, columns = (
        ((np.arange(_GRID_SIZE) + 0.5) * size / _GRID_SIZE).astype(int) for size in plane.shape
    )
    return plane[np.ix_(rows, columns)]


def _make_typical_nearness() -> np.ndarray:
    """Return a ground plane that recedes upwards, plus an object in the centre."""
    x = np.linspace(-1, 1, _GRID_SIZE)
    y = x[:, None]
    return y - 1.5 * np.hypot(x, y)
