"""The persistent store: one database, SQLite or Postgres, and its file store."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import sqlalchemy as sql
from alembic import command
from alembic.config import Config
from alembic.util import CommandError
from sqlalchemy.exc import ArgumentError, DataError, DBAPIError, IntegrityError
from sqlalchemy.exc import TimeoutError as PoolTimeoutError

from phasecast.errors import PhasecastError, TooLargeError
from phasecast_server.errors import ConflictError, StoreError
from phasecast_server.settings import Settings
from phasecast_server.storage.compaction import compact_database
from phasecast_server.storage.disk_reserve import DiskReserve
from phasecast_server.storage.file_store import FileStore
from phasecast_server.storage.schema import CALIBRATIONS, DATASETS, DISPLAYS, JOBS, LENSES, MODELS
from phasecast_server.storage.store_id import resolve_store_id

SQLITE_FILE = "phasecast.sqlite"
_ADVISORY_LOCK_KEY = int.from_bytes(b"phasecst")  # the key of a Postgres advisory lock
# A machine that loses power does not close its connections, so both ends need timeouts.
_POSTGRES_TIMEOUTS = {"connect_timeout": 5, "keepalives_idle": 10, "tcp_user_timeout": 20_000}
_SET_IDLE_TIMEOUT_SQL = "SET LOCAL idle_in_transaction_session_timeout = '60s'"

type FileWriter = Callable[[str, bytes], None]


class Store:
    """Transactions, files and the storage quota, shared by all repositories."""

    def __init__(
        self,
        data_directory: Path,
        database: str = "",
        files: str = "",
        max_bytes: float = float("inf"),
    ) -> None:
        """Open the store, creating it or migrating it to this release's schema.

        Everything is in `data_directory`, unless the store is shared: then `database` is a Postgres
        URL, and `files` is the location of the file store.
        """
        self.data_directory = data_directory
        self.is_shared = bool(database)
        self.max_bytes = max_bytes
        if database:
            self.url = _parse_postgres_url(database)
            self.name = self.url.set(drivername="postgresql", query={}).render_as_string()
            options = {
                key: value for key, value in _POSTGRES_TIMEOUTS.items() if key not in self.url.query
            }
            self._engine = sql.create_engine(self.url, pool_pre_ping=True, connect_args=options)
        else:
            self.name = str(data_directory / SQLITE_FILE)
            self.url = sql.URL.create("sqlite", database=self.name)
            # The worker writes too, and writing a model or a calibration is slow.
            self._engine = sql.create_engine(
                self.url, poolclass=sql.NullPool, connect_args={"timeout": 30}
            )
            sql.event.listen(self._engine, "connect", _configure_sqlite)
        # The size of each file that holds a sequence of this process, for as long as it is open.
        self.sequence_file_bytes = WeakKeyDictionary[object, int]()
        self.file_store = FileStore(files or data_directory)
        self.disk_reserve = DiskReserve(data_directory)
        try:
            with self.begin_exclusive() as connection:  # Migrations must be atomic.
                is_new = not sql.inspect(connection).has_table(DISPLAYS.name)
                self._migrate_schema(connection)
                self.id = resolve_store_id(
                    connection, self.file_store, self.name, is_new, self.is_shared
                )
        except StoreError:
            if not self.is_shared:
                self._delete_empty_database()
            raise
        if not self.file_store.read_id():  # After the commit, so that a crash leaves no foreign id.
            self.file_store.write_id(self.id)
        if is_new and not self.is_shared:
            compact_database(Path(self.name))  # This enables incremental vacuum.

    @staticmethod
    def is_created(settings: Settings) -> bool:
        """Return whether `settings` names an existing or a shared store, without creating one."""
        return bool(settings.files) or (settings.data / SQLITE_FILE).exists()

    @classmethod
    def from_settings(cls, settings: Settings) -> Store:
        """Open the store that `settings` names, creating the data directory if necessary."""
        settings.create_data_directory()
        database = settings.database.get_secret_value()
        return cls(settings.data, database, settings.files, settings.max_stored_gb * 1e9)

    def _migrate_schema(self, connection: sql.Connection) -> None:
        config = Config(attributes={"connection": connection})
        config.set_main_option("script_location", "phasecast_server:migrations")
        try:
            command.upgrade(config, "head")
        except CommandError as error:
            raise StoreError(f"{self.name} is from a later release. Upgrade Phasecast.") from error

    def _delete_empty_database(self) -> None:
        """Delete the file that connecting created, so the user can restore the real one."""
        with suppress(OSError):
            if not Path(self.name).stat().st_size:
                Path(self.name).unlink()

    @contextmanager
    def begin_transaction(
        self, outer_connection: sql.Connection | None = None
    ) -> Iterator[sql.Connection]:
        """Begin a transaction, or join `outer_connection`'s, and translate database errors."""
        try:
            with (
                nullcontext(outer_connection)
                if outer_connection
                else self._engine.begin() as connection
            ):
                yield connection
        except IntegrityError as error:
            raise ConflictError(
                "The name already exists: a concurrent request created it."
            ) from error
        except (DataError, OverflowError, UnicodeEncodeError) as error:
            raise PhasecastError("The database cannot store that text or number.") from error
        except (DBAPIError, PoolTimeoutError) as error:
            cause = " ".join(str(getattr(error, "orig", error)).split())[:300].rstrip(".")
            raise StoreError(f"Cannot use {self.name}: {cause}.") from error

    @contextmanager
    def begin_exclusive(
        self, outer_connection: sql.Connection | None = None
    ) -> Iterator[sql.Connection]:
        """Begin or join a transaction that overlaps no other exclusive one, on any machine."""
        with self.begin_transaction(outer_connection) as connection:
            if self.is_shared:
                connection.exec_driver_sql(_SET_IDLE_TIMEOUT_SQL)
                connection.execute(sql.select(sql.func.pg_advisory_xact_lock(_ADVISORY_LOCK_KEY)))
            elif not outer_connection:
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    @contextmanager
    def begin_snapshot(self) -> Iterator[sql.Connection]:
        """Begin a transaction whose reads all see one consistent snapshot."""
        with self.begin_transaction() as connection:
            repeatable_read_sql = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ"
            connection.exec_driver_sql(repeatable_read_sql if self.is_shared else "BEGIN")
            yield connection

    @property
    def now_s(self) -> sql.ColumnElement[float]:
        """An SQL expression for the database's time in seconds, since nodes' clocks may differ."""
        if self.is_shared:
            return sql.cast(sql.extract("epoch", sql.func.clock_timestamp()), sql.Float)
        return sql.func.julianday("now") * 86400

    @contextmanager
    def open_file_writer(self, prefix: str, row_query: sql.Select[Any]) -> Iterator[FileWriter]:
        """Yield a function that writes a new row's files under `prefix`, within the quota.

        An exception deletes the files unless `row_query` finds the row, because a commit can
        succeed while its acknowledgement is lost.
        """
        self.disk_reserve.refill_space()
        available_bytes = self.max_bytes - self.get_stored_bytes()
        written_bytes = 0

        def write_file(name: str, data: bytes) -> None:
            nonlocal written_bytes
            written_bytes += len(data)
            if written_bytes > available_bytes:
                self.require_quota(written_bytes)
            self.file_store.write(f"{prefix}/{name}", data)

        try:
            yield write_file
        except Exception:
            with suppress(StoreError), self.begin_transaction() as connection:
                if not connection.execute(row_query).first():
                    self.file_store.delete_files(prefix)
            raise

    def delete_files(self, prefix: str) -> None:
        """Delete a finished or deleted row's files. On failure, `delete_orphans` does so later."""
        with suppress(StoreError):
            self.file_store.delete_files(prefix)

    def delete_orphans(self, kind: str, row_ids: set[str]) -> None:
        """Delete `kind`'s directories not in `row_ids`, except any that a server may be writing."""
        if self.file_store.read_id() != self.id:
            raise StoreError(f"{self.file_store.name} no longer holds the files of {self.name}.")
        self.file_store.delete_orphans(kind, row_ids, 86400 if self.is_shared else float("-inf"))

    @contextmanager
    def reclaim_space(self) -> Iterator[None]:
        """Let deletions work on a full disk, and then return what they freed to the file system."""
        with self.disk_reserve.release_space():
            yield
            if not self.is_shared:  # Postgres vacuums itself.
                compact_database(Path(self.name))

    def get_stored_bytes(self, outer_connection: sql.Connection | None = None) -> int:
        """Return the bytes that count against the quota, including this process's sequences."""
        blob_columns = MODELS.c.file, MODELS.c.weights, CALIBRATIONS.c.file
        size_columns = (
            *map(sql.func.length, blob_columns),
            DATASETS.c.bytes,
            LENSES.c.bytes,
            JOBS.c.bytes,
        )
        total_bytes = 0
        with self.begin_transaction(outer_connection) as connection:
            for size_column in size_columns:
                total_bytes += int(connection.scalar(sql.select(sql.func.sum(size_column))) or 0)
        return total_bytes + sum(self.sequence_file_bytes.copy().values())

    def require_quota(
        self, extra_bytes: int, outer_connection: sql.Connection | None = None
    ) -> None:
        """Raise TooLargeError if `extra_bytes` more would exceed the storage quota."""
        if (total_bytes := self.get_stored_bytes(outer_connection) + extra_bytes) > self.max_bytes:
            raise TooLargeError(
                f"The store would hold {total_bytes / 1e9:.3g} GB, which exceeds the quota of "
                f"{self.max_bytes / 1e9:.3g} GB. Delete a job, a dataset, a model or a sequence, "
                "or raise PHASECAST_MAX_STORED_GB."
            )


def _configure_sqlite(connection: sqlite3.Connection, _: object) -> None:
    # Some builds zero a deleted blob, through a journal of its size that a full disk cannot hold.
    connection.execute("PRAGMA secure_delete = FAST").fetchall()


def _parse_postgres_url(text: str) -> sql.URL:
    try:
        if (url := sql.make_url(text.strip())).get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
    except ArgumentError, ValueError:
        pass
    # The message omits the value, which may contain a password.
    raise StoreError(
        "PHASECAST_DATABASE must be a URL of the form postgresql://USER:PASSWORD@HOST/NAME."
    )
