"""The servers and workers of a store. A node is live for as long as it renews its lease."""

import logging
import platform
import secrets
import threading
import time
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

import sqlalchemy as sql

from phasecast.errors import PhasecastError
from phasecast.io.files import write_atomically
from phasecast_server.storage.schema import NODES
from phasecast_server.storage.store import Store

_RENEWALS_PER_LEASE = 5
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Node:
    """A server or worker that uses the store."""

    name: str
    role: str  # server or worker
    device: str
    url: str | None = None


def get_node_name(data_directory: Path, instance_name: str) -> str:
    """Return a node name that is stable across restarts.

    The caller must hold the lock of `instance_name` in `data_directory`.
    """
    if not (file := data_directory / f"{instance_name}.id").exists():
        write_atomically(file, secrets.token_hex(4).encode())
    return f"{platform.node()[:64]}/{instance_name}-{file.read_text()[:8]}"


def select_live_names(store: Store) -> sql.Select[str]:
    """Return a query for the names of the nodes whose lease is valid."""
    return sql.select(NODES.c.name).where(NODES.c.expires > store.now_s)


def list_live_nodes(store: Store) -> list[Node]:
    """Return the nodes whose lease is valid, sorted by name."""
    query = (
        select_live_names(store)
        .add_columns(NODES.c.role, NODES.c.device, NODES.c.url)
        .order_by("name")
    )
    with store.begin_transaction() as connection:
        return [Node(**row._asdict()) for row in connection.execute(query)]


class Lease:
    """A node's lease, which a background thread renews.

    It expires locally before it expires in the store, so two nodes never both act as an owner.
    """

    def __init__(self, store: Store, node: Node, duration_s: float) -> None:
        self._store = store
        self.node = node
        self._duration_s = duration_s
        self._expires_at = 0.0
        self._term = 0
        self._stop_event = threading.Event()
        self._renew_lease()
        self._thread = threading.Thread(target=self._renew_periodically, name="lease", daemon=True)
        self._thread.start()

    @property
    def lease_term(self) -> int | None:
        """None while the lease is expired, and otherwise a number that each expiry changes."""
        return self._term if time.monotonic() < self._expires_at else None

    def _renew_periodically(self) -> None:
        """Count each interval from a renewal's start, as the lease's duration is counted."""
        interval_s = self._duration_s / _RENEWALS_PER_LEASE
        started_at = time.monotonic()
        while not self._stop_event.wait(max(started_at + interval_s - time.monotonic(), 0)):
            started_at = time.monotonic()
            try:
                self._renew_lease()
            except PhasecastError as error:
                log.warning("%s", error)

    def _renew_lease(self) -> None:
        requested_at = time.monotonic()
        now = self._store.now_s
        values = asdict(self.node) | {"expires": now + self._duration_s}
        update = NODES.update().filter_by(name=self.node.name).values(values)
        with self._store.begin_transaction() as connection:
            if not connection.execute(update).rowcount:
                connection.execute(NODES.delete().where(NODES.c.expires < now - 86400))
                connection.execute(NODES.insert().values(values))
        if self.lease_term is None:
            self._term += 1
        self._expires_at = requested_at + self._duration_s

    def close(self) -> None:
        """Release the lease, so that other nodes can take over immediately."""
        self._stop_event.set()
        self._thread.join(2)
        self._expires_at = 0
        with suppress(PhasecastError), self._store.begin_transaction() as connection:
            connection.execute(NODES.delete().filter_by(name=self.node.name))
