"""The store's files, in a local directory or an S3 bucket, through fsspec. All calls block."""

import json
import os
import re
import shutil
import tempfile
import time
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path

import fsspec
from fsspec.implementations.local import LocalFileSystem

from phasecast.io.files import write_atomically
from phasecast_server.errors import StoreError

# Each kind has one directory per row, named by the row's id. Any other directory is a user's.
ROW_ID_PATTERNS = {"datasets": "[0-9a-f]{32}", "jobs": "[0-9a-f]{12}"}
FORMAT = 1
ID_FILE = "store.json"
UNCLAIMED_DIRECTORY = "unclaimed"


class FileStore:
    """Files by key. A key is a /-separated path that the server generates, never user input."""

    def __init__(self, location: str | Path) -> None:
        self.name = str(location)
        self._is_local = isinstance(location, Path) or "://" not in location
        if not self._is_local and not self.name.startswith("s3://"):
            raise StoreError("PHASECAST_FILES must be a directory path or s3://BUCKET/PATH.")
        with self._translate_errors():
            if self._is_local:
                self._file_system = LocalFileSystem()
                root = Path(location).absolute().as_posix()
            else:
                # Other machines write to the bucket too, so listings must not be cached.
                self._file_system, root = fsspec.url_to_fs(location, use_listings_cache=False)
        self._root: str = root.rstrip("/")

    def _get_path(self, key: str) -> str:
        return f"{self._root}/{key}"

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except ImportError as error:
            raise StoreError(f"{error}. For S3, install Phasecast with its extra s3.") from error
        except Exception as error:  # Each file system has its own exception types.
            cause = " ".join(str(error).split())[:300].rstrip(".")
            raise StoreError(f"Cannot use the files in {self.name}: {cause}.") from error

    def write(self, key: str, data: bytes) -> None:
        """Write `data` to `key` atomically and durably."""
        with self._translate_errors():
            if not self._is_local:
                self._file_system.pipe_file(self._get_path(key), data)
                return
            path = Path(self._get_path(key))
            path.parent.mkdir(parents=True, exist_ok=True)
            write_atomically(path, data)
            if os.name == "posix":
                # After a power failure, no row may refer to a file that was lost.
                for directory in path.parents[: key.count("/") + 1]:
                    _sync_directory(directory)

    def read(self, key: str) -> bytes:
        """Return the contents of `key`."""
        with self._translate_errors():
            return bytes(self._file_system.cat_file(self._get_path(key)))

    def list_files(self, prefix: str) -> dict[str, int]:
        """Return the size in bytes of each file under `prefix`, by key, except partial files."""
        with self._translate_errors():
            file_infos = self._file_system.find(self._get_path(prefix), detail=True)
            root_length = len(self._get_path(""))
            return {
                path[root_length:]: info["size"]
                for path, info in file_infos.items()
                if not path.endswith(".part")
            }

    def delete_files(self, prefix: str) -> None:
        """Delete all files under `prefix`."""
        if self._is_local:
            shutil.rmtree(self._get_path(prefix), ignore_errors=True)
        elif keys := self.list_files(prefix):
            with self._translate_errors():
                self._file_system.rm([self._get_path(key) for key in keys])

    @contextmanager
    def open_local_copy(self, prefix: str, scratch_directory: Path) -> Iterator[Path]:
        """Yield a local directory with the files under `prefix`.

        For a bucket it is a temporary copy in `scratch_directory`, so store each file that is
        written there with `upload_file`.
        """
        if self._is_local:
            with self._translate_errors():
                path = Path(self._get_path(prefix))
                path.mkdir(parents=True, exist_ok=True)
            yield path
            return
        with tempfile.TemporaryDirectory(dir=scratch_directory) as copy_directory:
            for key in self.list_files(prefix):
                with self._translate_errors():
                    file = Path(copy_directory, key[len(prefix) + 1 :])
                    file.parent.mkdir(0o700, parents=True, exist_ok=True)
                    self._file_system.get_file(self._get_path(key), str(file))
            yield Path(copy_directory)

    def upload_file(self, prefix: str, file: Path) -> None:
        """Store `file`, from `open_local_copy`, under `prefix`. A local store already has it."""
        if not self._is_local:
            self.write(f"{prefix}/{file.name}", file.read_bytes())

    def list_row_ids(self, kind: str) -> set[str]:
        """Return the names of the directories under `kind` that have the form of a row's id."""
        with self._translate_errors():
            root = self._get_path(kind)
            paths = (
                self._file_system.ls(root, detail=False) if self._file_system.exists(root) else []
            )
        names = (path.rstrip("/").rpartition("/")[2] for path in paths)
        return set(filter(re.compile(ROW_ID_PATTERNS[kind]).fullmatch, names))

    def delete_orphans(self, kind: str, row_ids: Collection[str], older_than_s: float) -> None:
        """Delete the directories of `kind` that are not in `row_ids`, which a crash may leave.

        A directory is skipped if any of its files is newer than `older_than_s`.
        """
        for name in self.list_row_ids(kind).difference(row_ids):
            keys = self.list_files(f"{kind}/{name}")
            with self._translate_errors():
                modified_times = [
                    self._file_system.modified(self._get_path(key)).timestamp() for key in keys
                ]
            if all(time.time() - modified_at >= older_than_s for modified_at in modified_times):
                self.delete_files(f"{kind}/{name}")

    def move_to_unclaimed(self, prefix: str) -> None:
        """Move a directory of a local store to where `delete_orphans` does not look."""
        destination = Path(self._get_path(f"{UNCLAIMED_DIRECTORY}/{prefix}"))
        with self._translate_errors():
            destination.parent.mkdir(parents=True, exist_ok=True)
            Path(self._get_path(prefix)).move(destination)

    def write_id(self, store_id: str) -> None:
        """Write the store id file, which binds these files to a database."""
        with self._translate_errors():
            self._file_system.makedirs(self._root, exist_ok=True)  # also creates the bucket
        self.write(ID_FILE, json.dumps({"format": FORMAT, "id": store_id}).encode())

    def read_id(self) -> str | None:
        """Return the id of the store that these files belong to, if they have one."""
        with self._translate_errors():
            has_id_file = self._file_system.exists(self._get_path(ID_FILE))
            metadata = (
                json.loads(self._file_system.cat_file(self._get_path(ID_FILE)))
                if has_id_file
                else None
            )
            is_later_format = metadata and metadata["format"] > FORMAT
        if is_later_format:
            raise StoreError(f"{self.name} is from a later release. Upgrade Phasecast.")
        return metadata and metadata["id"]


def _sync_directory(directory: Path) -> None:
    descriptor = os.open(directory, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
