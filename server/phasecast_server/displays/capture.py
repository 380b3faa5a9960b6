"""Showing frames one at a time, and capturing an image of each with a driver's camera."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import asynccontextmanager, suppress
from dataclasses import replace

import numpy as np

from phasecast_server.displays.delivery import wait_until_shown
from phasecast_server.displays.display import Display
from phasecast_server.displays.driver_state import DriverConnection
from phasecast_server.displays.frame import FrameContent
from phasecast_server.displays.reconfiguration import render_or_blank
from phasecast_server.engine.request_order import Ticket
from phasecast_server.errors import CameraError, ConflictError, FrameNotShownError

_CAPTURE_TIMEOUT_S = 30
_RECONNECT_TIMEOUT_S = 60  # for a driver that has disconnected

type CaptureFunction = Callable[[FrameContent], Coroutine[None, None, np.ndarray]]


def get_camera_driver(display: Display) -> DriverConnection:
    """Return the driver that has a camera. Raises CameraError unless there is exactly one."""
    camera_drivers = [driver for driver in display.drivers if driver.camera]
    if len(camera_drivers) != 1:
        raise CameraError(
            f"{len(camera_drivers) or 'No'} drivers of {display.name} have a camera, and exactly "
            "one must. Run one with phasecast-slm --camera opencv:0."
        )
    return camera_drivers[0]


async def capture_image(display: Display) -> np.ndarray:
    """Capture a new image with the driver's camera: uint8 or uint16, (height, width)."""
    driver = get_camera_driver(display)
    async with driver.camera_lock:
        driver.capture_number += 1
        driver.capture_result = None
        display.changes.notify_all()
        with suppress(TimeoutError):
            async with asyncio.timeout(_CAPTURE_TIMEOUT_S):
                await display.changes.wait_until(
                    lambda: driver.capture_result is not None or driver not in display.drivers
                )
        result = driver.capture_result
        driver.capture_result = "The capture request has expired."  # A late reply is then ignored.
    if not isinstance(result, np.ndarray):
        cause = result or "Its driver did not respond."
        raise CameraError(f"The camera returned no image. {cause}")
    return result


@asynccontextmanager
async def reserve_for_capture(
    display: Display, purpose: str, ticket: Ticket | None = None
) -> AsyncIterator[CaptureFunction]:
    """Reserve the display, and yield a function that shows a frame and captures its image.

    The reservation supersedes every request that is earlier than `ticket`. On exit, the display
    shows its previous source again. `purpose` names the reservation in error messages.
    """
    ticket = ticket or Ticket()
    display.require_unreserved()
    display.frame_order.commit_request(ticket)
    bench = display.render_config.bench

    async def show_and_capture(content: FrameContent) -> np.ndarray:
        while True:
            with suppress(TimeoutError):
                async with asyncio.timeout(_RECONNECT_TIMEOUT_S):
                    await display.changes.wait_until(
                        lambda: (
                            display.close_reason or any(driver.camera for driver in display.drivers)
                        )
                    )
            if display.close_reason or display.render_config.bench != bench:
                raise ConflictError(f"The display was changed or deleted during {purpose}.")
            camera_driver = get_camera_driver(display)
            try:
                seq = display.publish_frame(
                    replace(content, key=bench), ticket, has_reservation=True
                )
                await wait_until_shown(display, seq, _CAPTURE_TIMEOUT_S)
                return await capture_image(display)
            except FrameNotShownError, CameraError:
                if camera_driver in display.drivers:
                    raise

    display.reserved_for = purpose
    try:
        await display.stop_playback()
        previous = display.frame_content or FrameContent.from_failure(
            display.config, f"The display had no frame before {purpose}."
        )
        try:
            yield show_and_capture
        finally:
            await _restore_frame(display, previous, ticket)
    finally:
        display.reserved_for = None


async def _restore_frame(display: Display, content: FrameContent, ticket: Ticket) -> None:
    """Publish `content` again, rendered for any config change during the reservation."""
    while not display.config.is_valid(content.key):
        content = await render_or_blank(display.render_queue, display.config, content)
    if not display.close_reason:
        display.publish_frame(
            replace(content, arrived_at=time.monotonic()), ticket, has_reservation=True
        )
