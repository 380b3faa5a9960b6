"""Reading of a live source, on a thread of its own so that no backlog builds up."""

import queue
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain

import av
import numpy as np
from av.container import InputContainer

from phasecast.errors import ImageError
from phasecast.io.frame_rate import DEFAULT_FPS, MAX_TIMESTAMP_GAP_S
from phasecast.io.live_sources import LiveSource
from phasecast.io.video_containers import DECODER_OPTIONS, open_video_track, translate_ffmpeg_errors
from phasecast.io.video_conversion import FrameConverter

STREAM_TIMEOUT_S = 10
# By default FFmpeg buffers seconds of a stream to measure its frame rate.
_PROBE_OPTIONS = {"analyzeduration": "200000", "fpsprobesize": "0"}
_MAX_QUEUED_BYTES = 64 * 2**20
_MAX_QUEUED_PACKETS = 1000
_RATE_WINDOW_S = 0.5
_RATE_TOLERANCE = 0.15
_UNTIMED_DEMUXERS = "h264", "hevc", "obu", "m4v", "mpegvideo", "mjpeg", "mpjpeg"

# The pixels, and when they are due in seconds from the first frame. None is immediately.
type LiveFrame = tuple[np.ndarray, float | None]


class LiveVideo:
    """An iterable of the frames of `source`. Close it to release the source.

    A source that sends in real time yields only its newest frame. A recording, such as a file that
    is piped or downloaded, yields every frame with its time, at `fps` if that is given.
    `timeout_s` limits each wait for a URL or a device. A pipe's writer may pause indefinitely.
    """

    def __init__(
        self, source: LiveSource, fps: float | None = None, timeout_s: float = STREAM_TIMEOUT_S
    ) -> None:
        self.name = source.name
        self._source = source
        self._fps = fps
        self._timeout_s = None if source.kind == "pipe" else timeout_s
        self._is_real_time = True
        # Packets, and then None at the end of the stream, or the exception that ended it.
        self._packets = queue.SimpleQueue[av.Packet | Exception | None]()
        self._closed = threading.Event()
        self._frames = self._generate_frames()

    def __iter__(self) -> Iterator[LiveFrame]:
        return self._frames

    def peek_frame(self) -> LiveFrame:
        """Return the next frame without consuming it."""
        frame = next(self._frames)
        self._frames = chain([frame], self._frames)
        return frame

    def close(self) -> None:
        """Make the reader thread close the source, once its current read returns."""
        self._closed.set()

    def _generate_frames(self) -> Iterator[LiveFrame]:
        # The thread is a daemon, and opens the source too, since Ctrl+C cannot interrupt FFmpeg.
        threading.Thread(target=self._read_packets, name="live-video", daemon=True).start()
        converter = None
        timestamp_s = 0.0
        previous_time_s = None
        with translate_ffmpeg_errors(self.name, self._source.failure_hint):
            for frame in self._decode_frames():
                if converter:
                    timestamp_s += self._get_interval_s(previous_time_s, frame.time)
                previous_time_s = frame.time
                converter = converter or FrameConverter(self._track, self.name)
                pixels = converter.convert_frame(frame)[self._source.crop or ...]
                yield pixels, None if self._is_real_time else timestamp_s
        if not converter:
            raise ImageError(
                f"Cannot read {self.name}: it has no frames; {self._source.failure_hint}."
            )

    def _get_interval_s(self, previous_time_s: float | None, time_s: float | None) -> float:
        if self._fps or previous_time_s is None or time_s is None:
            return 1 / (self._fps or DEFAULT_FPS)
        interval_s = time_s - previous_time_s
        return interval_s if 0 <= interval_s < MAX_TIMESTAMP_GAP_S else 1 / DEFAULT_FPS

    def _decode_frames(self) -> Iterator[av.VideoFrame]:
        """Yield every frame, or in real time the newest of those whose packets have arrived."""
        deadline = None
        while True:
            items = [self._wait_for_packet()]
            if self._is_real_time:
                items += [self._packets.get() for _ in range(self._packets.qsize())]
            frames: list[av.VideoFrame] = []
            for item in items:
                if isinstance(item, Exception):
                    yield from frames
                    raise item
                # After packet loss, or a start between keyframes, the decoder recovers by itself.
                with suppress(av.InvalidDataError):
                    frames += self._decoder.decode(item)
                if self._is_real_time:
                    del frames[:-1]
            yield from frames
            if items[-1] is None:
                return
            if self._timeout_s and (frames or not deadline):
                deadline = time.monotonic() + 2 * self._timeout_s
            elif deadline and time.monotonic() > deadline:
                raise ImageError(f"Cannot read {self.name}: it sends no frame that can be decoded.")

    def _wait_for_packet(self) -> av.Packet | Exception | None:
        try:
            return self._packets.get(timeout=self._timeout_s)
        except queue.Empty:
            raise ImageError(
                f"Cannot read {self.name}: no video arrived in {self._timeout_s:g} s; "
                f"{self._source.failure_hint}."
            ) from None

    def _read_packets(self) -> None:
        source = self._source
        options = DECODER_OPTIONS | _PROBE_OPTIONS | source.options
        # It ends this thread after `_wait_for_packet` has reported the timeout.
        timeout_s = self._timeout_s and self._timeout_s + 1
        container = None
        try:
            container = av.open(source.location, "r", source.demuxer, options, timeout=timeout_s)
            self._track, self._decoder = open_video_track(container, self.name)
            self._decoder.thread_type = "SLICE"  # Frame threads would add latency.
            self._enqueue_packets(container)
            self._packets.put(None)
        except Exception as error:
            self._packets.put(error)
        self._closed.wait()  # The decoder belongs to the container.
        if container:
            container.close()

    def _enqueue_packets(self, container: InputContainer) -> None:
        demuxer = container.format.name
        is_timed = demuxer not in _UNTIMED_DEMUXERS and not demuxer.endswith("_pipe")
        if self._source.kind == "pipe":
            self._is_real_time = not is_timed and not self._fps
        elif self._source.kind == "url":  # HLS delivers seconds of frames at a time.
            self._is_real_time = demuxer != "hls" and not (container.duration or container.size)
        is_rate_measured = self._source.kind == "pipe" and is_timed and not self._fps
        rate_meter = _ArrivalRateMeter()
        total_bytes = 0
        for packet_count, packet in enumerate(self._demux_packets(container), 1):
            self._packets.put(packet)
            if is_rate_measured and rate_meter.is_real_time(packet):
                self._is_real_time = True
            total_bytes += packet.size
            capacity = min(_MAX_QUEUED_BYTES * packet_count / total_bytes, _MAX_QUEUED_PACKETS)
            while self._packets.qsize() > max(capacity, 2) and not self._closed.wait(0.005):
                rate_meter = _ArrivalRateMeter()  # Playback, not the writer, now sets the rate.
            if self._closed.is_set():
                return

    def _demux_packets(self, container: InputContainer) -> Iterator[av.Packet]:
        while True:
            try:
                yield from (packet for packet in container.demux(self._track) if packet.size)
                return
            except av.BlockingIOError:  # AVFoundation has no new frame yet.
                if self._closed.wait(0.002):
                    return


class _ArrivalRateMeter:
    """Detects a pipe's writer that sends in real time, so that its backlog can be dropped."""

    def __init__(self) -> None:
        self._window_start: tuple[float, float] | None = None
        self._matching_window_count = 0

    def is_real_time(self, packet: av.Packet) -> bool:
        """Record `packet`, and return whether stream time kept to the clock for two windows."""
        timestamp = packet.pts if packet.dts is None else packet.dts
        if timestamp is None:
            return False
        now_s = time.monotonic()
        stream_time_s = timestamp * float(packet.time_base)
        start_s, start_stream_time_s = self._window_start or (now_s, stream_time_s)
        self._window_start = start_s, start_stream_time_s
        if now_s - start_s >= _RATE_WINDOW_S:
            rate = (stream_time_s - start_stream_time_s) / (now_s - start_s)
            is_matching = abs(rate - 1) < _RATE_TOLERANCE
            self._matching_window_count = self._matching_window_count + 1 if is_matching else 0
            self._window_start = now_s, stream_time_s
        return self._matching_window_count >= 2
