"""Where lenses and their decoders are stored. All calls block on the database."""

import tempfile
import uuid
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from phasecast.lenses.decoder import Decoder
from phasecast.lenses.exports import LENS_FILE_NAME
from phasecast.lenses.lens import Lens
from phasecast_server.errors import ConflictError, NotFoundError
from phasecast_server.processes.isolated_tasks import export_in_subprocess
from phasecast_server.storage.schema import LENSES
from phasecast_server.storage.store import Store

MAX_LENSES = 64
_MAX_CACHED_DECODERS = 4


@dataclass(frozen=True)
class StoredLens:
    """A stored lens's name, report and size."""

    name: str
    id: str
    report: dict[str, Any]
    bytes: int


def serialise_lens(lens: Lens) -> tuple[bytes, bytes]:
    """Return the lens's file and its decoder's ONNX file.

    The server exports the decoder itself, so it never runs a user's graph.
    """
    with tempfile.TemporaryDirectory() as scratch_directory:
        file = Path(scratch_directory, LENS_FILE_NAME)
        data = lens.to_bytes()
        file.write_bytes(data)
        return data, export_in_subprocess(file, "lens")


class LensRepository:
    """Immutable lenses by name, with a cache of loaded decoders."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self.load_decoder = lru_cache(_MAX_CACHED_DECODERS)(self._load_decoder)

    def list_lenses(self) -> list[StoredLens]:
        """Return all lenses, sorted by name."""
        query = sql.select(*LENSES.c["name", "id", "report", "bytes"]).order_by("name")
        with self._store.begin_transaction() as connection:
            return [StoredLens(**row._asdict()) for row in connection.execute(query)]

    def get(self, name: str) -> StoredLens:
        """Return the record of the lens `name`, or raise NotFoundError."""
        for record in self.list_lenses():
            if record.name == name:
                return record
        raise NotFoundError(f"There is no lens {name[:64]!r}. GET /v1/lenses lists them.")

    def require_capacity(self, name: str, outer_connection: sql.Connection | None = None) -> None:
        """Raise ConflictError if `name` exists, or another lens would exceed MAX_LENSES."""
        with self._store.begin_transaction(outer_connection) as connection:
            names = connection.scalars(sql.select(LENSES.c.name)).all()
        if name in names:
            raise ConflictError(f"The lens {name} already exists. Delete it, or use another name.")
        if len(names) >= MAX_LENSES:
            raise ConflictError(f"The limit of {MAX_LENSES} lenses is reached. Delete one.")

    def add(
        self,
        name: str,
        lens: Lens,
        files: tuple[bytes, bytes],
        outer_connection: sql.Connection | None = None,
    ) -> StoredLens:
        """Store `lens` as `name`. `files` is the result of `serialise_lens`."""
        record = StoredLens(name, uuid.uuid4().hex, lens.report, sum(map(len, files)))
        with self._store.begin_exclusive(outer_connection) as connection:
            self.require_capacity(name, connection)
            self._store.require_quota(record.bytes, connection)
            connection.execute(
                LENSES.insert().values(**vars(record), file=files[0], decoder=files[1])
            )
        return record

    def read(self, lens_id: str, column: str = "file") -> bytes:
        """Return a lens's file, or its decoder's if `column` is "decoder"."""
        with self._store.begin_transaction() as connection:
            data = connection.scalar(sql.select(LENSES.c[column]).filter_by(id=lens_id))
        if data is None:
            raise NotFoundError("The lens has been deleted.")
        return data

    def load(self, name: str) -> Lens:
        """Load the lens `name`."""
        return Lens.load(self.read(self.get(name).id))

    def _load_decoder(self, lens_id: str, device: str) -> Decoder:
        return Decoder.load(self.read(lens_id, "decoder"), device)

    def delete(self, record: StoredLens) -> None:
        """Delete a lens and its decoder."""
        with self._store.begin_transaction() as connection:
            connection.execute(LENSES.delete().filter_by(id=record.id))
