"""The intensity that an ideal camera records in the image plane."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor
from torch.fft import fft2, ifft2
from torch.nn import functional

from phasecast.optics.bench import MAX_DEPTH_RANGE_MM, Bench
from phasecast.optics.focus_interpolation import FocusInterpolator
from phasecast.optics.fourier_lens import FourierLens
from phasecast.optics.order_focus import OrderFocuser
from phasecast.optics.stray_light import is_near_bench
from phasecast.optics.subpixel_models import (
    SUBPIXEL_OFFSETS_PX,
    average_intensity,
    iterate_subpixel_propagations,
)
from phasecast.optics.volume import MAX_EXACT_BLUR_PX, Volume, compute_blur_px, to_plane_indices


def compute_camera_intensity(
    bench: Bench, field: Tensor, nearness: Tensor | None = None, has_orders: bool = False
) -> Tensor:
    """Return the intensity in the region of interest, averaged over four samples per pixel.

    `field` is on the panel, (..., colours, height, width), and the illumination has intensity 1.
    Pixel centres alone would miss speckle between them. With `nearness`, each pixel is in focus.
    `has_orders` includes the first diffraction orders, as a near bench always does.
    """
    has_orders = has_orders or is_near_bench(bench)
    if nearness is None:
        return average_intensity(_sample_subpixels(bench, field, None, has_orders))
    if has_orders:
        focuser = OrderFocuser(bench, field.device)
        samples = torch.stack(list(_sample_subpixels(bench, field, focuser.region, True)))
        return average_intensity(
            focuser(samples, focuser.compute_weights(to_plane_indices(nearness)))
        )
    volume = Volume(bench, field.device)
    interpolator = FocusInterpolator(volume, tolerance=1e-5)
    weights = interpolator.compute_weights(to_plane_indices(nearness))
    return average_intensity(
        interpolator(sample, weights)
        for sample in _sample_subpixels(bench, field, volume.shape, False)
    )


def compute_intensity_sweep(
    bench: Bench, field: Tensor, distances_mm: Sequence[float], has_orders: bool = False
) -> Iterator[Tensor]:
    """Yield `compute_camera_intensity` at each distance. Close distances share a propagation."""
    start = 0
    while start < len(distances_mm):
        stop = start + 1
        while (
            not has_orders
            and stop < len(distances_mm)
            and _supports_exact_transfer(_make_range_bench(bench, distances_mm[start : stop + 1]))
        ):
            stop += 1
        group_mm = distances_mm[start:stop]
        start = stop
        range_bench = _make_range_bench(bench, group_mm)
        if not range_bench.depth_range_mm:
            yield from [compute_camera_intensity(range_bench, field, None, has_orders)] * len(
                group_mm
            )
            continue
        volume = Volume(range_bench, field.device)
        spectra = [
            fft2(sample) for sample in _sample_subpixels(range_bench, field, volume.shape, False)
        ]
        for distance_mm in group_mm:
            transfer = volume.make_transfer(
                (distance_mm - range_bench.common_distance_mm) / range_bench.depth_range_mm
            )
            yield average_intensity(
                volume.crop_to_roi(ifft2(spectrum * transfer)) for spectrum in spectra
            )


def _make_range_bench(bench: Bench, distances_mm: Sequence[float]) -> Bench:
    """Return the bench whose depth range spans `distances_mm`, up to MAX_DEPTH_RANGE_MM."""
    low = min(distances_mm)
    high = max(distances_mm)
    return replace(
        bench, distance_mm=(low + high) / 2, depth_range_mm=min(high - low, MAX_DEPTH_RANGE_MM)
    )


def _supports_exact_transfer(range_bench: Bench) -> bool:
    is_exact = (
        range_bench.depth_range_mm < MAX_DEPTH_RANGE_MM
        and compute_blur_px(range_bench) <= MAX_EXACT_BLUR_PX
    )
    return is_exact and not range_bench.is_fourier and not is_near_bench(range_bench)


def _sample_subpixels(
    bench: Bench, field: Tensor, region: tuple[int, int] | None, has_orders: bool
) -> Iterator[Tensor]:
    if bench.is_fourier and not region:
        for offset_px in SUBPIXEL_OFFSETS_PX:
            yield FourierLens(bench, field.device, offset_px)(field)
        return
    for propagation in iterate_subpixel_propagations(bench, field.device, region, has_orders):
        yield propagation(field)


def compute_curvature(plane: Tensor) -> Tensor:
    """Return each pixel minus the mean of its four neighbours, (colours, height, width)."""
    padded = functional.pad(plane, (1, 1, 1, 1), "replicate")
    total = (padded[:, :-2, 1:-1] + padded[:, 2:, 1:-1]).add_(padded[:, 1:-1, :-2])
    return plane.sub(total.add_(padded[:, 1:-1, 2:]), alpha=0.25)


def sharpen_amplitude(amplitude: Tensor, strength: Tensor | float) -> Tensor:
    """Precompensate `amplitude`, (colours, height, width), for the blur of a camera's pixels."""
    squared = amplitude * amplitude
    return compute_curvature(squared).mul_(strength).add_(squared).clamp_min(1e-8) ** 0.5
