"""Run a temporary server between a sender and a driver, and time their frames."""

import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from prometheus_client import CollectorRegistry

from phasecast.optics.bench import Bench
from phasecast_client import Client
from phasecast_server.cli.demo.render_demo import start_temporary_server
from phasecast_server.cli.demo.sample_scene import draw_sample_scene
from phasecast_server.cli.serving_benchmark.endpoints import (
    Connection,
    make_depth_options,
    receive_frames,
    send_frames,
)

_DISPLAY = "benchmark"
# Frame age is measured at up to this fraction of the maximum rate, so that frames do not queue.
_MAX_LOAD = 0.8


@dataclass(frozen=True)
class Measurement:
    """The throughput and latency from a sender to a driver."""

    device: str
    is_compiled: bool
    max_fps: float  # at the driver
    paced_fps: float  # the send rate for the fields below
    frame_count: int
    age_p50_ms: float  # from just before a frame is sent until the driver has it
    age_p99_ms: float
    stage_ms: dict[str, float]  # the mean per frame of each pipeline stage


def measure_serving(
    bench: Bench, method: str, device: str, has_depth: bool, duration_s: float, fps: float
) -> Measurement:
    """Send frames for `duration_s` at full speed, then for `duration_s` at up to `fps`."""
    image, depth = draw_sample_scene(*bench.roi_shape)
    if bench.colour_count != 3:
        image = image[..., 0].copy()
    nearness = np.rint(255 * depth).astype(np.uint8) if has_depth else None
    with (
        tempfile.TemporaryDirectory() as directory,
        ProcessPoolExecutor(2, get_context("spawn")) as process_pool,
        start_temporary_server(Path(directory), device) as server,
        Client(server.url, server.token) as client,
    ):
        client.put_display(_DISPLAY, bench.to_dict(), method)
        with client.feed(_DISPLAY) as feed:
            feed.send(image, nearness, **make_depth_options(nearness))
            feed.finish()
        (display,) = server.services.displays.list_displays()
        renderer = display.render_queue.device_context.renderer_cache.get(display.focused_config)
        is_compiled = renderer.compile()
        connection = Connection(server.url, _DISPLAY, server.token)
        driver = process_pool.submit(receive_frames, connection)
        while not client.display(_DISPLAY).drivers and not driver.done():
            time.sleep(0.05)

        def run_sender(send_fps: float | None) -> dict[int, float]:
            sender = process_pool.submit(
                send_frames, connection, image, nearness, duration_s, send_fps
            )
            return sender.result()

        start_time = time.perf_counter()
        unpaced_send_times = run_sender(None)
        paced_fps = min(
            fps, _MAX_LOAD * len(unpaced_send_times) / (time.perf_counter() - start_time)
        )
        stages_before = _read_stage_totals_s(server.services.metrics.registry)
        paced_send_times = run_sender(paced_fps)
        stages_after = _read_stage_totals_s(server.services.metrics.registry)
        with client.feed(_DISPLAY) as feed:  # The driver stops at a raw frame.
            feed.send_levels(renderer.render(image).levels, raw=True)
            feed.finish()
        arrival_times = driver.result()
    unpaced_arrival_times = [
        arrival_times[seq] for seq in unpaced_send_times if seq in arrival_times
    ]
    ages_ms = [
        1000 * (arrival_times[seq] - send_time)
        for seq, send_time in paced_send_times.items()
        if seq in arrival_times
    ]
    return Measurement(
        device=str(renderer.device),
        is_compiled=is_compiled,
        max_fps=len(unpaced_arrival_times)
        / (max(unpaced_arrival_times) - min(unpaced_send_times.values())),
        paced_fps=paced_fps,
        frame_count=len(ages_ms),
        age_p50_ms=float(np.percentile(ages_ms, 50)),
        age_p99_ms=float(np.percentile(ages_ms, 99)),
        stage_ms={
            stage: 1000 * (total_s - stages_before[stage]) / len(paced_send_times)
            for stage, total_s in stages_after.items()
        },
    )


def _read_stage_totals_s(registry: CollectorRegistry) -> dict[str, float]:
    metrics = registry.restricted_registry(["phasecast_stage_seconds_sum"]).collect()
    return {
        sample.labels["stage"]: sample.value
        for metric in metrics
        for sample in metric.samples
        if sample.labels["lane"] == f"display:{_DISPLAY}"
    }
