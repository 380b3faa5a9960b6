"""The live input websocket, which accepts frames at any rate and renders the newest."""

import asyncio
import json
from collections import deque
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from fastapi import APIRouter, WebSocket, WebSocketDisconnect

from phasecast.errors import PhasecastError
from phasecast.scenes.depth.stream_limits import DepthStream
from phasecast.scenes.readers.dispatch import RenderInput, downscale_render_input
from phasecast_client.protocol.messages import Buffer
from phasecast_client.protocol.shared_memory import SLOT_COUNT, SharedChannel
from phasecast_server.api.dependencies import DisplayDep, EngineDep
from phasecast_server.api.live_messages import decode_live_message
from phasecast_server.api.shared_memory import accept_socket
from phasecast_server.displays.config import DisplayConfig
from phasecast_server.displays.display import Display
from phasecast_server.displays.frame import FrameContent
from phasecast_server.displays.frame_submission import show_content
from phasecast_server.engine.depth_estimators import DepthEstimatorCache
from phasecast_server.engine.request_order import SupersededError, Ticket

_MAX_RENDERS_IN_FLIGHT = 2  # One is computed while one is downloaded, and a third is decoded.

router = APIRouter()


@router.websocket("/displays/{name}/input", name="live_input")
async def receive_live_input(
    socket: WebSocket, display: DisplayDep, engine: EngineDep, shared: bool = False
) -> None:
    """Receive frames for a display, through shared memory if `shared` is set."""
    async with accept_socket(socket, shared) as channel:
        await _LiveInputPipeline(socket, display, channel, engine.depth_estimators).run()


@dataclass(frozen=True)
class _InputFrame:
    number: int  # the frame's position on this socket, from 1
    ticket: Ticket
    content: Any


class _LatestItemBuffer:
    """A bounded buffer that drops its oldest item instead of blocking the producer."""

    def __init__(self, size: int = 1) -> None:
        self._items = deque[Any](maxlen=size)
        self._changed = asyncio.Event()
        self._is_open = True

    def put(self, item: object) -> bool:
        """Append `item`, and return whether an older item was dropped."""
        was_full = len(self._items) == self._items.maxlen
        self._items.append(item)
        self._changed.set()
        return was_full

    def close(self) -> None:
        """End iteration once the remaining items are consumed."""
        self._is_open = False
        self._changed.set()

    async def __aiter__(self) -> AsyncIterator[Any]:
        while self._items or self._is_open:
            if self._items:
                yield self._items.popleft()
            else:
                self._changed.clear()
                await self._changed.wait()


