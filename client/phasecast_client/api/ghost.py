"""The ghost imaging endpoints, exposed as `Client.ghost`."""

import base64
import io
import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from phasecast_client.api.http import Transport, build_form
from phasecast_client.api.uploads import Upload, build_array_part
from phasecast_client.api.websocket import WebSocketClient
from phasecast_client.errors import ClientError
from phasecast_client.protocol import messages


class ReconstructionResult(NamedTuple):
    """The images reconstructed from signals, with one dictionary of findings for each."""

    pictures: np.ndarray  # float32 from 0 to 1, (objects, rows, columns)
    findings: list[dict[str, Any]]
    problems: list[str]  # One message for each part of a raw trace that produced no image.


class StreamedReconstruction(NamedTuple):
    """One object reconstructed from a streamed trace.

    For a signal that is not a valid transit, `picture` is None and `finding` has only `error`.
    """

    picture: np.ndarray | None
    finding: dict[str, Any]


@dataclass(frozen=True)
class GhostApi:
    """The ghost imaging endpoints.

    Specify a mask as a file or an array, by the options `kind`, `size` and `measurements`, or by
    the option `model`. docs/guides/ghost-imaging.md lists the other options.
    """

    _transport: Transport
    _url: str
    _token: str | None

    def mask(self, mask: Upload | None = None, **options: Any) -> np.ndarray:
        """Return a mask as an array."""
        return _load_npy(self._post_form("/masks", options, mask=mask).content)

    def simulate(
        self, mask: Upload | None = None, objects: Upload | None = None, **options: Any
    ) -> np.ndarray:
        """Simulate the detector signals of `objects` behind a mask."""
        return _load_npy(
            self._post_form("/simulations", options, mask=mask, objects=objects).content
        )

    def reconstruct(
        self, signals: Upload, mask: Upload | None = None, **options: Any
    ) -> ReconstructionResult:
        """Reconstruct images from detector signals or a raw trace."""
        body = self._post_form("", options, signals=signals, mask=mask).json()
        images = _load_npy(base64.b64decode(body["pictures"]))
        return ReconstructionResult(images, body["findings"], body["problems"])

    def evaluate(self, objects: Upload | None = None, **options: Any) -> list[dict[str, Any]]:
        """Score reconstructions of `objects`. The options `kind`, `method` and `rate` are lists."""
        files = {} if objects is None else {"objects": build_array_part(objects, "objects")}
        response = self._transport.request(
            "POST", "/v1/ghost/evaluations", files=files, data=options, timeout=None
        )
        return response.json()["scores"]

    def limits(self, **parameters: float) -> dict[str, float]:
        """Compute the speed limits of an optical setup."""
        params = build_form(None, **parameters)
        return self._transport.request("GET", "/v1/ghost/limits", params=params).json()

    def stream(self, mask: ArrayLike | None = None, **options: Any) -> "TraceStream":
        """Open a websocket that reconstructs objects from a continuous trace."""
        if mask is not None:
            options["rows"] = encode_mask_rows(mask)
        return TraceStream(self._url, self._token, options)

    def _post_form(self, route: str, options: dict[str, Any], **uploads: Upload | None) -> Any:
        files = {
            name: build_array_part(value, name)
            for name, value in uploads.items()
            if value is not None
        }
        form = build_form(None, **options)
        return self._transport.request(
            "POST", f"/v1/ghost{route}", files=files, data=form, timeout=None
        )


class TraceStream(WebSocketClient):
    """A connection that sends detector samples and receives reconstructions."""

    def __init__(self, url: str, token: str | None, stream_options: dict[str, Any]) -> None:
        super().__init__(url, "/v1/ghost/stream", token)
        try:
            self._send(stream_options)
            self.method = _parse_notice(self._receive(None))["method"]
        except ClientError:
            self.close()
            raise

    def send(self, samples: ArrayLike) -> None:
        """Send detector samples, (samples,) or (samples, detectors)."""
        values = np.asarray(samples, "<f4")
        for chunk in np.array_split(values, values.nbytes // 2**20 + 1):
            self._send(chunk.tobytes())

    def receive(self, timeout_s: float | None = None) -> StreamedReconstruction | None:
        """Return the next reconstruction, or None on timeout."""
        message = self._receive(timeout_s)
        if message is None:
            return None
        if not isinstance(message, bytes):
            return StreamedReconstruction(None, _parse_notice(message))
        finding, data = messages.split_message(message)
        array_spec = {key: finding.pop(key) for key in ("shape", "dtype")}
        return StreamedReconstruction(messages.decode_array_view(array_spec, data), finding)

    def finish(self) -> Iterator[StreamedReconstruction]:
        """End the trace, and yield the remaining reconstructions."""
        self._send({"end": True})
        while (reconstruction := self.receive()) and "end" not in reconstruction.finding:
            yield reconstruction


def encode_mask_rows(mask: ArrayLike) -> list[str]:
    """Encode a sliding mask for JSON, as one string of digits per row."""
    return ["".join(map(str, row)) for row in np.atleast_2d(mask).astype(int).tolist()]


def _parse_notice(message: str | bytes | None) -> dict[str, Any]:
    notice = json.loads(message or "{}")
    if notice.get("final"):
        raise ClientError(notice["error"])
    return notice


def _load_npy(data: bytes) -> np.ndarray:
    return np.load(io.BytesIO(data))
