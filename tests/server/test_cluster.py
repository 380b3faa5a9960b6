"""Several servers and workers on a real Postgres."""

import signal
import time

import numpy as np
import pytest

from phasecast import Hologram, Model, PhasecastError
from phasecast_client import Client, UnreachableError
from phasecast_server.jobs import render_chunks
from phasecast_server.storage.backup import restore_backup
from phasecast_server.storage.repositories.jobs import JobRepository
from phasecast_server.storage.repositories.models import ModelRepository
from phasecast_server.storage.store import Store
from support.onnx_graphs import build_onnx_graph
from support.processes import Server, list_worker_pids, start_worker_command, wait_until
from support.sample_data import (
    COLOUR_BENCH,
    GREY_BENCH,
    encode_image_bytes,
    make_sample_image,
    render_video_frame,
    write_video_file,
)
from support.services import Postgres, start_s3_server


@pytest.mark.large
def test_display_is_owned_by_one_server_at_a_time(tmp_path):
    with Postgres() as postgres:
        settings = {"database": postgres.url, "files": tmp_path / "files", "lease_s": 2}
        with (
            Server(tmp_path / "a", "correct-horse", **settings) as server_a,
            Server(tmp_path / "b", "correct-horse", **settings) as server_b,
        ):
            server_a.client.put_display("lab", GREY_BENCH.to_dict())
            server_a.client.align("lab", flip_x=True)
            assert [(display.name, display.server) for display in server_b.client.displays()] == [
                ("lab", server_a.url)
            ]
            for response in (
                server_b.http.put("/v1/displays/lab", json={"bench": COLOUR_BENCH.to_dict()}),
                server_b.http.delete("/v1/displays/lab"),
            ):
                assert (response.status_code, response.json()["server"]) == (421, server_a.url)
            assert server_b.http.get("/v1/jobs/a%00b").status_code == 422

            driver_client = Client(
                server_b.url, server_a.client.tokens.create("pc", "drive", "lab")
            )
            with driver_client.stream("lab") as stream:
                assert driver_client.show("lab", make_sample_image(GREY_BENCH)) == 1
                first = stream.receive(30)
                assert server_a.client.display("lab").drivers == 1

                # To its peers, a stopped process is indistinguishable from a dead one.
                server_a.process.send_signal(signal.SIGSTOP)
                wait_until(lambda: server_b.http.get("/v1/displays/lab").is_success)
                server_a.process.send_signal(signal.SIGCONT)
                with pytest.raises(UnreachableError, match="lost its database"):
                    stream.receive(30)
            wait_until(lambda: server_a.http.get("/v1/displays/lab").status_code == 421)
            with driver_client.stream("lab") as stream:
                server_a.client.show("lab", make_sample_image(GREY_BENCH))
                assert np.array_equal(stream.receive(30).levels, first.levels)

            server_b.process.terminate()
            assert server_b.process.wait(30) == 0
            response = server_a.http.get("/v1/displays/lab")
            assert response.is_success, response.text
            assert response.json()["alignment"]["flip_x"]

            postgres.stop()
            wait_until(lambda: server_a.http.get("/healthz").status_code == 503)
            assert server_a.http.get("/v1/displays/lab").status_code == 503
            assert "phasecast_queued" in server_a.http.get("/metrics").text
            assert postgres.password not in server_a.http.get("/v1/models").text + server_a.log
            postgres.start()
            wait_until(lambda: server_a.http.get("/healthz").is_success)
            assert server_a.client.show("lab", make_sample_image(GREY_BENCH)) == 1

        with pytest.raises(PhasecastError, match="does not hold the files"):
            Store(tmp_path, postgres.url, str(tmp_path / "unmounted"))


def test_new_database_does_not_delete_files_of_another_store(tmp_path):
    Store(tmp_path).file_store.write("datasets/abc/pictures/1.png", b"mine")
    with Postgres() as postgres, pytest.raises(PhasecastError, match="another store's files"):
        Store(tmp_path, postgres.url, str(tmp_path))
    assert (tmp_path / "datasets/abc/pictures/1.png").read_bytes() == b"mine"


@pytest.mark.large
def test_worker_recovers_chunks_and_training_of_killed_worker_through_s3(tmp_path, monkeypatch):
    frames = [make_sample_image(GREY_BENCH, shift) for shift in range(60)]
    (tmp_path / "a.png").write_bytes(encode_image_bytes(frames[0]))
    with Postgres() as postgres, start_s3_server(tmp_path / "s3") as variables:
        for key, value in variables.items():
            monkeypatch.setenv(key, value)
        settings = {"database": postgres.url, "files": "s3://lab/store", "lease_s": 2}
        with (
            start_worker_command(tmp_path / "one", **settings) as worker_a,
            start_worker_command(tmp_path / "two", **settings) as worker_b,
            Server(tmp_path / "data", **settings) as server,
        ):
            client = server.client
            jobs = client.jobs
            worker_a.wait()
            worker_b.wait()
            client.datasets.upload("photos", tmp_path / "a.png")
            options = {"dataset": "photos", "bench": GREY_BENCH.to_dict(), "checkpoint_every": 4}
            training_id = jobs.train("fast", steps=10**4, **options).id
            wait_until(lambda: jobs.get(training_id).step > 8)
            video_path = write_video_file(tmp_path / "film.mkv", frames)
            render_id = jobs.render(video_path, GREY_BENCH.to_dict()).id
            wait_until(lambda: len(jobs.get(render_id).result.get("workers", ())) == 2)
            snapshot = jobs.get(training_id)
            training_worker = worker_a if snapshot.worker in worker_a.log else worker_b
            training_worker.process.kill()
            assert jobs.get(render_id).state == "running"

            wait_until(lambda: jobs.get(training_id).worker != snapshot.worker)
            steps = []
            while not steps or steps[-1] < snapshot.step + 12:
                steps.append(jobs.get(training_id).step)
                time.sleep(0.05)
            assert min(steps) >= snapshot.step - 8
            jobs.cancel(training_id)
            assert sum(jobs.wait(render_id).result["workers"].values()) == len(frames)
            files = jobs.download(render_id, tmp_path / "made")
            for frame, file in zip(frames, files, strict=True):
                expected = render_video_frame(GREY_BENCH, np.dstack([frame] * 3))
                assert np.array_equal(Hologram.load(file, GREY_BENCH).levels, expected)
            assert sorted(node.role for node in client.nodes()) == ["server", "worker"]
            assert not list_worker_pids(server)

            model = Model.load(
                build_onnx_graph("Mul(x, three)"), inputs="amplitude", outputs="phase"
            )
            ModelRepository(Store(tmp_path, postgres.url, settings["files"])).add("theirs", model)
            with (tmp_path / "backup.zip").open("wb") as file:
                client.backup(file)

    (tmp_path / "alone").mkdir()
    store = Store(tmp_path / "alone")
    restore_backup(store, tmp_path / "backup.zip")
    restored = [
        data
        for _, data in render_chunks.read_holograms(
            store.file_store, JobRepository(store).get(render_id)
        )
    ]
    assert restored == [file.read_bytes() for file in files]
    assert store.file_store.list_files(f"jobs/{training_id}")
    assert ModelRepository(store).load_model("model:theirs").data == model.data
