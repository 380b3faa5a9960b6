"""What displays use and protect: threads, stored bytes, and the inputs of jobs."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from phasecast import Alignment, Bench, Model, VirtualBench
from phasecast.errors import TooLargeError
from phasecast_server.displays.frame import FrameContent
from phasecast_server.displays.sequence import FrameSequence
from phasecast_server.engine.render_queue import MAX_STAGE_THREADS
from phasecast_server.engine.thread_pool import ThreadPool
from phasecast_server.errors import ConflictError, OutOfMemoryError
from phasecast_server.render_config import RenderConfig
from phasecast_server.storage.repositories.calibrations import CalibrationRepository
from phasecast_server.storage.repositories.displays import DisplayRepository
from phasecast_server.storage.repositories.jobs import JobRepository
from phasecast_server.storage.repositories.models import ModelRepository
from phasecast_server.storage.store import Store
from support.calibration import make_ground_truth_calibration
from support.onnx_graphs import build_onnx_graph
from support.processes import Server, run_coroutine
from support.sample_data import GREY_BENCH, make_sample_image

TINY = Bench(32, 32, 8, (520,), 0, iris=0.7)


@pytest.mark.large
@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_61_displays_share_threads_under_a_memory_limit(tmp_path):
    names = [f"tiny-{index}" for index in range(61)]
    with Server(tmp_path / "data", "correct-horse", device="cpu", max_memory_gb=2) as server:
        tasks = Path(f"/proc/{server.process.pid}/task")
        initial_count = len([*tasks.iterdir()])
        for name in names:
            server.client.put_display(name, TINY.to_dict())
            assert server.client.show(name, make_sample_image(GREY_BENCH)) == 1
        assert len([*tasks.iterdir()]) < initial_count + MAX_STAGE_THREADS
        with ThreadPoolExecutor(len(names)) as pool:
            seqs = pool.map(
                lambda name: server.client.show(name, make_sample_image(GREY_BENCH)), names
            )
            assert set(seqs) == {2}


def test_thread_that_cannot_start_fails_only_its_own_call(monkeypatch):
    def fail_to_start(_):
        raise RuntimeError("can't start new thread")

    async def run_calls():
        pool = ThreadPool("test", 1)
        calls = []
        with monkeypatch.context() as patch:
            patch.setattr(threading.Thread, "start", fail_to_start)
            with pytest.raises(OutOfMemoryError):
                await pool.run_in_thread(lambda: calls.append("failed"))
        await pool.run_in_thread(lambda: calls.append("next"))
        return calls

    assert run_coroutine(run_calls()) == ["next"]


def test_sequences_of_all_displays_count_against_the_storage_limit(tmp_path):
    store = Store(tmp_path, max_bytes=250_000)
    content = FrameContent(np.zeros((1, 100, 1000), np.uint8))
    first = FrameSequence(store)
    second = FrameSequence(store)
    assert (first.insert_frame(content, 1), second.insert_frame(content, 1)) == (1, 1)
    with pytest.raises(TooLargeError, match="PHASECAST_MAX_STORED_GB"):
        second.insert_frame(content, 1)
    with pytest.raises(TooLargeError, match="PHASECAST_MAX_STORED_GB"):
        store.require_quota(100_000)
    del first
    assert second.insert_frame(content, 1) == 2


@pytest.mark.parametrize("state", ["queued", "cancelled"])
def test_model_calibration_and_display_of_a_render_job_cannot_be_deleted(tmp_path, state):
    store = Store(tmp_path)
    displays = DisplayRepository(store)
    models = ModelRepository(store)
    calibrations = CalibrationRepository(store)
    displays.save("lab", RenderConfig(GREY_BENCH, "fast"))
    model = models.add(
        "mine", Model.load(build_onnx_graph("Mul(x, three)"), inputs="amplitude", outputs="phase")
    )
    calibration = calibrations.get_record(
        "lab",
        calibrations.add("lab", make_ground_truth_calibration(VirtualBench(GREY_BENCH)).fits[0]),
    )
    options = {"display": "lab", "method": model.method, "calibrations": [calibration.id]}
    job = JobRepository(store).add("render", options, state)
    deletions = (
        lambda: models.delete([model]),
        lambda: calibrations.delete(calibration),
        lambda: displays.delete("lab"),
    )
    for delete in deletions:
        with pytest.raises(ConflictError, match=f"The job {job.id} uses"):
            delete()
    JobRepository(store).update_job(job, [state], state="done")
    for delete in deletions:
        delete()
    assert (models.list_versions(), displays.list_records()) == ([], [])


def test_carrier_that_an_earlier_release_stored_beside_a_calibration_is_ignored(tmp_path):
    store = Store(tmp_path)
    displays = DisplayRepository(store)
    calibrations = CalibrationRepository(store)
    displays.save("lab", RenderConfig(GREY_BENCH, "fast"))
    displays.save_alignment("lab", Alignment(flip_x=True, carrier_x_mrad=3))
    calibrations.add("lab", make_ground_truth_calibration(VirtualBench(GREY_BENCH)).fits[0])
    calibrations.set_active("lab", calibrations.list_records("lab"))
    assert displays.list_records()[0].alignment == Alignment(flip_x=True)