class _LiveInputPipeline:
    """The concurrent stages of one connection: receive, read, decode and render."""

    def __init__(
        self,
        socket: WebSocket,
        display: Display,
        channel: SharedChannel | None,
        depth_estimators: DepthEstimatorCache,
    ) -> None:
        self._socket = socket
        self._display = display
        self._depth_stream = DepthStream()
        self._depth_estimators = depth_estimators
        self._channel = channel
        self._incoming = asyncio.Queue[_InputFrame | None](SLOT_COUNT)
        self._received = _LatestItemBuffer()
        self._decoded = _LatestItemBuffer()
        self._notices = _LatestItemBuffer(64)
        self._rendered_count = 0
        self._dropped_count = 0

    async def run(self) -> None:
        """Run every stage until the client disconnects and its last frame is processed."""
        notifier = asyncio.create_task(self.send_notices())
        try:
            # Stages drain in order, so the last frame is shown even after a disconnection.
            async with asyncio.TaskGroup() as stages:
                stages.create_task(self.receive_frames())
                stages.create_task(self.read_shared_frames())
                stages.create_task(self.decode_frames())
                stages.create_task(self.render_frames())
        finally:
            notifier.cancel()

    async def receive_frames(self) -> None:
        """Number and enqueue incoming messages until the socket or the display closes."""
        count = 0
        while (message := await self._socket.receive())["type"] == "websocket.receive":
            if self._display.close_reason:
                await self._socket.close(1001, self._display.close_reason)
                break
            count += 1
            content = message.get("bytes") or message.get("text")
            await self._incoming.put(_InputFrame(count, Ticket(is_video=True), content))
        await self._incoming.put(None)

    async def read_shared_frames(self) -> None:
        """Take frames from shared memory at once, so that decoding never blocks the sender."""
        while frame := await self._incoming.get():
            try:
                if isinstance(frame.content, str):
                    frame = replace(frame, content=await self._read_shared_frame(frame.content))
                self._enqueue_frame(self._received, frame)
            except PhasecastError as error:
                self._report_frame(frame, error=str(error))
        self._received.close()

    async def decode_frames(self) -> None:
        """Decode the newest received frame, and report decoding errors to the client."""
        async for frame in self._received:
            try:
                content = await self._display.render_queue.run_decode(
                    _decode_content,
                    frame.content,
                    self._display.config,
                    self._depth_stream,
                    self._depth_estimators,
                )
                self._enqueue_frame(self._decoded, replace(frame, content=content))
            except PhasecastError as error:
                self._report_frame(frame, error=str(error))
        self._decoded.close()

    async def render_frames(self) -> None:
        """Dequeue the newest frame only when the device can start it, so none ages in a queue."""
        slots = asyncio.Semaphore(_MAX_RENDERS_IN_FLIGHT - 1)
        async with asyncio.TaskGroup() as renders:
            async for frame in self._decoded:
                renders.create_task(self._show_frame(frame)).add_done_callback(
                    lambda _: slots.release()
                )
                await frame.ticket.dispatched.wait()
                await slots.acquire()

    async def send_notices(self) -> None:
        """Send each frame's status to the client."""
        with suppress(WebSocketDisconnect, RuntimeError):  # A closed socket raises either.
            async for notice in self._notices:
                await self._socket.send_json(notice)

    async def _read_shared_frame(self, text: str) -> Buffer | None:
        """Return the frame that `text` refers to, or None if the reference is invalid."""
        with suppress(ValueError, LookupError, TypeError, RecursionError):
            if channel := self._channel:
                reference = json.loads(text)
                return channel.borrow(reference) or await self._display.render_queue.run_transfer(
                    partial(channel.read, reference)
                )
        return None

    async def _show_frame(self, frame: _InputFrame) -> None:
        try:
            await show_content(self._display, frame.ticket, frame.content)
        except SupersededError:
            self._count_dropped()
            self._report_frame(frame)
        except PhasecastError as error:
            self._report_frame(frame, error=str(error))
        else:
            self._rendered_count += 1
            self._report_frame(frame)
        finally:
            frame.ticket.dispatched.set()

    def _enqueue_frame(self, buffer: _LatestItemBuffer, frame: _InputFrame) -> None:
        if buffer.put(frame):
            self._count_dropped()

    def _count_dropped(self) -> None:
        self._dropped_count += 1
        self._display.dropped_count += 1

    def _report_frame(self, frame: _InputFrame, **fields: str) -> None:
        counts = {"rendered": self._rendered_count, "dropped": self._dropped_count}
        self._notices.put({"input": frame.number, "seq": self._display.seq, **counts, **fields})


def _decode_content(
    message: Buffer | None,
    config: DisplayConfig,
    depth_stream: DepthStream,
    depth_estimators: DepthEstimatorCache,
) -> RenderInput | FrameContent:
    content = decode_live_message(
        message, config.render_config.bench, depth_stream, depth_estimators
    )
    if isinstance(content, FrameContent):
        return content
    # Scaling here overlaps the rendering of the previous frame.
    rows, columns = config.render_config.bench.roi_shape
    is_transposed = config.alignment.rotation_deg % 180
    return downscale_render_input(content, (columns, rows) if is_transposed else (rows, columns))
