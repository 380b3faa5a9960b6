"""The websocket transport."""

import json
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Self

from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.sync.client import connect

from phasecast_client.api.connection import (
    Endpoint,
    call_server,
    create_ssl_context,
    make_unreachable_error,
    normalise_server_url,
)
from phasecast_client.errors import ClientError, RefusedError, UnreachableError
from phasecast_client.protocol.messages import MAX_MESSAGE_BYTES
from phasecast_client.protocol.shared_memory import OFFER_HEADER, SharedChannel

REPLACED_CLOSE_CODE = 4000  # The close code for a driver replaced by another of the same name.


class WebSocketClient:
    """An authenticated websocket that raises every failure as a ClientError.

    `_channel` is the shared memory that the server offered, or None if this process cannot attach.
    """

    def __init__(self, url: str, path: str, token: str | None) -> None:
        self._exit_stack = ExitStack()
        call_server(
            normalise_server_url(url), token, lambda endpoint: self._open_socket(endpoint, path)
        )

    def _open_socket(self, endpoint: Endpoint, path: str) -> None:
        self._url = endpoint.url
        websocket_url = f"ws{self._url.removeprefix('http')}{path}"
        with self._translate_errors():
            connection = connect(
                websocket_url,
                additional_headers=endpoint.headers,
                compression=None,  # Holograms barely compress, and deflate would dominate the cost.
                max_size=MAX_MESSAGE_BYTES,
                proxy=None,
                ssl=create_ssl_context() if websocket_url.startswith("wss:") else None,
                # An unplugged cable sends no close frame; only a ping timeout detects it.
                ping_interval=2,
                ping_timeout=8,
                close_timeout=1,
            )
            self._socket = self._exit_stack.enter_context(connection)
        response = self._socket.response
        offer = response.headers.get(OFFER_HEADER, "") if response else ""
        self._channel = SharedChannel.from_offer(offer)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the connection and release its shared memory."""
        self._exit_stack.close()
        self._channel = None

    def _send(self, message: bytes | Mapping[str, object]) -> None:
        with self._translate_errors():
            self._socket.send(message if isinstance(message, bytes) else json.dumps(message))

    def _receive(self, timeout_s: float | None) -> str | bytes | None:
        with self._translate_errors():
            try:
                return self._socket.recv(timeout_s)
            except TimeoutError:
                return None

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except InvalidStatus as error:
            raise RefusedError(error.response.status_code, error.response.body) from error
        except ConnectionClosed as error:
            reason = (error.rcvd and error.rcvd.reason) or f"Lost the connection to {self._url}."
            is_replaced = error.rcvd and error.rcvd.code == REPLACED_CLOSE_CODE
            if is_replaced:
                raise ClientError(reason) from error
            raise UnreachableError(reason) from error
        except (OSError, WebSocketException) as error:
            raise make_unreachable_error(self._url, error) from error
