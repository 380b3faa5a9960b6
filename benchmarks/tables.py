"""Time and memory to read a 63 MiB oscilloscope CSV, and its effect on a live display."""

import multiprocessing
import tempfile
import threading
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lower_bounds import read_peak_mb
from phasecast import Bench, make_mask, read_recording, simulate_trace
from phasecast_client import Client
from serving import run_server_process
from streaming import start_driver
from timing import time_interleaved_ms

FILE_BYTES = 63 * 2**20
HEADER = "x-axis,1\nsecond,Volt\n"
ROW_TEMPLATE = "{:+.7E},{:+.5E}\n"
MASK_OPTIONS: dict[str, Any] = {"kind": "learned", "measurements": 128}
BENCH = Bench(256, 256, 8.0, (532.0,), 70.0)
FPS = 30


def write_scope_csv(path: Path) -> None:
    """Write a 1 MHz record in which one object passes the mask."""
    row_count = FILE_BYTES // len(ROW_TEMPLATE.format(0, 0))
    mask = make_mask("learned", measurements=128)
    transit = simulate_trace(np.pad(np.ones((10, 10)), 11), mask, samples_per_column=4.3).ravel()
    volts = np.random.default_rng(0).normal(transit[:8].mean(), 1e-3 * np.ptp(transit), row_count)
    volts[row_count // 2 :][: len(transit)] = transit
    with path.open("w") as file:
        file.write(HEADER)
        file.writelines(map(ROW_TEMPLATE.format, np.arange(row_count) / 1e6, volts, strict=True))


def measure_read_peak_mb(path: Path) -> float:
    """Return how much reading `path` raises the peak memory. Run it in a new process."""
    Path("/proc/self/clear_refs").write_text("5")  # Resets the peak RSS to the current RSS.
    initial_mb = read_peak_mb()
    read_recording(path)
    return read_peak_mb() - initial_mb


def benchmark_read(path: Path) -> None:
    """Print the time and memory of `read_recording`, and the time of `np.loadtxt`."""
    load_text = partial(np.loadtxt, path, delimiter=",", skiprows=HEADER.count("\n"))
    assert np.array_equal(read_recording(path).values, load_text()[:, 1:])
    ms = time_interleaved_ms({"ours": [partial(read_recording, path)], "numpy": [load_text]}, 5)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as executor:
        peak_mb = executor.submit(measure_read_peak_mb, path).result()
    print(
        f"read_recording: {ms['ours']:.0f} ms, {ms['ours'] / ms['numpy']:.2f}x np.loadtxt's "
        f"{ms['numpy']:.0f} ms; {peak_mb:.0f} MB"
    )


def send_frames(url: str, is_done: threading.Event) -> None:
    """Send live input at FPS until `is_done` is set."""
    image = np.random.default_rng(0).integers(256, size=BENCH.roi_shape, dtype=np.uint8)
    with Client(url) as client, client.feed("timed") as feed:
        while not is_done.wait(1 / FPS):
            feed.send(image)


def benchmark_live_display(client: Client, pid: int, path: Path) -> None:
    """Print the gaps between a driver's frames before and while `path` is posted."""
    post_trace = partial(client.ghost.reconstruct, path, **MASK_OPTIONS)
    initial_mb = read_peak_mb(pid)
    post_trace()  # Loads the decoder.
    added_mb = read_peak_mb(pid) - initial_mb
    results = start_driver(client, BENCH)
    is_done = threading.Event()
    sender = threading.Thread(target=send_frames, args=(client.url, is_done))
    sender.start()
    try:
        time.sleep(2)
        idle_start = time.monotonic()
        time.sleep(5)
        post_start = time.monotonic()
        for _ in range(3):
            post_trace()
        post_end = time.monotonic()
        time.sleep(1)
    finally:
        is_done.set()
        sender.join()
    arrival_times = np.sort([*results.get().values()])
    print(f"POST /v1/ghost: {(post_end - post_start) / 3:.1f} s; peak {added_mb:+.0f} MB")
    print(f"\n| display at {FPS} frames/s | median gap, ms | longest |\n|---|---|---|")
    for name, start, end in (("alone", idle_start, post_start), ("with it", post_start, post_end)):
        overlaps = (arrival_times[1:] > start) & (arrival_times[:-1] < end)
        gaps_ms = 1000 * np.diff(arrival_times)[overlaps]
        print(f"| {name} | {np.median(gaps_ms):.0f} | {gaps_ms.max():.0f} |")


def main() -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        path = Path(temporary_directory, "scope.csv")
        write_scope_csv(path)
        benchmark_read(path)
        with run_server_process(Path(temporary_directory, "data")) as (client, pid):
            benchmark_live_display(client, pid, path)


if __name__ == "__main__":
    main()
