"""The driver websocket, which sends frames and receives their acknowledgements."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from fastapi import APIRouter, WebSocket, WebSocketDisconnect
from pydantic import BaseModel, Field, ValidationError

from phasecast.calibration.captures import select_brightest_channel
from phasecast.errors import PhasecastError
from phasecast_client.api.websocket import REPLACED_CLOSE_CODE
from phasecast_client.protocol import messages
from phasecast_client.protocol.shared_memory import MAX_FRAMES_IN_FLIGHT, SharedChannel
from phasecast_server.api.dependencies import DisplayManagerDep
from phasecast_server.api.shared_memory import accept_socket
from phasecast_server.displays.delivery import wait_for_frame
from phasecast_server.displays.display import Display
from phasecast_server.displays.driver_state import DriverConnection
from phasecast_server.displays.packed_frame import FormatSupport, PackedFrame, UnsupportedFrameError
from phasecast_server.errors import OutOfMemoryError
from phasecast_server.observability.logs import make_log_fields

HEARTBEAT_TIMEOUT_S = 10
_CLOSE_TIMEOUT_S = 10
_MAX_REPLY_BYTES = 4096

type _CloseFrame = tuple[int, str]  # a websocket close code and its reason

log = logging.getLogger(__name__)
router = APIRouter()


@router.websocket("/displays/{display_name}/stream", name="stream")
async def stream_frames(
    socket: WebSocket,
    display_name: str,
    displays: DisplayManagerDep,
    name: str = "",
    camera: bool = False,
    heartbeat: bool = False,
    shared: bool = False,
    window: int = 1,
    subframes: bool = False,
    packed: bool = False,
) -> None:
    """Stream a display's frames to a driver.

    `name` identifies the driver, and replaces a connected driver of the same name. `camera` and
    `heartbeat` declare that it has a camera and that it sends heartbeats. `shared` requests shared
    memory. `window` is the maximum number of unacknowledged frames. `subframes` and `packed`
    declare that it decodes frames with subframes, and 4-bit levels.
    """
    if not 1 <= window <= MAX_FRAMES_IN_FLIGHT:
        raise PhasecastError(
            f"window is {window}, but must be from 1 to {MAX_FRAMES_IN_FLIGHT} frames."
        )
    display = await displays.get(display_name)
    driver = DriverConnection(name[:100], camera=camera)
    support = FormatSupport(subframes, packed)
    async with accept_socket(socket, shared) as channel:
        session = _DriverSession(socket, display, driver, channel, window, support)
        await _serve_driver(session, heartbeat)


async def _serve_driver(session: _DriverSession, has_heartbeat: bool) -> None:
    display = session.display
    driver = session.driver
    for existing in display.drivers:
        if driver.name and existing.name == driver.name:
            existing.is_replaced = True
    display.drivers.append(driver)
    display.changes.notify_all()
    coroutines = [
        session.send_frames(),
        session.send_capture_requests(),
        session.receive_messages(),
        session.wait_for_termination(),
    ]
    if has_heartbeat:
        coroutines.append(session.wait_for_heartbeat_timeout())
    tasks = [asyncio.create_task(coroutine) for coroutine in coroutines]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        display.drivers.remove(driver)
        display.changes.notify_all()
        for task in tasks:
            task.cancel()
    # The close frame cannot be written to a frozen driver whose socket buffer is full.
    with suppress(WebSocketDisconnect, TimeoutError):
        close_frames = await asyncio.gather(*done)
        async with asyncio.timeout(_CLOSE_TIMEOUT_S):
            await session.socket.close(*close_frames[0])


class _DriverMessage(BaseModel):
    """A driver's text message: an acknowledgement, a rejection, a capture error or a heartbeat."""

    shown: int = 0
    settle_ms: float = Field(default=0, ge=0, le=60_000)
    warning: str = ""
    refused: int = 0
    capture: int = 0  # the number of a capture request that failed
    reason: str = ""
    heartbeat: bool = False


