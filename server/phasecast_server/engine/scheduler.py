"""Assigning displays and batch work to devices and render queues."""

import math
from collections.abc import Callable, Sequence

from phasecast.optics.bench import Bench
from phasecast.runtime.device import Device
from phasecast_server.engine.depth_estimators import DepthEstimatorCache
from phasecast_server.engine.priority import PriorityGate
from phasecast_server.engine.render_queue import DeviceContext, RenderQueue
from phasecast_server.engine.renderer_cache import RendererCache
from phasecast_server.observability.metrics import Metrics
from phasecast_server.render_config import RenderConfig
from phasecast_server.storage.repositories.calibrations import CalibrationRepository
from phasecast_server.storage.repositories.models import ModelRepository, is_stored_model


class RenderEngine:
    """Owns the render queues: one per display, two per device for batches, one for background."""

    def __init__(
        self,
        devices: Sequence[Device],
        models: ModelRepository,
        calibrations: CalibrationRepository,
        metrics: Metrics,
        timeout_s: float,
    ) -> None:
        self.device_contexts = [
            DeviceContext(
                device, RendererCache(device, models, calibrations), PriorityGate(device.is_cuda)
            )
            for device in devices
        ]
        self._batch_queues = [
            RenderQueue(device_context, metrics.create_queue_metrics("batch"), timeout_s)
            for device_context in self.device_contexts
        ]
        # An uploaded model may hang, so such models have separate queues.
        self._onnx_queues = [
            RenderQueue(device_context, metrics.create_queue_metrics("batch:models"), timeout_s)
            for device_context in self.device_contexts
        ]
        # Displays are assigned from the first device on, so background work uses the last.
        self._background_queue = RenderQueue(
            self.device_contexts[-1], metrics.create_queue_metrics("aside"), timeout_s
        )
        self.device = self._background_queue.device_context.device
        self.depth_estimators = DepthEstimatorCache(models, self.device)
        self._metrics = metrics
        self._pixel_counts: dict[RenderQueue, int] = {}

    @property
    def queues(self) -> list[RenderQueue]:
        """All render queues."""
        return [
            *self._pixel_counts,
            *self._batch_queues,
            *self._onnx_queues,
            self._background_queue,
        ]

    @property
    def display_count(self) -> int:
        """The number of open display queues."""
        return len(self._pixel_counts)

    def open_queue(self, display_name: str, bench: Bench) -> RenderQueue:
        """Create a display's queue on the device whose displays have the fewest pixels."""
        device_context = min(self.device_contexts, key=self._get_device_load)
        queue = RenderQueue(
            device_context, self._metrics.create_queue_metrics(f"display:{display_name}")
        )
        self.set_queue_load(queue, bench)
        return queue

    def set_queue_load(self, queue: RenderQueue, bench: Bench) -> None:
        """Record the pixel count of `bench` as the load of a display's queue."""
        self._pixel_counts[queue] = math.prod(bench.levels_shape)

    def close_queue(self, queue: RenderQueue) -> None:
        """Close a display's queue, and remove its metrics."""
        self._pixel_counts.pop(queue, None)
        queue.close()
        queue.metrics.remove_series()

    def _get_device_load(self, device_context: DeviceContext) -> int:
        return sum(
            pixel_count
            for queue, pixel_count in self._pixel_counts.items()
            if queue.device_context is device_context
        )

    def select_batch_queue(self, render_config: RenderConfig | None = None) -> RenderQueue:
        """Return the least loaded batch queue that may run `render_config`."""
        queues = (
            self._onnx_queues
            if render_config and is_stored_model(render_config.method)
            else self._batch_queues
        )
        return min(
            queues,
            key=lambda queue: (queue.queued_count, self._get_device_load(queue.device_context)),
        )

    async def run_in_background[Result](self, work: Callable[[], Result]) -> Result:
        """Run slow `work` on `self.device`, one call at a time, in a queue that no frame uses."""
        return await self._background_queue.run_compute(work)

    async def warm_up(self, render_config: RenderConfig) -> None:
        """Run a warm-up render on each device."""
        for queue in self._batch_queues:
            await queue.warm_up(render_config)

    def close(self) -> None:
        """Interrupt batch work, and close all queues."""
        for device_context in self.device_contexts:
            device_context.priority_gate.is_closing = True
        for queue in self.queues:
            queue.close()
