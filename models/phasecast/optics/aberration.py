"""Lens aberrations as phase on the spectrum, either uniform or varying across the image."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.fft import fft2, ifft2

from phasecast.optics.complex_fields import make_phasor

# Exponents of 2·fy and 2·fx, with f in cycles per pixel. Tilt is omitted because it only shifts the
# image. The distance accounts for defocus, so the two squared terms are kept equal and opposite.
PUPIL_TERMS = tuple((j, degree - j) for degree in (2, 3, 4, 5, 6) for j in range(degree + 1))
# The normalised positions at which a varying aberration is evaluated exactly.
_NODE_POSITIONS = (-0.92, -0.38, 0.38, 0.92)
_MIN_RELATIVE_POWER = 5e-3
# A typical image's spectrum falls off from this frequency, in cycles per pixel.
_KNEE_FREQUENCY = 0.1


def make_frequency_axes(shape: tuple[int, int], device: torch.device) -> tuple[Tensor, Tensor]:
    """Return fy and fx for a grid of `shape`, in cycles per pixel and in FFT order."""
    fy, fx = (torch.fft.fftfreq(length, device=device) for length in shape)
    return fy, fx


def compute_pupil_phase(pupil: Tensor, fy: Tensor, fx: Tensor) -> Tensor:
    """Evaluate `pupil`, one coefficient per PUPIL_TERMS entry. Returns radians, (fy, fx)."""
    y_exponents, x_exponents = torch.tensor(PUPIL_TERMS, device=pupil.device).T
    return ((2 * fy[:, None]) ** y_exponents * pupil) @ ((2 * fx[:, None]) ** x_exponents).T


def compute_local_coefficients(variation: Tensor, y: Tensor, x: Tensor) -> Tensor:
    """Return the coefficients of (2fx)², 4·fx·fy and (2fy)², (3, len(y), len(x)), in radians.

    `y` and `x` run from -1 to 1 across the image. Each coefficient is a zero-mean quadratic in
    position, given by one row of `variation`, (3, 5).
    """
    y, x = torch.broadcast_tensors(y.clamp(-1, 1)[:, None], x.clamp(-1, 1))
    terms = torch.stack([x, y, x * x - 1 / 3, x * y, y * y - 1 / 3])
    return torch.tensordot(variation, terms, 1)


def make_quadratic_basis(fy: Tensor, fx: Tensor) -> Tensor:
    """Return the basis (2fx)², 4·fx·fy and (2fy)², (3, len(fy), len(fx))."""
    v, u = torch.broadcast_tensors(2 * fy[:, None], 2 * fx)
    # The Nyquist frequency is its own negative, and would break the oblique term's even symmetry.
    oblique = u * v * (u > -1) * (v > -1)
    return torch.stack([u * u, oblique, v * v])


def make_position_axes(
    shape: tuple[int, int], image_shape: tuple[int, int], device: torch.device
) -> list[Tensor]:
    """Return y and x on a grid of `shape`, from -1 to 1 across the centred `image_shape`."""
    return [
        (2 * torch.arange(length, device=device) + 1 - length) / image_length
        for length, image_length in zip(shape, image_shape, strict=True)
    ]


@dataclass(frozen=True)
class VaryingAberration:
    """A spatially varying blur, as a position-weighted sum of a few FFT convolutions.

    Fields are (..., 1, rows, columns), on a periodic grid.
    """

    kernels: Tensor  # (count, rows, columns): transfer functions minus 1, so 0 for a plane wave
    weights: Tensor  # (count, rows, columns): each kernel's weight at each position

    @classmethod
    def from_variation(
        cls, variation: Tensor, shape: tuple[int, int], image_shape: tuple[int, int]
    ) -> VaryingAberration:
        """Interpolate cubically between 4 x 4 exact nodes. Differentiable in `variation`."""
        device = variation.device
        nodes = torch.tensor(_NODE_POSITIONS, device=device)
        node_coefficients = compute_local_coefficients(variation, nodes, nodes).flatten(1).T
        phases = torch.tensordot(
            node_coefficients, make_quadratic_basis(*make_frequency_axes(shape, device)), 1
        )
        inverse_vandermonde = torch.linalg.inv(torch.linalg.vander(nodes))
        y_weights, x_weights = (
            (torch.linalg.vander(axis.clamp(-1, 1), N=len(nodes)) @ inverse_vandermonde).T
            for axis in make_position_axes(shape, image_shape, device)
        )
        return cls(
            make_phasor(phases) - 1,
            (y_weights[:, None, :, None] * x_weights[:, None]).flatten(0, 1),
        )

    def compress_kernels(self) -> VaryingAberration:
        """Return a low-rank approximation, weighted by a typical image's spectrum."""
        fy, fx = make_frequency_axes(
            (self.kernels.shape[1], self.kernels.shape[2]), self.kernels.device
        )
        spectrum = (1 + (fy[:, None] ** 2 + fx**2) / _KNEE_FREQUENCY**2).rsqrt()
        weighted = (self.kernels * spectrum).flatten(1).to(torch.complex128)
        powers, eigenvectors = torch.linalg.eigh(weighted @ weighted.mH)
        min_power = min(_MIN_RELATIVE_POWER * len(powers) * spectrum.square().sum(), powers[-1])
        eigenvectors = eigenvectors[:, powers >= min_power].to(torch.complex64)
        return VaryingAberration(
            torch.tensordot(eigenvectors.mH, self.kernels, 1),
            torch.tensordot(eigenvectors.T, self.weights.to(torch.complex64), 1),
        )

    def __call__(self, field: Tensor) -> Tensor:
        """Apply the aberration to `field`."""
        spectrum = fft2(field)
        for kernel, weight in zip(self.kernels, self.weights, strict=True):
            field = torch.addcmul(field, ifft2(spectrum * kernel), weight)
        return field

    def adjoint(self, field: Tensor) -> Tensor:
        """Apply the adjoint of the aberration to `field`."""
        # The kernels are even, so conj(Aᵀ·conj(x)) avoids copying them in order to conjugate them.
        conjugate = field.conj_physical()
        spectrum = torch.zeros_like(field)
        for kernel, weight in zip(self.kernels, self.weights, strict=True):
            spectrum.addcmul_(fft2(conjugate * weight), kernel)
        return ifft2(spectrum).conj_physical_().add_(field)
