"""Selecting a driver's next frame, and waiting until all drivers show a frame."""

import asyncio
import math
import time
from contextlib import suppress
from dataclasses import replace

from phasecast_server.displays.display import Display
from phasecast_server.displays.driver_state import DriverConnection
from phasecast_server.displays.packed_frame import PackedFrame
from phasecast_server.errors import FrameNotShownError


async def wait_for_frame(display: Display, seq: int, revision: int) -> PackedFrame:
    """Return the next frame for a driver that last received `seq`, at the display's `revision`.

    That is the newest frame, or the next one of a playback. A driver that has the playback's
    due frame receives it again, with the same `seq`, after a config change.
    """

    def has_frame() -> bool:
        is_new = display.seq > seq or display.revision > revision
        return is_new and bool(display.packed_frame or display.playback)

    while True:
        await display.changes.wait_until(has_frame)
        if display.packed_frame:
            return display.packed_frame
        if frame := await _read_next_playback_frame(display, seq):
            return frame


async def _read_next_playback_frame(display: Display, seq: int) -> PackedFrame | None:
    assert display.playback
    next_seq = min(max(seq + 1, display.playback.first_seq), display.seq)
    if not (content := await display.read_playback_frame(display.playback, next_seq)):
        return None
    if next_seq == seq:
        content = replace(content, arrived_at=time.monotonic())
    return PackedFrame(next_seq, content, display.config, display.render_queue)


async def wait_until_shown(display: Display, seq: int, timeout_s: float) -> None:
    """Wait until frame `seq` has settled on every driver's panel, or raise FrameNotShownError."""
    deadline = time.monotonic() + timeout_s
    drivers = set[DriverConnection]()
    while True:
        drivers.update(display.drivers)
        if display.seq != seq or not display.frame_content:
            raise FrameNotShownError(seq, "superseded", "a newer frame replaced it")
        if not drivers or len(drivers) > len(display.drivers):
            cause = "a driver disconnected" if drivers else "no driver is connected"
            raise FrameNotShownError(seq, "no driver", cause)
        for driver in drivers:
            if driver.sent_seq == seq and driver.error:
                cause = f"the driver rejected it: {driver.error.rstrip('.')}"
                raise FrameNotShownError(seq, "refused", cause)
        settled_at = max(
            driver.settled_at if driver.shown == seq else math.inf for driver in drivers
        )
        if (now := time.monotonic()) >= settled_at:
            return
        if now >= deadline:
            raise FrameNotShownError(
                seq, "timeout", f"a driver did not show it within {timeout_s:g} s"
            )
        with suppress(TimeoutError):
            async with asyncio.timeout(min(settled_at, deadline) - now):
                await display.changes.wait()
