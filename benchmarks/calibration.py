"""Calibration of a virtual bench: its time and memory, and each method's PSNR and cost."""

import argparse
import resource
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path

import cv2
import numpy as np

from phasecast import Calibration, Renderer, VirtualBench, calibrate, refine
from phasecast.calibration import patterns
from phasecast.io.png import encode_image_png
from phasecast.scenes import srgb
from timing import time_interleaved_ms
from workloads import BENCHES, load_test_images


def compute_aligned_psnr_db(intensity: np.ndarray, image: np.ndarray) -> float:
    """Compute the PSNR after affine registration, since calibration fixes no scale or position."""
    target = srgb.make_amplitude_table(256)[image]
    observed = np.sqrt(intensity)
    warp = np.eye(2, 3, dtype="f4")
    for blur_px in (6, 1):
        pair = [cv2.GaussianBlur(plane, (0, 0), blur_px) for plane in (target, observed)]
        warp = cv2.findTransformECC(pair[0], pair[1], warp, cv2.MOTION_AFFINE)[1]
    flags = cv2.INTER_LANCZOS4 | cv2.WARP_INVERSE_MAP
    observed = cv2.warpAffine(observed, warp, observed.shape[::-1], flags=flags)[4:-4, 4:-4]
    target = target[4:-4, 4:-4]
    return -10 * np.log10(
        np.mean((observed * (observed * target).sum() / (observed**2).sum() - target) ** 2)
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--bench", choices=BENCHES, default="small")
    parser.add_argument("--variation-rad", type=float, default=0)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--pictures", type=Path)
    args = parser.parse_args()
    bench = BENCHES[args.bench].split_by_colour()[BENCHES[args.bench].colour_count // 2]
    virtual_bench = VirtualBench(bench, args.seed, args.variation_rad)
    images = load_test_images(bench, args.pictures)
    with tempfile.TemporaryDirectory() as capture_directory:
        for index, name in enumerate(patterns.list_frame_names(bench, bench.wavelengths_nm[0])):
            capture = virtual_bench.capture(patterns.make_frame(bench, index))
            Path(capture_directory, f"{name}.png").write_bytes(encode_image_png(capture))
        start = time.perf_counter()
        calibration = calibrate(bench, None, capture_directory)
    peak_gb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Fitted in {time.perf_counter() - start:.0f} s and {peak_gb:.1f} GB.")
    print(*calibration.reports[0].format_lines(), sep="\n")

    (fit,) = calibration.fits
    renderers = {}
    for method in ("fast", "fine", "gradient"):
        renderers[method] = Renderer(bench, method)
        renderers[f"{method}, calibrated"] = Renderer(bench, method, calibration=calibration)
    if fit.imperfections.has_variation:
        uniform_calibration = Calibration(
            (replace(fit, imperfections=fit.imperfections.drop_variation()),)
        )
        for method, variant in (
            ("fast", uniform_calibration),
            ("aberration-net", uniform_calibration),
            ("aberration-net", calibration),
        ):
            name = f"{method}, calibrated"
            if variant is uniform_calibration:
                name += " but for the variation"
            renderers[name] = Renderer(bench, method, calibration=variant)
    calls = {
        name: [partial(renderer.render, image) for image in images]
        for name, renderer in renderers.items()
    }
    times_ms = time_interleaved_ms(calls)
    for name, renderer in renderers.items():
        scores = [
            compute_aligned_psnr_db(
                virtual_bench.compute_intensity(renderer.render(image).levels), image
            )
            for image in images
        ]
        ratio = times_ms[name] / times_ms.get(name.partition(",")[0], times_ms["fast"])
        print(f"{name:<52}{np.mean(scores):5.1f} dB {times_ms[name]:7.1f} ms {ratio:5.2f}x")
    refined = [
        refine(image, bench, calibration, lambda h: virtual_bench.capture(h.levels))
        for image in images
    ]
    scores = [
        compute_aligned_psnr_db(virtual_bench.compute_intensity(result.hologram.levels), image)
        for result, image in zip(refined, images, strict=True)
    ]
    print(f"{'refined with 20 captures':<52}{np.mean(scores):5.1f} dB")


if __name__ == "__main__":
    main()
