"""Prometheus metrics that are read from the server's state at each scrape."""

from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

import torch
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from phasecast_server.displays.manager import DisplayManager
from phasecast_server.engine.scheduler import RenderEngine
from phasecast_server.errors import StoreError
from phasecast_server.storage.repositories.jobs import STATES, JobRepository
from phasecast_server.storage.repositories.nodes import list_live_nodes
from phasecast_server.storage.store import Store


class StateCollector(Collector):
    """Collects the state of the displays, render queues, GPUs and store."""

    def __init__(self, store: Store, engine: RenderEngine, displays: DisplayManager) -> None:
        self._store = store
        self._engine = engine
        self._displays = displays

    def collect(self) -> Iterator[Metric]:
        """Yield the current value of each metric."""
        yield from self._collect_display_metrics()
        queued_counts = Counter[tuple[str, ...]]()
        for queue in self._engine.queues:
            queued_counts[queue.metrics.label,] += queue.queued_count
        yield _make_gauge("queued", "Calls that are waiting or in progress.", queued_counts, "lane")
        gpu_memory = self._read_gpu_memory()
        yield _make_gauge("gpu_memory_bytes", "Memory of each GPU.", gpu_memory, "device", "kind")
        with suppress(StoreError):  # The other metrics matter most during a database outage.
            yield from self._collect_store_metrics()

    def _collect_display_metrics(self) -> Iterator[Metric]:
        frames = _make_counter("frames", "Frames published to a display.")
        dropped = _make_counter("frames_dropped", "Live frames superseded before rendering.")
        skipped = _make_counter("frames_skipped", "Frames that a driver was too slow for.")
        driver_counts: dict[tuple[str, ...], int] = {}
        for display in self._displays.list_displays():
            label = display.render_queue.metrics.label
            frames.add_metric([label], display.seq)
            dropped.add_metric([label], display.dropped_count)
            skipped.add_metric([label], display.skipped_count)
            driver_counts[label,] = len(display.drivers)
        yield from (frames, dropped, skipped)
        yield _make_gauge("drivers", "Connected drivers.", driver_counts, "lane")

    def _read_gpu_memory(self) -> dict[tuple[str, ...], int]:
        memory_bytes: dict[tuple[str, ...], int] = {}
        for device_context in self._engine.device_contexts:
            if not device_context.device.is_cuda:
                continue
            gpu = device_context.device.torch
            free_bytes, total_bytes = torch.cuda.mem_get_info(gpu)
            memory_bytes[str(gpu), "allocated"] = torch.cuda.memory_allocated(gpu)
            memory_bytes[str(gpu), "reserved"] = torch.cuda.memory_reserved(gpu)
            memory_bytes[str(gpu), "free"] = free_bytes
            memory_bytes[str(gpu), "total"] = total_bytes
        return memory_bytes

    def _collect_store_metrics(self) -> Iterator[Metric]:
        state_counts = Counter(job.state for job in JobRepository(self._store).list_jobs())
        job_counts = {(state,): state_counts[state] for state in STATES}
        yield _make_gauge("jobs", "Jobs in the store, by state.", job_counts, "state")
        worker_count = sum(node.role == "worker" for node in list_live_nodes(self._store))
        yield _make_gauge("workers", "Workers with a valid lease.", {(): worker_count})
        stored_bytes = self._store.get_stored_bytes()
        yield _make_gauge("stored_bytes", "Bytes that count against the quota.", {(): stored_bytes})


def _make_counter(name: str, description: str) -> CounterMetricFamily:
    return CounterMetricFamily(f"phasecast_{name}", description, labels=["lane"])


def _make_gauge(name: str, description: str, values: Mapping[Any, int], *labels: str) -> Metric:
    family = GaugeMetricFamily(f"phasecast_{name}", description, labels=labels)
    for label_values, value in values.items():
        family.add_metric(label_values, value)
    return family
