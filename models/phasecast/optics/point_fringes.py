"""Fringes of points and facets, accumulated on a few planes and propagated to the panel."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor
from torch.fft import fft2, ifft2

from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.propagation import Propagation
from phasecast.optics.volume import Volume

PATCH_PX = 32

# A point's spectrum rolls off between these frequencies, in cycles per pixel. The point is then
# about two pixels wide, and its fringe fades out before it would alias.
_PASSBAND_FREQUENCY = 0.15
_STOPBAND_FREQUENCY = 0.45
# The maximum defocus between adjacent planes, as λz/pitch².
_MAX_STEP_SPREAD_PX = 7


def make_frequency_grid(shape: tuple[int, int]) -> tuple[Tensor, Tensor]:
    """Return fy as a column and fx as a row, in cycles per pixel and in FFT order."""
    return torch.fft.fftfreq(shape[0])[:, None], torch.fft.fftfreq(shape[1])


def make_point_spectrum(shape: tuple[int, int]) -> Tensor:
    """Return the raised-cosine spectrum of a point, in FFT order."""
    transition_width = _STOPBAND_FREQUENCY - _PASSBAND_FREQUENCY
    roll_off = (torch.hypot(*make_frequency_grid(shape)) - _PASSBAND_FREQUENCY) / transition_width
    roll_off = roll_off.clamp(0, 1)
    return (1 + (math.pi * roll_off).cos()) / 2


def compute_point_fringes(positions_px: Tensor) -> Tensor:
    """Return the patch that focuses at each position, (points, PATCH_PX, PATCH_PX).

    `positions_px` is (points, 3): y and x from the patch's centre pixel, and defocus as λz/pitch².
    """
    fy, fx = (axis.to(positions_px.device) for axis in make_frequency_grid((PATCH_PX, PATCH_PX)))
    y, x, defocus = positions_px.T[..., None, None]
    turns = defocus * (fy**2 + fx**2) / 2 - fy * (y + PATCH_PX / 2) - fx * (x + PATCH_PX / 2)
    return ifft2(
        make_phasor(2 * math.pi * turns) * make_point_spectrum((PATCH_PX,) * 2).to(turns.device)
    )


def add_patches(plane: Tensor, corners: Tensor, patches: Tensor) -> None:
    """Add `patches`, (count, rows, columns), to a periodic `plane` at `corners`, (count, 2)."""
    rows, columns = (
        (start[:, None] + torch.arange(side, device=plane.device)) % length
        for start, side, length in zip(corners.T, patches.shape[1:], plane.shape, strict=True)
    )
    indices = rows[:, :, None] * plane.shape[1] + columns[:, None]
    plane.view(-1).scatter_add_(0, indices.flatten(), patches.flatten())


class FringeAccumulator:
    """Sums the fields of `plane_count` planes, and propagates the sum to the panel.

    The planes are `plane_spacing` apart in nearness, starting at -`plane_spacing`.
    """

    def __init__(self, bench: Bench, device: torch.device) -> None:
        volume = Volume(bench, device)
        self.volume = volume
        step_count = max(math.ceil(max(bench.depth_spreads_px) / _MAX_STEP_SPREAD_PX), 1)
        self.plane_count = step_count + 3
        self.plane_spacing = 1 / step_count
        self.step_spreads_px = [
            spread_px * self.plane_spacing for spread_px in bench.depth_spreads_px
        ]
        self.roi_corner = torch.tensor([volume.padding[2], volume.padding[0]], device=device)
        self._step_transfer = volume.make_transfer(-self.plane_spacing)
        self._final_transfer = volume.make_transfer(0.5 + self.plane_spacing)
        self.to_panel = Propagation(bench, device, square_pixels=False, region=volume.shape).adjoint

    def make_empty_plane(self) -> Tensor:
        """Return a zero field on the padded grid, (colours, rows, columns)."""
        return torch.zeros_like(self._step_transfer)

    def __call__(self, planes: Iterable[Tensor | None], response: Tensor | float = 1) -> Tensor:
        """Return the panel's field, filtered by the frequency `response`.

        `planes` are on the padded grid, from near to far. None is an empty plane.
        """
        spectrum = self.make_empty_plane()
        for plane in planes:
            if plane is None:
                spectrum.mul_(self._step_transfer)
            else:
                spectrum = fft2(plane).addcmul_(spectrum, self._step_transfer)
        return self.to_panel(ifft2(spectrum.mul_(self._final_transfer).mul_(response)))
