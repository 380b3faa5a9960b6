"""The index of a video track: its frames' times and its keyframes, found without decoding."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import av
import numpy as np
from av.container import InputContainer

from phasecast.errors import ImageError, TooLargeError
from phasecast.io.frame_rate import DEFAULT_FPS, MAX_TIMESTAMP_GAP_S

MAX_VIDEO_FRAMES = 2_000_000
_MIN_COMPLETE_FRACTION = 0.8
_NO_TIMESTAMP = np.iinfo(np.int64).min
_PACKET_FIELDS = np.dtype(
    [("pts", "i8"), ("dts", "i8"), ("duration", "i8"), ("is_key", "?"), ("is_hidden", "?")]
)


@dataclass(frozen=True)
class VideoIndex:
    """The frames of a track, in display order. `pts` and `dts` are in the track's time base."""

    timestamps_s: np.ndarray  # when each frame starts, from 0, and then when the last one ends
    # None if `pts` does not identify a frame. Frames are then counted from the first.
    frame_pts: np.ndarray | None
    keyframe_pts: np.ndarray
    keyframe_dts: np.ndarray


def build_index(
    track: av.VideoStream, packets: Iterable[av.Packet], first_pts: int | None, name: str
) -> VideoIndex:
    """Index `packets`, which are all of `track`. `first_pts` is that of its first decodable frame.

    Raises ImageError if the file is truncated, and TooLargeError past MAX_VIDEO_FRAMES.
    """
    table = np.fromiter(_describe_packets(packets, name), _PACKET_FIELDS)
    time_base_s = float(track.time_base or 0)
    _require_complete(track, table, time_base_s, name)
    table = table[table["is_key"].argmax() :]  # A recording may start between keyframes.
    keyframes = table[table["is_key"]]
    frames = table[~table["is_hidden"]]
    frame_pts = None
    if first_pts is not None and _has_unique_pts(track, table, first_pts):
        frames = np.sort(frames[frames["pts"] >= first_pts], order="pts")
        frame_pts = times = frames["pts"].copy()
    else:
        times = frames["dts"]
    if not len(frames):
        raise ImageError(f"Cannot read {name}: it has no frames.")
    durations_s = np.append(np.diff(times.astype(float)), frames["duration"][-1]) * time_base_s
    is_valid = durations_s > 0
    is_valid[:-1] &= (times[1:] != _NO_TIMESTAMP) & (times[:-1] != _NO_TIMESTAMP)
    if track.container.format.name in ("mpegts", "mpeg"):
        is_valid &= durations_s < MAX_TIMESTAMP_GAP_S
    durations_s[~is_valid] = np.median(durations_s[is_valid]) if is_valid.any() else 1 / DEFAULT_FPS
    timestamps_s = np.append(0, durations_s.cumsum())
    timestamps_s = _remove_rounding(timestamps_s, float(track.guessed_rate or 0), time_base_s)
    keyframe_dts = np.where(keyframes["dts"] == _NO_TIMESTAMP, keyframes["pts"], keyframes["dts"])
    return VideoIndex(timestamps_s, frame_pts, keyframes["pts"].copy(), keyframe_dts)


def _describe_packets(packets: Iterable[av.Packet], name: str) -> Iterable[tuple[int, ...]]:
    for index, packet in enumerate(packets):
        if index == MAX_VIDEO_FRAMES:
            raise TooLargeError(
                f"Cannot read {name}: it exceeds the limit of {MAX_VIDEO_FRAMES:,} frames."
            )
        pts = _NO_TIMESTAMP if packet.pts is None else packet.pts
        dts = _NO_TIMESTAMP if packet.dts is None else packet.dts
        yield pts, dts, packet.duration or 0, packet.is_keyframe, packet.is_discard


def _has_unique_pts(track: av.VideoStream, table: np.ndarray, first_pts: int) -> bool:
    """Return whether each packet has its own `pts`, and they increase in display order."""
    pts = table["pts"]
    if track.container.format.name == "avi" and track.codec_context.has_b_frames:
        return False  # AVI stores no pts, and FFmpeg's guess is in decoding order.
    if _NO_TIMESTAMP in pts or first_pts not in pts or len(np.unique(pts)) < len(pts):
        return False
    return bool((pts == np.maximum.accumulate(pts))[table["is_key"]].all())


def _remove_rounding(timestamps_s: np.ndarray, fps: float, time_base_s: float) -> np.ndarray:
    """Return exact multiples of 1 / `fps` if `timestamps_s` are those, rounded to the time base."""
    if not fps:
        return timestamps_s
    exact_s = np.arange(len(timestamps_s)) / fps
    tolerance_s = min(2 * time_base_s, 0.25 / fps) + 1e-6
    return exact_s if abs(exact_s - timestamps_s).max() <= tolerance_s else timestamps_s


def _require_complete(
    track: av.VideoStream, table: np.ndarray, time_base_s: float, name: str
) -> None:
    """Raise ImageError if a fifth or more of the length in the file's header is missing."""
    times = table["pts"][table["pts"] != _NO_TIMESTAMP].astype(float)
    if not len(times):
        return
    demuxer = track.container.format.name
    declared: float
    if demuxer.startswith("mov"):
        actual, declared = len(table), len(track.index_entries)
    elif demuxer == "avi":  # Its length counts ticks of the time base.
        actual, declared = times.max() + max(table["duration"][-1], 1), track.frames
    elif demuxer.startswith("matroska"):
        actual = (times.max() + table["duration"][times.argmax()]) * time_base_s
        declared = _get_matroska_duration_s(track) - 0.1
    else:
        return
    if actual < _MIN_COMPLETE_FRACTION * declared:
        raise ImageError(
            f"Cannot read {name}: it is cut short, at {actual / declared:.0%} of its length."
        )


def _get_matroska_duration_s(track: av.VideoStream) -> float:
    """Return the track's own duration if it is tagged, since an audio track may be longer."""
    if match := re.fullmatch(r"(\d{1,9}):(\d\d):(\d\d\.?\d*)", track.metadata.get("DURATION", "")):
        return 3600 * int(match[1]) + 60 * int(match[2]) + float(match[3])
    return (cast(InputContainer, track.container).duration or 0) / av.time_base
