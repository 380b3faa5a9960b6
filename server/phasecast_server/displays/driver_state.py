"""The state of a driver's connection, and frame rate measurement."""

import asyncio
import time
from collections import deque
from dataclasses import dataclass, field

import numpy as np

_WINDOW_S = 2


class RateMeter:
    """Measures the rate of events over a sliding window."""

    def __init__(self) -> None:
        self._timestamps: deque[float] = deque(maxlen=512)

    def record_event(self) -> None:
        """Record one event at the current time."""
        self._timestamps.append(time.monotonic())

    @property
    def events_per_s(self) -> float:
        """Events per second over the last two seconds."""
        recent = [
            timestamp for timestamp in self._timestamps if timestamp > time.monotonic() - _WINDOW_S
        ]
        if not recent:
            return 0
        return round((len(recent) - 1) / (recent[-1] - recent[0] + 1e-9), 1)


@dataclass(eq=False)
class DriverConnection:
    """One connected driver.

    `name`, `shown`, `skipped`, `latency_ms`, `camera`, `error` and `warning` are also JSON fields.
    """

    name: str
    sent_seq: int = 0  # the seq of the last frame sent
    shown: int = 0  # the seq of the last frame acknowledged
    skipped: int = 0  # frames that were superseded before the driver was ready for them
    error: str | None = None  # why the driver rejected frame `sent_seq`
    warning: str | None = None  # why frame `shown` has reduced quality
    settled_at: float = 0  # the monotonic time at which frame `shown` has settled
    latency_ms: float = 0  # from that frame's arrival or due time to its display
    frame_rate: RateMeter = field(default_factory=RateMeter)
    is_replaced: bool = False
    camera: bool = False
    camera_lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    capture_number: int = 0  # the number of the last capture request
    # That request's image or error message, or None while it is pending.
    capture_result: np.ndarray | str | None = ""
