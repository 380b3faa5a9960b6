"""A request that exceeds a limit or fails does not affect other requests."""

import resource
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

import numpy as np
import pytest
import torch

from phasecast import Bench, Model, PhasecastError
from phasecast.runtime.device import Device
from phasecast_client import RefusedError
from phasecast_server.api.middleware.limits import MAX_CONCURRENT
from phasecast_server.engine import renderer_cache
from phasecast_server.engine.priority import PriorityGate
from phasecast_server.engine.scheduler import RenderEngine
from phasecast_server.observability.metrics import Metrics
from phasecast_server.processes.allocation_errors import is_out_of_memory
from phasecast_server.render_config import RenderConfig
from phasecast_server.storage.repositories.calibrations import CalibrationRepository
from phasecast_server.storage.repositories.models import ModelRepository
from phasecast_server.storage.store import Store
from support.onnx_graphs import INFINITE_LOOP_GRAPH, build_onnx_graph
from support.processes import Server, wait_until
from support.sample_data import GREY_BENCH, encode_image_bytes, make_sample_image

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="sets another process's limits")
DIM_IMAGE = make_sample_image(GREY_BENCH) // 2


@pytest.fixture(scope="module")
def limited_server(tmp_path_factory):
    limits = {"max_memory_gb": 1, "max_stored_gb": 0.004, "model_timeout_s": 2}
    with Server(tmp_path_factory.mktemp("tight"), device="cpu", **limits) as server:
        server.client.put_display("lab", GREY_BENCH.to_dict())
        yield server


def make_noise_png(size):
    return encode_image_bytes(np.random.default_rng(0).integers(0, 256, (size, size), np.uint8))


def upload_dataset(server, name, data):
    return server.http.post("/v1/datasets", data={"name": name}, files={"files": ("a.png", data)})


@pytest.mark.large
def test_hanging_model_times_out_and_blocks_no_other_request(limited_server):
    client = limited_server.client
    client.upload_model("hanging", INFINITE_LOOP_GRAPH, inputs="amplitude", outputs="phase")
    client.put_display("stuck", GREY_BENCH.to_dict(), "model:hanging")
    with ThreadPoolExecutor() as pool:
        blocked_requests = [
            pool.submit(client.show, "stuck", DIM_IMAGE * 0 + 255),
            pool.submit(client.hologram, DIM_IMAGE * 0 + 255, display="stuck"),
        ]
        wait_until(
            lambda: 'queued{lane="batch:models"} 1' in limited_server.http.get("/metrics").text
        )
        assert client.show("lab", DIM_IMAGE)
        assert client.hologram(DIM_IMAGE, display="lab")
        assert not any(request.done() for request in blocked_requests)
        for request in blocked_requests:
            with pytest.raises(RefusedError, match=r"stopped after 2 s.*HTTP 422"):
                request.result()
    assert client.show("stuck", DIM_IMAGE) == 1


@pytest.mark.large
def test_running_out_of_memory_fails_one_request(limited_server):
    large_bench = Bench(4352, 2560, 3.74, (638.0, 520.0, 450.0), 0, iris=0.7)
    with pytest.raises(RefusedError, match=r"out of memory.*HTTP 503"):
        limited_server.client.hologram(DIM_IMAGE, large_bench.to_dict(), method="fine")
    assert limited_server.client.show("lab", DIM_IMAGE)
    assert limited_server.client.hologram(DIM_IMAGE, GREY_BENCH.to_dict(), method="layers")


