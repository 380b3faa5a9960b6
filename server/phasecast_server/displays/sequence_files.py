"""Anonymous files that hold sequences. They count against the store's quota."""

import pickle
import tempfile
import weakref
from dataclasses import dataclass
from typing import Any

from phasecast_server.errors import StoreError
from phasecast_server.storage.store import Store


@dataclass(frozen=True)
class Record:
    """The location of one value. The file exists for as long as any record refers to it."""

    file: RecordFile
    offset: int
    size_bytes: int

    def read(self) -> Any:
        """Read and unpickle the value."""
        return self.file.read(self.offset)


class RecordFile:
    """A file with no name, so that a crash leaves nothing and only this process can write it.

    It is not thread-safe.
    """

    def __init__(self, store: Store) -> None:
        try:
            self._file = tempfile.TemporaryFile(dir=store.data_directory, buffering=0)  # noqa: SIM115
        except OSError as error:
            raise StoreError(f"Cannot store the sequence: {error}.") from error
        weakref.finalize(self, self._file.close)
        self._store = store
        self.size_bytes = 0

    def write(self, value: object, previous: Record | None = None) -> Record:
        """Store `value`, over `previous` if that is in this file and is large enough."""
        data = memoryview(pickle.dumps(value, pickle.HIGHEST_PROTOCOL))
        if previous and previous.file is self and previous.size_bytes >= len(data):
            record = previous
        else:
            record = Record(self, self.size_bytes, len(data))
            self._store.require_quota(len(data))
        try:
            self._file.seek(record.offset)
            while data:
                data = data[self._file.write(data) :]
        except OSError as error:
            raise StoreError(f"Cannot store the sequence: {error}.") from error
        self.size_bytes = max(self.size_bytes, record.offset + record.size_bytes)
        self._store.sequence_file_bytes[self] = self.size_bytes
        return record

    def read(self, offset: int) -> Any:
        """Read and unpickle the value at byte `offset`."""
        try:
            self._file.seek(offset)
            return pickle.load(self._file)
        except OSError as error:
            raise StoreError(f"Cannot read the sequence: {error}.") from error
