"""`foveated`: `layers` at full resolution around the gaze, and at a quarter of it elsewhere."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from phasecast.networks.phasenet.axis_features import smoothstep
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.layer_compositing import LayerCompositor
from phasecast.optics.propagation import Propagation
from phasecast.optics.volume import Volume, to_plane_indices
from phasecast.runtime.device import Device
from phasecast.scenes.base import require_depth_range
from phasecast.scenes.image_sets import FoveatedImage
from phasecast.scenes.target import compute_target_amplitude

_DOWNSAMPLING = 4
_FOVEA_FRACTION = 0.45  # the fovea's width, relative to the image's short side
_BLEND_FRACTION = 0.35  # of the fovea's radius, over which it fades into the periphery


def build_gaze(bench: Bench, device: Device) -> Callable[[FoveatedImage], Tensor]:
    """Build a solver that returns the complex field at the panel, (colours, height, width)."""
    volume = Volume(bench, device.torch)
    propagation = Propagation(bench, device.torch, square_pixels=False, region=volume.shape)
    fovea_px = max(round(_FOVEA_FRACTION * min(bench.roi_shape)), 8)
    fovea = Volume(replace(bench, roi_width=fovea_px, roi_height=fovea_px), device.torch)
    periphery = Volume(bench, device.torch, downsampling=_DOWNSAMPLING)
    fovea_compositor = LayerCompositor(fovea)
    periphery_compositor = LayerCompositor(periphery)
    left, _, top, _ = volume.padding

    def solve_gaze(scene: FoveatedImage) -> Tensor:
        pixels, depth = scene.to_rgbd(bench)
        amplitude = volume.pad_to_grid(
            compute_target_amplitude(pixels, bench.colour_count, device.torch) * WHITE_LEVEL**0.5
        )
        coarse_field = functional.avg_pool2d(amplitude, _DOWNSAMPLING) + 0j
        row, column = scene.compute_gaze_pixel(bench)
        gaze = top + row, left + column
        window = [*map(_make_window_slice, gaze, fovea.shape, volume.shape, strict=True)]
        fovea_field = amplitude[:, *window] + 0j
        if depth:
            require_depth_range(bench)
            planes = volume.pad_to_grid(
                to_plane_indices(torch.tensor(depth.nearness, device=device.torch))[None]
            )
            cell_centres = slice(_DOWNSAMPLING // 2, None, _DOWNSAMPLING)
            coarse_field = periphery_compositor(coarse_field, planes[:, cell_centres, cell_centres])
            fovea_field = fovea_compositor(fovea_field, planes[:, *window])
        components = torch.view_as_real(coarse_field).permute(0, 3, 1, 2)
        components = functional.interpolate(components, volume.shape, mode="bilinear")
        field = torch.view_as_complex(components.permute(0, 2, 3, 1).contiguous())
        rows, columns = (
            (torch.arange(span.start, span.stop, device=device.torch) - centre) / (fovea_px / 2)
            for span, centre in zip(window, gaze, strict=True)
        )
        fovea_weight = smoothstep((1 - torch.hypot(rows[:, None], columns)) / _BLEND_FRACTION)
        field[:, *window] += fovea_weight * (fovea_field - field[:, *window])
        return propagation.adjoint(field)

    return solve_gaze


def _make_window_slice(centre: int, size: int, length: int) -> slice:
    """Return a slice of `size` pixels around `centre`, shifted to lie within 0 to `length`."""
    start = min(max(centre - size // 2, 0), length - size)
    return slice(start, start + size)
