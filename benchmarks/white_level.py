"""Print the table of docs/concepts/bench.md: python benchmarks/white_level.py PHOTOGRAPH..."""

import sys
from dataclasses import replace
from itertools import product

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from phasecast import Bench, Renderer, read_picture
from phasecast.evaluation.metrics import measure_image_quality
from phasecast.scenes.rgbd_image import fit_rgbd

BENCH = Bench(256, 192, 8.0, (520.0,), 10.0, 200, 150, iris=0.7)
WHITE_LEVELS = 0.5, 0.84, 1.5, 3


def draw_text_image() -> np.ndarray:
    """Draw three lines of white text on black."""
    image = Image.new("L", BENCH.roi_shape[::-1])
    font = ImageFont.load_default(28)
    ImageDraw.Draw(image).text((16, 20), "Phase-only\nhologram\n0123456789", 255, font)
    return np.array(image)


def format_quality(renderer: Renderer, images: list[np.ndarray]) -> str:
    """Return the mean PSNR and the mean measured white level of `images`, as two table cells."""
    scenes = [fit_rgbd(image, None, BENCH.roi_shape) for image in images]
    scores = [measure_image_quality(renderer.render(*scene), scene)[:2] for scene in scenes]
    psnr_db, white_level = np.mean(scores, 0)
    return f"{psnr_db:.1f} dB | {white_level:.2f}"


def main() -> None:
    """Print one row for each method and white level."""
    image_sets = [read_picture(path) for path in sys.argv[1:]], [draw_text_image()]
    for method, white_level in product(("fast", "gradient"), WHITE_LEVELS):
        renderer = Renderer(replace(BENCH, white_level=white_level), method)
        cells = " | ".join(format_quality(renderer, images) for images in image_sets)
        print(f"| `{method}` | {white_level:g} | {cells} |", flush=True)


if __name__ == "__main__":
    main()
