"""Simulation of the image that a camera would capture of a hologram."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from phasecast.evaluation.eye_view import map_eyebox, simulate_eye_intensities
from phasecast.evaluation.focus import parse_focus_distances_mm
from phasecast.evaluation.panel_fields import iterate_colour_levels, iterate_panel_fields
from phasecast.hologram import Hologram
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.calibrated.forward_model import compute_white_level
from phasecast.optics.calibrated.intensity_model import IntensityModel
from phasecast.optics.camera import compute_camera_intensity, compute_intensity_sweep
from phasecast.optics.eye import Eye
from phasecast.optics.stray_light import is_near_bench
from phasecast.runtime.device import Device
from phasecast.scenes import srgb

# The camera response is a lookup table with this many amplitude steps from black to white.
_RESPONSE_STEPS = 4096
# Even fully speckled white has a power-weighted mean intensity of only twice its mean.
_CONCENTRATION_THRESHOLD = 2.5


@torch.inference_mode()
def simulate_all_in_focus(
    hologram: Hologram, nearness: np.ndarray | None = None, device: str = "cpu"
) -> np.ndarray:
    """Simulate the intensity in the region of interest, (colours, rows, columns).

    The illumination has intensity 1. With `nearness`, (rows, columns), each pixel is focused at its
    own depth.
    """
    target_device = Device.from_name(device).torch
    nearness_tensor = (
        None if nearness is None else torch.tensor(nearness, device=target_device)[None]
    )
    fields = iterate_panel_fields(hologram, target_device)
    has_orders = is_near_bench(hologram.bench)
    planes = (compute_camera_intensity(*colour, nearness_tensor, has_orders) for colour in fields)
    return torch.cat([subframes.mean(0) for subframes in planes]).cpu().numpy()


def simulate(
    hologram: Hologram, focus: float | str = 0.5, device: str = "auto", eye: Eye | None = None
) -> np.ndarray:
    """Simulate a camera image: sRGB uint8, (rows, columns) or (rows, columns, 3).

    `focus` is a nearness, "near", "far", a distance from the panel such as "203 mm", or with an
    eyepiece dioptres such as "2.5 D". The exposure is set by the bench's white level, so a dim
    hologram looks dim. It is reduced only if the light is concentrated far above that level, as in
    spots, or where a near bench raises white.

    With an `eye`, only the light in its pupil forms the image. The exposure then suits the
    brightest position in the eyebox.
    """
    return focal_stack(hologram, [focus], device, eye)[0]


@torch.inference_mode()
def focal_stack(
    hologram: Hologram,
    foci: int | Sequence[float | str] = 16,
    device: str = "auto",
    eye: Eye | None = None,
) -> np.ndarray:
    """Run `simulate` at each of `foci`, and stack the images along a new first axis.

    An integer `foci` gives that many evenly spaced planes from far to near.
    """
    bench = eye.attach_eyepiece(hologram.bench) if eye else hologram.bench
    bench = replace(bench, white_level=hologram.white_level or bench.white_level)
    sweeps_mm = [parse_focus_distances_mm(colour, foci) for colour in bench.split_by_colour()]
    target_device = Device.from_name(device).torch
    views = np.empty((len(sweeps_mm[0]), *bench.roi_shape, bench.colour_count), np.uint8)

    def expose_views(colours: Iterator[Iterator[Tensor]], white_level: float) -> float:
        """Fill `views`, and return the white level that their brightest asks for."""
        metered_level = bench.nominal_white_level
        for index, intensities in enumerate(colours):
            for view, intensity in zip(views, intensities, strict=False):
                view[..., index] = expose_intensity(intensity.cpu().numpy(), white_level)
                metered_level = max(metered_level, _meter_white_level(intensity, bench))
        return metered_level

    metered_sweeps_mm = [[mm] for mm in bench.distances_mm] if eye else sweeps_mm
    white_level = expose_views(
        _simulate_intensities(hologram, metered_sweeps_mm, target_device), bench.nominal_white_level
    )
    if eye:
        white_level *= max(float(map_eyebox(hologram, eye, device).fractions.max()), 1e-6)
        expose_views(simulate_eye_intensities(hologram, eye, sweeps_mm, target_device), white_level)
    elif white_level > bench.nominal_white_level:
        expose_views(_simulate_intensities(hologram, sweeps_mm, target_device), white_level)
    return views[..., 0] if bench.colour_count == 1 else views


def _meter_white_level(intensity: Tensor, bench: Bench) -> float:
    """Return the white level that suits `intensity`, or 0 if the bench's does."""
    if is_near_bench(bench) and not bench.white_level:  # White follows the image there.
        return float(functional.avg_pool2d(intensity, 4).max())
    weighted_mean = float(intensity.square().sum() / (intensity.sum() + 1e-20))
    is_concentrated = weighted_mean > _CONCENTRATION_THRESHOLD * bench.nominal_white_level
    return 1.5 * weighted_mean if is_concentrated else 0


def _simulate_intensities(
    hologram: Hologram, sweeps_mm: Sequence[Sequence[float]], device: torch.device
) -> Iterator[Iterator[Tensor]]:
    """Yield, for each colour, an iterator over its intensity at each distance of its sweep."""
    if not hologram.calibration:
        has_orders = is_near_bench(hologram.bench)
        colours = zip(iterate_panel_fields(hologram, device), sweeps_mm, strict=True)
        for (colour, fields), distances_mm in colours:
            sweep = compute_intensity_sweep(colour, fields, distances_mm, has_orders)
            yield (intensities.mean(0) for intensities in sweep)
        return
    fits = hologram.calibration.select_fits(hologram.bench)
    for (colour, subframes), fit, distances_mm in zip(
        iterate_colour_levels(hologram, device), fits, sweeps_mm, strict=True
    ):
        compute_intensity = IntensityModel(colour, device).compute_roi_intensity
        imperfections = fit.imperfections.to(device)
        gain = WHITE_LEVEL / compute_white_level(imperfections, colour)
        errors_mm = [
            imperfections.distance_error_mm + mm - colour.common_distance_mm for mm in distances_mm
        ]
        focused_fits = (replace(imperfections, distance_error_mm=mm) for mm in errors_mm)
        yield (
            gain * torch.stack([compute_intensity(focused, x) for x in subframes]).mean(0)
            for focused in focused_fits
        )


@cache
def _get_response_table() -> np.ndarray:
    return np.rint(255 * srgb.from_linear(np.linspace(0, 1, _RESPONSE_STEPS + 1) ** 2)).astype(
        np.uint8
    )


def expose_intensity(intensity: np.ndarray, white_level: float = WHITE_LEVEL) -> np.ndarray:
    """Convert a (colours, rows, columns) intensity to sRGB uint8, saturating at `white_level`."""
    indices = np.sqrt(intensity * (_RESPONSE_STEPS**2 / white_level)) + 0.5
    planes = _get_response_table().take(indices.astype(np.int32), mode="clip")
    return planes[0] if len(planes) == 1 else np.stack(list(planes), -1)
