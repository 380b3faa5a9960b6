"""The client for a display's driver websocket."""

import json
import threading
from contextlib import suppress
from urllib.parse import urlencode

from phasecast_client.api.connection import build_display_path
from phasecast_client.api.websocket import WebSocketClient
from phasecast_client.cameras import Camera
from phasecast_client.device_spec import format_error_line
from phasecast_client.errors import ClientError
from phasecast_client.protocol.messages import Frame, encode_message

_HEARTBEAT_INTERVAL_S = 2


class Stream(WebSocketClient):
    """A driver's connection to a display.

    It receives the current frame first, then the newest frame after each acknowledgement or
    rejection. The server sends up to `window` frames, from 1 to 3, before it waits for one.
    A driver with a `name` replaces any other of that name, such as its own stale connection.
    A thread sends heartbeats, so the server disconnects a frozen process but not a slow one.
    """

    def __init__(
        self,
        url: str,
        display: str,
        token: str | None = None,
        name: str = "",
        camera: Camera | None = None,
        window: int = 1,
    ) -> None:
        options = {"name": name, "camera": int(bool(camera)), "window": window}
        query = urlencode(options | {"heartbeat": 1, "shared": 1, "subframes": 1, "packed": 1})
        super().__init__(url, f"{build_display_path(display)}/stream?{query}", token)
        self._camera = camera
        self._closed = threading.Event()
        threading.Thread(target=self._send_heartbeats, name="heartbeat", daemon=True).start()

    def close(self) -> None:
        """Stop the heartbeats and close the connection."""
        self._closed.set()
        super().close()

    def _send_heartbeats(self) -> None:
        with suppress(ClientError):  # The next `receive` reports the lost connection.
            while not self._closed.wait(_HEARTBEAT_INTERVAL_S):
                self._send({"heartbeat": True})

    def receive(self, timeout_s: float | None = None) -> Frame | None:
        """Return the next frame, or None on timeout. Serve capture requests while waiting."""
        while isinstance(message := self._receive(timeout_s), str):
            notice = json.loads(message)
            if self._channel and "shared" in notice:
                return Frame.unpack(self._channel.borrow(notice) or self._channel.read(notice))
            if self._camera and (capture_id := notice.get("capture")):
                self._send(_capture_image(self._camera, capture_id))
        return None if message is None else Frame.unpack(message)

    def acknowledge(self, frame: Frame, settle_ms: float = 0, warning: str | None = None) -> None:
        """Report that the frame is on the panel, and will have settled after `settle_ms`.

        `warning` says why it is shown at reduced quality, and is truncated to 500 characters.
        """
        reply = {"shown": frame.seq, "settle_ms": settle_ms}
        self._send({**reply, "warning": warning[:500]} if warning else reply)

    def refuse(self, frame: Frame, reason: str) -> None:
        """Report that the frame cannot be shown. `reason` is truncated to 500 characters."""
        self._send({"refused": frame.seq, "reason": reason[:500]})


def _capture_image(camera: Camera, capture_id: int) -> bytes | dict[str, object]:
    try:
        pixels = camera.capture()
        header = {"capture": capture_id, "shape": pixels.shape, "dtype": pixels.dtype.name}
        return encode_message(header, pixels)
    except Exception as error:  # A camera failure must not stop the driver and blank the panel.
        return {"capture": capture_id, "reason": format_error_line(error)}
