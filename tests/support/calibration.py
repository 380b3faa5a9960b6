"""Virtual benches, their captures, and the image quality measured on them."""

import cv2
import numpy as np

from phasecast import Calibration, VirtualBench
from phasecast.calibration import patterns
from phasecast.io.png import encode_image_png
from phasecast.scenes import srgb


def save_calibration_captures(virtual_bench, directory, transform=lambda pixels: pixels):
    """Capture each calibration frame, apply `transform`, and save it as a PNG in `directory`."""
    directory.mkdir()
    bench = virtual_bench.bench
    for index, name in enumerate(patterns.list_frame_names(bench, bench.wavelengths_nm[0])):
        pixels = transform(virtual_bench.capture(patterns.make_frame(bench, index)))
        (directory / f"{name}.png").write_bytes(encode_image_png(pixels))
    return directory


def make_ground_truth_calibration(*virtual_benches, error=0.01):
    """Return a calibration made from the virtual benches' ground truth."""
    return Calibration(
        tuple(
            virtual_bench.make_true_calibration(error).fits[0] for virtual_bench in virtual_benches
        )
    )


def make_virtual_benches(bench, **options):
    """Return one virtual bench for each colour of `bench`, with different seeds."""
    return [
        VirtualBench(single_colour_bench, seed, **options)
        for seed, single_colour_bench in enumerate(bench.split_by_colour())
    ]


def measure_observed_psnr_db(intensity, image, register_affine=False):
    """Return the amplitude PSNR in dB, at the least-squares gain.

    `register_affine` first removes the small shift or scaling that a fitted bench can introduce.
    """
    target = srgb.make_amplitude_table(256)[image]
    observed = np.sqrt(intensity)
    if register_affine:
        _, warp = cv2.findTransformECC(
            target, observed, np.eye(2, 3, dtype="f4"), cv2.MOTION_AFFINE
        )
        flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
        observed = cv2.warpAffine(observed, warp, observed.shape[::-1], flags=flags)[4:-4, 4:-4]
        target = target[4:-4, 4:-4]
    scaled = observed * (observed * target).sum() / (observed**2).sum()
    return -10 * np.log10(np.mean((scaled - target) ** 2))
