"""The sender and the driver. Each runs in a separate process and does not import torch."""

import time
from dataclasses import dataclass

import numpy as np

from phasecast_client import Feed, Stream
from phasecast_client.api.uploads import DepthOptions

# The limit on unacknowledged frames at full speed. It is enough to fill the server's pipeline.
_MAX_FRAMES_IN_FLIGHT = 3


@dataclass(frozen=True)
class Connection:
    """The parameters for connecting to a display."""

    url: str
    display: str
    token: str | None


def make_depth_options(nearness: np.ndarray | None) -> DepthOptions:
    """Return the request options for a nearness map, or no options if there is none."""
    return {} if nearness is None else {"depth_bright": "near"}


def send_frames(
    connection: Connection,
    image: np.ndarray,
    nearness: np.ndarray | None,
    duration_s: float,
    fps: float | None,
) -> dict[int, float]:
    """Send frames for `duration_s` at `fps`, or at the render rate if `fps` is None.

    Returns the send time of each `seq`, in `time.perf_counter` seconds.
    """
    options = make_depth_options(nearness)
    send_times: list[float] = []
    times_by_seq: dict[int, float] = {}
    with Feed(connection.url, connection.display, connection.token) as feed:

        def receive_notice(timeout_s: float) -> bool:
            if has_notice := feed.receive_notice(max(timeout_s, 0)):
                times_by_seq.setdefault(feed.seq, send_times[feed.answered - 1])
            return has_notice

        start_time = time.perf_counter()
        while time.perf_counter() < start_time + duration_s:
            while receive_notice(start_time + feed.sent / fps - time.perf_counter() if fps else 0):
                pass
            if not fps and feed.sent - feed.answered >= _MAX_FRAMES_IN_FLIGHT:
                receive_notice(duration_s)
                continue
            send_times.append(time.perf_counter())
            feed.send(image, nearness, **options)
        while feed.answered < feed.sent:
            receive_notice(duration_s)
    return times_by_seq


def receive_frames(connection: Connection) -> dict[int, float]:
    """Acknowledge frames until one has raw levels.

    Returns the arrival time of each `seq`, in `time.perf_counter` seconds.
    """
    times_by_seq: dict[int, float] = {}
    with Stream(connection.url, connection.display, connection.token, window=2) as stream:
        while (frame := stream.receive()) and not (times_by_seq and frame.kind == "drive"):
            times_by_seq[frame.seq] = time.perf_counter()
            stream.acknowledge(frame)
    return times_by_seq
