"""No file is deleted unless its store's id is the database's."""

import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from phasecast import PhasecastError
from phasecast_server.server import ServerProcess
from phasecast_server.settings import Settings
from phasecast_server.storage.archives import UploadedFile
from phasecast_server.storage.backup import restore_backup, write_backup
from phasecast_server.storage.file_store import FileStore
from phasecast_server.storage.repositories.datasets import DatasetRepository
from phasecast_server.storage.repositories.jobs import JobRepository
from phasecast_server.storage.store import SQLITE_FILE, Store
from phasecast_server.storage.temporary_directories import delete_abandoned_scratch
from support.processes import assert_cli_error, run_cli
from support.sample_data import GREY_BENCH, encode_image_bytes, make_sample_image
from support.services import Postgres

RELEASES_DIRECTORY = Path(__file__).parents[2] / "stored"
ORPHAN = f"datasets/{'a' * 32}/pictures/1.png"


def create_store(directory, *shared_arguments):
    directory.mkdir()
    store = Store(directory, *shared_arguments)
    DatasetRepository(store).add(
        "photos", [UploadedFile("a.png", lambda: encode_image_bytes(make_sample_image(GREY_BENCH)))]
    )
    return store


def copy_release(release, tmp_path):
    return shutil.copytree(RELEASES_DIRECTORY / release, tmp_path / release)


def create_data_directory(release, tmp_path, name):
    if release == "current":
        return create_store(tmp_path / name).data_directory
    return copy_release(release, tmp_path)


def read_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def open_and_delete_orphans(directory):
    store = Store(directory)
    JobRepository(store).delete_orphans()
    DatasetRepository(store).delete_orphans()
    return store


def assert_rejected_unchanged(directory):
    before = read_files(directory)
    for _ in range(2):
        with pytest.raises(PhasecastError, match=r"another store's files.*--database and --files"):
            open_and_delete_orphans(directory)
    assert read_files(directory) == before


@pytest.mark.parametrize("release", ["current", "0.5.0"])
def test_missing_database_is_rejected_until_it_is_restored(tmp_path, release):
    data_directory = create_data_directory(release, tmp_path, "data")
    (data_directory / SQLITE_FILE).rename(data_directory / "renamed")
    assert_rejected_unchanged(data_directory)
    (data_directory / "renamed").rename(data_directory / SQLITE_FILE)
    store = open_and_delete_orphans(data_directory)
    assert store.file_store.list_files(DatasetRepository(store).list_datasets()[0].prefix)


@pytest.mark.parametrize("files_release", ["current", "0.5.0"])
@pytest.mark.parametrize("database_release", ["current", "0.4.0"])
def test_another_stores_database_is_rejected(tmp_path, files_release, database_release):
    data_directory = create_data_directory(files_release, tmp_path, "data")
    other_directory = create_data_directory(database_release, tmp_path, "other")
    shutil.copy(other_directory / SQLITE_FILE, data_directory)
    assert_rejected_unchanged(data_directory)


@pytest.mark.large
def test_cluster_file_store_is_rejected_as_a_data_directory(tmp_path):
    files = tmp_path / "files"
    with Postgres() as postgres:
        store = create_store(tmp_path / "data", postgres.url, str(files))
        assert_rejected_unchanged(files)
        for argv in (["serve", "--port", 0], ["restore", RELEASES_DIRECTORY / "0.5.0.zip"]):
            assert_cli_error(run_cli(*argv, "--data", files), "--database and --files")
        assert Store(store.data_directory, postgres.url, str(files)).id == store.id
        assert store.file_store.list_files(DatasetRepository(store).get("photos").prefix)


@pytest.mark.parametrize("release", ["0.3.0", "0.4.0", "0.5.0"])
def test_store_of_an_earlier_release_gets_an_id_and_keeps_unclaimed_files(tmp_path, release):
    data_directory = copy_release(release, tmp_path)
    FileStore(data_directory).write(ORPHAN, b"from before the id")
    store = open_and_delete_orphans(data_directory)
    assert store.file_store.read_id() == store.id
    store.file_store.write(ORPHAN, b"from a later crash")
    assert open_and_delete_orphans(data_directory).id == store.id
    assert not (data_directory / ORPHAN).exists()
    assert (data_directory / "unclaimed" / ORPHAN).read_bytes() == b"from before the id"


def test_migration_interrupted_before_writing_the_id_file_is_completed(tmp_path):
    store = Store(copy_release("0.5.0", tmp_path))
    (store.data_directory / "store.json").unlink()
    assert Store(store.data_directory).file_store.read_id() == store.id


def test_orphans_are_not_deleted_after_the_store_id_changes(tmp_path):
    store = create_store(tmp_path / "data")
    store.file_store.write_id("b" * 32)
    store.file_store.write(ORPHAN, b"x")
    with pytest.raises(PhasecastError, match="no longer holds"):
        DatasetRepository(store).delete_orphans()
    assert store.file_store.read(ORPHAN) == b"x"


def test_restored_store_has_a_new_id(tmp_path):
    original = create_store(tmp_path / "data")
    with (tmp_path / "backup.zip").open("wb") as file:
        write_backup(original, file)
    (tmp_path / "new").mkdir()
    restore_backup(Store(tmp_path / "new"), tmp_path / "backup.zip")
    restored = open_and_delete_orphans(tmp_path / "new")
    assert restored.id != original.id
    assert restored.file_store.list_files(DatasetRepository(restored).get("photos").prefix)


PAUSED_BACKUP = """
import sys
from phasecast.cli import main
from phasecast_server.storage.file_store import FileStore
FileStore.read = lambda *_: print(flush=True) or input()
sys.argv[0] = "phasecast"
main()
"""


@pytest.mark.large
def test_startup_deletes_temporary_files_of_killed_backups_only(tmp_path):
    data_directory = create_store(tmp_path / "data").data_directory

    def list_temporary_files():
        return [*tmp_path.glob(".*.part"), *data_directory.glob(f"*/*/{SQLITE_FILE}")]

    arguments = [
        "-c",
        PAUSED_BACKUP,
        "backup",
        "--data",
        data_directory,
        "-o",
        tmp_path / "backup.zip",
    ]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, *arguments], **pipes) as backup:
        backup.stdout.readline()
        delete_abandoned_scratch(data_directory)
        backup.kill()
    assert len(list_temporary_files()) == 2
    ServerProcess.open(Settings(data=data_directory, port=0)).listener.close()
    assert not list_temporary_files()
