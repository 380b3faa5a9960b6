"""The render queue: frames are queued here, and rendered off the event loop in arrival order."""

import asyncio
import threading
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field
from functools import partial

from phasecast.hologram import Hologram
from phasecast.methods.registry import DEFAULT_METHOD
from phasecast.model_validation import make_warm_up_input
from phasecast.runtime.device import Device
from phasecast.scenes.base import Scene
from phasecast.scenes.readers.dispatch import RenderInput
from phasecast.scenes.rgbd_image import fit_rgbd
from phasecast_server.engine.priority import PriorityGate, interrupt_when_cancelled
from phasecast_server.engine.renderer_cache import RendererCache
from phasecast_server.engine.request_order import RequestOrder, Ticket
from phasecast_server.engine.thread_pool import StagePools
from phasecast_server.errors import ConflictError, OutOfMemoryError, QueueFullError
from phasecast_server.observability.metrics import QueueMetrics
from phasecast_server.processes.allocation_errors import is_out_of_memory
from phasecast_server.render_config import RenderConfig

MAX_QUEUED = 16
MAX_STAGE_THREADS = 8
_MAX_CONCURRENT_DECODES = 2

type InputLoader = Callable[[], RenderInput]

_create_pools = partial(StagePools.from_size, MAX_STAGE_THREADS)


@dataclass(frozen=True, eq=False)
class DeviceContext:
    """A device, and the resources that its render queues share."""

    device: Device
    renderer_cache: RendererCache
    priority_gate: PriorityGate
    display_pools: StagePools = field(default_factory=_create_pools)
    batch_pools: StagePools = field(default_factory=_create_pools)


