"""Helpers that run the installed commands as subprocesses."""

import asyncio
import os
import re
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx

from phasecast_client import Client


def build_cli_argv(name, *arguments):
    """Return the argv for the command `name`, installed beside this interpreter."""
    return [str(Path(sys.executable).with_name(name)), *map(str, arguments)]


def run_cli(*arguments, name="phasecast", cwd=None, **environment):
    """Run a command to completion, with extra environment variables, and capture its output."""
    return subprocess.run(
        build_cli_argv(name, *arguments),
        capture_output=True,
        text=True,
        cwd=cwd,
        env={**os.environ, **environment},
        timeout=200,
    )


def assert_cli_error(result, expected_text):
    """Assert exit status 2, and one line on stderr that contains `expected_text`."""
    assert result.returncode == 2, result.stderr
    assert len(result.stderr.splitlines()) == 1, result.stderr
    assert expected_text in result.stderr


def run_coroutine(coroutine):
    """Run a coroutine in another thread, since Playwright leaves an event loop in this one."""
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, coroutine).result()


def wait_until(condition, timeout_s=60):
    """Poll `condition` until it is true, and fail after `timeout_s`."""
    deadline = time.monotonic() + timeout_s
    while not condition():
        assert time.monotonic() < deadline, f"The condition was not met in {timeout_s} s."
        time.sleep(0.02)


class Process:
    """A long-running command and its log. On exit it gets SIGKILL, to simulate a power failure."""

    def __init__(self, data_directory, *arguments, ready_text, environment=None, **settings):
        self.data = data_directory
        self._log_path = data_directory.with_suffix(".log")
        variables = {f"PHASECAST_{key.upper()}": str(value) for key, value in settings.items()}
        variables |= environment or {}
        import_paths = str(Path(__file__).with_name("network_guard")), os.getenv("PYTHONPATH")
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, import_paths))
        with self._log_path.open("w") as log:
            self.process = subprocess.Popen(
                build_cli_argv("phasecast", *arguments, "--data", data_directory),
                env=os.environ | variables,
                stdout=log,
                stderr=log,
            )
        self._ready_text = ready_text

    def wait(self):
        """Block until the log contains `ready_text`, and fail if the process exits first."""
        try:
            wait_until(lambda: self._ready_text in self.log or self.process.poll() is not None)
        except AssertionError:
            self.process.kill()  # No context manager has been entered yet.
            raise
        assert self.process.poll() is None, self.log
        return self

    @property
    def log(self):
        return self._log_path.read_text()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        assert not [line for line in self.log.splitlines() if "Traceback" in line], self._log_path


def start_worker_command(data_directory, **settings):
    """Start `phasecast worker`, without waiting for it to be ready."""
    return Process(data_directory, "worker", ready_text="Worker is accepting jobs.", **settings)


class Server(Process):
    """`phasecast serve` on loopback.

    An empty `token` passes --no-token, and None leaves the server to create its own. Unless
    `is_discoverable`, the tests' clients cannot find its token, as if another user ran it.
    """

    def __init__(self, data_directory, token="", port=0, is_discoverable=False, **settings):
        arguments = ["serve", "--port", port]
        if token == "":
            arguments.append("--no-token")
        environment = {} if is_discoverable else {"XDG_STATE_HOME": f"{data_directory}.state"}
        settings["token"] = token or ""
        super().__init__(
            data_directory, *arguments, ready_text="Ready.", environment=environment, **settings
        )
        self.url = re.search(r"https?://[\d.:]+", self.wait().log)[0]
        if token is None:
            token = (data_directory / "token").read_text().strip()
        self.token = token
        self.client = Client(self.url, token)
        self.headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(
            base_url=self.url, headers=self.headers, trust_env=False, timeout=120
        )

    def get_stream_url(self, display):
        """Return the URL of a display's driver websocket."""
        return f"ws{self.url[4:]}/v1/displays/{display}/stream"

    def __exit__(self, *_):
        self.http.close()
        self.client.close()
        super().__exit__()
        assert not self.token or self.token not in self.log


def list_worker_pids(server):
    """Return the process IDs of the server's job workers."""
    pids = []
    for file in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if f"jobs.worker\0{server.data}\0".encode() in file.read_bytes():
                pids.append(int(file.parent.name))
    return pids


@contextmanager
def start_driver_command(server, display, *arguments, **environment):
    """Run `phasecast-slm`, and yield its process once it has connected."""
    initial_driver_count = server.client.display(display).drivers
    argv = build_cli_argv("phasecast-slm", server.url, "--display", display, *arguments)
    variables = {**os.environ, "PHASECAST_TOKEN": server.token, **environment}

    def is_connected():
        return server.client.display(display).drivers > initial_driver_count

    with subprocess.Popen(argv, env=variables) as process:
        try:
            wait_until(lambda: is_connected() or process.poll())
            yield process
        finally:
            process.kill()
