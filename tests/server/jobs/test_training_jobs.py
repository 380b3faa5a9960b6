"""Datasets and training jobs, through a real server and its worker."""

import io
import os
import signal
import stat
import zipfile
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import load

from phasecast import Hologram, Training, VirtualBench
from phasecast.networks.weight_files import get_pretrained_path
from phasecast_client import ClientError, RefusedError
from phasecast_server.storage.repositories.models import ModelRepository
from phasecast_server.storage.store import Store
from support.calibration import make_ground_truth_calibration, measure_observed_psnr_db
from support.processes import Server, assert_cli_error, list_worker_pids, run_cli, wait_until
from support.sample_data import (
    COLOUR_BENCH,
    GREY_BENCH,
    encode_image_bytes,
    make_sample_image,
    make_sample_scene,
)

IMAGE_FILE = encode_image_bytes(make_sample_image(COLOUR_BENCH))


def make_zip(files, compression=zipfile.ZIP_DEFLATED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return file.getvalue()


def upload_dataset(server, name, data):
    return server.http.post("/v1/datasets", data={"name": name}, files={"files": ("a.zip", data)})


def test_dataset_stores_images_and_pairs_and_reports_skipped_files(server, tmp_path):
    depth = encode_image_bytes((65535 * make_sample_scene(COLOUR_BENCH)[1]).astype("u2"))
    files = {
        "rgb/Room.PNG": IMAGE_FILE,
        "depth/room.png": depth,
        "b.jpg": IMAGE_FILE,
        "b.png": IMAGE_FILE,
    }
    unused_files = {
        "notes.txt": b"x",
        "__MACOSX/._b.png": b"x",
        "cut.png": IMAGE_FILE[:99],
        "c-depth.png": depth,
    }
    response = upload_dataset(server, "mixed", make_zip(files | unused_files))
    assert (response.status_code, response.json()["pictures"], response.json()["pairs"]) == (
        201,
        3,
        1,
    )
    assert response.json()["skipped"].keys() == unused_files.keys()
    assert upload_dataset(server, "mixed", make_zip(files)).status_code == 409

    for name, data in (files | unused_files).items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_bytes(data)
    environment = {"PHASECAST_URL": server.url, "PHASECAST_TOKEN": server.token}
    stdout = run_cli("datasets", "upload", "folder", tmp_path, **environment).stdout
    assert "3 pictures, 1 of them with depth" in stdout
    assert "notes.txt. It is not an image." in stdout
    server.client.datasets.delete("mixed")
    assert "mixed" not in [dataset.name for dataset in server.client.datasets.all()]


def make_zip_with_symlink():
    entry = zipfile.ZipInfo("link.png")
    entry.external_attr = (stat.S_IFLNK | 0o777) << 16
    return make_zip({"a.png": IMAGE_FILE, entry: b"elsewhere.png"})


def make_zip_with_declared_size(size_bytes, file_count):
    """Return a zip whose central directory declares that each file has `size_bytes`."""
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for index in range(file_count):
            archive.writestr(f"{index}.png", IMAGE_FILE[:400])
            archive.filelist[-1].file_size = size_bytes
    return file.getvalue()


@pytest.mark.parametrize(
    ("make_archive", "status", "expected_message"),
    [
        *(
            (
                lambda name=name: make_zip({"a.png": IMAGE_FILE, name: IMAGE_FILE}),
                422,
                "points outside",
            )
            for name in ("../b.png", "a/../../b.png", "/b.png", "..\\b.png", "C:\\b.png")
        ),
        (make_zip_with_symlink, 422, "is a symbolic link"),
        (lambda: make_zip_with_declared_size(2**28 + 1, 1), 413, "256 MiB"),
        (lambda: make_zip_with_declared_size(2**28, 5), 413, "1 GiB"),
        (lambda: make_zip_with_declared_size(0, 20_001), 413, "20,000 files"),
        (lambda: make_zip_with_declared_size(9, 1), 422, "damaged"),
        (lambda: make_zip({"a.png": IMAGE_FILE}, zipfile.ZIP_BZIP2), 422, "Deflate"),
        (lambda: make_zip({"a.png": IMAGE_FILE})[:-30], 422, "not a valid zip"),
        (lambda: make_zip({"a.txt": b"x"}), 422, "contains no image"),
    ],
)
def test_invalid_zip_is_rejected_and_leaves_no_files(
    open_server, make_archive, status, expected_message
):
    response = upload_dataset(open_server, "bad", make_archive())
    assert (response.status_code, expected_message in response.json()["detail"]) == (status, True)
    assert len([*open_server.data.glob("datasets/*")]) == len(open_server.client.datasets.all())


@pytest.mark.parametrize(
    ("options", "expected_message"),
    [
        ({"network": "resnet"}, "no network"),
        ({"network": "fast", "dataset": "none"}, "no dataset"),
        ({"network": "fast", "start_from": "fast.safetensors"}, "shipped or model:NAME"),
        ({"network": "fast", "name": "../up"}, "name"),
        ({"network": "fast", "step": 5}, "step"),
        ({"network": "fast", "bench": {"width": 5}}, "lacks the key"),
        ({"network": "deepcgh", "bench": GREY_BENCH.to_dict()}, "for a Fourier bench"),
        ({"network": "mdhgn", "bench": COLOUR_BENCH.to_dict()}, "learns one wavelength"),
        ({"network": "fine-depth", "bench": GREY_BENCH.to_dict()}, "depth_range_mm"),
        (
            {"network": "fast", "bench": GREY_BENCH.to_dict() | {"distance_mm": 1}},
            "forms no image",
        ),
        ({"network": "fast", "start_from": "shipped", "size": "large"}, "weights for fast"),
    ],
)
def test_invalid_training_request_is_rejected_on_submission(server, options, expected_message):
    with pytest.raises(RefusedError, match=expected_message):
        server.client.jobs.train(**options)


def test_unknown_job_kind_is_rejected_with_the_valid_kinds(server):
    response = server.http.post("/v1/jobs", json={"kind": "bake"})
    assert response.status_code == 422
    assert "'bake'. Use one of 'train', 'calibrate', 'lens'" in response.json()["detail"]
    assert "lacks the key 'kind'" in server.http.post("/v1/jobs", json={}).json()["detail"]


@pytest.mark.skipif(not Path("/proc/self").exists(), reason="finds the worker in /proc")
@pytest.mark.large
def test_training_job_recovers_from_a_cancel_and_two_kills_with_identical_weights(tmp_path):
    data_directory = tmp_path / "data"
    steps = 150
    image_directory = tmp_path / "photos"
    virtual_bench = VirtualBench(GREY_BENCH)
    image_directory.mkdir()
    (image_directory / "a.png").write_bytes(IMAGE_FILE)

    def wait_for_steps(client, step_count):
        start_step = client.jobs.get(job_id).step
        wait_until(lambda: client.jobs.get(job_id).step >= start_step + step_count)

    with Server(data_directory) as server:
        client = server.client
        client.put_display("lab", GREY_BENCH.to_dict())
        client.datasets.upload("photos", image_directory)
        options = {"dataset": "photos", "display": "lab", "start_from": "shipped", "name": "mine"}
        job_id = client.jobs.train("fast", steps=steps, checkpoint_every=5, **options).id
        wait_for_steps(client, 6)
        assert client.jobs.cancel(job_id).state == "cancelled"
        with pytest.raises(ClientError, match="cancelled"):
            client.jobs.wait(job_id)
        with pytest.raises(RefusedError, match=f"The job {job_id} uses photos"):
            client.datasets.delete("photos")
        client.jobs.resume(job_id)
        wait_for_steps(client, 6)
        (worker_pid,) = list_worker_pids(server)
        os.kill(worker_pid, signal.SIGKILL)
        wait_for_steps(client, 6)
        reached_step = client.jobs.get(job_id).step
        assert reached_step < steps
        assert client.models() == []
    wait_until(lambda: not list_worker_pids(server))

    with Server(data_directory) as server:
        client = server.client
        updates = list(client.jobs.watch(job_id))
        assert min(job.step for job in updates) >= reached_step - 5
        assert (updates[-1].state, updates[-1].result) == ("done", {"method": "model:mine@1"})
        curve_steps = [point["step"] for point in updates[-1].curve]
        assert curve_steps == sorted(set(curve_steps))
        assert (
            len(curve_steps) >= steps - 10
        )  # A kill may fall between a checkpoint and its record.
        assert updates[-1].curve[-1]["loss"] < updates[-1].curve[0]["loss"]
        assert client.set_method("lab", "model:mine").method == "model:mine@1"
        assert client.show("lab", make_sample_image(GREY_BENCH)) == 1
        assert client.calibrations.upload(
            "lab", make_ground_truth_calibration(virtual_bench).to_bytes()
        )[0].active
        frame = Hologram.load(
            client.hologram(make_sample_image(GREY_BENCH), display="lab"), GREY_BENCH
        )
        assert (
            measure_observed_psnr_db(
                virtual_bench.compute_intensity(frame.levels), make_sample_image(GREY_BENCH)
            )
            > 22
        )
        assert not (data_directory / "jobs" / job_id).exists()

        environment = {"PHASECAST_URL": server.url}
        argv = "jobs", "train", "gan-holo", "--start-from", "model:mine"
        assert_cli_error(run_cli(*argv, **environment), "not trained as gan-holo")
        rejected = run_cli("jobs", "train", "tensor-holography", "--display", "lab", **environment)
        assert_cli_error(rejected, "Error: tensor-holography needs a depth_range_mm")
        assert (
            f"{job_id}  train fast  done  model:mine@1"
            in run_cli("jobs", "list", **environment).stdout
        )

    reference_path = tmp_path / "uninterrupted.safetensors"
    Training(
        "fast",
        reference_path,
        GREY_BENCH,
        pictures=image_directory,
        polish=get_pretrained_path("fast"),
        steps=steps,
    ).run()
    actual_weights = load(ModelRepository(Store(data_directory)).read_weights("model:mine", "fast"))
    expected_weights = load(reference_path.read_bytes())
    assert all(
        np.array_equal(actual_weights[name], expected_weights[name]) for name in expected_weights
    )
