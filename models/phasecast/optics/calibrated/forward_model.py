"""The forward model of a calibrated bench, at one wavelength."""

import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor
from torch.fft import fft2, ifft2
from torch.nn import functional

from phasecast.optics.aberration import VaryingAberration, make_frequency_axes
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.calibrated.drive_encoding import DriveEncoder
from phasecast.optics.calibrated.imperfections import Imperfections, convolve_symmetric
from phasecast.optics.complex_fields import compute_magnitude, make_phasor, split_complex
from phasecast.optics.forward_model import PullBack
from phasecast.optics.propagation import Propagation
from phasecast.optics.transfer_function import compute_free_space_phase, find_fast_length
from phasecast.optics.volume import compute_centre_padding

_WHITE_QUANTILE = 0.15  # the fraction of the image in which the beam is too dim for full white
_MIN_BEAM_AMPLITUDE = 0.2  # A lower amplitude is not compensated further.
_MARGIN_PX = 16
_SAMPLE_STRIDE_PX = 7


def sample_footprint(plane: Tensor, bench: Bench) -> Tensor:
    """Return every fourth row and column of the panel area that faces the region of interest."""
    top, left = bench.roi_corner
    height, width = bench.roi_shape
    return plane[top : top + height : 4, left : left + width : 4]


def compute_white_level(imperfections: Imperfections, bench: Bench) -> float:
    """Return the intensity of white, as a fraction of the beam's peak."""
    return (
        WHITE_LEVEL
        * float(sample_footprint(imperfections.beam, bench).quantile(_WHITE_QUANTILE)) ** 2
    )


class CalibratedModel:
    """A ForwardModel whose input is the drive phase, measured from the centre of the panel's range.

    Its field is scaled so that white has intensity WHITE_LEVEL, as on the ideal bench. `overhang`
    and `region` are as for `Propagation`. The field grid is the panel plus its overhang.
    """

    def __init__(
        self,
        bench: Bench,
        imperfections: Imperfections,
        overhang: tuple[int, int],
        region: tuple[int, int] | None = None,
    ) -> None:
        device = imperfections.beam.device
        self._roi_shape = bench.roi_shape
        self._region = region or bench.roi_shape
        self._field_grid_shape = bench.height + 2 * overhang[0], bench.width + 2 * overhang[1]
        self._region_aberration: VaryingAberration | None = None
        self._grid_aberration: VaryingAberration | None = None
        if imperfections.has_variation:
            region = _pad_to_fast_shape(self._region, _MARGIN_PX)
            self._region_aberration, self._grid_aberration = (
                VaryingAberration.from_variation(
                    imperfections.variation, shape, bench.roi_shape
                ).compress_kernels()
                for shape in (region, _pad_to_fast_shape(self._field_grid_shape, 0))
            )
        distance_mm = bench.common_distance_mm + float(imperfections.distance_error_mm)
        corrected_bench = replace(bench, distance_mm=distance_mm)
        self._propagation = Propagation(
            corrected_bench, device, overhang, region=region, pupil=imperfections.pupil
        )
        self.drive_encoder = DriveEncoder(imperfections, bench)
        scale = (WHITE_LEVEL / compute_white_level(imperfections, bench)) ** 0.5
        wave = make_phasor(imperfections.wavefront)
        beam = imperfections.beam
        self._illumination = wave * (scale * beam)
        self._inverse_illumination = wave.conj() / (scale * beam.clamp_min(_MIN_BEAM_AMPLITUDE))
        self._undiffracted = imperfections.undiffracted * make_phasor(-self.drive_encoder.mid_phase)
        self._crosstalk = imperfections.crosstalk
        # Cancelling the wavefront on the panel would wrap the phase, and crosstalk turns each wrap
        # into a dark line. The image therefore takes the phase of the unmodulated beam.
        self.beam_phasor = _compute_beam_phasor(corrected_bench, imperfections.wavefront, overhang)

    def to_field_grid(self, field: Tensor) -> Tensor:
        """Crop or edge-pad `field`, which is centred on the image, to the field grid."""
        return self._pad_or_crop(field, self._field_grid_shape, "replicate")

    def _pad_or_crop(self, field: Tensor, shape: tuple[int, ...], mode: str = "constant") -> Tensor:
        old_padding = compute_centre_padding(self._roi_shape, (field.shape[-2], field.shape[-1]))
        new_padding = compute_centre_padding(self._roi_shape, (shape[-2], shape[-1]))
        padding = [new - old for old, new in zip(old_padding, new_padding, strict=True)]
        return functional.pad(field, padding, mode) if any(padding) else field

    def back(self, field: Tensor) -> Tensor:
        """Return the mean pixel phasor that produces `field`, on the field grid, up to its sign."""
        if aberration := self._grid_aberration:
            field = self._pad_or_crop(
                aberration.adjoint(self._pad_or_crop(field, aberration.kernels.shape)), field.shape
            )
        target = self._propagation.back(field) * self._inverse_illumination
        # The image's sign is free. Undiffracted light of the same sign makes dark areas cross
        # zero, and the opposite sign needs more of the panel's range in bright areas.
        target_sample, undiffracted_sample = (
            x[..., ::_SAMPLE_STRIDE_PX, ::_SAMPLE_STRIDE_PX] for x in (target, self._undiffracted)
        )
        positive_error, negative_error = (
            self.drive_encoder.estimate_error(sign * target_sample - undiffracted_sample)
            for sign in (1, -1)
        )
        best_sign = torch.where(negative_error < positive_error, -1, 1)
        return target.mul_(best_sign).sub_(self._undiffracted)

    def linearise(self, phase: Tensor) -> tuple[Tensor, PullBack]:
        """Return the field of the drive `phase`, and its vector-Jacobian product.

        The product is scaled as if the beam were uniform, so that one step size suits all pixels.
        """
        aberration = self._region_aberration
        effective_phase = convolve_symmetric(phase, self._crosstalk)
        cosine = effective_phase.cos()
        sine = effective_phase.sin()

        def pull_back(cotangent: Tensor) -> Tensor:
            if aberration:
                cotangent = aberration.adjoint(
                    self._pad_or_crop(cotangent, aberration.kernels.shape)
                )
            real, imag = split_complex(
                self._propagation.adjoint(cotangent).mul_(self._inverse_illumination)
            )
            return (imag * cosine).addcmul_(real, sine, value=-1)

        panel_field = torch.complex(cosine, sine).add_(self._undiffracted).mul_(self._illumination)
        field = self._propagation(panel_field)
        if aberration:
            field = self._pad_or_crop(aberration(field), self._region)
        return field, pull_back


