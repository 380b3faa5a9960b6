"""Benches, images and file encoders that the tests share."""

import io
import json
import re
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from phasecast import Bench, Renderer
from phasecast_server.cli.demo.sample_chart import draw_sample_chart
from phasecast_server.cli.demo.sample_scene import draw_sample_scene

ROOT = Path(__file__).parents[2]
GREY_BENCH = Bench(160, 96, 8.0, (520.0,), 28.0, 128, 72)
COLOUR_BENCH = Bench(160, 96, 8.0, (638.0, 520.0, 450.0), 30.0, 128, 72)
VOLUME_BENCH = Bench(
    224, 160, 8.0, (638.0, 520.0, 450.0), 0.0, 184, 120, iris=0.7, depth_range_mm=6.0
)


def make_sample_image(bench, shift=0):
    """Return the demo's test chart, rolled by `shift` columns. No network was trained on it."""
    chart = np.roll(draw_sample_chart(*bench.roi_shape), shift, axis=1)
    return chart if bench.colour_count == 3 else chart[..., 0]


def make_sample_scene(bench):
    """Return the demo's 3D scene and its nearness. No network was trained on it."""
    image, nearness = draw_sample_scene(*bench.roi_shape)
    return image if bench.colour_count == 3 else image[..., 0], nearness


def render_video_frame(bench, image):
    """Return the levels of `image` as a frame of live input or of a render job."""
    (hologram,) = Renderer(bench).render_each([image])
    return hologram.levels


def encode_image_bytes(image, format="PNG", **options):
    """Return the file bytes of an array or a Pillow image."""
    file = io.BytesIO()
    if isinstance(image, np.ndarray):
        image = Image.fromarray(image)
    image.save(file, format, **options)
    return file.getvalue()


def read_doc_example(page, language, index=0):
    """Return code block number `index` in `language` from a page of the manual."""
    return re.findall(f"```{language}\n(.*?)```", (ROOT / page).read_text(), re.DOTALL)[index]


def format_flat_toml(values):
    """Format a flat dictionary as TOML."""
    return "".join(f"{key} = {json.dumps(value)}\n" for key, value in values.items())


def write_video_file(file, frames, codec="FFV1", fps=25):
    """Write grey or RGB frames to `file`, and return it. The default codec is lossless."""
    rows, columns = frames[0].shape[:2]
    writer = cv2.VideoWriter(str(file), cv2.VideoWriter_fourcc(*codec), fps, (columns, rows))
    for frame in frames:
        rgb_frame = np.broadcast_to(np.atleast_3d(frame), (rows, columns, 3))
        writer.write(np.ascontiguousarray(rgb_frame[..., ::-1]))
    writer.release()
    return file


def encode_tiff_stack(pages):
    """Return the bytes of a multi-page TIFF."""
    first, *remaining = map(Image.fromarray, pages)
    return encode_image_bytes(first, "TIFF", save_all=True, append_images=remaining)


def draw_digit_image(value, size=128):
    """Draw a digit, (size, size), in a typeface that training does not use."""
    image = Image.new("L", (128, 128))
    font = ImageFont.load_default(110)
    ImageDraw.Draw(image).text((64, 64), str(value), 255, font, anchor="mm", stroke_width=2)
    return np.asarray(image.resize((size, size)))
