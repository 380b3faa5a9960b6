import os
import socket
import subprocess

import numpy as np
import pytest

from phasecast import Hologram, Renderer
from support.processes import Server, assert_cli_error, build_cli_argv, run_cli, wait_until
from support.sample_data import COLOUR_BENCH, GREY_BENCH, make_sample_image


@pytest.mark.large
def test_driver_starts_before_server_and_reconnects_after_server_kill(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    frame_directory = tmp_path / "frames"
    arguments = [f"127.0.0.1:{port}", "--display", "lab", "--frames", 2]
    arguments += ["--screen", f"folder:{frame_directory}"]
    process = subprocess.Popen(
        build_cli_argv("phasecast-slm", *arguments), env={**os.environ, "PHASECAST_TOKEN": "t0ken"}
    )
    try:
        with Server(tmp_path / "data", "t0ken", port) as server:
            server.client.put_display("lab", COLOUR_BENCH.to_dict(), "fine")
            server.client.show("lab", make_sample_image(COLOUR_BENCH, 0))
            wait_until(lambda: server.client.display("lab").shown == 1)
        with Server(tmp_path / "data", "t0ken", port) as server:
            server.client.show("lab", make_sample_image(COLOUR_BENCH, 1))
            assert process.wait(60) == 0
    finally:
        process.kill()
    saved_levels = [
        Hologram.load(file, COLOUR_BENCH).levels for file in sorted(frame_directory.iterdir())
    ]
    expected = [
        Renderer(COLOUR_BENCH, "fine").render(make_sample_image(COLOUR_BENCH, shift)).levels
        for shift in (0, 1)
    ]
    assert np.array_equal(saved_levels, expected)


def test_non_retryable_error_exits_driver_with_one_line(server, open_server, tmp_path):
    server.client.put_display("strict", GREY_BENCH.to_dict())

    def run_driver(url=server.url, display="strict", screen=f"folder:{tmp_path}"):
        return run_cli(url, "--display", display, "--screen", screen, name="phasecast-slm")

    assert_cli_error(run_driver(), "PHASECAST_TOKEN")
    assert_cli_error(run_driver(url=f"{open_server.url}/docs"), "with no path")
    assert_cli_error(run_driver(screen="hdmi"), "folder:PATH")
    assert_cli_error(run_driver(display="../strict"), "A name is")
    assert_cli_error(run_driver(url="ftp://127.0.0.1"), "Invalid server URL")
