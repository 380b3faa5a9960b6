"""Closed-form optima for Gaussian scenes: a decoder's filters, and a DOE's merit."""

import torch
from torch import Tensor
from torch.fft import rfft2

from phasecast.lenses.camera import Camera
from phasecast.lenses.sensor import compute_noise_variance, compute_spectral_response

_PATCH_PX = 30  # the effective number of pixels from which one depth is estimated


def _compute_radial_frequency(side: int, device: torch.device) -> Tensor:
    """Return the radial frequency of each bin of a real FFT, in cycles per pixel."""
    fy = torch.fft.fftfreq(side, device=device)
    fx = torch.fft.rfftfreq(side, device=device)
    return torch.hypot(fy[:, None], fx)


class ScenePrior:
    """A Gaussian scene model: a radial power spectrum times one covariance between wavelengths.

    Transfer functions are (depths, wavelengths, rows, columns), and filters (outputs, 3, ...).
    """

    def __init__(self, intensity: Tensor, camera: Camera) -> None:
        self._side = intensity.shape[-1]
        spectra = rfft2(intensity, norm="ortho")
        frequency = _compute_radial_frequency(self._side, intensity.device)
        gradients = (spectra * frequency).transpose(0, 1).flatten(1)
        covariance = (gradients @ gradients.mH).real
        covariance = covariance / covariance.diag().mean()
        self._covariance = covariance + 2e-3 * torch.eye(len(covariance), device=intensity.device)
        index = (frequency * self._side).round().long().flatten()
        power = spectra.abs().square().mean((0, 1))
        self._power = index.bincount(power.flatten()) / index.bincount()
        self._noise_variance = (
            compute_noise_variance(camera, float(intensity.mean())) + 4.0**-camera.bits / 12
        )
        self.spectral_response = compute_spectral_response(camera).to(intensity.device)

    def _get_power(self, transfer: Tensor) -> Tensor:
        index = (
            (_compute_radial_frequency(transfer.shape[-2], transfer.device) * self._side)
            .round()
            .long()
        )
        return self._power[index][..., None, None]

    def _compute_covariances(
        self, transfer: Tensor, projection: Tensor | None = None
    ) -> tuple[Tensor, Tensor]:
        """Return, per depth and frequency, the capture's covariance and the target's with it."""
        power = self._get_power(transfer)
        system = self.spectral_response * transfer.permute(0, 2, 3, 1)[..., None, :]
        system_covariance = system @ self._covariance.to(system.dtype)
        capture_covariance = (
            system_covariance[..., :, None, :] * system.conj()[..., None, :, :]
        ).sum(-1) * power
        cross_covariance = (
            system_covariance
            if projection is None
            else system_covariance @ projection.T.to(system.dtype)
        ).mH * power
        return capture_covariance + self._noise_variance * torch.eye(
            3, device=capture_covariance.device
        ), cross_covariance

    def compute_wiener_filter(self, transfer: Tensor, projection: Tensor) -> Tensor:
        """Return one Wiener filter for all depths. `projection` is (outputs, wavelengths)."""
        capture_covariance, cross_covariance = self._compute_covariances(transfer, projection)
        return (cross_covariance.mean(0) @ _invert_matrices(capture_covariance.mean(0))).permute(
            2, 3, 0, 1
        )

    def compute_wiener_errors(self, transfer: Tensor, projection: Tensor) -> Tensor:
        """Return the Wiener filter's mean square error at each depth, excluding zero frequency."""
        capture_covariance, cross_covariance = self._compute_covariances(transfer, projection)
        wiener_filter = cross_covariance.mean(0) @ _invert_matrices(capture_covariance.mean(0))
        total_variance = (projection @ self._covariance * projection).sum() * self._get_power(
            transfer
        )[..., 0, 0]
        explained_variance = 2 * (wiener_filter * cross_covariance.conj()).sum((-2, -1)) - (
            wiener_filter.mH @ wiener_filter * capture_covariance.conj()
        ).sum((-2, -1))
        return (total_variance - explained_variance.real).flatten(1)[:, 1:].mean(1) / len(
            projection
        )

    def compute_whitening_filters(self, transfer: Tensor) -> Tensor:
        """Return three filters per depth, whose outputs are weakest for a scene at that depth."""
        capture_covariance, _ = self._compute_covariances(transfer)
        # With determinants equalised across depths, lower power means higher likelihood.
        log_determinants = _compute_determinant(capture_covariance).log().float()
        scale = ((log_determinants - log_determinants.mean(0)) / 6).exp()[..., None, None]
        filters = (
            torch.linalg.inv(torch.linalg.cholesky(capture_covariance.to(torch.cdouble))).to(
                torch.cfloat
            )
            * scale
        )
        return filters.permute(0, 3, 4, 1, 2).flatten(0, 1)

    def estimate_depth_error(self, transfer: Tensor, nearness: Tensor) -> Tensor:
        """Estimate the squared nearness error from each depth pair's Bhattacharyya distance."""
        capture_covariance, _ = self._compute_covariances(transfer)
        first, second = torch.triu_indices(len(capture_covariance), len(capture_covariance), 1)
        log_determinants = _compute_determinant(capture_covariance).log()
        pair_log_determinants = _compute_determinant(
            (capture_covariance[first] + capture_covariance[second]) / 2
        ).log()
        distances = pair_log_determinants - (log_determinants[first] + log_determinants[second]) / 2
        distances = distances.flatten(1)[:, 1:].mean(1)
        return ((nearness[first] - nearness[second]) ** 2 * (-_PATCH_PX * distances).exp()).mean()


def _compute_adjugate(matrices: Tensor) -> Tensor:
    """Return the adjugates of 3 x 3 `matrices`. At this size it is far faster than a solver."""
    first, second, third = matrices.unbind(-2)
    return torch.stack(
        [second.cross(third, -1), third.cross(first, -1), first.cross(second, -1)], -1
    )


def _compute_determinant(matrices: Tensor) -> Tensor:
    first, second, third = matrices.to(torch.cdouble).unbind(-2)
    return (first * second.cross(third, -1)).sum(-1).real


def _invert_matrices(matrices: Tensor) -> Tensor:
    inverses = (
        _compute_adjugate(matrices.to(torch.cdouble))
        / _compute_determinant(matrices)[..., None, None]
    )
    return inverses.to(torch.cfloat)
