"""The speed-up of a render job with two workers over one, at one thread each.

PHASECAST_DATABASE and PHASECAST_FILES must name a shared store that is dedicated to this benchmark.
"""

import os
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from statistics import fmean

import cv2
import numpy as np

from phasecast import Bench
from phasecast_client import Client
from serving import COMMAND, run_server
from streaming import GREEN_BENCH
from workloads import load_test_images

FRAME_COUNTS = 250, 600


@contextmanager
def run_workers(client: Client, worker_count: int, data_directory: Path) -> Iterator[None]:
    """Run `worker_count` workers for the duration of the context, once all have registered."""
    argv = [str(COMMAND), "worker", "--data", str(data_directory)]
    single_thread = {"OMP_NUM_THREADS": "1"}
    with ExitStack() as stack:
        for _ in range(worker_count):
            process = stack.enter_context(subprocess.Popen(argv, env=os.environ | single_thread))
            stack.callback(process.terminate)
        while sum(node.role == "worker" for node in client.nodes()) != worker_count:
            time.sleep(0.1)
        yield


def write_test_video(file: Path, bench: Bench, frame_count: int) -> Path:
    """Write an MP4 of a scrolling noise image, and return its path."""
    image = np.dstack([load_test_images(bench, None)[0]] * 3)
    writer = cv2.VideoWriter(str(file), cv2.VideoWriter.fourcc(*"mp4v"), 30, image.shape[1::-1])
    for index in range(frame_count):
        writer.write(np.roll(image, 3 * index, axis=1))
    writer.release()
    return file


def time_render_job(client: Client, video: Path, bench: Bench) -> float:
    """Measure the seconds from the start of the upload to the end of the job."""
    start = time.perf_counter()
    job = client.jobs.wait(client.jobs.render(video, bench.to_dict()).id)
    elapsed_s = time.perf_counter() - start
    client.jobs.delete(job.id)
    return elapsed_s


def main() -> None:
    if "PHASECAST_DATABASE" not in os.environ:
        raise SystemExit(__doc__)
    os.environ["PHASECAST_LOG_LEVEL"] = "warning"
    print("| 1080p, one colour | one worker | two | gain |\n|---|---|---|---|", flush=True)
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        run_server(data_directory := Path(temporary_directory)) as client,
    ):
        for frame_count in FRAME_COUNTS:
            video = write_test_video(data_directory / "film.mp4", GREEN_BENCH, frame_count)
            durations_s: dict[int, list[float]] = {1: [], 2: []}
            for worker_count in 1, 2, 2, 1:
                with run_workers(client, worker_count, data_directory):
                    time_render_job(
                        client,
                        write_test_video(data_directory / "warm.mp4", GREEN_BENCH, 16),
                        GREEN_BENCH,
                    )
                    durations_s[worker_count].append(time_render_job(client, video, GREEN_BENCH))
            one_worker_s, two_workers_s = map(fmean, durations_s.values())
            print(
                f"| {frame_count} frames | {one_worker_s:.1f} s | {two_workers_s:.1f} s | "
                f"{one_worker_s / two_workers_s:.2f}x |",
                flush=True,
            )


if __name__ == "__main__":
    main()
