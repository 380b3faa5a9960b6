"""The benches and test images of the benchmarks."""

from pathlib import Path

import numpy as np

from phasecast import Bench

RGB_NM = (638.0, 520.0, 450.0)
BENCHES = {
    "ccnn": Bench(1920, 1072, 8.0, (639.0,), 400.0),  # the bench of CCNN-CGH's 1080p weights
    "colour": Bench(1920, 1080, 6.4, RGB_NM, 200.0, 1600, 880),
    "infrared": Bench(1272, 1024, 12.5, (1064.0,), 300.0, 1100, 860),
    "odd": Bench(1501, 1001, 3.74, (450.0,), 70.0, 1301, 801),
    "small": Bench(512, 384, 8.0, (520.0,), 100.0, 400, 288),
    "unfiltered": Bench(480, 272, 6.4, (520.0,), 25.0, 400, 220),  # too near for clearance
    "4k": Bench(3840, 2160, 3.74, RGB_NM, 150.0, 3200, 1800),
}


def load_test_images(bench: Bench, image_directory: Path | None) -> list[np.ndarray]:
    """Load the PNGs in `image_directory`, cropped to fill the region of interest.

    Without a directory, returns noise images, which need only numpy. A bench with one wavelength
    gets the red channel.
    """
    if image_directory:
        from PIL import Image, ImageOps

        size = (bench.roi_width, bench.roi_height)
        files = sorted(image_directory.glob("*.png"))
        images = (Image.open(file).convert("RGB") for file in files)
        arrays = [
            np.asarray(ImageOps.fit(image, size, Image.Resampling.LANCZOS)) for image in images
        ]
    else:
        arrays = [
            make_noise_image(np.random.default_rng(seed), *bench.roi_shape) for seed in range(3)
        ]
    return [np.array(array if bench.colour_count == 3 else array[..., 0]) for array in arrays]


def make_noise_image(rng: np.random.Generator, height: int, width: int) -> np.ndarray:
    """Generate (height, width, 3) uint8 noise with the spectral falloff of a natural image."""
    frequency = np.hypot(np.fft.fftfreq(height)[:, None], np.fft.rfftfreq(width)) + 2e-3
    noise = np.fft.irfft2(
        np.fft.rfft2(rng.normal(size=(3, height, width))) / frequency**1.5, (height, width)
    )
    return (
        np.moveaxis(128 + 50 * (noise - noise.mean()) / noise.std(), 0, -1)
        .clip(0, 255)
        .astype(np.uint8)
    )
