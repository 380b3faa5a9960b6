"""Compatibility with each release's data directory and backup, from tests/stored/make.py."""

import json
import shutil
import zipfile
from pathlib import Path

import pytest
import safetensors.numpy

from phasecast import PhasecastError, Renderer, Training
from phasecast.networks.weight_files import read_weights_metadata
from phasecast_server.auth.tokens import TokenRepository
from phasecast_server.jobs import render_chunks
from phasecast_server.storage.backup import restore_backup, write_backup
from phasecast_server.storage.repositories.calibrations import CalibrationRepository
from phasecast_server.storage.repositories.datasets import DatasetRepository
from phasecast_server.storage.repositories.displays import DisplayRepository
from phasecast_server.storage.repositories.jobs import JobRepository
from phasecast_server.storage.repositories.lenses import LensRepository
from phasecast_server.storage.repositories.models import ModelRepository
from phasecast_server.storage.store import Store
from support.processes import assert_cli_error, run_cli
from support.sample_data import make_sample_image

RELEASE_PATHS = sorted(Path(__file__).parents[2].glob("stored/[0-9]*"))


def assert_store_is_complete(store, release):
    onnx_display, lab_display = DisplayRepository(store).list_records()
    assert (onnx_display.alignment.flip_x, onnx_display.alignment.zernike_nm) == (True, {5: 40})
    for render_config, is_drive in (
        (onnx_display.render_config, False),
        (lab_display.render_config, True),
    ):
        calibration = CalibrationRepository(store).load(render_config.calibrations)
        renderer = Renderer(
            render_config.bench,
            ModelRepository(store).load_method(render_config.method),
            "cpu",
            calibration,
        )
        output = renderer.render(make_sample_image(render_config.bench))
        assert (output.drive, output.levels.std() > 10) == (is_drive, True)
    training_job, *later_jobs = JobRepository(store).list_jobs()
    resumed_training = Training(
        "fast",
        store.data_directory / training_job.prefix / "weights.safetensors",
        lab_display.render_config.bench,
        pictures=store.data_directory / DatasetRepository(store).get("cards").prefix / "pictures",
        steps=training_job.options["steps"],
        resume=True,
    )
    assert resumed_training.first_step >= training_job.step > 2
    if release != "0.3.0":
        assert [
            name for name, _ in render_chunks.read_holograms(store.file_store, later_jobs[0])
        ] == ["frame-000000.png"]
        assert [
            (grant.role, grant.display) for grant in TokenRepository(store, None).list_grants()
        ] == [("drive", "lab")]
    if release not in ("0.3.0", "0.4.0"):
        lenses = LensRepository(store)
        lens = lenses.load("edof")
        output = lenses.load_decoder(lenses.get("edof").id, "cpu")(lens.capture)
        assert output == pytest.approx(lens.decoder()(lens.capture), abs=0.01)


def create_store(directory):
    directory.mkdir()
    return Store(directory)


@pytest.mark.parametrize("release_path", RELEASE_PATHS, ids=lambda path: path.name)
def test_store_of_an_earlier_release_opens_without_data_loss(release_path, tmp_path):
    if release_path.is_dir():
        store = Store(shutil.copytree(release_path, tmp_path / "data"))
        JobRepository(store).delete_orphans()
        DatasetRepository(store).delete_orphans()
    else:
        store = create_store(tmp_path / "data")
        restore_backup(store, release_path)
    assert_store_is_complete(store, release_path.name.removesuffix(".zip"))


def test_deletion_shrinks_the_database_of_an_earlier_release(tmp_path):
    store = Store(shutil.copytree(RELEASE_PATHS[0].with_name("0.5.0"), tmp_path / "data"))
    database = Path(store.name)
    size_before = database.stat().st_size
    lens = LensRepository(store).get("edof")
    with store.reclaim_space():
        LensRepository(store).delete(lens)
    assert size_before - database.stat().st_size > 0.95 * lens.bytes


@pytest.mark.large
def test_backup_restores_only_into_an_empty_store(tmp_path):
    data = shutil.copytree(RELEASE_PATHS[0], tmp_path / "data")
    file = tmp_path / "backup.zip"
    assert run_cli("backup", "--data", data, "-o", file).returncode == 0
    assert file.stat().st_mode & 0o777 == 0o600
    assert run_cli("restore", file, "--data", tmp_path / "new").returncode == 0
    assert_store_is_complete(Store(tmp_path / "new"), RELEASE_PATHS[0].name)
    with pytest.raises(PhasecastError, match="not empty"):
        restore_backup(Store(data), file)
    assert_cli_error(run_cli("backup", "--data", tmp_path / "typo", "-o", file), "no store")


def test_invalid_backup_leaves_the_store_empty_and_writes_no_other_files(tmp_path):
    file = tmp_path / "backup.zip"
    with file.open("wb") as stream:
        write_backup(Store(shutil.copytree(RELEASE_PATHS[0], tmp_path / "data")), stream)
    valid_backup = file.read_bytes()
    store = create_store(tmp_path / "new")
    for data in (valid_backup[:-99], valid_backup[:-9000] + bytes(99) + valid_backup[-8901:], b""):
        file.write_bytes(data)
        with pytest.raises(PhasecastError, match="damaged"):
            restore_backup(store, file)
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("backup.json", json.dumps({"format": 2}))
    with pytest.raises(PhasecastError, match="later release"):
        restore_backup(store, file)
    assert not DisplayRepository(store).list_records()
    file.write_bytes(valid_backup)
    with zipfile.ZipFile(file, "a") as archive:
        for name in ("jobs/../../out", "token", "/out"):
            archive.writestr(name, "x")
    restore_backup(store, file)
    assert not [*tmp_path.rglob("out"), *tmp_path.rglob("token")]


def test_weights_of_a_later_format_are_rejected(tmp_path):
    safetensors.numpy.save_file({}, tmp_path / "later", {"format": "2"})
    with pytest.raises(PhasecastError, match="later release"):
        read_weights_metadata(tmp_path / "later")
