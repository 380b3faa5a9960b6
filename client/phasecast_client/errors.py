"""The client's exceptions. Each message is one line."""

import json


class ClientError(Exception):
    """The base class of all client and driver errors."""


class UnreachableError(ClientError):
    """The connection to the server failed or was lost. A retry may succeed."""


class RefusedError(ClientError):
    """The server responded with the HTTP error `status`."""

    outcome: str | None = None  # after a wait: "superseded", "no driver", "refused" or "timeout"
    server: str | None = None  # with status 421: the URL of the server that owns the display

    def __init__(self, status: int, body: bytes | bytearray) -> None:
        try:
            payload = json.loads(body)
            detail = payload["detail"]
            self.outcome = payload.get("outcome")
            self.server = str(payload["server"]) if status == 421 else None
        except (ValueError, LookupError, TypeError):
            detail = " ".join(body[:200].decode(errors="replace").split())
        detail = detail or "No endpoint at this URL. Use the server's URL with no path."
        super().__init__(f"{detail} (HTTP {status})")
        self.status = status