def test_only_a_failed_allocation_counts_as_out_of_memory():
    with pytest.raises(RuntimeError) as exception_info:
        torch.empty(2**50)
    assert is_out_of_memory(exception_info.value)
    assert is_out_of_memory(torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2 GiB"))
    assert not is_out_of_memory(PhasecastError("There is no method 'out of memory'."))


def test_write_failure_rejects_uploads_and_loses_no_data(limited_server):
    limit = limited_server.process.pid, resource.RLIMIT_FSIZE
    resource.prlimit(*limit, (2**16, -1))
    try:
        for data in (make_noise_png(600), make_noise_png(1200)):  # The second spools to disk.
            response = upload_dataset(limited_server, "full", data)
            assert (response.status_code, "too large" in response.text) == (503, True)
        assert limited_server.client.show("lab", DIM_IMAGE)
        assert limited_server.client.show("lab", make_noise_png(1500))
    finally:
        resource.prlimit(*limit, (-1, -1))
    assert upload_dataset(limited_server, "full", make_noise_png(600)).status_code == 201
    assert len([*limited_server.data.glob("datasets/*")]) == len(
        limited_server.client.datasets.all()
    )


@contextmanager
def mount_small_disk(directory, size_mb):
    directory.mkdir()
    options = ["-t", "tmpfs", "-o", f"size={size_mb}m"]
    if subprocess.run(["mount", *options, "none", directory]).returncode:
        pytest.skip("needs to mount a small disk")
    try:
        yield directory
    finally:
        subprocess.run(["umount", "-l", directory])


def fill_disk(disk):
    with (disk / "filler").open("ab") as file:
        file.write(bytes(shutil.disk_usage(disk).free))


@pytest.mark.large
def test_full_disk_allows_frames_and_each_deletion_frees_space(tmp_path, monkeypatch):
    with mount_small_disk(tmp_path / "disk", 24) as disk:
        monkeypatch.setenv("TMPDIR", str(disk))
        model = Model.load(build_onnx_graph("Mul(x, three)"), inputs="amplitude", outputs="phase")
        for name in ("first", "second"):  # The first model's pages lie mid-file.
            ModelRepository(Store(disk)).add(name, model, weights=bytes(5 * 2**20))
        with Server(disk) as server:
            server.client.put_display("lab", GREY_BENCH.to_dict())
            assert upload_dataset(server, "old", make_noise_png(900)).status_code == 201
            fill_disk(disk)
            assert upload_dataset(server, "new", make_noise_png(600)).status_code == 503
            assert server.client.show("lab", make_noise_png(1500))
            server.client.datasets.delete("old")
            assert upload_dataset(server, "new", make_noise_png(600)).status_code == 201
            for name in ("first", "second"):
                fill_disk(disk)
                server.client.delete_model(name)
                assert shutil.disk_usage(disk).free > 0.95 * 5 * 2**20


def test_store_enforces_quota(limited_server):
    assert upload_dataset(limited_server, "first", make_noise_png(1500)).status_code == 201
    response = upload_dataset(limited_server, "second", make_noise_png(1500))
    assert (response.status_code, "PHASECAST_MAX_STORED_GB" in response.text) == (413, True)
    limited_server.client.datasets.delete("first")
    assert upload_dataset(limited_server, "second", make_noise_png(1500)).status_code == 201
    limited_server.client.datasets.delete("second")


def start_upload(server, stack, length):
    connection = stack.enter_context(
        socket.create_connection(("127.0.0.1", server.http.base_url.port))
    )
    connection.settimeout(30)
    connection.sendall(
        b"POST /v1/holograms HTTP/1.1\r\nHost: localhost\r\nExpect: 100-continue\r\n"
        b"Content-Type: multipart/form-data; boundary=b\r\nContent-Length: %d\r\n\r\n" % length
    )
    return int(connection.recv(12)[9:])


@pytest.mark.parametrize(("length", "capacity"), [(2**28, 8), (99, MAX_CONCURRENT["http"])])
def test_excess_requests_are_rejected_before_bodies_are_read(limited_server, length, capacity):
    with ExitStack() as stack:
        assert [start_upload(limited_server, stack, length) for _ in range(capacity + 1)] == [
            100
        ] * capacity + [429]
        assert limited_server.http.get("/healthz").status_code == 200
        limited_server.client.stream("lab").close()
    wait_until(lambda: limited_server.http.get("/v1/status").is_success)


def test_batch_work_is_throttled_during_live_render_and_times_out():
    priority_gate = PriorityGate(is_gpu=False)
    cpu_times_s = []
    values = torch.ones(2**16)

    def run_batch_work():
        start_time = time.thread_time()
        with (  # noqa: PT012
            pytest.raises(PhasecastError, match="stopped after"),
            priority_gate.throttle_batch_work(0.4),
        ):
            while True:
                values.sin()
        cpu_times_s.append(time.thread_time() - start_time)

    with priority_gate.track_live_frame():
        thread = threading.Thread(target=run_batch_work)
        thread.start()
        thread.join()
    assert 0 < cpu_times_s[0] < 0.4 / 4  # Without throttling it would use the whole 0.4 s.


def test_displays_are_balanced_across_devices_by_pixel_count(tmp_path):
    store = Store(tmp_path)
    engine = RenderEngine(
        Device.parse_list("cpu, cpu"),
        ModelRepository(store),
        CalibrationRepository(store),
        Metrics(),
        1,
    )
    large_bench = Bench(640, 480, 8, (520,), 0)
    render_queues = [
        engine.open_queue(str(n), bench)
        for n, bench in enumerate((large_bench, GREY_BENCH, GREY_BENCH))
    ]
    assert [
        engine.device_contexts.index(render_queue.device_context) for render_queue in render_queues
    ] == [
        0,
        1,
        1,
    ]
    engine.close_queue(render_queues[0])
    assert engine.open_queue("new", GREY_BENCH).device_context is engine.device_contexts[0]


def test_requests_cannot_evict_display_renderer(tmp_path, monkeypatch):
    monkeypatch.setattr(renderer_cache, "MAX_CACHED_RENDERERS", 3)
    store = Store(tmp_path)
    cache = renderer_cache.RendererCache(
        Device.from_name("cpu"), ModelRepository(store), CalibrationRepository(store)
    )
    configs = [
        RenderConfig(Bench(16 + n, 16, 8, (520,), 0, iris=0.7), "double-phase") for n in range(9)
    ]
    display_renderer = cache.get(configs[0], "lab")
    for config in configs[1:]:
        cache.get(config)
    assert (len(cache), cache.get(configs[0], "lab")) == (3, display_renderer)
