"""A Fourier bench: the panel is in a lens's front focal plane, and the image in the back one."""

import math

import torch
from torch import Tensor
from torch.fft import fft2, ifft2

from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor


def make_focusing_wave(bench: Bench, length: int, lateral_um: Tensor, axial_um: Tensor) -> Tensor:
    """Return the paraxial grating and lens that focus at each point, (points, length).

    A point lies `lateral_um` from the optical axis and `axial_um` beyond the image plane. The
    result covers one panel axis of `length` pixels; the full wave is the product of both axes.
    """
    focal_um = 1e3 * bench.focal_length_mm
    positions_px = torch.arange(length, dtype=torch.float64) - (length - 1) / 2
    sine = positions_px * bench.pitch_um / focal_um
    defocus_um = axial_um.double()[:, None] + 1e3 * bench.common_distance_mm
    path_um = lateral_um.double()[:, None] * sine + defocus_um * sine**2 / 2
    return make_phasor(2 * math.pi * (path_um * 1e3 / bench.wavelengths_nm[0]).frac().float())


def compute_pixel_envelope(bench: Bench, lateral_um: Tensor) -> Tensor:
    """Return the sinc amplitude envelope of square pixels, `lateral_um` from the optical axis."""
    return (lateral_um / (bench.pixel_um * max(bench.shape))).sinc().float()


class FourierLens:
    """Propagation through the lens; the counterpart of `Propagation` for free space.

    Image pixels are square, and pixel (rows // 2, columns // 2) lies on the optical axis.
    """

    def __init__(
        self,
        bench: Bench,
        device: torch.device | str = "cpu",
        offset_px: tuple[float, float] = (0, 0),
    ) -> None:
        self._bench = bench
        self._fft_size = max(bench.shape)
        input_factors = []
        output_factors = []
        for length, roi_length, offset in zip(bench.shape, bench.roi_shape, offset_px, strict=True):
            indices = torch.arange(roi_length, dtype=torch.float64)
            lateral_um = (indices - roi_length // 2 + offset) * bench.pixel_um
            # This grating shifts the region's first pixel to the FFT's first bin.
            grating = make_focusing_wave(bench, length, lateral_um[:1], torch.zeros(1))[0]
            input_factors.append(grating.conj())
            centring_turns = (indices * (length - 1) / 2 / self._fft_size).frac().float()
            centring_wave = make_phasor(2 * math.pi * centring_turns)
            output_factors.append(centring_wave * compute_pixel_envelope(bench, lateral_um))
        self._input_factor = torch.outer(*input_factors).to(device)
        self._output_factor = torch.outer(*output_factors).to(device)

    def __call__(self, field: Tensor) -> Tensor:
        """Propagate `field`, (..., height, width), from the panel to the region of interest."""
        full = fft2(field * self._input_factor, (self._fft_size,) * 2, norm="ortho")
        return full[..., : self._bench.roi_height, : self._bench.roi_width] * self._output_factor

    def adjoint(self, field: Tensor) -> Tensor:
        """Propagate `field` from the region of interest to the panel."""
        full = ifft2(field * self._output_factor.conj(), (self._fft_size,) * 2, norm="ortho")
        return full[..., : self._bench.height, : self._bench.width] * self._input_factor.conj()

    def make_defocus(self, nearness_offset: float) -> Tensor:
        """Return the factor on the panel's field that moves the focus by `nearness_offset`."""
        bench = self._bench
        distance_mm = bench.common_distance_mm + nearness_offset * bench.depth_range_mm
        axial_um = torch.tensor([-1e3 * distance_mm])
        waves = (
            make_focusing_wave(bench, side, torch.zeros(1), axial_um)[0] for side in bench.shape
        )
        return torch.outer(*waves).to(self._input_factor.device)
