"""A server and its processes share one memory budget, and exhausting it fails one request."""

import re
import subprocess
import sys
import time
from pathlib import Path

import httpx
import pytest
import torch

from phasecast import Bench
from phasecast_client import ClientError
from phasecast_server.api.middleware.limits import OutOfMemoryMiddleware
from support.processes import Server, list_worker_pids, run_coroutine
from support.sample_data import GREY_BENCH, make_sample_image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="the budget needs Linux")

ALLOCATE_SCRIPT = """
import time
def allocate_until_failure(blocks):
    for _ in range(40):
        try:
            for _ in range(8):
                blocks.append(b"x" * 10**7)
        except MemoryError:
            pass
        time.sleep(0.04)
    return 10 * len(blocks)
"""
PARENT_SCRIPT = f"""{ALLOCATE_SCRIPT}
import subprocess, sys, threading
from phasecast_server.processes.memory_budget import limit_memory
limit_memory(0.6, on_gpu=False)
blocks = [b"x" * 10**7 for _ in range(20)]
code = {ALLOCATE_SCRIPT!r}
code += "input(); print(allocate_until_failure(held := []), flush=True); input()"
child = subprocess.Popen([sys.executable, "-c", code], stdin=-1, stdout=-1, bufsize=0)
time.sleep(0.6)
child.stdin.write(b"\\n")
child_mb = int(child.stdout.readline())
for _ in range(3):
    threading.Thread(target=time.sleep, args=[60], daemon=True).start()
print(child_mb, allocate_until_failure(blocks))
child.kill()
"""


@pytest.mark.large
def test_process_and_its_child_share_one_budget():
    output = subprocess.check_output([sys.executable, "-c", PARENT_SCRIPT], timeout=120)
    child_mb, parent_mb = map(int, output.split())
    assert child_mb >= 100
    assert parent_mb > 200  # The child leaves it a reserve.
    assert 450 <= child_mb + parent_mb <= 600


@pytest.mark.parametrize(
    "error",
    [
        MemoryError(),
        RuntimeError("can't start new thread"),
        OSError(12, "Cannot allocate memory"),
        ExceptionGroup("tasks", [MemoryError()]),
    ],
)
def test_failed_allocation_anywhere_in_a_request_returns_503(error):
    def send_request(error):
        async def raise_error(*_):
            raise error

        transport = httpx.ASGITransport(OutOfMemoryMiddleware(raise_error))
        return run_coroutine(httpx.AsyncClient(transport=transport).get("http://127.0.0.1"))

    response = send_request(error)
    assert (response.status_code, "out of memory" in response.json()["detail"]) == (503, True)
    with pytest.raises(RuntimeError, match="a bug"):
        send_request(RuntimeError("a bug"))


@pytest.mark.large
def test_job_that_exceeds_the_budget_fails_while_the_display_keeps_rendering(tmp_path):
    with Server(tmp_path / "data", device="cpu", max_memory_gb=1.4) as server:
        client = server.client
        client.put_display("lab", GREY_BENCH.to_dict())
        large_bench = Bench(4352, 2560, 3.74, (638.0, 520.0, 450.0), 0, iris=0.7)
        job = client.jobs.train("fine", bench=large_bench.to_dict(), steps=2)
        peak_bytes = 0
        while (job := client.jobs.get(job.id)).state in ("queued", "running"):
            pids = server.process.pid, *list_worker_pids(server)
            peak_bytes = max(peak_bytes, sum(map(read_resident_bytes, pids)))
            assert client.show("lab", make_sample_image(GREY_BENCH))
            time.sleep(0.2)
        assert (job.state, "worker ran out of memory" in job.error) == ("failed", True)
        assert 0.6e9 < peak_bytes < 1.4e9


@pytest.mark.large
@pytest.mark.skipif(not torch.version.cuda, reason="two processes of torch's CPU build fit in 1 GB")
def test_job_fails_if_a_worker_does_not_fit_in_the_budget(tmp_path):
    with Server(tmp_path / "data", device="cpu", max_memory_gb=1) as server:
        client = server.client
        client.put_display("lab", GREY_BENCH.to_dict())
        job = client.jobs.train("fast", bench=GREY_BENCH.to_dict(), steps=2)
        with pytest.raises(ClientError, match="cannot start a worker"):
            client.jobs.wait(job.id)
        assert client.show("lab", make_sample_image(GREY_BENCH))


def read_resident_bytes(pid):
    return 1024 * int(re.search(r"RssAnon:\s+(\d+)", Path(f"/proc/{pid}/status").read_text())[1])
