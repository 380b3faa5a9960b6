"""The id that binds a database to its files. Only then is a file without a row an orphan."""

import logging
import uuid

import sqlalchemy as sql

from phasecast_server.errors import StoreError
from phasecast_server.storage.file_store import (
    ID_FILE,
    ROW_ID_PATTERNS,
    UNCLAIMED_DIRECTORY,
    FileStore,
)
from phasecast_server.storage.schema import DATASETS, JOBS, STORE_IDS

_MISMATCH_HINT = (
    "Restore their phasecast.sqlite, or give their Postgres database with --database and --files. "
    "For a new store, use an empty directory."
)
log = logging.getLogger(__name__)


def resolve_store_id(
    connection: sql.Connection,
    file_store: FileStore,
    database_name: str,
    is_new: bool,
    is_shared: bool,
) -> str:
    """Return the store's id, and create one if it has none. This never deletes a file.

    `connection` is in an exclusive transaction, and `is_new` says that it created the tables.
    Raises StoreError unless the files in `file_store` are this database's.
    """
    database_id = connection.scalar(STORE_IDS.select())
    if files_id := file_store.read_id():
        if files_id != database_id:
            raise StoreError(
                f"{file_store.name} holds another store's files: its {ID_FILE} has the id "
                f"{files_id}, and {database_name} has {database_id or 'none'}. {_MISMATCH_HINT}"
            )
        return files_id
    if database_id and is_shared:
        raise StoreError(
            f"{file_store.name} does not hold the files of {database_name}. Check PHASECAST_FILES, "
            "and that it is mounted."
        )
    stored_prefixes = {
        f"{kind}/{name}" for kind in ROW_ID_PATTERNS for name in file_store.list_row_ids(kind)
    }
    dataset_prefixes = {
        f"datasets/{row_id}" for row_id in connection.scalars(sql.select(DATASETS.c.id))
    }
    job_prefixes = {f"jobs/{row_id}" for row_id in connection.scalars(sql.select(JOBS.c.id))}
    if unclaimed := sorted(stored_prefixes - dataset_prefixes - job_prefixes):
        # Releases up to 0.6.0 gave a local store no id, and a crash may have left it orphans.
        is_earlier_store = (
            not (database_id or is_new or is_shared) and dataset_prefixes <= stored_prefixes
        )
        if not is_earlier_store:
            raise StoreError(
                f"{file_store.name} holds another store's files: it has no {ID_FILE}, and "
                f"{database_name} has no row for {unclaimed[0]}. {_MISMATCH_HINT}"
            )
        for prefix in unclaimed:
            file_store.move_to_unclaimed(prefix)
        log.warning(
            "The database has no row for %s. Moved to %s/%s: delete what you do not need.",
            ", ".join(unclaimed),
            file_store.name,
            UNCLAIMED_DIRECTORY,
        )
    if not database_id:
        database_id = uuid.uuid4().hex
        connection.execute(STORE_IDS.insert().values(id=database_id))
        if is_shared:  # After the commit, a missing file would mean an unmounted share.
            file_store.write_id(database_id)
    return database_id
