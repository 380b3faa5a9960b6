"""The server's exception classes."""

from phasecast.errors import PhasecastError


class NotFoundError(PhasecastError):
    """A display, frame, model, calibration, dataset or job that does not exist."""


class CameraError(PhasecastError):
    """A camera that is not connected, or that returned no image."""


class FrameNotShownError(PhasecastError):
    """A frame that was rendered but has not settled on the panel.

    `status` is the HTTP status code, and `response_fields` are added to the JSON error response.
    """

    def __init__(self, seq: int, outcome: str, cause: str) -> None:
        super().__init__(f"Frame {seq} is not shown: {cause}.")
        self.status = {"no driver": 503, "timeout": 504}.get(outcome, 409)
        self.response_fields = {"seq": seq, "shown": False, "outcome": outcome}


class ConflictError(PhasecastError):
    """A request that conflicts with the current state of a display or a stored resource."""


class MisdirectedRequestError(PhasecastError):
    """A request for a display that is owned by another server of the same store, at `url`."""

    def __init__(self, display: str, url: str) -> None:
        super().__init__(f"The display {display} is on the server {url}. Send the request there.")
        self.url = url


class QueueFullError(PhasecastError):
    """A request that exceeds the capacity of a queue."""


class OutOfMemoryError(PhasecastError):
    """A request that failed because memory could not be allocated."""

    def __init__(self) -> None:
        super().__init__("The server ran out of memory for this request. Send a smaller request.")


class StoreError(PhasecastError):
    """A database or a stored file that cannot be read or written."""
