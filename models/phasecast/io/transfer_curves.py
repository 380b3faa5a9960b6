"""Transfer curves between encoded values from 0 to 1 and linear intensity, where white is 1."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor

# HDR reference white (ITU-R BT.2408), as PQ luminance and as an HLG signal.
_PQ_WHITE_NITS = 203
_HLG_WHITE_SIGNAL = 0.75


def to_linear(encoded: np.ndarray) -> np.ndarray:
    """Convert sRGB values (IEC 61966-2-1) to linear intensity."""
    return np.where(encoded <= 0.04045, encoded / 12.92, ((encoded + 0.055) / 1.055) ** 2.4)


def from_linear[Values: (np.ndarray, Tensor)](linear: Values) -> Values:
    """Convert linear intensity, an array or a tensor, to sRGB values. Clips to 0 to 1."""
    linear = linear.clip(0, 1)
    is_toe = linear <= 0.0031308
    # Masks instead of `where`, so that one expression serves both numpy and torch.
    return is_toe * linear * 12.92 + ~is_toe * (1.055 * linear ** (1 / 2.4) - 0.055)


def decode_pq(encoded: np.ndarray) -> np.ndarray:
    """Convert PQ values (ITU-R BT.2100) to linear intensity."""
    root = encoded ** (1 / 78.84375)
    ratio = (root - 0.8359375).clip(0) / (18.8515625 - 18.6875 * root)
    return ratio ** (1 / 0.1593017578125) * 10_000 / _PQ_WHITE_NITS


def decode_hlg(encoded: np.ndarray) -> np.ndarray:
    """Convert HLG values (ITU-R BT.2100) to linear intensity, with a system gamma of 1.2."""
    signal = np.append(encoded, _HLG_WHITE_SIGNAL)
    highlights = (np.exp((signal - 0.55991073) / 0.17883277) + 0.28466892) / 12
    scene = np.where(signal <= 0.5, signal**2 / 3, highlights)
    return (scene[:-1] / scene[-1]).reshape(encoded.shape) ** 1.2
