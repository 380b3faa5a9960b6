"""Timing of interleaved calls and of frame rates."""

import time
from collections.abc import Callable, Mapping, Sequence
from statistics import median

import numpy as np

from phasecast import Renderer

Calls = Sequence[Callable[[], object]]


def time_interleaved_ms(calls: Mapping[str, Calls], rounds: int = 3) -> dict[str, float]:
    """Return each name's median time in ms. Calls are interleaved, so drift affects all equally."""
    durations_ms: dict[str, list[float]] = {name: [] for name in calls}
    for round_calls in list(zip(*calls.values(), strict=True)) * rounds:
        for name, call in zip(calls, round_calls, strict=True):
            start = time.perf_counter()
            call()
            durations_ms[name].append(1000 * (time.perf_counter() - start))
    return {name: median(durations) for name, durations in durations_ms.items()}


def measure_median_ms(call: Callable[[], object], rounds: int) -> float:
    """Return the median time of `call` in ms, after one warm-up call."""
    call()
    return time_interleaved_ms({"": [call]}, rounds)[""]


def measure_frame_rate(
    renderer: Renderer, images: list[np.ndarray], depths: list[np.ndarray] | None = None
) -> float:
    """Measure the back-to-back frame rate for at least 1 s, including host-device transfers."""
    frame_count = 0
    repeats = 20 if renderer.device.is_cuda else 1
    start = time.perf_counter()
    while (elapsed_s := time.perf_counter() - start) < 1:
        frames = renderer.render_each(images * repeats, depths * repeats if depths else None)
        frame_count += sum(1 for _ in frames)
    return frame_count / elapsed_s
