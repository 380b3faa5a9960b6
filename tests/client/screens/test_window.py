import os
import subprocess
import sys
import time
from dataclasses import replace
from unittest.mock import MagicMock

import numpy as np
import pytest
from PIL import Image, ImageGrab

from phasecast import Bench, Renderer
from phasecast_client import ClientError, RefusedError
from phasecast_client.screens.monitors import choose_monitor
from support.processes import Server, assert_cli_error, run_cli, start_driver_command, wait_until
from support.sample_data import COLOUR_BENCH, GREY_BENCH, make_sample_image
from support.x_servers import run_x_command, start_dual_monitor_server, start_single_monitor_server

ODD_SIZE_BENCH = Bench(163, 97, 8.0, (520.0,), 30.0, 128, 72)
PRIMARY_ARGUMENTS = "--screen", "monitor:primary"


def make_random_levels(bench, seed=0):
    return np.random.default_rng(seed).integers(
        256, size=(bench.colour_count, *bench.shape), dtype="u1"
    )


def run_driver_cli(*arguments, display):
    return run_cli(*arguments, name="phasecast-slm", DISPLAY=display)


@pytest.mark.large
def test_window_shows_exact_levels_after_wait_and_holds_them(server, tmp_path):
    server.client.put_display("exact", ODD_SIZE_BENCH.to_dict())
    with start_single_monitor_server(tmp_path, 163, 97) as (display, read_pixels):
        run_x_command(display, "xset s 2")
        with start_driver_command(
            server, "exact", *PRIMARY_ARGUMENTS, "--settle-ms", 0, DISPLAY=display
        ):
            for seed in range(5):
                levels = make_random_levels(ODD_SIZE_BENCH, seed)
                server.client.show_levels("exact", levels, wait=True)
                assert (read_pixels() == levels[0, ..., None]).all()
            time.sleep(3)  # Longer than the screen saver's timeout.
            assert (read_pixels() == levels[0, ..., None]).all()
            server.client.put_display("exact", GREY_BENCH.to_dict())
            with pytest.raises(
                RefusedError, match=r"160 x 96 but monitor screen is 163 x 97"
            ) as error_info:
                server.client.show_pattern("exact", "flat", wait=True)
            assert error_info.value.outcome == "refused"
            assert (read_pixels() == levels[0, ..., None]).all()


def test_colours_map_to_channels_or_cycle_in_sequence(server, tmp_path):
    server.client.put_display("tricolour", COLOUR_BENCH.to_dict())
    levels = make_random_levels(COLOUR_BENCH)
    server.client.show_levels("tricolour", levels)
    with start_single_monitor_server(tmp_path, 160, 96) as (display, read_pixels):
        with start_driver_command(
            server, "tricolour", *PRIMARY_ARGUMENTS, "--colours", "gbr", DISPLAY=display
        ):
            wait_until(lambda: (read_pixels().transpose(2, 0, 1) == levels[[1, 2, 0]]).all())
        wait_until(lambda: not server.client.display("tricolour").drivers)
        arguments = "--colours", "sequence", "--channel", "green"
        with start_driver_command(
            server, "tricolour", *PRIMARY_ARGUMENTS, *arguments, DISPLAY=display
        ):
            for plane in [*levels, *levels]:
                wait_until(
                    lambda p=plane: (read_pixels() == p[..., None] * np.uint8([0, 1, 0])).all()
                )


@pytest.mark.large
def test_driver_parks_while_disconnected_and_applies_flatness_once(tmp_path):
    flatness, park, levels = (make_random_levels(GREY_BENCH, seed)[0] for seed in range(3))
    Image.fromarray(flatness).save(tmp_path / "flat.bmp")
    Image.fromarray(park).save(tmp_path / "park.png")
    arguments = "--flatness", tmp_path / "flat.bmp", "--park", tmp_path / "park.png"
    with (
        start_single_monitor_server(tmp_path, 160, 96) as (display, read_pixels),
        Server(tmp_path / "data") as first_server,
    ):
        first_server.client.put_display("lab", GREY_BENCH.to_dict())
        with start_driver_command(
            first_server, "lab", *PRIMARY_ARGUMENTS, *arguments, DISPLAY=display
        ):
            for _ in range(2):
                first_server.client.show_levels("lab", levels, wait=True)
                assert np.array_equal(read_pixels()[..., 0], levels + flatness)
            first_server.process.kill()
            wait_until(lambda: np.array_equal(read_pixels()[..., 0], park))
            with Server(
                tmp_path / "data", port=first_server.url.rpartition(":")[2]
            ) as restarted_server:
                restarted_server.client.show_levels("lab", levels)
                wait_until(lambda: np.array_equal(read_pixels()[..., 0], levels + flatness))


