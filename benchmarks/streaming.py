"""Frame rates from a sender to a driver over loopback, and the driver's cost per frame."""

import multiprocessing
import tempfile
import time
from dataclasses import replace
from functools import partial
from multiprocessing.queues import SimpleQueue
from pathlib import Path
from statistics import median

import numpy as np

from phasecast import Bench
from phasecast_client import Client, Frame, Stream
from phasecast_client.panels.options import PanelOptions
from phasecast_client.panels.output import PanelPipeline
from phasecast_client.panels.presets import find_panel
from phasecast_client.screens.interface import Traits
from serving import run_server
from timing import measure_median_ms
from workloads import BENCHES, load_test_images

COLOUR_BENCH = BENCHES["colour"]
GREEN_BENCH = replace(COLOUR_BENCH, wavelengths_nm=(520.0,))
DURATION_S = 5


def make_random_levels(*shape: int, bits: int = 8) -> np.ndarray:
    """Return reproducible random levels of `shape`."""
    return np.random.default_rng(0).integers(2**bits, size=shape, dtype="u1" if bits <= 8 else "u2")


def record_arrivals(url: str, results: SimpleQueue) -> None:
    """Act as a driver with no screen, and report each frame's arrival time by sequence number."""
    arrival_times: dict[int, float] = {}
    with Stream(url, "timed") as stream:
        results.put(None)
        while frame := stream.receive(2 if arrival_times else 60):
            arrival_times[frame.seq] = time.monotonic()
            stream.acknowledge(frame)
    results.put(arrival_times)


def start_driver(client: Client, bench: Bench) -> SimpleQueue:
    """Create a display with a driver process, and return the queue of its arrival times."""
    if client.displays():
        client.delete_display("timed")
    client.put_display("timed", bench.to_dict())
    results: SimpleQueue = multiprocessing.SimpleQueue()
    multiprocessing.Process(target=record_arrivals, args=(client.url, results)).start()
    results.get()
    return results


def compute_frame_rate(arrival_times: dict[int, float]) -> float:
    """Compute frames per second from arrival times in seconds."""
    return (len(arrival_times) - 1) / (max(arrival_times.values()) - min(arrival_times.values()))


def benchmark_precomputed_frames(client: Client, bench: Bench) -> None:
    """Print the frame rates of precomputed levels, from a sequence and from a sender."""
    levels = make_random_levels(bench.colour_count, *bench.shape)
    results = start_driver(client, bench)
    with client.feed("timed") as feed:
        deadline = time.monotonic() + DURATION_S
        while time.monotonic() < deadline:
            feed.send_levels(levels)
    feed_fps = compute_frame_rate(results.get())
    results = start_driver(client, bench)
    for image in load_test_images(bench, None):
        client.add_to_sequence("timed", image)
    client.play_sequence("timed", fps=2000, loops=600 // bench.colour_count)
    print(f"| {bench.colour_count} | {compute_frame_rate(results.get()):.0f} | {feed_fps:.0f} |")


def read_resident_mb(data_directory: Path) -> float:
    """Read the resident memory of the server that uses `data_directory`, in MB. Linux only."""
    for process in Path("/proc").glob("[0-9]*"):
        if str(data_directory).encode() in (process / "cmdline").read_bytes():
            return int((process / "statm").read_text().split()[1]) * 4096 / 1e6
    return float("nan")


def benchmark_overload(client: Client, bench: Bench, data_directory: Path) -> None:
    """Send at three times the render rate, and print frame ages, drops and memory.

    A frame's age runs from just before it is sent until the driver has received it.
    """
    image = load_test_images(bench, None)[0]
    results = start_driver(client, bench)
    render_times_ms = []
    memory_mb = []
    latency_ms = measure_median_ms(partial(client.show, "timed", image), 5)
    with client.feed("timed") as feed:
        send_times: list[float] = []
        start = time.monotonic()
        input_by_seq: dict[int, int] = {}
        while time.monotonic() < start + 4 * DURATION_S:
            # Listen instead of sleeping: notices map each frame to its input.
            while feed.receive_notice(
                max(start + len(send_times) * latency_ms / 3000 - time.monotonic(), 0)
            ):
                input_by_seq[feed.seq] = feed.answered
            send_times.append(time.monotonic())
            feed.send(image)
            if len(send_times) % 30 == 0:
                render_times_ms.append(client.display("timed").activity["render_ms"])
                memory_mb.append(read_resident_mb(data_directory))
    arrival_times = results.get()
    ages_ms = [
        1000 * (arrival_times[seq] - send_times[number - 1]) for seq, number in input_by_seq.items()
    ]
    print(
        f"| {bench.colour_count} | {median(render_times_ms):.0f} | {median(ages_ms):.0f} | "
        f"{max(ages_ms):.0f} | {feed.dropped / feed.sent:.0%} | {memory_mb[1]:.0f} to "
        f"{memory_mb[-1]:.0f} |"
    )


def benchmark_panel_corrections(map_directory: Path) -> None:
    """Print the driver's time to correct one frame, for several panels."""
    for name, colours, bits in (
        ("pluto", 1, 8),
        ("leto", 3, 8),
        ("santec", 1, 10),
        ("plm-67", 1, 8),
    ):
        panel = find_panel(name)
        wavelengths_nm = COLOUR_BENCH.wavelengths_nm[:colours]
        np.save(map_directory / "map.npy", make_random_levels(panel.height, panel.width) / 40)
        options = PanelOptions(
            name,
            flatness=[f"{nm}={map_directory / 'map.npy'}" for nm in wavelengths_nm],
            phase_range=[f"{nm}=2.3" for nm in wavelengths_nm],
            colours="rgb",
        )
        frame = Frame(
            1,
            make_random_levels(colours, panel.height, panel.width, bits=bits),
            bits,
            "ideal",
            wavelengths_nm,
        )
        correction_ms = measure_median_ms(
            partial(PanelPipeline(options, Traits(name)).make_pages, frame), 200
        )
        print(f"| {name} | {colours} | {bits} | {correction_ms:.1f} |")


def main() -> None:
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        run_server(Path(temporary_directory)) as client,
    ):
        print("| panel | colours | bits | ms to correct a frame |\n|---|---|---|---|")
        benchmark_panel_corrections(Path(temporary_directory))
        print("\n| colours | frames/s from a sequence | from a sender |\n|---|---|---|")
        for bench in (GREEN_BENCH, COLOUR_BENCH):
            benchmark_precomputed_frames(client, bench)
        print(
            "\n| colours | render, ms | median age | oldest | dropped | server's MB |\n"
            + "|---" * 6
            + "|"
        )
        for bench in (GREEN_BENCH, COLOUR_BENCH):
            benchmark_overload(client, bench, Path(temporary_directory))


if __name__ == "__main__":
    main()