@dataclass
class _DriverSession:
    """One driver's connection. Each public coroutine returns the close frame to send."""

    socket: WebSocket
    display: Display
    driver: DriverConnection
    channel: SharedChannel | None
    window: int  # the maximum number of unacknowledged frames
    support: FormatSupport
    unacknowledged: dict[int, float] = field(default_factory=dict)  # arrival time by seq
    idle_s: int = 0  # since the driver's last message
    acknowledged: asyncio.Event = field(default_factory=asyncio.Event)

    async def send_frames(self) -> _CloseFrame:
        """Send frames in order, with at most `window` of them unacknowledged."""
        display = self.display
        driver = self.driver
        seq = max(display.seq - 1, 0)  # Start with the current frame, in a sequence too.
        revision = display.revision
        while True:
            frame = await wait_for_frame(display, seq, revision)
            # A config change resends a `seq`, whose two acknowledgements would be ambiguous.
            if frame.seq in self.unacknowledged:
                await self._wait_for_acknowledgement()
                continue
            revision = display.revision
            try:
                message = await self._prepare_message(frame)
            except OutOfMemoryError as error:
                return 1013, str(error)
            except UnsupportedFrameError as error:
                seq = frame.seq
                await self._withhold_frame(seq, str(error))
                continue
            skipped = max(frame.seq - seq - 1, 0) if driver.sent_seq else 0
            driver.skipped += skipped
            display.skipped_count += skipped
            seq = frame.seq
            driver.sent_seq = seq
            driver.error = None
            self.unacknowledged[seq] = frame.content.arrived_at
            with display.render_queue.metrics.get_stage_histogram("send").time():
                if isinstance(message, bytes):
                    await self.socket.send_bytes(message)
                else:
                    await self.socket.send_json(message)
            del frame, message  # A stalled driver must not keep an old frame alive.
            while len(self.unacknowledged) >= self.window:
                await self._wait_for_acknowledgement()

    async def _withhold_frame(self, seq: int, reason: str) -> None:
        """Record frame `seq` as rejected, and send `reason` unless the last frame had it too."""
        is_repeated = self.driver.error == reason
        self.driver.sent_seq = seq
        self.driver.error = reason
        self.display.changes.notify_all()
        if not is_repeated:
            await self.socket.send_json({"error": reason})

    async def _wait_for_acknowledgement(self) -> None:
        self.acknowledged.clear()
        await self.acknowledged.wait()

    async def _prepare_message(self, frame: PackedFrame) -> bytes | dict[str, int]:
        reference = None
        if self.channel and self.channel.is_attached:
            reference = await frame.write_message(self.channel, self.support)
        return reference or await frame.get_message(self.support)

    async def send_capture_requests(self) -> _CloseFrame:
        """Forward each new capture request to the driver."""
        driver = self.driver
        last_sent = 0

        def has_new_request() -> bool:
            return driver.capture_number > last_sent

        while True:
            await self.display.changes.wait_until(has_new_request)
            last_sent = driver.capture_number
            await self.socket.send_json({"capture": last_sent})

    async def wait_for_termination(self) -> _CloseFrame:
        """Wait until the display is closed or another driver replaces this one."""
        await self.display.changes.wait_until(
            lambda: self.display.close_reason or self.driver.is_replaced
        )
        if self.display.close_reason:
            return 1001, self.display.close_reason
        return REPLACED_CLOSE_CODE, "Another driver has taken this screen."

    async def wait_for_heartbeat_timeout(self) -> _CloseFrame:
        """Wait until the driver has sent no message for HEARTBEAT_TIMEOUT_S."""
        # Count ticks instead of reading a clock, so that a server stall is not a driver timeout.
        while self.idle_s < HEARTBEAT_TIMEOUT_S:
            await asyncio.sleep(1)
            self.idle_s += 1
        fields = make_log_fields(display=self.display.name, driver=self.driver.name)
        log.warning("Dropped a driver that sent no heartbeat.", extra=fields)
        return 1001, f"The driver sent no heartbeat for {HEARTBEAT_TIMEOUT_S} s."

    async def receive_messages(self) -> _CloseFrame:
        """Process the driver's acknowledgements, captures and heartbeats."""
        while (message := await self.socket.receive())["type"] == "websocket.receive":
            self.idle_s = 0
            text = message.get("text") or ""
            if self.driver.capture_number and (data := message.get("bytes")):
                self._store_capture(
                    *await asyncio.to_thread(_decode_capture, data, self.driver.capture_number)
                )
                continue
            if len(message.get("bytes") or text) > _MAX_REPLY_BYTES:
                return 1009, f"A driver's reply must be at most {_MAX_REPLY_BYTES} bytes."
            reply = _DriverMessage()
            with suppress(ValidationError):
                reply = _DriverMessage.model_validate_json(text)
            if reply.shown in self.unacknowledged or reply.refused in self.unacknowledged:
                self._record_acknowledgement(reply)
            elif reply.capture:
                self._store_capture(reply.capture, _format_reason(reply.reason))
            elif not reply.heartbeat:
                notice = 'Acknowledge each frame with the text {"shown": SEQ}, using its seq.'
                await self.socket.send_json({"error": notice})
        raise WebSocketDisconnect

    def _store_capture(self, number: int, result: np.ndarray | str) -> None:
        if number == self.driver.capture_number and self.driver.capture_result is None:
            self.driver.capture_result = result
            self.display.changes.notify_all()

    def _record_acknowledgement(self, reply: _DriverMessage) -> None:
        display = self.display
        driver = self.driver
        now = time.monotonic()
        is_rejected = reply.refused in self.unacknowledged
        seq = reply.refused if is_rejected else reply.shown
        age_s = now - self.unacknowledged[seq]
        # Acknowledgements are cumulative: the driver skipped any earlier frames.
        self.unacknowledged = {
            pending_seq: arrival_time
            for pending_seq, arrival_time in self.unacknowledged.items()
            if pending_seq > seq
        }
        if is_rejected:
            if seq == driver.sent_seq:
                driver.error = _format_reason(reply.reason)
        else:
            driver.warning = _format_reason(reply.warning) if reply.warning else None
            driver.shown = seq
            driver.settled_at = now + reply.settle_ms / 1000
            driver.latency_ms = round(1000 * age_s, 1)
            driver.frame_rate.record_event()
            display.render_queue.metrics.frame_age.observe(age_s)
            display.shown_seq = max(display.shown_seq, seq)
            if (playback := display.playback) and seq >= playback.first_seq:
                playback.max_lateness_ms = max(playback.max_lateness_ms, driver.latency_ms)
        self.acknowledged.set()
        display.changes.notify_all()


def _format_reason(reason: str) -> str:
    return " ".join(reason[:500].split()) or "The driver gave no reason."


def _decode_capture(message: bytes, request_number: int) -> tuple[int, np.ndarray | str]:
    """Return a capture's number and its greyscale pixels, or `request_number` and an error."""
    try:
        header, data = messages.split_message(message)
        pixels = messages.decode_array_view(header, data)
        if pixels.dtype.kind != "u" or pixels.ndim < 2 or pixels.shape[2:] not in ((), (3,)):
            raise ValueError(
                "pixels must be unsigned integers of (height, width) or (height, width, 3)"
            )
        return header["capture"], select_brightest_channel(pixels)
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        return request_number, _format_reason(f"The capture message cannot be read: {error!r}.")
