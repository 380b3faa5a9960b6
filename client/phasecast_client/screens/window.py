"""`monitor:NAME`: a borderless, vsynced window that covers one monitor."""

import time
from typing import Any

from phasecast_client.errors import ClientError
from phasecast_client.screens.desktop import (
    enable_vsync,
    preserve_focus,
    read_layout_version,
    reset_idle_timers,
    show_on_top,
    wait_for_compositor,
)
from phasecast_client.screens.interface import Page, Traits
from phasecast_client.screens.monitors import choose_monitor, list_monitors

_COVERAGE_CHECK_INTERVAL_S = 1


class WindowScreen:
    """An OpenGL window on one monitor. It opens on the first `show`."""

    def __init__(self, selector: str) -> None:
        monitor = choose_monitor(selector)
        self.monitor = monitor
        self.traits = Traits(f"monitor {monitor.name}", (monitor.width, monitor.height))
        self._window: Any = None
        self._needs_redraw = False
        self._last_check_time = 0.0
        self._layout_version = read_layout_version(monitor.screen)

    def show(self, page: Page) -> None:
        """Draw the page, and return once it is presented."""
        if not self._window:
            with preserve_focus():
                self._open_window()
        self._renderer.upload_page(page)
        self._needs_redraw = True
        self.tend()

    def tend(self) -> None:
        """Process window events, verify that the monitor is covered, and redraw if needed."""
        if not self._window:
            return
        self._window.dispatch_events()
        if self._window.has_exit:
            raise ClientError("The window was closed.")
        if time.monotonic() > self._last_check_time + _COVERAGE_CHECK_INTERVAL_S:
            self._last_check_time = time.monotonic()
            self._check_coverage()
            reset_idle_timers(self._window)
        if self._needs_redraw:
            self._needs_redraw = False
            self._renderer.draw_page()
            self._window.flip()
            self._renderer.wait_for_swap()
            wait_for_compositor()

    def close(self) -> None:
        """Close the window."""
        if self._window:
            self._window.close()
            self._window = None

    def _open_window(self) -> None:
        monitor = self.monitor
        try:
            import pyglet

            from phasecast_client.screens.gl_renderer import GlRenderer

            self._window = pyglet.window.Window(
                monitor.width,
                monitor.height,
                "Phasecast",
                style="borderless",
                visible=False,
                vsync=True,
                screen=monitor.screen,
                config=pyglet.gl.Config(double_buffer=True, red_size=8, green_size=8, blue_size=8),  # type: ignore[abstract]
            )
            self._renderer = GlRenderer(monitor.width, monitor.height)
        except Exception as error:  # The exception type without OpenGL depends on the platform.
            cause = " ".join(str(error).split())[:200]
            raise ClientError(f"Cannot open a window with OpenGL 3.3: {cause}") from error
        self._window.push_handlers(
            on_expose=lambda: setattr(self, "_needs_redraw", True),
            on_key_press=lambda *_: pyglet.event.EVENT_HANDLED,  # By default, Escape closes it.
        )
        enable_vsync(self._window)
        self._window.set_mouse_visible(False)
        show_on_top(self._window, monitor.x, monitor.y)

    def _check_coverage(self) -> None:
        """Raise ClientError if the monitor was unplugged, moved or scaled, or the window moved."""
        monitor = self.monitor
        bounds = monitor.x, monitor.y, monitor.width, monitor.height
        is_covered = (*self._window.get_location(), *self._window.get_framebuffer_size()) == bounds
        # Listing the monitors probes every connector, which can take several frames.
        layout_version = read_layout_version(monitor.screen)
        if layout_version != self._layout_version:
            self._layout_version = layout_version
            unscaled_bounds = [
                (candidate.x, candidate.y, candidate.width, candidate.height)
                for candidate in list_monitors()
                if candidate.scale == 1
            ]
            is_covered = is_covered and bounds in unscaled_bounds
        if not is_covered:
            raise ClientError(
                f"The window no longer covers monitor {monitor.name} pixel for pixel. Check its "
                "cable, resolution and scaling, and restart the driver."
            )
