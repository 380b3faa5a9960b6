"""Each task's default design, and how much fine-tuning recovers from four edof DOE faults."""

import argparse
import time
from pathlib import Path

import numpy as np
import torch

from phasecast import Lens, LensDesign, LensTuning
from phasecast.lenses.fabrication import add_height_errors
from phasecast.lenses.psf import PsfModel
from phasecast.lenses.surfaces import compute_pupil_grid
from phasecast.lenses.tasks import TASKS


def simulate_psf_captures(lens: Lens, height_um: torch.Tensor) -> np.ndarray:
    """Simulate captures of a point source at each depth, with shot noise and a dark level."""
    rng = np.random.default_rng(1)
    doe = lens.plate._replace(height_um=height_um)
    doe = add_height_errors(doe, lens.camera.height_error_nm, rng)
    psfs = PsfModel(lens.camera, torch.device("cpu"))(
        doe, torch.tensor(lens.camera.plane_nearness)
    ).patches
    intensity = np.pad(psfs.permute(0, 2, 3, 1).numpy(), ((0, 0), (20, 20), (20, 20), (0, 0)))
    return rng.poisson(intensity / intensity.max() * 5e4 + 100).astype(np.uint16)


def benchmark_fine_tuning(lens: Lens) -> None:
    """Print the scores before and after fine-tuning, for each fabrication fault."""
    y, x = compute_pupil_grid(lens.camera)
    height_um = lens.plate.height_um
    faults = {
        "etched 10% too shallow, and 0.3 µm of coma": 0.9 * height_um + 0.3 * x * (x * x + y * y),
        "etched 20% too shallow": 0.8 * height_um,
        "1 µm of coma": height_um + x * (x * x + y * y),
        "0.2 mm off centre": height_um.roll(round(200 / lens.camera.feature_um), 1),
    }
    print("| the real plate | designed | untuned | tuned | won back |")
    for name, fabricated_um in faults.items():
        scores = LensTuning(lens, simulate_psf_captures(lens, fabricated_um)).run().report["scores"]
        designed, untuned, tuned = scores.values()
        cells = " | ".join(f"{score:.1f}" for score in scores.values())
        print(f"| {name} | {cells} | {(tuned - untuned) / (designed - untuned):.0%} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--lens", type=Path, help="only fine-tune this edof design")
    lens_path = parser.parse_args().lens
    lenses = {"edof": Lens.load(lens_path)} if lens_path else {}
    for task in () if lens_path else TASKS:
        start = time.perf_counter()
        lenses[task] = LensDesign(task).run()
        print(f"{task} in {time.perf_counter() - start:.0f} s: {lenses[task].report['scores']}")
    benchmark_fine_tuning(lenses["edof"])


if __name__ == "__main__":
    main()
