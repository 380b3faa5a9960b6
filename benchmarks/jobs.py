"""The fraction of a live display's frame rate that is lost to a job or to a request flood."""

import tempfile
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import product
from pathlib import Path

from phasecast import Bench
from phasecast_client import Client
from serving import run_server
from streaming import DURATION_S, GREEN_BENCH, compute_frame_rate, start_driver
from workloads import BENCHES, load_test_images


def measure_live_fps(client: Client, bench: Bench) -> float:
    """Measure the frame rate at the driver while the server renders at its maximum rate."""
    images = load_test_images(bench, None)
    results = start_driver(client, bench)
    with client.feed("timed") as feed:
        deadline = time.monotonic() + 2 * DURATION_S
        while time.monotonic() < deadline:
            feed.send(images[0])
            time.sleep(bench.width * bench.height * 4e-9)
    return compute_frame_rate(results.get())


@contextmanager
def run_training_job(client: Client, _: Bench) -> Iterator[None]:
    """Keep a training job running for the duration of the context."""
    job = client.jobs.train("fine")
    next(status for status in client.jobs.watch(job.id) if status.step)
    yield
    client.jobs.cancel(job.id)


@contextmanager
def run_request_flood(client: Client, bench: Bench) -> Iterator[None]:
    """Keep eight callers requesting holograms back to back for the duration of the context."""
    image = load_test_images(bench, None)[0]
    stop_event = threading.Event()

    def request_holograms() -> None:
        while not stop_event.is_set():
            client.hologram(image, bench.to_dict())

    with ThreadPoolExecutor(8) as pool:
        callers = [pool.submit(request_holograms) for _ in range(8)]
        yield
        stop_event.set()
    for caller in callers:
        caller.result()


def main() -> None:
    print("| bench | beside | frames/s alone | beside it | lost |\n|---|---|---|---|---|")
    benches = {"small": BENCHES["small"], "1080p, one colour": GREEN_BENCH}
    loads = {"training": run_training_job, "requests": run_request_flood}
    with (
        tempfile.TemporaryDirectory() as data_directory,
        run_server(Path(data_directory)) as client,
    ):
        for (name, bench), (load_name, load) in product(benches.items(), loads.items()):
            initial_fps = measure_live_fps(client, bench)
            with load(client, bench):
                loaded_fps = measure_live_fps(client, bench)
            time.sleep(1)
            idle_fps = (initial_fps + measure_live_fps(client, bench)) / 2
            lost_fraction = 1 - loaded_fps / idle_fps
            print(
                f"| {name} | {load_name} | {idle_fps:.1f} | {loaded_fps:.1f} | "
                f"{lost_fraction:.0%} |"
            )


if __name__ == "__main__":
    main()
