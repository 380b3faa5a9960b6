"""Ghost imaging: throughput, latency of one call, and the error added by an unknown speed."""

import argparse
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from phasecast import Reconstructor, make_mask, simulate_signals, simulate_trace
from phasecast.ghost.readers.objects import read_objects
from phasecast_client import Client
from serving import run_server
from timing import measure_median_ms


def compute_error_percent(images: np.ndarray, objects: np.ndarray) -> float:
    """Return the pixel error at each image's best shift, since a trace leaves it undetermined."""
    error_rates = [
        ((np.roll(images, shift, 2) > 0.5) != objects).mean((1, 2)) for shift in range(-4, 5)
    ]
    return 100 * float(np.min(error_rates, 0).mean())


def measure_row(objects: np.ndarray, measurement_count: int, client: Client) -> list[str]:
    """Return the table cells for one learned mask."""
    mask = make_mask("learned", 32, measurement_count)
    rng = np.random.default_rng(0)
    signals = simulate_signals(objects, mask)
    reconstruct = Reconstructor(mask)
    cells = [
        f"{compute_error_percent(reconstruct(signals).pictures, objects):.3f}%",
        f"{len(objects) / measure_median_ms(partial(reconstruct, signals), 5) * 1000:,.0f}",
        f"{measure_median_ms(partial(client.ghost.reconstruct, signals[0], mask), 100):.1f}",
    ]
    for marks, subset in ((True, objects), (False, objects[:100])):
        speeds = 1.5 * (20 / 1.5) ** rng.random(len(subset))
        reversals = rng.random(len(subset)) < 0.5
        results = []
        for seed, (test_object, speed, is_backward) in enumerate(
            zip(subset, speeds, reversals, strict=True)
        ):
            trace = simulate_trace(
                test_object,
                mask,
                speed,
                backward=bool(is_backward),
                marks=marks,
                gain=-0.01,
                offset=2,
                seed=seed,
            )
            results.append(reconstruct(trace))
        max_speed_error = max(
            abs(result.transits[0].samples_per_column / speed - 1)
            for result, speed in zip(results, speeds, strict=True)
        )
        error_percent = compute_error_percent(
            np.concatenate([result.pictures for result in results]), subset
        )
        cells.append(f"{error_percent:.3f}%, {max_speed_error:.2%}")
    return cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--objects", type=Path, help="MNIST's test digits; synthetic digits by default"
    )
    objects = read_objects(parser.parse_args().objects, (32, 32))
    print("| M | wrong | pictures/s | ms a call | unknown speed: wrong, worst speed | no marks |")
    with (
        tempfile.TemporaryDirectory() as data_directory,
        run_server(Path(data_directory)) as client,
    ):
        for measurement_count in (64, 128, 256):
            print(
                "|",
                " | ".join(
                    [str(measurement_count), *measure_row(objects, measurement_count, client)]
                ),
                "|",
                flush=True,
            )


if __name__ == "__main__":
    main()
