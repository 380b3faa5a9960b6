"""A driver stream that reconnects in a background thread, so the screen is never blocked."""

import logging
import threading
from queue import Empty, SimpleQueue
from typing import NamedTuple

from phasecast_client.api.stream import Stream
from phasecast_client.cameras import Camera
from phasecast_client.errors import RefusedError, UnreachableError
from phasecast_client.protocol.messages import Frame

_RETRY_INTERVAL_S = 0.5
log = logging.getLogger(__name__)


class ReceivedFrame(NamedTuple):
    """A frame and the stream to acknowledge it on. Both are None after a disconnection."""

    frame: Frame | None = None
    stream: Stream | None = None


class ReconnectingStream:
    """A `Stream` that retries while the server is down or the display does not exist.

    The processes of a bench can therefore start in any order. `receive` raises any other error,
    such as an invalid token.
    """

    def __init__(
        self, url: str, display: str, token: str | None, name: str, camera: Camera | None
    ) -> None:
        self._queue: SimpleQueue[ReceivedFrame | Exception] = SimpleQueue()
        self._closing = threading.Event()
        self._thread = threading.Thread(
            target=self._receive_frames, args=(url, display, token, name, camera), daemon=True
        )
        self._thread.start()

    def receive(self, timeout_s: float) -> ReceivedFrame | None:
        """Return the next frame or disconnection, or None on timeout."""
        try:
            item = self._queue.get(timeout=timeout_s)
        except Empty:
            return None
        if isinstance(item, Exception):
            raise item
        return item

    def close(self) -> None:
        """Stop the background thread."""
        self._closing.set()
        self._thread.join(2)

    def _receive_frames(
        self, url: str, display: str, token: str | None, name: str, camera: Camera | None
    ) -> None:
        last_error_message = None
        while not self._closing.is_set():
            try:
                with Stream(url, display, token, name, camera) as stream:
                    log.info("Driving %s.", display)
                    last_error_message = None
                    while not self._closing.is_set():
                        if frame := stream.receive(0.1):
                            self._queue.put(ReceivedFrame(frame, stream))
            except Exception as error:
                if not _is_retryable(error):
                    self._queue.put(error)
                    return
                if last_error_message is None:
                    self._queue.put(ReceivedFrame())
                if str(error) != last_error_message:
                    last_error_message = str(error)
                    log.warning("%s Retrying.", last_error_message)
                self._closing.wait(_RETRY_INTERVAL_S)


def _is_retryable(error: Exception) -> bool:
    if isinstance(error, RefusedError):
        return error.status in (404, 421, 429) or error.status >= 500
    return isinstance(error, UnreachableError)
