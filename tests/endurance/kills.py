"""SIGKILL at random times, while every resource type is created, updated and deleted."""

import hashlib
import os
import random
import signal
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from itertools import count

import numpy as np

from phasecast import Bench, Hologram, Renderer, VirtualBench
from phasecast_client import UnreachableError
from phasecast_server.storage.repositories.datasets import DatasetRepository
from phasecast_server.storage.store import Store
from support.calibration import make_ground_truth_calibration
from support.onnx_graphs import build_onnx_graph
from support.processes import Server, list_worker_pids
from support.sample_data import encode_image_bytes, make_sample_image, write_video_file

KILL_COUNT = int(os.environ.get("KILLS", 50))
BENCH = Bench(64, 48, 8.0, (520.0,), 0.0, 48, 32, iris=0.7)
FRAMES = [np.dstack([make_sample_image(BENCH, shift)] * 3) for shift in range(12)]


class ExpectedState:
    """The allowed values of each resource: both old and new while a request is unacknowledged."""

    def __init__(self, directory):
        self.allowed_values = {}
        self.job_ids = []
        self.counts = Counter()
        self._counter = count()
        self._video_path = write_video_file(directory / "video.mkv", FRAMES)
        self._image_path = directory / "a.png"
        self._image_path.write_bytes(encode_image_bytes(FRAMES[0]))
        self._calibration_bytes = make_ground_truth_calibration(VirtualBench(BENCH)).to_bytes()
        self.calibration_versions = set()

    def _apply_change(self, key, value, request):
        self.allowed_values[key] = self.allowed_values.get(key, {None}) | {value}
        request()
        self.allowed_values[key] = {value}
        self.counts[key[0]] += 1

    def _create_or_delete(self, kind, rng, value, create, delete):
        key = kind, f"n{rng.randrange(8)}"
        if self.allowed_values.get(key, {None}) == {None}:
            self._apply_change(key, value, lambda: create(key[1]))
        else:
            self._apply_change(key, None, lambda: delete(key[1]))

    def mutate_display(self, client, rng):
        bench = BENCH.to_dict() | {"pitch_um": 8 + next(self._counter) / 1e4}
        put = partial(client.put_display, bench=bench, method="double-phase")
        self._create_or_delete("display", rng, bench["pitch_um"], put, client.delete_display)

    def mutate_alignment(self, client, rng):
        coefficient_nm = rng.randrange(1, 200)
        self._apply_change(
            ("alignment", "aligned"),
            coefficient_nm,
            lambda: client.align("aligned", zernike_nm={5: coefficient_nm}),
        )

    def mutate_token(self, client, rng):
        create = partial(client.tokens.create, role="view")
        self._create_or_delete("token", rng, "view", create, client.tokens.revoke)

    def mutate_dataset(self, client, rng):
        upload = lambda name: client.datasets.upload(name, self._image_path)  # noqa: E731
        self._create_or_delete("dataset", rng, 1, upload, client.datasets.delete)

    def mutate_model(self, client, rng):
        file = build_onnx_graph(
            f"k = Constant <value = float {{{next(self._counter)}.0}}> ()", "Mul(x, k)"
        )
        upload = partial(client.upload_model, file=file, inputs="amplitude", outputs="phase")
        self._create_or_delete(
            "model", rng, hashlib.sha256(file).digest(), upload, client.delete_model
        )

    def mutate_calibration(self, client, _):
        *older_versions, newest = client.calibrations.upload("calibrated", self._calibration_bytes)
        self.calibration_versions = {newest.version}
        self.counts["calibration"] += 1
        for entry in older_versions:
            client.calibrations.delete("calibrated", entry.version)

    def mutate_job(self, client, rng):
        if sum(not job.has_ended for job in client.jobs.all()) < 3:
            if rng.random() < 0.8:
                job = client.jobs.render(self._video_path, BENCH.to_dict())
            else:
                job = client.jobs.train("fast", bench=BENCH.to_dict(), steps=8, checkpoint_every=1)
            self.job_ids.append(job.id)
            self.counts["job"] += 1

    def assert_matches_server(self, client):
        observed = {
            ("display", display.name): display.bench["pitch_um"] for display in client.displays()
        }
        observed["alignment", "aligned"] = (
            client.display("aligned").alignment["zernike_nm"].get("5")
        )
        observed |= {("token", grant.name): grant.role for grant in client.tokens.all()}
        observed |= {
            ("dataset", dataset.name): dataset.pictures for dataset in client.datasets.all()
        }
        for name in {model.name for model in client.models()}:
            observed["model", name] = hashlib.sha256(client.download_model(name)).digest()
        for key, values in self.allowed_values.items():
            assert observed.get(key) in values, key
            self.allowed_values[key] = {observed.get(key)}
        assert self.calibration_versions <= {
            entry.version for entry in client.calibrations.all("calibrated")
        }
        assert set(self.job_ids) <= {job.id for job in client.jobs.all()}

    def mutate_until_disconnected(self, kind, client, rng):
        with suppress(UnreachableError):
            while True:
                getattr(self, f"mutate_{kind}")(client, rng)
                time.sleep(rng.uniform(0, 0.6))


def test_acknowledged_writes_survive_sigkill(tmp_path, store_settings):
    rng = random.Random(0)
    expected_state = ExpectedState(tmp_path)
    kill_counts = Counter()
    kinds = "display", "alignment", "token", "dataset", "model", "calibration", "job"
    while kill_counts["server"] < KILL_COUNT:
        with (
            ThreadPoolExecutor(len(kinds)) as pool,
            Server(tmp_path / "data", "correct-horse", **store_settings) as server,
        ):
            if not kill_counts:
                for name in ("aligned", "calibrated"):
                    server.client.put_display(name, BENCH.to_dict())
            expected_state.assert_matches_server(server.client)
            task_rngs = (random.Random(rng.random()) for _ in kinds)
            tasks = [
                pool.submit(expected_state.mutate_until_disconnected, kind, server.client, task_rng)
                for kind, task_rng in zip(kinds, task_rngs, strict=True)
            ]
            time.sleep(rng.expovariate(1 / 5))
            if rng.random() < 0.5:
                for pid in list_worker_pids(server):
                    os.kill(pid, signal.SIGKILL)
                    kill_counts["worker"] += 1
                    time.sleep(rng.uniform(0, 3))
            server.process.kill()
            kill_counts["server"] += 1
            for task in tasks:
                task.result()
    with Server(tmp_path / "data", "correct-horse", **store_settings) as server:
        client = server.client
        expected_levels = [hologram.levels for hologram in Renderer(BENCH).render_each(FRAMES)]
        expected_state.assert_matches_server(client)
        jobs = [client.jobs.wait(job.id) for job in client.jobs.all()]
        for job in (job for job in jobs if job.kind == "render"):
            files = client.jobs.download(job.id, tmp_path / job.id)
            assert np.array_equal(
                [Hologram.load(file, BENCH).levels for file in files], expected_levels
            )
        trained_methods = [job.result["method"] for job in jobs if job.kind == "train"]
        assert sorted(trained_methods) == sorted(
            model.method for model in client.models() if model.name == "fast"
        )
    store = Store(
        tmp_path / "data", *(store_settings.get(key, "") for key in ("database", "files"))
    )
    for dataset in DatasetRepository(store).list_datasets():
        assert store.file_store.read(f"{dataset.prefix}/pictures/00001.png") == encode_image_bytes(
            FRAMES[0]
        )
    print(
        f"\nKilled {dict(kill_counts)}. Acknowledged {dict(expected_state.counts)}; "
        f"{len(trained_methods)} training jobs."
    )
