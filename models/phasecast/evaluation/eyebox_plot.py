"""The plot of an eyebox map."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from phasecast.io.contact_sheet import apply_colour_map
from phasecast.optics.eye import Eye

_MAP_PX = 440
_MARGIN_PX = 64
_BAR_PX = 16


def plot_eyebox(fractions: np.ndarray, max_position_mm: float, eye: Eye) -> np.ndarray:
    """Draw `fractions`, which spans ±`max_position_mm`, and the pupil's outline, as RGB uint8."""
    peak = float(fractions.max())
    heat_map = Image.fromarray(apply_colour_map(fractions / (peak or 1))).resize((_MAP_PX,) * 2)
    scale_px = _MAP_PX / 2 / max_position_mm
    centre_px = [_MAP_PX / 2 + scale_px * mm for mm in eye.pupil_mm]
    radius_px = scale_px * eye.pupil_diameter_mm / 2
    ImageDraw.Draw(heat_map).circle(centre_px, radius_px, outline="white", width=2)

    end_px = _MARGIN_PX + _MAP_PX
    plot = Image.new("RGB", (end_px + 2 * _BAR_PX + _MARGIN_PX, end_px + 40), "#16181d")
    plot.paste(heat_map, (_MARGIN_PX, _MARGIN_PX))
    colour_bar = apply_colour_map(np.linspace(1, 0, _MAP_PX)[:, None].repeat(_BAR_PX, 1))
    plot.paste(Image.fromarray(colour_bar), (end_px + _BAR_PX, _MARGIN_PX))
    title = f"Light in a {eye.pupil_diameter_mm:g} mm pupil, by its x and y in mm"
    labels = [(plot.width / 2, _MARGIN_PX / 2, title)]
    labels += [(plot.width - 32, _MARGIN_PX, f"{peak:.0%}"), (plot.width - 32, end_px, "0")]
    tick_mm = float(f"{max_position_mm / 2.6:.1g}")
    for position_mm in tick_mm * np.arange(-2, 3):
        if abs(position_mm) <= max_position_mm:
            position_px = _MARGIN_PX + _MAP_PX / 2 + scale_px * position_mm
            text = f"{position_mm:g}"
            labels += [(position_px, end_px + 20, text), (_MARGIN_PX / 2, position_px, text)]
    draw = ImageDraw.Draw(plot)
    for x, y, text in labels:
        draw.text((x, y), text, "#e8e8e8", ImageFont.load_default(22), anchor="mm")
    return np.asarray(plot)
