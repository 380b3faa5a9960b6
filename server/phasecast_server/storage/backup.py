"""Backup and restore: one zip with a store's rows, as an SQLite database, and its files.

Any backup restores into any store, which is also how to migrate between SQLite and Postgres.
"""

import json
import re
import time
import zipfile
import zlib
from importlib.metadata import version
from pathlib import Path
from typing import IO

import sqlalchemy as sql

from phasecast.errors import PhasecastError
from phasecast_server.errors import ConflictError
from phasecast_server.storage.repositories.jobs import has_files
from phasecast_server.storage.repositories.nodes import select_live_names
from phasecast_server.storage.schema import DATASETS, JOBS, NODES, SCHEMA, STORE_IDS
from phasecast_server.storage.store import SQLITE_FILE, Store
from phasecast_server.storage.temporary_directories import open_scratch_directory

FORMAT = 1
_METADATA_FILE = "backup.json"
# The excluded tables describe one deployment: its live nodes, and the id of its file store.
_TABLES = [table for table in SCHEMA.sorted_tables if table not in (NODES, STORE_IDS)]
_KEY_PATTERN = re.compile(r"(datasets|jobs)(/\w[\w.-]*)+", re.ASCII)


def write_backup(store: Store, file: IO[bytes], partial_output: Path | None = None) -> None:
    """Write a consistent snapshot of `store` to `file`, while servers and workers keep running.

    `partial_output` is the file's temporary path, for the next start to delete after a crash.
    """
    with (
        open_scratch_directory(store.data_directory, partial_output) as scratch_directory,
        zipfile.ZipFile(file, "w") as archive,
    ):
        metadata = {"format": FORMAT, "release": version("phasecast"), "made": time.time()}
        archive.writestr(_METADATA_FILE, json.dumps(metadata))
        with (
            store.begin_snapshot() as source,
            Store(scratch_directory).begin_transaction() as destination,
        ):
            _copy_rows(source, destination)
            prefixes = _list_prefixes(destination)
        archive.write(scratch_directory / SQLITE_FILE, SQLITE_FILE, zipfile.ZIP_DEFLATED, 1)
        for prefix, is_final in prefixes.items():
            if not (keys := store.file_store.list_files(prefix)) and is_final:
                raise ConflictError(f"{store.file_store.name} has no {prefix}. Is it mounted?")
            for key in keys:
                archive.writestr(key, store.file_store.read(key))
    with store.begin_transaction() as connection:
        if prefixes.items() - _list_prefixes(connection).items():
            raise ConflictError("A job ended or a dataset was deleted during the backup. Retry it.")


def _list_prefixes(connection: sql.Connection) -> dict[str, bool]:
    """Map each file prefix that a row refers to, to whether its files are final.

    The flag matters because a job deletes its files when it ends.
    """
    jobs = connection.execute(sql.select(JOBS.c.id, JOBS.c.state, JOBS.c.bytes))
    prefixes = {}
    for job_id, state, size_bytes in jobs:
        if has_files(state, size_bytes):
            prefixes[f"jobs/{job_id}"] = state == "done"
    for dataset_id in connection.scalars(sql.select(DATASETS.c.id)):
        prefixes[f"datasets/{dataset_id}"] = True
    return prefixes


def _copy_rows(source: sql.Connection, target: sql.Connection) -> None:
    """Copy one row at a time, since a row may hold a model. Displays lose their owning server."""
    for table in _TABLES:
        keys = table.primary_key.columns
        for key in source.execute(sql.select(*keys)).all():
            row = source.execute(table.select().filter_by(**key._asdict())).one()._asdict()
            row.pop("server", None)
            target.execute(table.insert().values(row))


def restore_backup(store: Store, file: Path) -> None:
    """Restore the backup `file` into the empty `store`.

    The rows are written last, in one transaction, so an interrupted restore can be repeated.
    """
    with store.begin_transaction() as connection:
        _require_empty(store, connection)
    try:
        with (
            zipfile.ZipFile(file) as archive,
            open_scratch_directory(store.data_directory) as scratch_directory,
        ):
            if json.loads(archive.read(_METADATA_FILE))["format"] > FORMAT:
                raise PhasecastError(f"{file} is from a later release. Upgrade Phasecast.")
            archive.extract(SQLITE_FILE, scratch_directory)
            backup_store = Store(scratch_directory)  # Opening it runs the migrations.
            for key in filter(_KEY_PATTERN.fullmatch, archive.namelist()):
                store.file_store.write(key, archive.read(key))
            with backup_store.begin_snapshot() as source, store.begin_exclusive() as connection:
                _require_empty(store, connection)
                _copy_rows(source, connection)
    except PhasecastError:
        raise
    except OSError as error:
        raise PhasecastError(f"Cannot restore {file}: {error.strerror}.") from error
    except (zipfile.BadZipFile, zlib.error, EOFError, LookupError, TypeError, ValueError) as error:
        raise PhasecastError(f"{file} is damaged, or not a backup of Phasecast.") from error


def _require_empty(store: Store, connection: sql.Connection) -> None:
    count_rows = sql.select(sql.func.count())
    if any(connection.scalar(count_rows.select_from(table)) for table in _TABLES):
        raise ConflictError(f"{store.name} is not empty. Restore into a new directory or database.")
    if connection.scalar(select_live_names(store)):
        raise ConflictError(f"A server or a worker uses {store.name}. Stop it first.")