def test_rejected_monitor_selection_opens_no_window(open_server, tmp_path):
    open_server.client.put_display("careful", GREY_BENCH.to_dict())
    open_server.client.show_pattern("careful", "grating")
    arguments = open_server.url, "--display", "careful", "--screen"
    with start_single_monitor_server(tmp_path, 160, 96) as (display, read_pixels):
        initial_pixels = read_pixels().copy()
        assert_cli_error(run_driver_cli(*arguments, "monitor", display=display), "only the primary")
        assert_cli_error(
            run_driver_cli(*arguments, "monitor:1", display=display), "use monitor:primary"
        )
        result = run_driver_cli(*arguments, "monitor:primary", "--panel", "pluto", display=display)
        assert_cli_error(result, "requires 1920 x 1080, but monitor screen is 160 x 96")
        assert np.array_equal(read_pixels(), initial_pixels)
    assert_cli_error(run_driver_cli("screens", display=display), "Cannot reach the desktop")


@pytest.mark.large
def test_secondary_monitor_is_selected_and_its_removal_stops_driver(server, tmp_path):
    bench = replace(GREY_BENCH, width=320, height=200, distance_mm=40.0)
    server.client.put_display("second", bench.to_dict())
    with start_dual_monitor_server(tmp_path, 320, 200) as display:
        monitor_lines = run_driver_cli("screens", display=display).stdout.splitlines()
        assert ("primary" in monitor_lines[0], monitor_lines[1]) == (True, "2: DUMMY1, 320 x 200")
        assert (
            "DUMMY1: all 320 x 200 pixels read back"
            in run_driver_cli("selftest", display=display).stdout
        )
        assert_cli_error(
            run_driver_cli("selftest", "--screen", "monitor:HDMI-9", display=display), "2: DUMMY1"
        )
        with start_driver_command(
            server, "second", "--screen", "monitor:dummy1", DISPLAY=display
        ) as process:
            server.client.show("second", make_sample_image(bench), wait=True)
            screenshot = np.asarray(ImageGrab.grab(xdisplay=display))[..., 1]
            assert np.array_equal(
                screenshot[:200, -320:], Renderer(bench).render(make_sample_image(bench)).levels[0]
            )
            assert not screenshot[:, :-320].any()
            run_x_command(display, "xrandr --output DUMMY1 --off")
            assert process.wait(20) == 2


def test_monitor_resampled_by_xrandr_is_rejected(monkeypatch):
    """Mock pyglet, since Xorg's dummy driver supports no transform."""
    pyglet = MagicMock()
    screen = MagicMock(x=1920, y=0, width=1536, height=864)
    screen.get_mode.return_value = MagicMock(width=1920, height=1080)
    pyglet.display.get_display().get_screens.return_value = [screen]
    monkeypatch.setitem(sys.modules, "pyglet", pyglet)
    with pytest.raises(ClientError, match="scaled to 125%"):
        choose_monitor("")


WINDOW_SCRIPT = """
import numpy as np, pyglet
from unittest.mock import patch
from phasecast_client.screens import open_screen, window

screen = open_screen("monitor:primary")
with (
    patch.object(window, "_COVERAGE_CHECK_INTERVAL_S", 0),
    patch.object(window, "list_monitors") as list_monitors,
):
    screen.show([np.full((96, 160), 10, np.uint8)])
    screen._window.dispatch_event("on_key_press", pyglet.window.key.ESCAPE, 0)
    screen.show([np.full((96, 160), 20, np.uint8)])
    screen.tend()
print(list_monitors.call_count, flush=True)
input()
"""


def test_window_ignores_font_dpi_and_escape_and_lists_no_monitors_between_frames(tmp_path):
    with start_single_monitor_server(tmp_path, 160, 96) as (display, read_pixels):
        run_x_command(display, "xrdb -nocpp -merge", b"Xft.dpi: 120\n")
        with subprocess.Popen(
            [sys.executable, "-c", WINDOW_SCRIPT],
            env=os.environ | {"DISPLAY": display},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        ) as process:
            assert process.stdout.readline() == b"0\n"
            wait_until(lambda: (read_pixels() == 20).all())
            process.communicate(b"\n")
