"""Temporary directories of backups, which the next start deletes if their process died."""

import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

_SCRATCH_DIRECTORY = "backup.scratch"
_LOCK_FILE = "owner.lock"
_PARTIAL_OUTPUT_FILE = "partial-output"


@contextmanager
def open_scratch_directory(
    data_directory: Path, partial_output: Path | None = None
) -> Iterator[Path]:
    """Yield an empty directory, which is locked while it is in use.

    `partial_output` names a temporary file elsewhere, to delete with it if this process dies.
    """
    delete_abandoned_scratch(data_directory)
    root = data_directory / _SCRATCH_DIRECTORY
    root.mkdir(0o700, exist_ok=True)
    with _lock_root(root):
        directory = Path(tempfile.mkdtemp(dir=root))
        lock = FileLock(directory / _LOCK_FILE).acquire()
    try:
        with lock:
            if partial_output:
                (directory / _PARTIAL_OUTPUT_FILE).write_bytes(bytes(partial_output.absolute()))
            yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


def delete_abandoned_scratch(data_directory: Path) -> None:
    """Delete each scratch directory that no process has locked, with its partial output."""
    root = data_directory / _SCRATCH_DIRECTORY
    if not root.is_dir():
        return
    with suppress(OSError), _lock_root(root):
        for directory in filter(Path.is_dir, root.iterdir()):
            with suppress(OSError):  # A held lock raises TimeoutError, which is one.
                with FileLock(directory / _LOCK_FILE, blocking=False), suppress(OSError):
                    partial_output = (directory / _PARTIAL_OUTPUT_FILE).read_bytes()
                    os.unlink(partial_output)
                shutil.rmtree(directory)


def _lock_root(root: Path) -> FileLock:
    """Keep a cleanup from seeing a directory between its creation and its locking."""
    return FileLock(root / _LOCK_FILE)
