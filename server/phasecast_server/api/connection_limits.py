"""Limits on connections that have not sent a request, and so have not reached any middleware."""

import asyncio
import socket
from contextlib import suppress
from typing import Any

from uvicorn.protocols.http.h11_impl import H11Protocol

from phasecast.errors import PhasecastError

# Their sum stays under the default limit of 1024 file descriptors.
MAX_SOCKETS = 600
MAX_HANDSHAKES = 128
IDLE_TIMEOUT_S = 10
_ACCEPT_BATCH_SIZE = 16  # After each batch, the event loop can set up or close connections.


class Listener(socket.socket):
    """A listening socket that limits pending TLS handshakes, which have no protocol yet."""

    def __init__(self, host: str, port: int) -> None:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__(fileno=socket.create_server((host, port), family=family).detach())
        except OSError as error:
            raise PhasecastError(
                f"Cannot listen on {host} port {port}: {error.strerror}. Change --host or --port."
            ) from error
        # Connections inherit this. Without it, the end of each message waits some 40 ms for an ACK.
        self.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.pending_sockets: dict[int, socket.socket] = {}  # by file descriptor, oldest first
        self._accept_count = 0

    def accept(self) -> tuple[socket.socket, Any]:
        """Accept a connection, and shut down the oldest pending one above MAX_HANDSHAKES."""
        self._accept_count += 1
        if self._accept_count % _ACCEPT_BATCH_SIZE == 0:
            raise BlockingIOError
        connection, address = super().accept()
        self.pending_sockets.pop(connection.fileno(), None)  # The descriptor may be reused.
        self.pending_sockets[connection.fileno()] = connection
        if len(self.pending_sockets) > MAX_HANDSHAKES:
            with suppress(OSError):
                self.pending_sockets.pop(next(iter(self.pending_sockets))).shutdown(
                    socket.SHUT_RDWR
                )
        return connection, address


class BoundedProtocol(H11Protocol):
    """An HTTP/1.1 protocol with a connection limit and an idle timeout.

    uvicorn alone accepts any number of connections, and waits indefinitely for their headers.
    """

    def __init__(self, listener: Listener, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._listener = listener

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        """Register the connection, enforce MAX_SOCKETS and start the idle timer."""
        super().connection_made(transport)
        if connection := transport.get_extra_info("socket"):
            self._listener.pending_sockets.pop(connection.fileno(), None)
        if len(self.connections) > MAX_SOCKETS:
            # Evict an idle connection if possible, so that idle peers cannot lock clients out.
            peers = (peer for peer in self.connections if isinstance(peer, BoundedProtocol))
            idle_peers = (peer for peer in peers if peer is not self and peer.is_idle)
            next(idle_peers, self).transport.abort()
        self.loop.call_later(IDLE_TIMEOUT_S, self._close_if_idle, None)

    @property
    def is_idle(self) -> bool:
        """Whether the connection is open and has no request in progress."""
        return not self.transport.is_closing() and (not self.cycle or self.cycle.response_complete)

    def _close_if_idle(self, previous_cycle: object) -> None:
        if self not in self.connections:  # Closed, or upgraded to a websocket.
            return
        if self.is_idle and self.cycle is previous_cycle:
            self.transport.close()
        else:
            self.loop.call_later(
                IDLE_TIMEOUT_S, self._close_if_idle, self.cycle if self.is_idle else None
            )
