"""The focal stack of a layered scene in incoherent light, with occlusion."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.fft import irfft2, rfft2
from torch.nn import functional

from phasecast.optics.bench import Bench
from phasecast.optics.transfer_function import find_fast_length
from phasecast.optics.volume import (
    PLANE_COUNT,
    compute_centre_padding,
    compute_max_frequency,
    to_plane_indices,
)

# Focus positions are integers from 0, the farthest layer, to this. Even ones lie on a layer.
MAX_FOCUS_INDEX = 2 * (PLANE_COUNT - 1)
_MIN_COVERAGE = 1e-4  # above the FFT's rounding error
# Downsampling and upsampling blur as a disc of this radius does, in pixels of the coarse grid.
_RESAMPLING_RADIUS = 0.8


class IncoherentStack:
    """Blurs each layer with a disc, the image of the iris, and composites from far to near.

    Each layer is normalised by the blurred mask of itself and all layers behind it, which fills in
    the background that the depth map hides (Ikoma and others, 2021). With a `downsampling` above
    1, that runs on a coarser grid, and each pixel's detail is added where it is nearly in focus.
    """

    def __init__(self, bench: Bench, device: torch.device, downsampling: int = 1) -> None:
        self._downsampling = downsampling
        colours = bench.split_by_colour()
        radii_px = [
            colour.depth_spreads_px[0] * compute_max_frequency(colour) for colour in colours
        ]
        # A disc that is wider than the image only averages it.
        max_radius_px = min(max(radii_px), max(bench.roi_shape))
        rows, columns = (
            find_fast_length(math.ceil((side + 2 * max_radius_px) / downsampling) + 2)
            for side in bench.roi_shape
        )
        self._grid_shape = rows, columns
        self._padding = compute_centre_padding(
            bench.roi_shape, (rows * downsampling, columns * downsampling)
        )
        radius_steps = torch.tensor(radii_px)[:, None, None] / (MAX_FOCUS_INDEX * downsampling)
        self._radius_steps = radius_steps.to(device)
        radii = torch.arange(MAX_FOCUS_INDEX + 1)[:, None, None, None] * radius_steps
        radii = radii.clamp(max=max_radius_px / downsampling)
        if downsampling > 1:
            radii = (radii**2 - _RESAMPLING_RADIUS**2).clamp_min(0).sqrt()
        disc_spectra = [_compute_disc_spectrum(radius, self._grid_shape) for radius in radii]
        self._disc_spectra = torch.stack(disc_spectra).to(device)

    def __call__(self, intensity: Tensor, nearness: Tensor, focus_indices: Tensor) -> Tensor:
        """Return the intensity at each of `focus_indices`, (foci, colours, rows, columns).

        `intensity` is (colours, rows, columns) and `nearness` is (1, rows, columns).
        """
        intensity = functional.pad(intensity, self._padding, "replicate")
        plane_indices = to_plane_indices(functional.pad(nearness, self._padding, "replicate"))
        chunk_size = 1 if intensity.device.type == "cpu" else len(focus_indices)
        chunks = focus_indices.split(chunk_size)
        composites: Sequence[Tensor | None] = [None] * len(chunks)
        hidden_spectrum: Tensor | float = 0
        for layer_index in range(PLANE_COUNT):
            mask = (plane_indices == layer_index).float()
            layer_spectrum = rfft2(self._downsample(intensity * mask))
            mask_spectrum = rfft2(self._downsample(mask))
            hidden_spectrum = mask_spectrum + hidden_spectrum
            spectra = torch.stack(
                torch.broadcast_tensors(layer_spectrum, mask_spectrum, hidden_spectrum)
            )
            composites = [
                self._add_layer(composite, spectra, (foci - 2 * layer_index).abs())
                for composite, foci in zip(composites, chunks, strict=True)
            ]
        stack = torch.cat(composites)  # type: ignore[arg-type]
        if self._downsampling > 1:
            detail = intensity - self._upsample(self._downsample(intensity)[None])
            defocus = focus_indices[:, None, None, None] - 2 * plane_indices.float()
            gain = (1 - (defocus * self._radius_steps / _RESAMPLING_RADIUS) ** 2).clamp_min(0)
            stack = self._upsample(stack) + detail * gain
        return functional.pad(stack, [-side for side in self._padding]).clamp_min(0)

    def _add_layer(self, background: Tensor | None, spectra: Tensor, defocus: Tensor) -> Tensor:
        """Composite one layer over `background`, at each of `defocus` in focus indices."""
        filtered = spectra[:, None] * self._disc_spectra[defocus]
        layer, opacity, coverage = irfft2(filtered, self._grid_shape, norm="forward")
        scale = 1 / (coverage.clamp_min(0) + _MIN_COVERAGE)
        if background is None:
            return layer * scale
        return (layer - opacity * background) * scale + background

    def _downsample(self, planes: Tensor) -> Tensor:
        if self._downsampling == 1:
            return planes
        return functional.avg_pool2d(planes, self._downsampling)

    def _upsample(self, planes: Tensor) -> Tensor:
        return functional.interpolate(planes, scale_factor=self._downsampling, mode="bilinear")


def _compute_disc_spectrum(radii: Tensor, shape: tuple[int, int]) -> Tensor:
    """Return the real half spectra of discs with a soft edge, with the inverse FFT's scale."""
    y, x = (torch.fft.fftfreq(length) * length for length in shape)
    discs = (radii + 0.5 - torch.hypot(y[:, None], x)).clamp(0, 1)
    return rfft2(discs / discs.sum((-2, -1), keepdim=True), norm="forward").real
