"""A self-test that shows every level on a monitor and reads it back from the desktop."""

import time
from collections.abc import Iterator

import numpy as np
from PIL import ImageGrab

from phasecast_client.errors import ClientError
from phasecast_client.screens.window import WindowScreen

_TIMED_PAGE_COUNT = 30


def run_selftest(screen: WindowScreen) -> Iterator[str]:
    """Yield the lines of a report. Raise ClientError if a pixel does not read back exactly."""
    monitor = screen.monitor
    # Noise reveals any shift, scaling or level change. The second page reveals a stale first one.
    pages = np.random.default_rng(0).integers(
        256, size=(2, 3, monitor.height, monitor.width), dtype=np.uint8
    )
    for page in pages:
        screen.show(list(page))
        time.sleep(0.2)  # A compositor shows it a frame or two later.
        screen.tend()
        bounds = monitor.x, monitor.y, monitor.x + monitor.width, monitor.y + monitor.height
        try:
            screenshot = np.asarray(ImageGrab.grab(bounds, all_screens=True).convert("RGB"))
        except OSError as error:
            raise ClientError(f"This desktop cannot be read back: {error}.") from error
        if screenshot.shape[:2] != page.shape[1:]:
            raise ClientError(
                f"The desktop reads back as {screenshot.shape[1]} x {screenshot.shape[0]}, "
                f"not {monitor.width} x {monitor.height}: it is scaled."
            )
        mismatches = (screenshot != page.transpose(1, 2, 0)).any(2)
        if mismatches.any():
            row, column = np.argwhere(mismatches)[0]
            raise ClientError(
                f"{mismatches.sum():,} pixels differ, the first at x = {column}, y = {row}. "
                "Something covers the window, or the desktop scales it or manages its colour."
            )
    yield f"{monitor.name}: all {monitor.width} x {monitor.height} pixels read back exactly."
    start = time.perf_counter()
    for index in range(_TIMED_PAGE_COUNT):
        screen.show([pages[index % 2, 0]])
    fps = _TIMED_PAGE_COUNT / (time.perf_counter() - start)
    yield f"It showed {fps:.0f} frames/s. With vsync, that is the monitor's refresh rate."
    yield "The read-back cannot detect the graphics card's gamma and dithering: disable them."
