"""Platform-specific window operations that pyglet lacks or implements unsuitably for an SLM."""

import ctypes
import os
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

_GWL_EXSTYLE = -20
_WS_EX_NOACTIVATE = 0x08000000
_WS_EX_TOOLWINDOW = 0x80  # Leaves the window out of the taskbar and Alt+Tab.
_HWND_TOPMOST = -1
_SWP_NOSIZE = 0x01
_SWP_NOACTIVATE = 0x10
_SWP_SHOWWINDOW = 0x40


@contextmanager
def preserve_focus() -> Iterator[None]:
    """Restore the foreground window on Windows, where pyglet activates even a hidden window."""
    if sys.platform == "win32":
        handle = ctypes.c_void_p(ctypes.windll.user32.GetForegroundWindow())
        yield
        ctypes.windll.user32.SetForegroundWindow(handle)
    else:
        yield


def show_on_top(window: Any, x: int, y: int) -> None:
    """Show a hidden pyglet `window` at (x, y), above every panel and bar of the desktop."""
    if sys.platform == "win32":
        # pyglet's set_location and set_visible both take the keyboard focus.
        user32 = ctypes.windll.user32
        handle = ctypes.c_void_p(window._hwnd)
        user32.SetWindowLongW(handle, _GWL_EXSTYLE, _WS_EX_NOACTIVATE | _WS_EX_TOOLWINDOW)
        flags = _SWP_NOSIZE | _SWP_NOACTIVATE | _SWP_SHOWWINDOW
        user32.SetWindowPos(handle, ctypes.c_void_p(_HWND_TOPMOST), x, y, 0, 0, flags)
        # pyglet shows the cursor again whenever it moves over a window without the focus.
        window.set_mouse_platform_visible(False)
        window.set_mouse_platform_visible = lambda *_: None
        return
    if sys.platform == "darwin":
        window._nswindow.setLevel_(1000)  # a screen saver's level, above the menu bar
        subprocess.Popen(["caffeinate", "-d", "-w", str(os.getpid())])
    else:
        from pyglet.libs.x11 import xlib

        # The window manager then neither moves, frames, focuses nor covers it.
        attributes = ctypes.byref(xlib.XSetWindowAttributes(override_redirect=True))
        xlib.XChangeWindowAttributes(
            window._x_display, window._window, xlib.CWOverrideRedirect, attributes
        )
    window.set_location(x, y)
    window.set_visible()


def enable_vsync(window: Any) -> None:
    """Set the swap interval to 1. On Windows, pyglet sets 0 unless a window is full screen."""
    if sys.platform == "win32":
        window.context.set_vsync(True)


def wait_for_compositor() -> None:
    """Block until Windows has presented the last swap, which only hands it to the compositor."""
    if sys.platform == "win32":
        ctypes.windll.dwmapi.DwmFlush()


def reset_idle_timers(window: Any) -> None:
    """Postpone the screen saver and sleep. Call it every few seconds."""
    if sys.platform == "win32":
        ctypes.windll.kernel32.SetThreadExecutionState(0x3)  # the system and the display
    elif sys.platform != "darwin":
        from pyglet.libs.x11 import xlib

        xlib.XResetScreenSaver(window._x_display)
        xlib.XFlush(window._x_display)


def get_scale(screen: Any) -> float:
    """Return the ratio of physical to logical pixels of a pyglet `screen`."""
    if sys.platform in ("win32", "darwin"):
        return screen.get_scale()
    # pyglet reports Xft.dpi, which sizes the fonts on all monitors and resamples nothing.
    # `xrandr --scale` does resample: the monitor's mode then differs from its area.
    mode = screen.get_mode() if hasattr(screen, "crtc_id") else None
    if not mode:
        return 1
    # Sorted, since a rotated monitor swaps its width and height.
    sides = zip(
        sorted((mode.width, mode.height)), sorted((screen.width, screen.height)), strict=True
    )
    return next((physical / logical for physical, logical in sides if physical != logical), 1)


def read_layout_version(screen: Any) -> object:
    """Return a cheaply computed value that changes when a pyglet `screen` is reconfigured."""
    if sys.platform == "win32":
        return bytes(screen._get_monitor_info().rcMonitor), screen.get_dpi()
    if sys.platform == "darwin":
        from pyglet.libs.darwin.cocoapy import quartz

        return bytes(quartz.CGDisplayBounds(screen.get_display_id())), screen.get_scale()
    if not hasattr(screen, "crtc_id"):  # Without RandR, the layout is fixed.
        return None
    from pyglet.libs.x11 import xlib, xrandr

    display = screen.display._display
    resources = xrandr.XRRGetScreenResourcesCurrent(display, xlib.XDefaultRootWindow(display))
    timestamps = resources.contents.timestamp, resources.contents.configTimestamp
    xrandr.XRRFreeScreenResources(resources)
    return timestamps
