"""Rendering of masks, reconstructions and scores as images."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from phasecast.errors import GhostError
from phasecast.ghost.masks.timing_marks import add_timing_marks
from phasecast.io.contact_sheet import make_contact_sheet
from phasecast.io.image_errors import MAX_IMAGE_PIXELS

if TYPE_CHECKING:
    from phasecast.ghost.evaluation import Score

MAX_TILES = 400
_COLOURS = ("#8d99ad", "#fbbf24", "#60a5fa", "#fb7185", "#5eead4", "#c084fc", "#ffffff")


def upscale_mask(planes: np.ndarray, scale: int) -> np.ndarray:
    """Convert (..., rows, columns) values from 0 to 1 to uint8, upscaled by pixel repetition."""
    if scale < 1 or math.prod(planes.shape[-2:]) * scale**2 > MAX_IMAGE_PIXELS:
        raise GhostError(
            f"scale must be at least 1 and give at most {MAX_IMAGE_PIXELS:,} pixels, not {scale}."
        )
    if planes.min() < 0 or planes.max() > 1:
        raise GhostError(
            f"Pattern values must be from 0 to 1, not from {planes.min():g} to {planes.max():g}. "
            "Make the patterns paired."
        )
    return np.rint(255.0 * planes).astype(np.uint8).repeat(scale, -2).repeat(scale, -1)


def render_mask_images(
    mask: np.ndarray, scale: int, with_marks: bool
) -> list[np.ndarray] | np.ndarray:
    """Render one image for a sliding mask, or one for each pattern. White is transparent."""
    if mask.ndim == 2:
        return [upscale_mask(add_timing_marks(mask) if with_marks else mask, scale)]
    if mask.size * scale**2 > 2**30:
        raise GhostError(
            f"At scale {scale}, the pattern images exceed 2^30 pixels in total. Reduce scale."
        )
    return upscale_mask(mask, scale)


def tile_images(images: np.ndarray) -> np.ndarray:
    """Arrange the first MAX_TILES images in a uint8 grid. A single image gets no border."""
    if len(images) == 1:
        return upscale_mask(images[0], 1)
    tiles = images[:MAX_TILES]
    column_count = math.ceil(len(tiles) ** 0.5)
    padding = ((0, -len(tiles) % column_count), (0, 1), (0, 1))
    cells = np.pad(tiles, padding, constant_values=0.25)
    grid = cells.reshape(-1, column_count, *cells.shape[1:])
    return upscale_mask(np.vstack([np.hstack(row) for row in grid]), 1)


def plot_scores(scores: Sequence[Score]) -> np.ndarray:
    """Plot CNR against sampling rate on logarithmic axes, with one panel for each mask."""
    methods = list(dict.fromkeys(score.method for score in scores))
    rates = sorted({score.rate for score in scores})
    font = ImageFont.load_default(20)
    log_rate_span = math.log(rates[-1] / rates[0]) or 1

    def to_pixel(rate: float, cnr: float) -> tuple[float, float]:
        x = 70 + 540 * math.log(rate / rates[0]) / log_rate_span
        y = 360 - 165 * math.log10(max(cnr, 0.1))
        return x, y

    panels = {}
    for mask in dict.fromkeys(score.mask for score in scores):
        image = Image.new("RGB", (800, 570))
        draw = ImageDraw.Draw(image)
        for level in (0.1, 1, 10, 100):
            draw.line([to_pixel(rates[0], level), (610, to_pixel(rates[0], level)[1])], "#2a3342")
            draw.text((58, to_pixel(rates[0], level)[1]), f"{level:g}", font=font, anchor="rm")
        for rate in rates:
            draw.text((to_pixel(rate, 1)[0], 548), f"{100 * rate:g}%", font=font, anchor="mm")
        for index, method in enumerate(methods):
            points = sorted(
                to_pixel(s.rate, s.cnr) for s in scores if (s.mask, s.method) == (mask, method)
            )
            colour = _COLOURS[index % len(_COLOURS)]
            draw.line(points, colour, 3)
            for point in points:
                draw.circle(point, 6, colour)
            label = method[-14:] if points else ""
            draw.text((650, 30 + 30 * index), label, colour, font)
        panels[f"CNR against sampling rate: {mask}"] = np.asarray(image)
    return make_contact_sheet(panels, column_count=2)
