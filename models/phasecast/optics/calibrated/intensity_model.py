"""The differentiable image-plane intensity of a frame, on a bench with imperfections."""

from dataclasses import replace

import torch
from torch import Tensor
from torch.fft import fft2, ifft2
from torch.nn import functional

from phasecast.optics.aberration import VaryingAberration, compute_pupil_phase, make_frequency_axes
from phasecast.optics.bench import Bench
from phasecast.optics.calibrated.imperfections import Imperfections
from phasecast.optics.complex_fields import compute_intensity, make_phasor, split_complex
from phasecast.optics.propagation import Propagation
from phasecast.optics.transfer_function import find_fast_length
from phasecast.optics.volume import compute_centre_padding

_MARGIN_PX = 24
_TAPER_PX = 8
_MAX_RESIDUAL_SPREAD_PX = 12  # λz/pitch² of residual distance; beyond it the propagation is rebuilt


class IntensityModel:
    """Predicts intensity on a padded grid that is slightly larger than the image.

    `Propagation` covers most of the distance. Plain FFTs on the grid then apply the aberrations
    and the residual distance.
    """

    def __init__(self, bench: Bench, device: torch.device) -> None:
        self._bench = bench
        self._device = device
        height, width = (find_fast_length(side + 2 * _MARGIN_PX) for side in bench.roi_shape)
        self.shape = height, width
        centres = (torch.arange(side, device=device) + 0.5 for side in self.shape)
        y_taper, x_taper = ((torch.minimum(x, x.flip(0)) / _TAPER_PX).clamp(max=1) for x in centres)
        self._taper = y_taper[:, None] * x_taper
        self._build_propagation(0)

    def _build_propagation(self, error_mm: float) -> None:
        bench = self._bench
        corrected_bench = replace(bench, distance_mm=bench.common_distance_mm + error_mm)
        # If the grid's size differs in parity from the image's, its samples are half a pixel off.
        y_offset, x_offset = (
            (side - roi_side) % 2 / -2
            for side, roi_side in zip(self.shape, bench.roi_shape, strict=True)
        )
        self._applied_error_mm = error_mm
        self._propagation = Propagation(
            corrected_bench, self._device, offset_px=(y_offset, x_offset), region=self.shape
        )

    def __call__(
        self, imperfections: Imperfections, levels: Tensor, oversampling: int = 2
    ) -> Tensor:
        """Return the intensity of `levels`, (1, height, width), on the padded grid.

        The result is (1, oversampling·rows, oversampling·columns).
        """
        bench = self._bench
        nm = bench.wavelengths_nm[0]
        error_mm = float(imperfections.distance_error_mm.detach())
        residual_spread_px = abs(error_mm - self._applied_error_mm) * nm / bench.pitch_um**2
        if residual_spread_px > _MAX_RESIDUAL_SPREAD_PX:
            self._build_propagation(error_mm)
        field = (
            self._propagation(imperfections.compute_panel_field(levels, bench.bits)) * self._taper
        )
        if imperfections.variation.requires_grad or imperfections.has_variation:
            aberration = VaryingAberration.from_variation(
                imperfections.variation, self.shape, bench.roi_shape
            )
            field = aberration(field)
        fy, fx = make_frequency_axes(self.shape, self._device)
        residual_mm = imperfections.distance_error_mm - self._applied_error_mm
        # The residual distance is short enough for the paraxial approximation.
        defocus = -torch.pi * nm / bench.pitch_um**2 * residual_mm * (fy[:, None] ** 2 + fx**2)
        shift = torch.pi * (1 / oversampling - 1) * (fy[:, None] + fx)
        phase = defocus + shift + compute_pupil_phase(imperfections.pupil, fy, fx)
        spectrum = fft2(field, norm="forward") * make_phasor(phase)
        if oversampling > 1:
            for axis in (-2, -1):
                positive, negative = spectrum.chunk(2, axis)
                zeros = [torch.zeros_like(spectrum)] * (oversampling - 1)
                spectrum = torch.cat([positive, *zeros, negative], axis)
        return compute_intensity(*split_complex(ifft2(spectrum, norm="forward")))

    def compute_roi_intensity(self, imperfections: Imperfections, levels: Tensor) -> Tensor:
        """Return the mean intensity of each pixel in the region of interest, (1, rows, columns)."""
        inner_shape, outer_shape = (
            (2 * height, 2 * width) for height, width in (self._bench.roi_shape, self.shape)
        )
        crop_padding = [-side for side in compute_centre_padding(inner_shape, outer_shape)]
        return functional.avg_pool2d(functional.pad(self(imperfections, levels), crop_padding), 2)
