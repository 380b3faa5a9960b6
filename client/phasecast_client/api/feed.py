"""The client for a display's live input websocket."""

import json
from typing import Any, Unpack

import numpy as np

from phasecast_client.api.connection import build_display_path
from phasecast_client.api.uploads import DepthOptions, describe_value
from phasecast_client.api.websocket import WebSocketClient
from phasecast_client.errors import ClientError, UnreachableError
from phasecast_client.protocol.messages import MAX_MESSAGE_BYTES, Buffer, Frame, encode_buffers

_SLOT_TIMEOUT_S = 1  # Time to wait for a shared-memory slot before falling back to the socket.


class Feed(WebSocketClient):
    """A connection to a display's live input.

    Sending never waits for rendering: the server renders the newest frame and drops older ones.
    `sent`, `rendered` and `dropped` are frame counts.
    """

    def __init__(self, url: str, display: str, token: str | None = None) -> None:
        super().__init__(url, f"{build_display_path(display)}/input?shared=1", token)
        self.sent = 0
        self.rendered = 0
        self.dropped = 0
        self.seq = 0
        self.answered = 0

    def send(
        self,
        picture: np.ndarray | bytes,
        depth: np.ndarray | bytes | None = None,
        *,
        channel_order: str | None = None,
        **options: Unpack[DepthOptions],
    ) -> None:
        """Send an image and an optional depth map, each as an array or a file's bytes.

        An array is grey, RGB or RGBA, unless `channel_order` is "BGR" or "BGRA", or "RGBX" or
        "BGRX" to ignore alpha. Raise ClientError if the server rejected an earlier frame.
        """
        parts = {"picture": _validate_frame_part("picture", picture)}
        if depth is not None:
            parts["depth"] = _validate_frame_part("depth", depth)
        header = {name: _describe_frame_part(part) for name, part in parts.items()}
        if channel_order is not None:
            header["picture"]["channel_order"] = channel_order
        self._send_frame(encode_buffers({**header, **options}, *parts.values()))

    def send_levels(self, levels: np.ndarray, raw: bool = False) -> None:
        """Send a precomputed hologram, in the shape of `Frame.levels`. `raw` skips corrections."""
        frame = Frame(0, levels, 8 * levels.itemsize, "drive" if raw else "ideal")
        self._send_frame(frame.to_buffers())

    def finish(self, timeout_s: float = 120) -> None:
        """Block until the last frame sent is the display's current frame."""
        while self.answered < self.sent:
            if not self.receive_notice(timeout_s):
                raise UnreachableError(
                    f"The server did not render the last frame within timeout_s={timeout_s}."
                )

    def _send_frame(self, buffers: list[Buffer]) -> None:
        byte_count = sum(map(len, buffers))
        if byte_count > MAX_MESSAGE_BYTES:
            raise ClientError(
                f"The frame has {byte_count:,} bytes, but the limit is {MAX_MESSAGE_BYTES >> 20} "
                "MiB. Scale it down."
            )
        while self.receive_notice(0):
            pass
        reference = self._channel.write(buffers, _SLOT_TIMEOUT_S) if self._channel else None
        self._send(reference or b"".join(buffers))
        self.sent += 1

    def receive_notice(self, timeout_s: float) -> bool:
        """Process one notice from the server. Return False on timeout.

        Afterwards, the display's frame `seq` corresponds to input number `answered`.
        """
        if (text := self._receive(timeout_s)) is None:
            return False
        notice: dict[str, Any] = json.loads(text)
        self.answered = max(self.answered, notice["input"])
        self.rendered = notice["rendered"]
        self.dropped = notice["dropped"]
        self.seq = notice["seq"]
        if "error" in notice:
            raise ClientError(f"Frame {notice['input']} was rejected: {notice['error']}")
        return True


def _validate_frame_part(name: str, part: np.ndarray | bytes) -> np.ndarray | bytes:
    if isinstance(part, bytes) or (
        isinstance(part, np.ndarray) and part.dtype.name in ("uint8", "uint16")
    ):
        return part
    if isinstance(part, np.ndarray) and part.dtype.kind == "f":
        return part.astype(np.float32, copy=False)
    raise ClientError(
        f"{name} must be a file's bytes or a uint8, uint16 or float array; "
        f"got {describe_value(part)}."
    )


def _describe_frame_part(part: np.ndarray | bytes) -> dict[str, object]:
    if isinstance(part, bytes):
        return {"bytes": len(part)}
    return {"shape": part.shape, "dtype": part.dtype.name}
