"""A synthetic test image with smooth shading, fine texture, thin lines and text."""

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont


def draw_sample_chart(height: int, width: int) -> np.ndarray:
    """Draw a sunset over ridges and a lake, as (height, width, 3) RGB uint8."""
    rng = np.random.default_rng(4)
    y, x = np.mgrid[:height, :width] / height
    shore_row = int(0.7 * height)
    sky_colours = np.array([[28, 40, 104], [112, 74, 150], [238, 116, 98], [255, 208, 130]])
    image = np.stack([np.interp(y, [0, 0.25, 0.45, 0.6], colour) for colour in sky_colours.T], -1)
    sun_distance = np.hypot(y - 0.42, x - 0.72 * width / height)[..., None]
    glow = np.maximum(
        0.6 * np.exp(-sun_distance / 0.12), ((0.06 - sun_distance) * height).clip(0, 1)
    )
    image += glow * (np.array([255, 244, 210]) - image)
    for top, colour in ((0.47, (140, 92, 140)), (0.55, (82, 70, 124)), (0.63, (38, 58, 86))):
        ridge_y = top + 0.07 * _make_fractal_noise(rng, 1, width)
        ridge_texture = (
            np.array(colour) * (1 + 0.12 * _make_fractal_noise(rng, height, width))[..., None]
        )
        image += ((y - ridge_y) * height).clip(0, 1)[..., None] * (ridge_texture - image)
    ripple = 14 * (y - 0.7) * np.sin(y * 260 + 5 * _make_fractal_noise(rng, height, width)) / 0.3
    reflected_coordinates = [(x * height + ripple), (shore_row - 1.5 * (y * height - shore_row))]
    source_x, source_y = (plane.astype(np.float32) for plane in reflected_coordinates)
    lake = cv2.remap(image, source_x, source_y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REFLECT)
    image[shore_row:] = lake[shore_row:] * (0.7, 0.82, 0.92)
    pil_image = Image.fromarray(image.clip(0, 255).astype(np.uint8))
    draw = ImageDraw.Draw(pil_image)
    for text, top, font_size in (
        ("Phasecast", 0.07, 0.15),
        ("this picture is made of phase", 0.24, 0.045),
    ):
        font = ImageFont.load_default(font_size * height)
        draw.text((0.05 * width, top * height), text, (250, 246, 240), font)
    return np.asarray(pil_image)


def _make_fractal_noise(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Return (height, width) fractal noise with a magnitude of about 1."""
    octaves = (
        cv2.resize(
            rng.normal(size=(1 + cell_count * height // width, cell_count)),
            (width, height),
            interpolation=cv2.INTER_CUBIC,
        )
        * (cell_count / 6) ** -0.85
        for cell_count in (6, 12, 24, 48, 96, 192, 384)
    )
    return sum(octaves, np.zeros((height, width))) / 2
