"""Prometheus counters and histograms that are updated as events occur."""

from contextlib import suppress
from dataclasses import dataclass

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector

_STAGES = ("wait", "decode", "render", "finish", "pack", "send")
_BUCKETS_S = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 20, 60)


class Metrics:
    """One application's registry and its metrics."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        ProcessCollector(registry=self.registry)
        self.stage_seconds = Histogram(
            "phasecast_stage_seconds",
            "Time in each stage of a render queue.",
            ["lane", "stage"],
            buckets=_BUCKETS_S,
            registry=self.registry,
        )
        self.frame_age_seconds = Histogram(
            "phasecast_frame_age_seconds",
            "Time from a frame's arrival or due time until a driver shows it.",
            ["lane"],
            buckets=_BUCKETS_S,
            registry=self.registry,
        )
        self.requests = Counter(
            "phasecast_requests",
            "Completed requests and websocket connections.",
            ["route", "status"],
            registry=self.registry,
        )

    def create_queue_metrics(self, label: str) -> QueueMetrics:
        """Create the time series of the render queue whose `lane` label is `label`."""
        return QueueMetrics(self, label)


@dataclass(eq=False)
class QueueMetrics:
    """The time series of one render queue."""

    metrics: Metrics
    label: str

    def __post_init__(self) -> None:
        self._stage_histograms = {
            stage: self.metrics.stage_seconds.labels(self.label, stage) for stage in _STAGES
        }
        self.frame_age = self.metrics.frame_age_seconds.labels(self.label)

    def get_stage_histogram(self, name: str) -> Histogram:
        """Return the histogram of the stage `name`, in seconds."""
        return self._stage_histograms[name]

    def remove_series(self) -> None:
        """Remove this queue's time series, so that deleted displays do not accumulate any."""
        with suppress(KeyError):
            self.metrics.frame_age_seconds.remove(self.label)
            for stage in _STAGES:
                self.metrics.stage_seconds.remove(self.label, stage)
