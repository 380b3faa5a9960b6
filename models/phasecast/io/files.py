"""TOML reading, atomic file writes, and validation of output paths."""

import json
import os
import re
import secrets
import tomllib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from phasecast.errors import PhasecastError

MAX_TOML_BYTES = 64 * 1024


def read_toml(
    path: str | Path, description: str, error_type: type[PhasecastError]
) -> dict[str, Any]:
    """Parse the file at `path` as `decode_toml` does."""
    try:
        with open(path, "rb") as file:
            data = file.read(MAX_TOML_BYTES + 1)
    except OSError as error:
        raise error_type(f"Cannot read the {description} {path}: {error.strerror}.") from error
    return decode_toml(data, str(path), description, error_type)


def decode_toml(
    data: bytes, name: str, description: str, error_type: type[PhasecastError]
) -> dict[str, Any]:
    """Parse TOML, or a JSON object, from the file `name`. Raise `error_type` if it is invalid.

    `description`, such as "bench", names the file's content in error messages.
    """
    if len(data) > MAX_TOML_BYTES:
        raise error_type(
            f"{name} is too large: a {description} file must be at most {MAX_TOML_BYTES // 1024} "
            "KiB of TOML."
        )
    is_json = is_json_object(data)
    try:
        text = data.decode("utf-8-sig")
        return json.loads(text) if is_json else tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        if is_json:
            raise error_type(f"{name} is not JSON in UTF-8: {error}.") from error
        if match := re.search(r"\(at line (\d+), column \d+\)$", str(error)):
            line = text.split("\n")[int(match[1]) - 1].strip()
            raise error_type(
                f"Line {match[1]} of {name}, {line[:60]!r}, is not TOML: {error}. Write numbers "
                "with a decimal point and no unit, and strings in quotes."
            ) from error
        raise error_type(f"{name} is not a TOML file in UTF-8: {error}.") from error


def is_json_object(data: bytes) -> bool:
    """Return whether `data` starts as a JSON object does. TOML never starts with a brace."""
    return bool(re.match(rb"(\xef\xbb\xbf)?\s*\{", data))


def write_atomically(path: str | Path, data: bytes) -> None:
    """Write `data` to `path` atomically."""
    with open_atomic_writer(path) as file:
        file.write(data)


@contextmanager
def open_atomic_writer(path: str | Path, private: bool = False) -> Iterator[BinaryIO]:
    """Open a temporary file that atomically replaces `path` when the block ends.

    An exception or a power failure leaves the old file intact. A private file has mode 0600.
    """
    temporary_path = Path(path).parent / f".{secrets.token_hex(8)}.part"
    try:
        try:
            temporary_path.touch(0o600 if private else 0o666)
            with temporary_path.open("wb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)
    except OSError as error:
        raise PhasecastError(f"Cannot write {path}: {error.strerror}.") from error


def require_writable(path: Path) -> Path:
    """Return `path`, or raise if it cannot be written. Call it before a long computation."""
    if path.is_dir() or not os.access(path.parent, os.W_OK):
        raise PhasecastError(f"Cannot write {path}. Name a file in a writable directory.")
    return path


def make_directory(path: Path) -> None:
    """Create the directory `path` and its parents, unless it exists."""
    try:
        path.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise PhasecastError(f"Cannot create the directory {path}: {error.strerror}.") from error


def require_suffix(path: str | Path, suffix: str, description: str) -> Path:
    """Return `path`, or raise if it does not end in `suffix`.

    `description`, such as "a PNG", names the file's content in the error message.
    """
    if Path(path).suffix.lower() != suffix:
        raise PhasecastError(f"{path} would contain {description}. Use the suffix {suffix}.")
    return Path(path)


def is_url(text: str) -> bool:
    """Return whether `text` is a URL, even after `Path` has merged its slashes."""
    return bool(re.match(r"\s*[a-z][a-z0-9+.-]+:[/\\]", text, re.IGNORECASE))
