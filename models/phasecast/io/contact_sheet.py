"""Contact sheets: grids of captioned images."""

from collections.abc import Mapping

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont, ImageOps

ACCENT_COLOUR = (94, 234, 212)
MUTED_COLOUR = (90, 100, 115)

_GAP_PX = 12
_CAPTION_HEIGHT_PX = 44


def make_contact_sheet(
    images: Mapping[str, np.ndarray], column_count: int, width_px: int = 800
) -> np.ndarray:
    """Arrange grey or RGB uint8 `images`, keyed by caption, in one RGB uint8 image.

    Every panel is `width_px` wide, with the first image's aspect ratio, and at most square.
    """
    height, width = next(iter(images.values())).shape[:2]
    panel_size = width_px, min(max(width_px * height // width, 1), width_px)
    cell_width = panel_size[0] + _GAP_PX
    cell_height = panel_size[1] + _CAPTION_HEIGHT_PX
    row_count = -(-len(images) // column_count)
    size = _GAP_PX + cell_width * min(column_count, len(images)), _GAP_PX + cell_height * row_count
    sheet = Image.new("RGB", size, "#16181d")
    draw = ImageDraw.Draw(sheet)
    font = ImageFont.load_default(24)
    for index, (caption, pixels) in enumerate(images.items()):
        left = _GAP_PX + index % column_count * cell_width
        top = index // column_count * cell_height
        panel = ImageOps.pad(Image.fromarray(pixels), panel_size, Image.Resampling.LANCZOS)
        sheet.paste(panel, (left, top + _CAPTION_HEIGHT_PX))
        draw.text((left, top + _CAPTION_HEIGHT_PX / 2), caption, "#e8e8e8", font, anchor="lm")
    return np.asarray(sheet)


def quantise_to_uint8(values: np.ndarray) -> np.ndarray:
    """Quantise `values` from 0 to 1 as uint8. Values outside are clipped, and NaN becomes 0."""
    return np.rint(255 * np.nan_to_num(values).clip(0, 1)).astype(np.uint8)


def apply_colour_map(values: np.ndarray) -> np.ndarray:
    """Map (height, width) `values` from 0 to 1 to RGB uint8 with the viridis colour map."""
    return cv2.applyColorMap(quantise_to_uint8(values), cv2.COLORMAP_VIRIDIS)[..., ::-1].copy()


def draw_text_panel(lines: list[str], size: tuple[int, int]) -> np.ndarray:
    """Draw `lines` of text on a black RGB uint8 image. `size` is (width, height)."""
    image = Image.new("RGB", size)
    font = ImageFont.load_default(27)
    ImageDraw.Draw(image).multiline_text((20, 20), "\n".join(lines), font=font, spacing=14)
    return np.asarray(image)
