"""The driver loop, which shows a display's newest frame on a screen."""

import logging
import os
import platform
from collections.abc import Generator
from contextlib import closing, suppress

import numpy as np

from phasecast_client.cameras import Camera
from phasecast_client.errors import ClientError, UnreachableError
from phasecast_client.laser_signal import OFF_LABEL, LaserSignal
from phasecast_client.panels.options import PanelOptions
from phasecast_client.panels.output import PanelPipeline
from phasecast_client.protocol.messages import Frame
from phasecast_client.reconnecting_stream import ReconnectingStream
from phasecast_client.screens.interface import Page, Screen

_POLL_INTERVAL_S = 0.05
log = logging.getLogger(__name__)


def drive(
    url: str,
    display: str,
    screen: Screen,
    token: str | None = None,
    options: PanelOptions | None = None,
    park: np.ndarray | None = None,
    camera: Camera | None = None,
    laser_signal: LaserSignal | None = None,
) -> Generator[Frame, None, None]:
    """Show the display's frames on `screen`, and yield each one after it is shown.

    The driver runs only while the generator is iterated. While disconnected, the screen holds its
    frame or shows `park`: raw levels of (1 or 3, height, width), or one level for all pixels.
    A `camera` lets the server run calibrations. `laser_signal` is sent each page's label.
    """
    pipeline = PanelPipeline(options or PanelOptions(), screen.traits)
    is_live = screen.traits.live
    cycler = _PageCycler(screen, laser_signal)
    last_frame = None
    if park is not None and park.ndim:
        # Report a wrong size at startup, and not at the first disconnection.
        pipeline.make_pages(_make_drive_frame(park))
    name = _make_driver_name(screen)
    with closing(ReconnectingStream(url, display, token, name, camera)) as connection:
        if is_live and (size := pipeline.frame_size):
            # Cover the desktop at once, so that it does not modulate the laser.
            initial_levels = np.uint8(0) if park is None else park
            cycler.show_pages(pipeline.make_pages(_make_drive_frame(initial_levels, size[::-1])))
        while True:
            received = connection.receive(0 if cycler.is_cycling else _POLL_INTERVAL_S)
            if not received:
                cycler.poll_screen()
                continue
            frame, stream = received
            if not frame or not stream:
                if park is not None and last_frame:
                    shape = last_frame.levels.shape[-2:]
                    cycler.show_pages(pipeline.make_pages(_make_drive_frame(park, shape)))
                continue
            try:
                pages = pipeline.make_pages(frame)
            except ClientError as error:
                with suppress(UnreachableError):
                    stream.refuse(frame, str(error))
                if not last_frame:  # A failure on the first frame indicates wrong options.
                    raise
                log.warning("%s Holding the last frame.", error)
                continue
            cycler.show_pages(pages, pipeline.page_labels)
            with suppress(UnreachableError):  # The connection's thread reports a disconnection.
                stream.acknowledge(frame, pipeline.settle_ms or 0, pipeline.warning)
            last_frame = frame
            yield frame


def _make_driver_name(screen: Screen) -> str:
    # Equal names replace each other: a panel has one driver, but a directory may have many.
    if screen.traits.live:
        return f"{platform.node()} {screen.traits.name}"
    return f"{platform.node()} process {os.getpid()} {screen.traits.name}"


def _make_drive_frame(levels: np.ndarray | np.uint8, shape: tuple[int, ...] = ()) -> Frame:
    planes = np.asarray(levels) if levels.ndim else np.full((1, *shape), levels)
    return Frame(0, planes, 8 * planes.itemsize, "drive")


class _PageCycler:
    """Shows the pages of a multi-page frame in rotation, one per refresh, until the next frame."""

    def __init__(self, screen: Screen, laser_signal: LaserSignal | None) -> None:
        self._screen = screen
        self._laser_signal = laser_signal
        self._pages: list[Page] = []
        self._labels: list[str] = []

    @property
    def is_cycling(self) -> bool:
        return len(self._pages) > 1 and self._screen.traits.live

    def show_pages(self, pages: list[Page], labels: list[str] | None = None) -> None:
        """Show each page, and then signal its label. Without `labels`, the lasers are off."""
        self._pages = pages
        self._labels = labels or [OFF_LABEL] * len(pages)
        for page, label in zip(pages, self._labels, strict=True):
            self._screen.show(page)
            if self._laser_signal:
                self._laser_signal.send_label(label)

    def poll_screen(self) -> None:
        """Show one full cycle, so that a new frame keeps the page order; or process events."""
        if self.is_cycling:
            self.show_pages(self._pages, self._labels)
        else:
            self._screen.tend()
