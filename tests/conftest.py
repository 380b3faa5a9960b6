import gc
import os
import shutil

import pytest
import torch
from hypothesis import HealthCheck, settings
from playwright.sync_api import expect, sync_playwright

from support.processes import Server

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=40,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.register_profile(
    "long", settings.get_profile("seeded"), max_examples=4000, derandomize=False
)
settings.load_profile("seeded")
expect.set_options(timeout=30_000)

for name in [name for name in os.environ if name.startswith("PHASECAST_")]:
    del os.environ[name]
# Two pytest workers share the cores, and their subprocesses must compute identical levels.
os.environ.update(OMP_NUM_THREADS="1", ORT_DISABLE_TELEMETRY="1")
torch.set_num_threads(1)


def pytest_collection_finish():
    gc.freeze()  # Scanning all imported objects on each garbage collection is slow.


@pytest.fixture(scope="session", autouse=True)
def state_directory(tmp_path_factory):
    """Keep the records of local servers out of the user's home directory."""
    directory = tmp_path_factory.mktemp("state")
    os.environ["XDG_STATE_HOME"] = str(directory)
    return directory


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """A server process with a token. Tests share it, so each uses its own display names."""
    with Server(tmp_path_factory.mktemp("data"), token="correct-horse") as server_process:
        yield server_process


@pytest.fixture(scope="session")
def open_server(tmp_path_factory):
    """A server process with --no-token."""
    with Server(tmp_path_factory.mktemp("open")) as server_process:
        yield server_process


@pytest.fixture(scope="session")
def chromium():
    """A browser that resolves no host name, and so cannot reach the internet."""
    if not (path := shutil.which("chromium")):
        pytest.skip("needs chromium on the PATH")
    flags = ["disable-gpu", "disable-quic", "no-first-run", "disable-sync", "no-proxy-server"]
    flags += ["disable-background-networking", "disable-component-update"]
    flags += ["host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"]
    with sync_playwright() as playwright:
        arguments = [f"--{flag}" for flag in flags]
        yield playwright.chromium.launch(executable_path=path, args=arguments)


@pytest.fixture
def page(chromium):
    """A browser page that fails the test on any uncaught script error."""
    script_errors = []
    with chromium.new_context(viewport={"width": 1400, "height": 900}) as context:
        browser_page = context.new_page()
        browser_page.on("pageerror", lambda error: script_errors.append(error))
        yield browser_page
    assert not script_errors
