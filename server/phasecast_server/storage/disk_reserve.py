"""Space that is reserved on the data directory's disk: SQLite needs some even to delete a row."""

import os
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

RESERVE_BYTES = 2**21


class DiskReserve:
    """A placeholder file of RESERVE_BYTES, which is truncated to make space for a deletion."""

    def __init__(self, data_directory: Path) -> None:
        self._file = data_directory / "reserve"
        self._lock = threading.Lock()
        self._user_count = 0

    def refill_space(self) -> None:
        """Grow the reserve to RESERVE_BYTES, or as far as the disk allows, unless it is in use."""
        with self._lock, suppress(OSError), self._file.open("ab", buffering=0) as file:
            if not self._user_count and (missing_bytes := RESERVE_BYTES - file.tell()) > 0:
                file.write(os.urandom(missing_bytes))  # Zeros would be compressed away.

    @contextmanager
    def release_space(self) -> Iterator[None]:
        """Free the reserve if the disk is full, and refill it on exit."""
        with self._lock, suppress(OSError):
            self._user_count += 1
            if shutil.disk_usage(self._file.parent).free < RESERVE_BYTES:
                os.truncate(self._file, 0)
        try:
            yield
        finally:
            with self._lock:
                self._user_count -= 1
            self.refill_space()