class RenderQueue:
    """A three-stage frame queue: one frame is decoded and one downloaded while a third renders.

    It owns no thread. Cancelling a call drops its work. A queue with a `timeout_s` is for batch
    work, and yields to live frames.
    """

    def __init__(
        self, device_context: DeviceContext, metrics: QueueMetrics, timeout_s: float | None = None
    ) -> None:
        self.device_context = device_context
        self.metrics = metrics
        self._timeout_s = timeout_s
        self._pools = device_context.batch_pools if timeout_s else device_context.display_pools
        self._order = RequestOrder()
        self._fit_slots = asyncio.Semaphore(_MAX_CONCURRENT_DECODES)
        self._decode_slots = asyncio.Semaphore(_MAX_CONCURRENT_DECODES)
        self._render_lock = asyncio.Lock()
        self._finish_lock = asyncio.Lock()
        self._pending_counts = Counter[str]()
        self._is_open = True

    @property
    def queued_count(self) -> int:
        """The number of calls that are waiting or in progress."""
        return self._pending_counts.total()

    def close(self) -> None:
        """Reject new work. Work in progress completes."""
        self._is_open = False
        self.device_context.renderer_cache.release_display(self)

    async def warm_up(self, render_config: RenderConfig) -> None:
        """Run a warm-up render, which caches the renderer and raises if the config is invalid."""
        await self.render(render_config, None, lambda _: None)

    async def render[Result](
        self,
        render_config: RenderConfig,
        load_input: InputLoader | None,
        finish: Callable[[Hologram], Result],
        ticket: Ticket | None = None,
        previous: Hologram | None = None,
    ) -> Result:
        """Queue a frame, and return `finish(hologram)` for the input that `load_input` returns.

        If `load_input` is None, a warm-up input is rendered. Waiting calls are rendered in ticket
        order. Raises QueueFullError if MAX_QUEUED renders are pending. `previous` is as for
        `Renderer.start`.
        """

        def read_fitted_scene() -> RenderInput | None:
            if not load_input:
                return None
            image, depth = load_input()
            if isinstance(image, Scene):
                return image, depth
            return fit_rgbd(image, depth, render_config.bench.roi_shape)

        ticket = ticket or Ticket()
        cancelled = threading.Event()
        queued_at = time.monotonic()
        with self._reserve_slot("render"):
            async with self._order.admit_request(ticket):
                async with self._fit_slots:
                    scene = await self._pools.decode.run_in_thread(
                        partial(self._run_stage, "decode", read_fitted_scene)
                    )
                start_render = partial(
                    self._start_render,
                    render_config,
                    scene,
                    previous,
                    ticket.is_video,
                    queued_at,
                    cancelled,
                )
                download = await self._run_in_order(ticket, start_render, cancelled)
            ticket.dispatched.set()
            async with self._finish_lock:
                return await self.run_transfer(lambda: finish(download()), "finish")

    async def run_decode[Result](self, work: Callable[..., Result], *arguments: object) -> Result:
        """Run short work that needs no renderer. It never waits for queued renders."""
        with self._reserve_slot("decode"):
            async with self._decode_slots:
                stage = partial(self._run_stage, "decode", partial(work, *arguments))
                return await self._pools.decode.run_in_thread(stage)

    async def run_compute[Result](self, work: Callable[[], Result]) -> Result:
        """Run long work in the render stage, in order with the renders."""
        ticket = Ticket()
        with self._reserve_slot("render"):
            async with self._order.admit_request(ticket):
                stage = partial(self._run_render_stage, work, ticket.arrived_at)
                return await self._run_in_order(ticket, stage, threading.Event())

    async def run_transfer[Result](self, work: Callable[[], Result], stage: str = "") -> Result:
        """Run `work` that copies, packs or stores a finished frame, and time it as `stage`."""
        return await self._pools.transfer.run_in_thread(partial(self._run_stage, stage, work))

    @contextmanager
    def _reserve_slot(self, kind: str) -> Iterator[None]:
        """Count a call of `kind`. Each kind has its own limit, so renders never block a pattern."""
        if not self._is_open:
            raise ConflictError(
                "The display changed while the frame was rendered. Retry the request."
            )
        if self._pending_counts[kind] >= MAX_QUEUED:
            raise QueueFullError(
                f"The render queue is full: {MAX_QUEUED} images are waiting. Send them more slowly."
            )
        self._pending_counts[kind] += 1
        try:
            with (
                nullcontext()
                if self._timeout_s
                else self.device_context.priority_gate.track_live_frame()
            ):
                yield
        finally:
            self._pending_counts[kind] -= 1

    async def _run_in_order[Result](
        self, ticket: Ticket, work: Callable[[], Result], cancelled: threading.Event
    ) -> Result:
        await self._order.wait_for_earlier(ticket)
        async with self._render_lock:
            return await self._pools.render.run_in_thread(work, cancelled.set)

    def _start_render(
        self,
        render_config: RenderConfig,
        scene: RenderInput | None,
        previous: Hologram | None,
        is_video: bool,
        queued_at: float,
        cancelled: threading.Event,
    ) -> Callable[[], Hologram]:
        display = self if self._is_open and not self._timeout_s else None
        is_scene_object = bool(scene and isinstance(scene[0], Scene))

        def start_renderer() -> Callable[[], Hologram]:
            renderer = self.device_context.renderer_cache.get(render_config, display)
            # The check slows each torch operation, and an exception would break a graph capture.
            is_long_running = is_scene_object or renderer.method.is_iterative
            is_interruptible = is_long_running and not self.device_context.device.is_cuda
            with interrupt_when_cancelled(cancelled) if is_interruptible else nullcontext():
                return (
                    renderer.start(*scene, previous, is_video=is_video)
                    if scene
                    else renderer.start(make_warm_up_input(renderer))
                )

        is_short = render_config.method == DEFAULT_METHOD and not is_scene_object
        return self._run_render_stage(start_renderer, queued_at, is_short)

    def _run_render_stage[Result](
        self, work: Callable[[], Result], queued_at: float, is_short: bool = False
    ) -> Result:
        self.metrics.get_stage_histogram("wait").observe(time.monotonic() - queued_at)
        priority_gate = self.device_context.priority_gate
        # The throttling hook adds up to 10% to the render time.
        timeout_s = None if is_short and priority_gate.is_idle else self._timeout_s
        with priority_gate.throttle_batch_work(timeout_s) if timeout_s else nullcontext():
            return self._run_stage("render", work)

    def _run_stage[Result](self, name: str, work: Callable[[], Result]) -> Result:
        try:
            with self.metrics.get_stage_histogram(name).time() if name else nullcontext():
                return work()
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        # Outside the except block, no traceback keeps the failed work's tensors alive.
        self.device_context.renderer_cache.evict_unused()
        raise OutOfMemoryError
