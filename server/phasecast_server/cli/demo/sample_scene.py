"""A synthetic 3D scene: labelled spheres on a chequered floor, in front of the test chart."""

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from phasecast_server.cli.demo.sample_chart import draw_sample_chart

_HORIZON_Y = 0.62
# Label, nearness, horizontal position as a fraction of the width, and RGB colour.
_SPHERES = (
    ("far", 0.0, 0.87, (70, 150, 235)),
    ("middle", 0.5, 0.58, (70, 190, 120)),
    ("near", 1.0, 0.22, (240, 110, 60)),
)


def draw_sample_scene(height: int, width: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw the scene and its nearness map.

    Returns (height, width, 3) RGB uint8, and (height, width) float32 in [0, 1].
    """
    y, x = np.mgrid[:height, :width] / height
    nearness = ((y - _HORIZON_Y - 0.06) / 0.26).clip(0, 1)
    floor_distance = 1 / (y - 0.38).clip(0.1)
    checkerboard = (
        np.sin(7 * (x - width / height / 2) * floor_distance)
        * np.sin(9 * floor_distance)
        * height
        / 40
    )
    floor = np.array([120, 104, 128]) + 45 * checkerboard.clip(-1, 1)[..., None]
    image = np.where((y > _HORIZON_Y)[..., None], floor, draw_sample_chart(height, width))
    for label, sphere_nearness, centre_x, colour in _SPHERES:
        radius = 0.11 + 0.13 * sphere_nearness
        base_y = _HORIZON_Y + 0.06 + 0.26 * sphere_nearness
        normal_y = (y - base_y + radius) / radius
        normal_x = (x - centre_x * width / height) / radius
        normal_z = np.sqrt((1 - normal_y**2 - normal_x**2).clip(0))
        shading = 0.35 + 0.65 * (0.7 * normal_z - 0.5 * normal_y + 0.3 * normal_x).clip(0)
        stripes = 1 + 0.14 * np.sin(26 * np.arctan2(normal_x, normal_z + 1e-6)) * (
            abs(normal_y) > 0.4
        )
        sphere = Image.fromarray(
            ((shading * stripes)[..., None] * colour).clip(0, 255).astype("u1")
        )
        font = ImageFont.load_default(max(0.55 * radius * height, 1))
        label_position = centre_x * width, (base_y - radius) * height
        ImageDraw.Draw(sphere).text(label_position, label, (250, 246, 240), font, anchor="mm")
        coverage = ((1 - np.hypot(normal_y, normal_x)) * radius * height).clip(0, 1)
        image += coverage[..., None] * (np.asarray(sphere) - image)
        nearness[coverage > 0.5] = sphere_nearness
    return image.astype(np.uint8), nearness.astype(np.float32)
