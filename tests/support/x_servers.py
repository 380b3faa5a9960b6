"""X servers that need no display hardware."""

import os
import shutil
import subprocess
from contextlib import contextmanager

import numpy as np
import pytest


@contextmanager
def _start_x_server(program, *arguments):
    if not shutil.which(program) or not shutil.which("xrandr"):
        pytest.skip(f"needs {program} and xrandr")
    argv = [program, *map(str, arguments), "-displayfd", "1", "-nolisten", "tcp", "-noreset"]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL) as process:
        try:
            if not (display_number := process.stdout.readline().strip()):
                pytest.skip(f"{program} does not start here")
            yield f":{int(display_number)}"
        finally:
            process.terminate()


def run_x_command(display, command_line, stdin_bytes=None):
    """Run an X client such as xrandr on `display`."""
    environment = {**os.environ, "DISPLAY": display}
    subprocess.run(command_line.split(), input=stdin_bytes, env=environment, check=True)


@contextmanager
def start_single_monitor_server(directory, width, height):
    """Run Xvfb. Yield its DISPLAY, and a function that reads its RGB framebuffer and cursor."""

    def read_pixels():
        memory = np.fromfile(directory / "Xvfb_screen0", np.uint8)[-4 * width * height :]
        return memory.reshape(height, width, 4)[..., 2::-1]

    with _start_x_server(
        "Xvfb", "-screen", 0, f"{width}x{height}x24", "-fbdir", directory
    ) as display:
        yield display, read_pixels


@contextmanager
def start_dual_monitor_server(directory, width, height):
    """Run Xorg with DUMMY0 as the primary and DUMMY1, `width` x `height`, to its right."""
    device = 'Section "Device"\nIdentifier "d"\nDriver "dummy"\nVideoRam 32768\nEndSection\n'
    (directory / "xorg.conf").write_text(device)
    with _start_x_server(
        "Xorg", "-config", directory / "xorg.conf", "-logfile", directory / "log"
    ) as display:
        timing = " ".join(
            str(size + margin) for size in (width, height) for margin in (0, 8, 16, 24)
        )
        run_x_command(display, f"xrandr --newmode slm 10 {timing}")
        run_x_command(display, "xrandr --addmode DUMMY1 slm")
        run_x_command(display, "xrandr --output DUMMY1 --mode slm --right-of DUMMY0")
        yield display
