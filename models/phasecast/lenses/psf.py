"""The point-spread function (PSF) of a DOE in the pupil, at each depth and wavelength."""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.fft import fft2, ifft2, rfft2
from torch.nn import functional

from phasecast.lenses.camera import Camera
from phasecast.optics.complex_fields import compute_intensity, make_phasor, split_complex


class Doe(NamedTuple):
    """A diffractive optical element, sampled once per feature."""

    height_um: Tensor  # (sample_count, sample_count)
    opening: Tensor  # each feature's amplitude transmission, including the circular aperture
    is_etched: bool = False  # True for flat etched features, False for a smooth polished surface


class Psfs(NamedTuple):
    """PSFs, as fractions of the light that the open aperture would transmit."""

    patches: Tensor  # (depths, wavelengths, psf_px, psf_px)
    veil: Tensor  # (depths, wavelengths): light outside the patch, modelled as uniform glare

    def compute_transfer(self, side: int) -> Tensor:
        """Return periodic transfer functions, (depths, wavelengths, side, side/2 + 1)."""
        transfer = rfft2(roll_to_origin(self.patches, (side, side)))
        veil_spectrum = functional.pad(self.veil[..., None, None], (0, side // 2, 0, side - 1))
        return transfer + veil_spectrum


def roll_to_origin(kernels: Tensor, shape: tuple[int, int]) -> Tensor:
    """Pad square `kernels` to `shape`, and roll their centre to index (0, 0) for an FFT."""
    side = kernels.shape[-1]
    padded = functional.pad(kernels, (0, shape[1] - side, 0, shape[0] - side))
    return padded.roll((-(side // 2), -(side // 2)), (-2, -1))


def compute_pupil_axis(camera: Camera) -> Tensor:
    """Return the features' coordinates along one axis, in aperture radii."""
    positions = torch.arange(camera.sample_count) - (camera.sample_count - 1) / 2
    return positions * (2e-3 * camera.feature_um / camera.aperture_mm)


def make_aperture(camera: Camera, radius: float = 1) -> Tensor:
    """Return the fraction of each feature inside a circular stop of `radius` aperture radii."""
    axis = compute_pupil_axis(camera)
    return ((radius - torch.hypot(axis[:, None], axis)) / (axis[1] - axis[0]) + 0.5).clamp(0, 1)


class PsfModel:
    """The Fresnel integral from the pupil to the sensor.

    It is separable into two matrix products, which sample the sensor's pixel grid directly at
    every wavelength.
    """

    def __init__(self, camera: Camera, device: torch.device) -> None:
        self._camera = camera
        point_count = camera.psf_px * camera.subpixel_count
        self._pupil_um = (compute_pupil_axis(camera).double() * 500 * camera.aperture_mm).to(device)
        self._wavelengths_um = torch.tensor(camera.wavelengths_nm, device=device)[:, None] / 1e3
        self._wave_heights_um = torch.tensor(
            [*map(camera.compute_wave_height_um, camera.wavelengths_nm)], device=device
        )
        step_um = camera.pixel_um / camera.subpixel_count
        lambda_z_um2 = self._wavelengths_um * 1e3 * camera.sensor_distance_mm
        sensor_um = (torch.arange(point_count, device=device) - (point_count - 1) / 2) * step_um
        turns = -sensor_um[:, None] * self._pupil_um / lambda_z_um2[..., None]
        gain = (camera.feature_um * step_um / lambda_z_um2[..., None]).sqrt()
        self._fresnel_matrix = make_phasor(math.tau * turns.frac().float()) * gain
        envelope = torch.fft.fftfreq(camera.sample_count, device=device).sinc()
        self._feature_envelope = envelope[:, None] * envelope
        self._aperture_area = float(make_aperture(camera).sum())

    def __call__(self, doe: Doe, nearness: Tensor) -> Psfs:
        """Return the PSFs of `doe` at each `nearness`, which runs from 0 to 1."""
        camera = self._camera
        far, near = camera.range_dioptres
        pupil_field = make_phasor(math.tau * doe.height_um / self._wave_heights_um[:, None, None])
        if doe.is_etched:  # The steps diffract some light into higher orders.
            pupil_field = ifft2(fft2(pupil_field) * self._feature_envelope)
        # The wavefront curvature that remains after the lens: defocus, and without one, focusing.
        curvature_per_um = (nearness.to(self._pupil_um) - 0.5) * (near - far) / 1e6
        if camera.lens == "none":
            curvature_per_um = curvature_per_um + 1 / (1e3 * camera.focal_length_mm)
        turns = curvature_per_um[:, None, None] * self._pupil_um**2 / 2 / self._wavelengths_um
        propagator = self._fresnel_matrix * make_phasor(math.tau * turns.frac().float())[:, :, None]
        field = propagator @ (pupil_field * doe.opening) @ propagator.mT
        patches = functional.avg_pool2d(
            compute_intensity(*split_complex(field)), camera.subpixel_count, divisor_override=1
        )
        transmitted_fraction = doe.opening.sum() / self._aperture_area
        return Psfs(
            patches / self._aperture_area,
            transmitted_fraction - patches.sum((2, 3)) / self._aperture_area,
        )
