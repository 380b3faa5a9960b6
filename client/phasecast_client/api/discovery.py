"""Token discovery for a server that the same user runs on this machine.

A server writes a record, which only its user can read, for the loopback address that it listens
on, and holds a lock on it for as long as it listens. The operating system releases the lock of a
killed server, so a stale record is never used for the next process on that port.
"""

import ipaddress
import json
import os
import socket
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import httpx

_STALE_RECORD_AGE_S = 60


class LocalServer(NamedTuple):
    """The URL and token of a discovered server."""

    url: str
    token: str


def find_local_server(url: str) -> LocalServer | None:
    """Return the running server of this user that `url` names, if its host is a loopback one.

    The token must go to the returned URL: another user can listen on the other IP address that
    `localhost` resolves to.
    """
    parsed_url = httpx.URL(url)
    port = parsed_url.port or (443 if parsed_url.scheme == "https" else 80)
    hosts = ("127.0.0.1", "::1") if parsed_url.host == "localhost" else (parsed_url.host,)
    for host in hosts:
        # RuntimeError: the user has no home directory.
        with suppress(OSError, RuntimeError, ValueError, LookupError):
            if ipaddress.ip_address(host).is_loopback:
                with _get_record_path(parsed_url.scheme, host, port).open("rb") as file:
                    token = json.load(file)["token"]
                    if _is_locked(file.fileno()):
                        # With TLS the certificate identifies the server, by the host's name.
                        is_tls = parsed_url.scheme == "https"
                        pinned_url = parsed_url if is_tls else parsed_url.copy_with(host=host)
                        return LocalServer(str(pinned_url).rstrip("/"), token)
    return None


@contextmanager
def publish_local_server(scheme: str, host: str, port: int, token: str) -> Iterator[None]:
    """Let this user's clients find `token` for the loopback IP address `host`.

    The caller must be bound to the address for the whole of the context.
    """
    path = _get_record_path(scheme, host, port)
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    _delete_stale_records(path.parent)
    path.unlink(missing_ok=True)
    descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
    try:
        _lock_file(descriptor)
        os.write(descriptor, json.dumps({"token": token}).encode())
        yield
    finally:
        os.close(descriptor)
        with suppress(OSError):
            path.unlink()


def _get_record_path(scheme: str, host: str, port: int) -> Path:
    variable = "LOCALAPPDATA" if sys.platform == "win32" else "XDG_STATE_HOME"
    state_directory = Path(os.environ.get(variable) or Path.home() / ".local/state")
    # Machines can share a home directory, but not a loopback address.
    directory = state_directory / "phasecast" / "servers" / socket.gethostname()
    return directory / f"{scheme}-{ipaddress.ip_address(host).packed.hex()}-{port}.json"


def _delete_stale_records(directory: Path) -> None:
    for path in directory.glob("*.json"):
        with suppress(OSError):
            # A new record may belong to a server that is about to lock it.
            if time.time() - path.stat().st_mtime > _STALE_RECORD_AGE_S:
                with path.open("rb") as file:
                    is_stale = not _is_locked(file.fileno())
                if is_stale:
                    path.unlink()


if sys.platform == "win32":
    import msvcrt

    _LOCK_OFFSET = 2**16  # Locks are mandatory here, so the locked byte is past the content.

    def _lock_file(descriptor: int) -> None:
        os.lseek(descriptor, _LOCK_OFFSET, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_LOCK, 1)
        os.lseek(descriptor, 0, os.SEEK_SET)

    def _is_locked(descriptor: int) -> bool:
        # Reading takes no lock, so two clients cannot mistake each other for the server.
        os.lseek(descriptor, _LOCK_OFFSET, os.SEEK_SET)
        try:
            os.read(descriptor, 1)
        except PermissionError:
            return True
        return False

else:
    import fcntl

    def _lock_file(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX)

    def _is_locked(descriptor: int) -> bool:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return True
        return False
