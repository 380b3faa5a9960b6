"""The axis conventions of 3D files."""

import numpy as np

from phasecast.errors import ImageError

# Each convention's axes that point right, up and towards the viewer.
AXES = {
    "opengl": ("+x", "+y", "+z"),
    "opencv": ("+x", "-y", "-z"),
    "z-up": ("+x", "+z", "-y"),
    "ros": ("-y", "+z", "-x"),
    "unity": ("+x", "+y", "-z"),
    "unreal": ("+y", "+z", "-x"),
}


def check_axes(axes: object) -> None:
    """Raise ImageError unless `axes` is a key of AXES."""
    if not isinstance(axes, str) or axes not in AXES:
        raise ImageError(f"axes must be one of {', '.join(AXES)}, not {str(axes)[:40]!r}.")


def convert_axes(vectors: np.ndarray, axes: str) -> np.ndarray:
    """Convert (..., 3) `vectors` from the convention `axes` to right, up and towards the viewer."""
    signs = np.array([-1 if axis[0] == "-" else 1 for axis in AXES[axes]], np.int8)
    return vectors[..., ["xyz".index(axis[1]) for axis in AXES[axes]]] * signs
