import os
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from phasecast_client import ClientError
from phasecast_client.driver import drive
from phasecast_client.laser_signal import LaserSignal
from phasecast_client.panels.options import PanelOptions
from phasecast_client.screens.interface import Traits
from support.processes import assert_cli_error, run_cli
from support.sample_data import COLOUR_BENCH

BENCH = replace(COLOUR_BENCH, subframe_count=2)
LEVELS = np.arange(1, 7, dtype=np.uint8).reshape(2, 3, 1, 1) + np.zeros(BENCH.shape, np.uint8)
LABELS = ["red 0", "green 0", "blue 0", "red 1", "green 1", "blue 1"]


@pytest.fixture
def terminal():
    """A pseudo-terminal: the laser controller's end as a file, and the driver's port name."""
    controller, port = os.openpty()
    with open(controller, "rb", buffering=0) as file:
        yield file, os.ttyname(port)
    os.close(port)


def read_lines(controller, line_count):
    return [controller.readline().decode().removesuffix("\n") for _ in range(line_count)]


class RecordingScreen:
    """A live panel that records each page's first level, and runs `on_page` with their count."""

    traits = Traits("the panel", BENCH.shape[::-1])

    def __init__(self, on_page):
        self.levels = []
        self._on_page = on_page

    def show(self, page):
        self.levels.append(page[0][0, 0])
        self._on_page(len(self.levels))

    def tend(self):
        pass


def test_live_panel_cycles_whole_frames_and_signals_each_page(server, terminal):
    controller, port = terminal
    server.client.put_display("lasers", BENCH.to_dict(), "double-phase")
    server.client.show_levels("lasers", LEVELS)

    def replace_frame_within_third_cycle(page_count):
        if page_count == 15:
            server.client.show_levels("lasers", LEVELS + 10)

    screen = RecordingScreen(replace_frame_within_third_cycle)
    options = PanelOptions(colours="sequence")
    with (
        closing(LaserSignal(port)) as signal,
        closing(
            drive(server.url, "lasers", screen, server.token, options, laser_signal=signal)
        ) as frames,
    ):
        assert [next(frames).seq, next(frames).seq] == [1, 2]
    cycle_count = len(screen.levels) // 6
    assert cycle_count >= 4
    assert screen.levels == [0, *[1, 2, 3, 4, 5, 6] * (cycle_count - 1), 11, 12, 13, 14, 15, 16]
    assert read_lines(controller, len(screen.levels) + 1) == ["off", *LABELS * cycle_count, "off"]


@pytest.mark.large
def test_command_signals_pages_and_rejects_missing_port(server, terminal, tmp_path):
    controller, port = terminal
    server.client.put_display("serial", BENCH.to_dict(), "double-phase")
    server.client.show_levels("serial", LEVELS)
    arguments = [server.url, "--display", "serial", "--screen", f"folder:{tmp_path}"]
    arguments += ["--frames", 1, "--colours", "sequence", "--baud", 9600, "--serial"]
    options = {"name": "phasecast-slm", "PHASECAST_TOKEN": server.token}
    assert run_cli(*arguments, port, **options).returncode == 0
    assert read_lines(controller, 7) == [*LABELS, "off"]
    assert len(list(tmp_path.glob("*.png"))) == 6
    assert_cli_error(run_cli(*arguments, tmp_path / "absent", **options), "Cannot open")


def test_disconnected_controller_raises_client_error(terminal):
    controller, port = terminal
    with closing(LaserSignal(port)) as signal:
        controller.close()
        with pytest.raises(ClientError, match="Cannot signal the lasers"):
            signal.send_label("red 0")
