"""Phase-only encoding of complex fields, and quantisation of phase to panel levels."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from phasecast.optics.complex_fields import compute_magnitude, split_complex


def make_sign_pattern(count: int, device: torch.device | str = "cpu") -> Tensor:
    """Return `count` values: +1, -1, +1, ..."""
    return 1.0 - 2 * (torch.arange(count, device=device) % 2)


def encode_double_phase(
    amplitude: Tensor, phase: Tensor, column_signs: Tensor | None = None
) -> Tensor:
    """Encode a field as phase only (Hsueh and Sawchuk, 1978). Amplitude above 1 is clipped.

    Adjacent rows hold two unit phasors whose mean is the field. `column_signs` is the sign in each
    column's first row; the default gives a checkerboard. Returns radians, (..., height, width).
    """
    height, width = amplitude.shape[-2:]
    if column_signs is None:
        column_signs = make_sign_pattern(width, amplitude.device)
    # This is acos(amplitude), but faster and with a finite gradient at 1.
    offset = torch.atan2((1 - amplitude * amplitude).clamp_min(1e-4).pow(0.5), amplitude)
    return torch.addcmul(
        phase, offset * column_signs, make_sign_pattern(height, amplitude.device)[:, None]
    )


def encode_field(field: Tensor) -> Tensor:
    """Apply `encode_double_phase` to a complex `field`, (..., height, width)."""
    real, imag = split_complex(field)
    return encode_double_phase(compute_magnitude(real, imag), torch.atan2(imag, real))


def apply_anti_aliasing(field: Tensor, sigma_px: float) -> Tensor:
    """Apply a 3 x 3 Gaussian blur to `field`, (colours, height, width) (Shi and others, 2021).

    Double phase aliases the highest frequencies into the image, so they are attenuated first.
    """
    side_tap = math.exp(-0.5 / sigma_px**2)
    total_weight = 1 + 2 * side_tap
    for _ in range(2):
        padded = functional.pad(field, (1, 1), "replicate")
        field = (field.add(padded[..., :-2] + padded[..., 2:], alpha=side_tap) / total_weight).mT
    return field


def quantise_phase(phase: Tensor, bits: int) -> Tensor:
    """Round radians to levels, where phase is 2π·level / 2^bits: uint8, or uint16 above 8 bits."""
    levels = (phase * (2**bits / (2 * math.pi))).round_().int().bitwise_and_(2**bits - 1)
    return levels.to(torch.uint8 if bits <= 8 else torch.uint16)


def dequantise_levels(levels: Tensor, bits: int) -> Tensor:
    """Convert `levels` to phase in radians."""
    return levels.float() * (2 * math.pi / 2**bits)
