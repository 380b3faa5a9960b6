"""Every feature through the library, the command line and the server, at three sizes.

Through the library, `fast` and `fine` need only torch, numpy and safetensors:
    PYTHONPATH=models python benchmarks/run_all.py fast fine --through library --device cuda
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack, chdir, suppress
from multiprocessing import get_context
from pathlib import Path
from statistics import median
from typing import Any

import torch

from feature_workload import Workload
from features import FEATURES, SIZES
from lower_bounds import measure_loopback_ms, profile_kernel_ms, read_peak_mb, time_kernels_ms
from phasecast import PhasecastError
from phasecast.runtime.device import Device

INTERFACES = ("library", "command", "server")
type Metrics = tuple[float, float, float]  # time in ms, its lower bound in ms, and peak MB


def measure_call_ms(call: Callable[[], object]) -> float:
    """Return the median ms of as many calls as fit in 0.5 s, after one warm-up call.

    The heap keeps growing for a few calls, so a job of under 1 s runs at least five times. For a
    job of over 30 s, the warm-up call's time is returned.
    """
    durations_s: list[float] = []
    start = time.perf_counter()
    call()
    if (warm_up_s := time.perf_counter() - start) > 30:
        return 1000 * warm_up_s
    while sum(durations_s) < 0.5 or (len(durations_s) < 5 and durations_s[-1] < 1):
        start = time.perf_counter()
        call()
        durations_s.append(time.perf_counter() - start)
    return 1000 * median(durations_s)


def measure_library(name: str, size: str, device: str) -> Metrics:
    """Measure a feature in the library. Run it in a new process to isolate its peak memory."""
    job = FEATURES[name](SIZES[size])
    is_cuda = Device.from_name(device).is_cuda
    call = job.build_library_call(device)
    ms = measure_call_ms(call)
    peak_memory_mb = torch.cuda.max_memory_allocated() / 1e6 if is_cuda else read_peak_mb()
    if job.is_long and not is_cuda:
        return ms, time_kernels_ms(call), peak_memory_mb
    round_count = 3 if ms < 500 else 1
    return ms, min(profile_kernel_ms(call, is_cuda) for _ in range(round_count)), peak_memory_mb


def time_process(argv: list[str], device: str) -> tuple[float, float]:
    """Run `argv`, and return its wall time in ms and its peak memory in MB."""
    peak_memory_mb = 0.0
    start = time.perf_counter()
    environment = os.environ | {"PHASECAST_DEVICE": device}
    with subprocess.Popen(argv, stdout=subprocess.DEVNULL, env=environment) as process:
        while process.poll() is None:
            with suppress(IndexError, OSError):  # The process has just exited.
                peak_memory_mb = read_peak_mb(process.pid)
            time.sleep(0.01)
    assert not process.returncode
    return 1000 * (time.perf_counter() - start), peak_memory_mb


def measure_command(
    job: Workload, files: dict[str, bytes], lower_bound_ms: float, device: str
) -> Metrics:
    """Measure `job` through the command line, in the current directory."""
    from serving import COMMAND

    for name, data in files.items():
        Path(name).write_bytes(data)
    ms, peak_memory_mb = time_process([str(COMMAND), *job.command], device)
    return ms, lower_bound_ms, peak_memory_mb


def measure_server(
    job: Workload, files: dict[str, bytes], lower_bound_ms: float, client: Any, pid: int
) -> Metrics:
    """Measure `job` through the server whose process id is `pid`."""
    job.prepare(client, files)
    Path(f"/proc/{pid}/clear_refs").write_text("5")  # Resets the peak RSS to the current RSS.
    response_sizes: list[int] = []
    ms = measure_call_ms(lambda: response_sizes.append(len(job.request(client, files))))
    byte_count = response_sizes[0] + len(files["in"]) + len(files.get("depth", b""))
    return ms, lower_bound_ms + measure_loopback_ms(byte_count), read_peak_mb(pid)


def format_cell(ms: float, lower_bound_ms: float, mb: float) -> str:
    """Format the time, its ratio to the lower bound, and the peak memory."""
    return f"{ms:.0f}, {ms / lower_bound_ms:.1f}x, {mb:.0f}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("features", nargs="*", help=", ".join(FEATURES))
    parser.add_argument("--sizes", nargs="+", choices=SIZES, default=list(SIZES))
    parser.add_argument("--through", nargs="+", choices=INTERFACES, default=INTERFACES)
    parser.add_argument("--device", default="auto")
    args = parser.parse_args()
    if unknown := set(args.features) - FEATURES.keys():
        parser.error(f"there is no feature {min(unknown)}")
    interfaces = [interface for interface in INTERFACES if interface in ("library", *args.through)]
    print(
        f"On {Device.from_name(args.device)}. Each cell: ms, the ratio to its lower bound, and "
        "peak MB.\n"
    )
    print(f"| feature | size | {' | '.join(interfaces)} |\n{'|---' * (2 + len(interfaces))}|")
    start_ms = min(
        time_process([sys.executable, "-c", "import os, torch; os._exit(0)"], args.device)[0]
        for _ in range(3)
    )
    os.environ["KINETO_LOG_LEVEL"] = "6"  # Otherwise the profiler logs each start and stop.
    sys.path[:] = map(os.path.abspath, sys.path)
    with tempfile.TemporaryDirectory() as temporary_directory, chdir(temporary_directory):
        for name in args.features or FEATURES:
            with ExitStack() as exit_stack:
                if "server" in interfaces:
                    from serving import run_server_process

                    data = Path(tempfile.mkdtemp(dir="."))  # free of other features' displays
                    server_handles = exit_stack.enter_context(run_server_process(data, args.device))
                for size in args.sizes:
                    if (job := FEATURES[name](SIZES[size])).is_long and size != "small":
                        continue
                    try:
                        with ProcessPoolExecutor(1, get_context("spawn")) as executor:
                            metrics = executor.submit(
                                measure_library, name, size, args.device
                            ).result()
                    except PhasecastError:  # The network does not support this size.
                        continue
                    files = job.build_files() if len(interfaces) > 1 else {}
                    cells = [format_cell(*metrics)]
                    if "command" in interfaces:
                        arguments = job, files, start_ms + metrics[1], args.device
                        cells.append(
                            format_cell(*measure_command(*arguments)) if job.command else ""
                        )
                    if "server" in interfaces:
                        cells.append(
                            format_cell(*measure_server(job, files, metrics[1], *server_handles))
                        )
                    print(f"| `{name}` | {size} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
