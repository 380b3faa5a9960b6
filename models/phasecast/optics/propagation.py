"""Free-space propagation between the panel and the region of interest."""

from copy import copy

import numpy as np
import torch
from torch import Tensor

from phasecast.errors import BenchError
from phasecast.optics.bench import Bench
from phasecast.optics.fft_convolution import Kernel, SeparableKernel, Window, convolve_field
from phasecast.optics.separable import (
    SeparableConvolution,
    factorise_kernel,
    is_separable_candidate,
)
from phasecast.optics.stray_light import is_near_bench
from phasecast.optics.transfer_function import compute_compact_kernel
from phasecast.runtime.tensor_validation import validate_tensor


class Propagation:
    """Band-limited angular-spectrum propagation on one bench. Build it once and reuse it.

    Fields are (..., colours, rows, columns), real or complex. Results are complex, and both
    directions are differentiable.
    `overhang` is the number of rows and columns beyond each panel edge in the input of `back`.
    `square_pixels` includes the pixels' sinc envelope. `offset_px`, (y, x), shifts the sampling
    points by a fraction of a pixel. `region` replaces the region of interest with a larger,
    concentric shape. `pupil` holds the coefficients for `aberration.compute_pupil_phase`.
    `has_orders` includes square pixels' first diffraction orders; by default, on a near bench.

    With a `separable_tolerance`, half-precision matrix products replace the FFTs if the error
    that `factorise_kernel` measures is within it. That suits a GPU and fields of amplitude near
    1, but not the small gradients of training. Without `allows_half`, one FFT convolution along
    each axis replaces the two-dimensional one instead, which saves a CPU a third of the time.
    """

    def __init__(
        self,
        bench: Bench,
        device: torch.device | str = "cpu",
        overhang: tuple[int, int] = (0, 0),
        square_pixels: bool = True,
        offset_px: tuple[float, float] = (0, 0),
        region: tuple[int, int] | None = None,
        pupil: Tensor | None = None,
        separable_tolerance: float = 0,
        has_orders: bool | None = None,
        allows_half: bool = True,
    ) -> None:
        if bench.is_fourier:
            raise BenchError(
                "This needs free space between the panel and the image, but focal_length_mm is "
                f"{bench.focal_length_mm:g}. Remove focal_length_mm."
            )
        if has_orders is None:
            has_orders = square_pixels and pupil is None and is_near_bench(bench)
        region = region or bench.roi_shape
        # Corners are relative to the panel's top left. The padded grid starts at the outermost.
        overhang_corner = -np.array(overhang)
        panel_shape = np.array(bench.shape)
        region_corner = bench.roi_corner - (np.array(region) - bench.roi_shape) // 2
        origin = np.minimum(overhang_corner, region_corner)
        end = np.maximum(panel_shape - overhang_corner, region_corner + region)
        min_grid_shape = (end - origin).tolist()
        values, grid_height = compute_compact_kernel(
            bench, region, min_grid_shape, square_pixels, offset_px, pupil, has_orders
        )
        self._kernel = Kernel(values.to(device), grid_height)
        self._field_grid = Window.from_corner(
            (overhang_corner - origin).tolist(), (panel_shape - 2 * overhang_corner).tolist()
        )
        self._panel = Window.from_corner((-origin).tolist(), bench.shape)
        self._roi = Window.from_corner((region_corner - origin).tolist(), region)
        self._responses: SeparableKernel | None = None
        self._allows_half = allows_half
        self._matrices: dict[Window, SeparableConvolution] = {}
        if separable_tolerance and not has_orders and is_separable_candidate(bench):
            vertical, horizontal, error = factorise_kernel(self._kernel)
            if error <= separable_tolerance:
                self._responses = SeparableKernel(vertical, horizontal)

    @property
    def uses_matrices(self) -> bool:
        """Whether matrix products replace the FFTs."""
        return self._responses is not None and self._allows_half

    def __call__(self, field: Tensor) -> Tensor:
        """Propagate `field` from the panel to the region of interest."""
        return self._propagate_field(field, self._roi, adjoint=False)

    def mirror_offset(self, axis: int) -> Propagation:
        """Return a copy with `offset_px` negated along `axis`, -2 or -1. Requires no `pupil`.

        Free space is symmetric, so the new impulse response is the mirror image of this one.
        Without `has_orders`, `is_nyquist_blocked` must hold along `axis`, since that frequency
        mirrors onto itself.
        """
        mirrored = copy(self)
        values = self._kernel.values
        mirrored._kernel = self._kernel._replace(values=values.flip(axis).roll(1, axis))
        mirrored._responses = None
        return mirrored

    def adjoint(self, field: Tensor) -> Tensor:
        """Propagate `field` from the region of interest to the panel."""
        return self._propagate_field(field, self._roi, adjoint=True)

    def back(self, field: Tensor) -> Tensor:
        """Apply `adjoint` to a field on the field grid: the panel plus its overhang.

        Outside the region of interest `field` must be smooth, because the grid has too little
        padding for high frequencies from there.
        """
        return self._propagate_field(field, self._field_grid, adjoint=True)

    def _propagate_field(self, field: Tensor, window: Window, adjoint: bool) -> Tensor:
        """Propagate from the panel to `window`, or if `adjoint` from `window` to the panel."""
        source, sink = (window, self._panel) if adjoint else (self._panel, window)
        expected_shape = len(self._kernel.values), *(axis.stop - axis.start for axis in source)
        validate_tensor("field", field, expected_shape, self._kernel.values.device)
        field = field if field.is_complex() else field.to(torch.complex64)
        if self._responses is None or not self._allows_half:
            return convolve_field(field, self._responses or self._kernel, source, sink, adjoint)
        if window not in self._matrices:
            matrices = SeparableConvolution.from_responses(*self._responses, self._panel, window)
            self._matrices[window] = matrices
        return self._matrices[window].apply(field, adjoint)
