"""Plots of a design's report."""

from collections.abc import Mapping
from typing import Any

import cv2
import numpy as np
from PIL import Image, ImageDraw

from phasecast.io.contact_sheet import (
    ACCENT_COLOUR,
    MUTED_COLOUR,
    apply_colour_map,
    draw_text_panel,
    make_contact_sheet,
    quantise_to_uint8,
)
from phasecast.io.png import encode_image_png, encode_png
from phasecast.lenses.psf import Doe, Psfs
from phasecast.lenses.sensor import compute_spectral_response
from phasecast.lenses.tasks.base import Task
from phasecast.lenses.trainer import EvaluationResult
from phasecast.scenes import srgb

_SIDE_PX = 480
_MAX_PLOTTED_PSFS = 9


def plot_report(
    task: Task, doe: Doe, report: dict[str, Any], results: Mapping[str, EvaluationResult]
) -> bytes:
    """Draw the report as a PNG. The last of `results` is the lens's; the first is its baseline."""
    camera = task.camera
    names = list(results)
    learned = results[names[-1]]
    baseline = results[names[0]]
    surface = (
        apply_colour_map(doe.height_um.numpy() / camera.max_height_um)
        * (doe.opening.numpy() > 0.5)[..., None]
    )
    psf_order = "far to near" if len(learned.psfs.patches) > 1 else "by wavelength"
    lines = [
        report["metric"],
        *(f"{score:8.3f}  {name}" for name, score in report["scores"].items()),
    ]
    panels = {
        f"Surface, 0 to {camera.max_height_um:g} um": _resize_to_panel(surface),
        f"PSFs, {psf_order}": _resize_to_panel(_tile_psfs(task, learned.psfs)),
        f"MTF, {psf_order}; {names[0]} in grey": _plot_mtf(learned.psfs, baseline.psfs),
        "Scores on unseen scenes": draw_text_panel(lines, (_SIDE_PX, _SIDE_PX)),
        "Before: the capture": _resize_to_panel(
            quantise_to_uint8(srgb.from_linear(learned.captures[0]).permute(1, 2, 0).cpu().numpy())
        ),
        "Truth": _resize_to_panel(task.render_preview(learned.scenes.target[0].cpu())),
    }
    for name in reversed(names):
        panels[f"After: {name}"] = _resize_to_panel(
            task.render_preview(results[name].prediction[0].cpu())
        )
    if tolerances := report.get("tolerances"):
        lines = [
            f"{row['score']:7.3f}  {row['levels'] or 'all'} levels, {row['height_error_nm']:g} nm"
            for row in tolerances
        ]
        panels["Tolerances"] = draw_text_panel(lines, (_SIDE_PX, _SIDE_PX))
    return encode_image_png(make_contact_sheet(panels, 4, _SIDE_PX))


def encode_capture_png(result: EvaluationResult) -> bytes:
    """Encode the first test capture as a 16-bit PNG."""
    return encode_png(np.rint(65535 * result.captures[0].cpu().numpy()).astype(np.uint16))


def _resize_to_panel(pixels: np.ndarray) -> np.ndarray:
    return cv2.resize(pixels, (_SIDE_PX, _SIDE_PX), interpolation=cv2.INTER_NEAREST)


def _select_psfs(psfs: Psfs) -> np.ndarray:
    """Select up to nine PSFs, (wavelengths, rows, columns): by depth, or else by wavelength."""
    patches = psfs.patches.cpu().numpy()
    candidates = (
        patches if len(patches) > 1 else patches[0] * np.eye(patches.shape[1])[:, :, None, None]
    )
    return candidates[
        np.linspace(0, len(candidates) - 1, min(len(candidates), _MAX_PLOTTED_PSFS))
        .round()
        .astype(int)
    ]


def _tile_psfs(task: Task, psfs: Psfs) -> np.ndarray:
    """Tile the PSFs 3 x 3. The cube root of the intensity shows their faint parts."""
    intensity = np.einsum(
        "cw,nwyx->nyxc", compute_spectral_response(task.camera).numpy(), _select_psfs(psfs)
    ).clip(0)
    tiles = np.zeros((_MAX_PLOTTED_PSFS, *intensity.shape[1:]))
    tiles[: len(intensity)] = np.cbrt(intensity / (intensity.max((1, 2, 3), keepdims=True) + 1e-20))
    return quantise_to_uint8(np.vstack([np.hstack(list(row)) for row in np.split(tiles, 3)]))


def _plot_mtf(learned: Psfs, baseline: Psfs) -> np.ndarray:
    """Plot the radially averaged MTF, from 0 to 0.5 cycles per pixel and from 1 down to 0.001."""
    image = Image.new("RGB", (_SIDE_PX, _SIDE_PX))
    draw = ImageDraw.Draw(image)
    side = 128
    frequency = np.hypot(np.fft.fftfreq(side)[:, None], np.fft.fftfreq(side))
    ring_indices = np.rint(side * frequency).astype(int).ravel()
    for decade, height in enumerate(np.linspace(20, _SIDE_PX - 20, 4)):
        draw.line([(50, height), (_SIDE_PX - 20, height)], "#333")
        draw.text((5, height - 7), f"{10**-decade:g}", font_size=14)
    draw.text((_SIDE_PX - 150, _SIDE_PX - 18), "0.5 cycles a pixel", font_size=14)
    for psfs, colour in ((baseline, MUTED_COLOUR), (learned, ACCENT_COLOUR)):
        for psf in _select_psfs(psfs):
            magnitudes = abs(np.fft.fft2(psf, (side, side))).sum(0) / psf.any((1, 2)).sum()
            curve = (np.bincount(ring_indices, magnitudes.ravel()) / np.bincount(ring_indices))[
                : side // 2 + 1
            ]
            heights = 20 - np.log10(curve.clip(1e-3, 1)) / 3 * (_SIDE_PX - 40)
            points = np.stack([np.linspace(50, _SIDE_PX - 20, len(curve)), heights], 1)
            draw.line(points.ravel().tolist(), colour, 2)
    return np.asarray(image)
