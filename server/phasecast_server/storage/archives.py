"""Uploaded files, with zip archives expanded. An uploaded name is never used as a path."""

import io
import re
import stat
import zipfile
from collections.abc import Callable, Iterable
from functools import partial
from typing import IO, NamedTuple

from phasecast.errors import PhasecastError, TooLargeError

MAX_FILES = 20_000
MAX_UNPACKED_BYTES = 2**30
MAX_FILE_BYTES = 256 * 2**20

_ENTRY_SIGNATURE = b"PK\x01\x02"


class UploadedFile(NamedTuple):
    """An uploaded file or a zip entry, which is read on demand."""

    name: str  # with / as the directory separator
    read: Callable[[], bytes]

    @property
    def is_hidden(self) -> bool:
        """Whether a path component is a dotfile or macOS archive metadata."""
        return any(
            part.startswith((".", "__MACOSX")) for part in self.name.split("/") if part != "."
        )


def expand_uploads(uploads: Iterable[tuple[str, IO[bytes]]]) -> list[UploadedFile]:
    """Return the files of `uploads`, (name, file) pairs, with each zip replaced by its entries."""
    files: list[UploadedFile] = []
    unpacked_bytes = 0
    for name, file in uploads:
        data = file.read()
        if not (name.lower().endswith(".zip") or data.startswith(b"PK\x03\x04")):
            files.append(UploadedFile(_sanitise_name(name), partial(bytes, data)))
            continue
        # Estimate the count first, since the limit exists to bound the cost of parsing entries.
        _check_upload_limits(len(files) + data.count(_ENTRY_SIGNATURE) // 2, unpacked_bytes)
        try:
            archive = zipfile.ZipFile(io.BytesIO(data))
        except Exception as error:  # zipfile raises many types on a damaged file.
            raise PhasecastError(
                f"{_sanitise_name(name)} is not a valid zip file: {error}."
            ) from error
        for entry in archive.infolist():
            _validate_entry(entry)
            if not entry.filename.endswith("/"):  # is_dir fails on an empty name
                files.append(
                    UploadedFile(
                        _sanitise_name(entry.filename), partial(_read_entry, archive, entry)
                    )
                )
                unpacked_bytes += entry.file_size
        _check_upload_limits(len(files), unpacked_bytes)
    return files


def _check_upload_limits(file_count: int, unpacked_bytes: int) -> None:
    if file_count > MAX_FILES or unpacked_bytes > MAX_UNPACKED_BYTES:
        raise TooLargeError(
            f"The upload exceeds the limit of {MAX_FILES:,} files or {MAX_UNPACKED_BYTES >> 30} "
            "GiB unpacked."
        )


def _validate_entry(entry: zipfile.ZipInfo) -> None:
    name = _sanitise_name(entry.filename)
    if re.search(r"^/|^\w:|(^|/)\.\.(/|$)", entry.orig_filename.replace("\\", "/")):
        raise PhasecastError(
            f"The zip entry {name!r} points outside the archive. Use relative paths without '..'."
        )
    if stat.S_ISLNK(entry.external_attr >> 16):
        raise PhasecastError(f"The zip entry {name!r} is a symbolic link. Add the file itself.")
    if entry.file_size > MAX_FILE_BYTES:
        raise TooLargeError(
            f"The zip entry {name!r} exceeds the limit of {MAX_FILE_BYTES >> 20} MiB."
        )
    # zipfile bounds the decompressed size only for these two methods.
    if entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) or entry.flag_bits & 1:
        raise PhasecastError(
            f"The zip entry {name!r} must be unencrypted, and stored or compressed with Deflate."
        )


def _read_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo) -> bytes:
    try:
        with archive.open(entry) as file:
            return file.read(entry.file_size + 1)  # A header may understate the size.
    except Exception as error:
        raise PhasecastError(
            f"The zip entry {_sanitise_name(entry.filename)!r} is damaged."
        ) from error


def _sanitise_name(name: str) -> str:
    truncated = name.replace("\\", "/")[-200:]
    return "".join(character if character.isprintable() else "?" for character in truncated)
