"""Synthetic images with what natural ones lack: text, thin lines, flat colour and true black."""

import string

import cv2
import numpy as np

_CHARACTERS = string.ascii_letters + string.digits + "   "


def draw_synthetic_image(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Draw random shapes and text as a (height, width) uint8 image."""

    def sample_level() -> int:
        return int(rng.choice([0, 255, int(rng.integers(256))], p=[0.15, 0.35, 0.5]))

    def sample_point() -> tuple[int, int]:
        return int(rng.integers(width)), int(rng.integers(height))

    image = np.full((height, width), 0 if rng.random() < 0.5 else sample_level(), np.uint8)
    if rng.random() < 0.15:
        image[:] = np.linspace(sample_level(), sample_level(), width)
    for _ in range(rng.integers(0, 6 + height * width // 10000)):
        kind = rng.integers(5)
        size = int(np.exp(rng.uniform(1.5, np.log(height / 2))))
        x, y = sample_point()
        if kind == 0:
            cv2.rectangle(
                image, (x, y), (x + int(size * rng.uniform(0.3, 3)), y + size), sample_level(), -1
            )
        elif kind == 1:
            cv2.circle(
                image, (x, y), size, sample_level(), int(rng.choice([-1, 2, 5])), cv2.LINE_AA
            )
        elif kind == 2:
            cv2.line(
                image, (x, y), sample_point(), sample_level(), int(rng.integers(1, 6)), cv2.LINE_AA
            )
        else:
            text = "".join(rng.choice(list(_CHARACTERS), 16))
            scale = float(np.exp(rng.uniform(-0.7, 1.3)))
            font = int(rng.integers(5))
            thickness = 1 + int(scale * rng.uniform(0, 2))
            cv2.putText(
                image,
                text,
                (x - width // 4, y),
                font,
                scale,
                sample_level(),
                thickness,
                cv2.LINE_AA,
            )
    return image


def draw_interface_image(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Draw sparse text, frames and lines on black, as a (height, width) uint8 image."""
    image = np.zeros((height, width), np.uint8)
    y = int(rng.integers(10, 40))
    while y < height:
        level = 255 if rng.random() < 0.7 else int(rng.integers(90, 256))
        scale = float(np.exp(rng.uniform(-0.9, 0.4)))
        x = int(rng.integers(width // 2))
        text = "".join(rng.choice(list(_CHARACTERS), int(rng.integers(4, 8 + width // 16))))
        thickness = 1 + int(rng.uniform(0, 1 + 1.5 * scale))
        cv2.putText(image, text, (x, y), int(rng.integers(3)), scale, level, thickness, cv2.LINE_AA)
        y += int(rng.uniform(25, 80) * max(scale, 0.7))
    for _ in range(rng.integers(3)):
        start, end = ((int(rng.integers(width)), int(rng.integers(height))) for _ in range(2))
        draw = cv2.rectangle if rng.random() < 0.7 else cv2.line
        draw(image, start, end, 255, int(rng.integers(1, 3)))
    if rng.random() < 0.4:
        inset = int(rng.integers(2, 14))
        cv2.rectangle(image, (inset, inset), (width - inset, height - inset), 255, 1)
    return image
