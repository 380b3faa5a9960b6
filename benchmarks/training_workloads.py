"""The features that a server runs as jobs. Server metrics exclude the worker's memory."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import phasecast
from feature_workload import Workload
from phasecast import Bench

_STEPS = 10


def _wait_for_job(client: Any, job: Any) -> bytes:
    assert client.jobs.wait(job.id).state == "done"
    return b""


def make_training_job(bench: Bench) -> Workload:
    """Create a job that trains `fast` for `bench`. The server also exports the result."""
    return Workload(
        lambda device: (
            lambda: phasecast.Training("fast", "out", bench, steps=_STEPS, device=device).run()
        ),
        lambda: {"bench": bench.to_toml().encode(), "in": b""},
        ["train", "fast", "--bench", "bench", "--steps", str(_STEPS), "-o", "out"],
        lambda client, _: _wait_for_job(
            client, client.jobs.train("fast", bench=bench.to_dict(), steps=_STEPS)
        ),
    )


def make_calibration_job(bench: Bench) -> Workload:
    """Create a job that fits a calibration to a virtual bench's captures."""

    def make_library_call(device: str) -> Callable[[], object]:
        from phasecast.io.png import encode_image_png

        virtual_bench = phasecast.VirtualBench(bench)
        Path("captures").mkdir(exist_ok=True)
        for file in phasecast.write_patterns(bench, "frames"):
            capture = virtual_bench.capture(phasecast.Hologram.load(file, bench).levels)
            Path("captures", file.name).write_bytes(encode_image_png(capture))
        return partial(phasecast.calibrate, bench, "frames", "captures", device=device)

    return Workload(
        make_library_call,
        lambda: {"bench": bench.to_toml().encode(), "in": b""},
        ["calibrate", "fit", "--bench", "bench", "frames", "captures", "-o", "out"],
        lambda client, _: _wait_for_job(client, client.calibrations.fit("fitted", "captures")),
        lambda client, _: client.put_display("fitted", bench.to_dict()),
        is_long=True,
    )


def make_lens_design_job(_: Bench) -> Workload:
    """Create a job that designs `edof` with its default camera."""

    def send_request(client: Any, _: object) -> bytes:
        _wait_for_job(client, client.lenses.design("edof", steps=_STEPS))
        client.lenses.delete("edof")
        return b""

    return Workload(
        lambda device: lambda: phasecast.LensDesign("edof", steps=_STEPS, device=device).run(),
        lambda: {"in": b""},
        ["lens", "design", "--task", "edof", "--steps", str(_STEPS), "-o", "designed"],
        send_request,
        is_long=True,
    )
