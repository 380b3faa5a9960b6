"""The window's calls on Windows, against mocks of pyglet and the Win32 API."""

import sys
from types import SimpleNamespace
from unittest.mock import MagicMock, call

import numpy as np
import pytest

from phasecast_client.screens import desktop, window
from phasecast_client.screens.monitors import Monitor


@pytest.fixture
def mocks(monkeypatch):
    """Show one page, and return the parent of all mocks, which records their calls in order."""
    parent = MagicMock()
    native_window = parent.window
    native_window.configure_mock(_hwnd=7, has_exit=False)
    native_window.get_location.return_value = 1920, 0
    native_window.get_framebuffer_size.return_value = 4, 2
    parent.pyglet.window.Window.return_value = native_window
    parent.windll.user32.GetForegroundWindow.return_value = 3
    monitor = Monitor(2, "SLM", 1920, 0, 4, 2, 1, False, MagicMock())
    monitor.screen._get_monitor_info().rcMonitor = b"bounds"
    monkeypatch.setattr(window, "choose_monitor", lambda _: monitor)
    monkeypatch.setattr(desktop, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr(desktop.ctypes, "windll", parent.windll, raising=False)
    monkeypatch.setitem(sys.modules, "pyglet", parent.pyglet)
    renderer_module = SimpleNamespace(GlRenderer=lambda *_: parent.renderer)
    monkeypatch.setitem(sys.modules, "phasecast_client.screens.gl_renderer", renderer_module)
    window.WindowScreen("").show([np.zeros((2, 4), np.uint8)])
    return parent


def test_show_returns_after_a_vsynced_swap_is_composited(mocks):
    mocks.window.context.set_vsync.assert_called_once_with(True)
    expected = [call.window.flip(), call.renderer.wait_for_swap(), call.windll.dwmapi.DwmFlush()]
    assert mocks.mock_calls[-3:] == expected


def test_window_is_shown_without_the_focus_or_a_cursor(mocks):
    user32 = mocks.windll.user32
    *_, x, y, _, _, flags = user32.SetWindowPos.call_args.args
    assert (x, y, flags & 0x50) == (1920, 0, 0x50)  # SWP_SHOWWINDOW and SWP_NOACTIVATE
    assert user32.SetWindowLongW.call_args.args[2] & 0x08000000  # WS_EX_NOACTIVATE
    assert user32.SetForegroundWindow.call_args.args[0].value == 3
    mocks.window.set_visible.assert_not_called()
    mocks.window.set_location.assert_not_called()
    assert call.window.set_mouse_platform_visible(False) in mocks.mock_calls
