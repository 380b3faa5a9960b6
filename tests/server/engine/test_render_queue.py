"""A render queue's stages overlap, and cancellation stops its work."""

import asyncio
import threading
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from phasecast import PhasecastError, read_recording
from phasecast.methods.registry import find_method
from phasecast.runtime.device import Device
from phasecast_server.engine.priority import PriorityGate
from phasecast_server.engine.render_queue import DeviceContext, RenderQueue
from phasecast_server.engine.request_order import Ticket
from phasecast_server.observability.metrics import Metrics
from phasecast_server.render_config import RenderConfig
from support.processes import run_coroutine
from support.sample_data import GREY_BENCH

RENDER_CONFIG = RenderConfig(GREY_BENCH, "gradient")


def create_render_queue(start_render):
    renderer = SimpleNamespace(method=find_method(RENDER_CONFIG.method), start=start_render)
    renderer_cache = SimpleNamespace(get=lambda *_: renderer)
    device_context = DeviceContext(
        Device.from_name("cpu"), renderer_cache, PriorityGate(is_gpu=False)
    )
    return RenderQueue(device_context, Metrics().create_queue_metrics("display:test"))


def submit_render(render_queue, ticket, level=0):
    def read_scene():
        return np.full(GREY_BENCH.roi_shape, level, np.uint8), None

    return asyncio.create_task(
        render_queue.render(RENDER_CONFIG, read_scene, lambda result: result, ticket)
    )


def test_table_reader_waits_for_live_frames_and_obeys_the_timeout(monkeypatch):
    data = b"0.125\n" * 500_000
    gate = PriorityGate(is_gpu=False)
    wait_times_s = []
    monkeypatch.setattr(gate._no_live_frames, "wait", wait_times_s.append)
    with gate.throttle_batch_work(60):
        assert len(read_recording(data).values) == 500_000
    assert len(wait_times_s) > 2
    with gate.throttle_batch_work(0), pytest.raises(PhasecastError, match="was stopped"):
        read_recording(data)


def test_cancellation_interrupts_an_iterative_render():
    started = threading.Event()
    completed = threading.Event()

    def run_iterations(*_, **__):
        started.set()
        for _ in range(10**6):
            torch.ones(1)
        completed.set()

    async def cancel_render():
        render_queue = create_render_queue(run_iterations)
        task = submit_render(render_queue, Ticket())
        await asyncio.to_thread(started.wait, 30)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        return render_queue.queued_count

    assert run_coroutine(cancel_render()) == 0
    assert not completed.is_set()


def test_renders_start_in_ticket_order_while_an_earlier_frame_is_downloaded():
    started_levels = []
    downloaded = threading.Event()

    def start_render(image, *_, **__):
        started_levels.append(image.max())
        return lambda: downloaded.wait(30)

    async def render_frames():
        render_queue = create_render_queue(start_render)
        tickets = [Ticket() for _ in range(3)]
        tasks = [submit_render(render_queue, tickets[index], index) for index in (2, 0, 1)]
        await tickets[2].dispatched.wait()
        assert not any(task.done() for task in tasks)
        downloaded.set()
        return await asyncio.gather(*tasks)

    assert run_coroutine(render_frames()) == [True] * 3
    assert started_levels == [0, 1, 2]
