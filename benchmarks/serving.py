"""A server subprocess for benchmarks."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from phasecast_client import Client

COMMAND = Path(sys.executable).with_name("phasecast")


@contextmanager
def run_server_process(data_directory: Path, device: str = "auto") -> Iterator[tuple[Client, int]]:
    """Run a server on loopback, and yield a client and the server's process id."""
    argv = [
        str(COMMAND),
        "serve",
        "--host",
        "127.0.0.1",
        "--port",
        "0",
        "--data",
        str(data_directory),
    ]
    environment = os.environ | {"PHASECAST_LOG_LEVEL": "warning", "PHASECAST_DEVICE": device}
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, env=environment) as process:
        try:
            assert process.stdout
            url = re.findall(r"http://[\d.:]+", process.stdout.readline())[0]
            with Client(url, timeout_s=600) as client:
                yield client, process.pid
        finally:
            process.kill()


@contextmanager
def run_server(data_directory: Path) -> Iterator[Client]:
    """Run a server on loopback, and yield a client."""
    with run_server_process(data_directory) as (client, _):
        yield client