def _pad_to_fast_shape(shape: tuple[int, int], margin_px: int) -> tuple[int, int]:
    return find_fast_length(shape[0] + 2 * margin_px), find_fast_length(shape[1] + 2 * margin_px)


def _compute_beam_phasor(bench: Bench, wavefront: Tensor, overhang: tuple[int, int]) -> Tensor:
    """Return exp(i·phase) on the field grid, for an unbounded beam with `wavefront`."""
    margin = math.ceil(3 * bench.diffraction_spreads_px[0] ** 0.5) + _MARGIN_PX
    lengths = []
    padding = []
    for side, overhang_px in zip(bench.shape, overhang, strict=True):
        pad_before = overhang_px + margin
        length = find_fast_length(side + 2 * pad_before)
        lengths.append(length)
        padding.append((pad_before, length - side - pad_before))
    # An odd reflection preserves the wavefront's slope.
    padded = torch.from_numpy(np.pad(wavefront.cpu(), padding, "reflect", reflect_type="odd"))
    fy, fx = (
        axis.double() for axis in make_frequency_axes((lengths[0], lengths[1]), padded.device)
    )
    frequency_squared = fy[:, None] ** 2 + fx**2
    transfer_phase = compute_free_space_phase(
        bench.wavelengths_nm[0], bench.pitch_um, bench.common_distance_mm, frequency_squared
    )
    # The discontinuity where the grid wraps has high frequencies, which must miss the field grid.
    low_pass = (
        (-((frequency_squared * (bench.diffraction_spreads_px[0] + 16) / 4) ** 2)).exp().float()
    )
    wave = ifft2(fft2(make_phasor(padded)) * make_phasor(transfer_phase) * low_pass)
    height, width = bench.height + 2 * overhang[0], bench.width + 2 * overhang[1]
    wave = wave[margin : margin + height, margin : margin + width]
    return (wave / compute_magnitude(*split_complex(wave))).to(wavefront.device)
