"""The sRGB transfer curve (IEC 61966-2-1), on values from 0 to 1."""

import numpy as np

from phasecast.io.transfer_curves import from_linear, to_linear

__all__ = ["from_linear", "make_amplitude_table", "to_linear"]


def make_amplitude_table(level_count: int) -> np.ndarray:
    """Return a float32 lookup table from sRGB level to amplitude, the root of linear intensity."""
    return np.sqrt(to_linear(np.linspace(0, 1, level_count))).astype(np.float32)
