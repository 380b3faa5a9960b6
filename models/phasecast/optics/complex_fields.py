"""Complex operations in real arithmetic, which torch runs several times faster on a CPU."""

import torch
from torch import Tensor


def make_phasor(phase: Tensor) -> Tensor:
    """Return exp(i·phase), for `phase` in radians."""
    return torch.complex(phase.cos(), phase.sin())


def split_complex(field: Tensor) -> tuple[Tensor, Tensor]:
    """Return the real and imaginary parts, each contiguous."""
    return field.real.contiguous(), field.imag.contiguous()


def compute_intensity(real: Tensor, imag: Tensor) -> Tensor:
    """Return |real + i·imag|²."""
    return torch.addcmul(real * real, imag, imag)


def compute_magnitude(real: Tensor, imag: Tensor) -> Tensor:
    """Return |real + i·imag|, kept above zero for safe division and a finite gradient."""
    return compute_intensity(real, imag).add_(1e-12).pow(0.5)


def compute_amplitude_error(field: Tensor, target_amplitude: Tensor) -> Tensor:
    """Return the complex increment that gives `field` the `target_amplitude`, keeping its phase."""
    real, imag = split_complex(field)
    scale = (target_amplitude * compute_intensity(real, imag).add_(1e-5).rsqrt_()).sub_(1)
    return torch.complex(real * scale, imag * scale)


def to_unit_phasor(field: Tensor) -> Tensor:
    """Scale `field` to unit amplitude, keeping its phase."""
    real, imag = split_complex(field)
    amplitude = compute_magnitude(real, imag)
    return torch.complex(real / amplitude, imag / amplitude)
