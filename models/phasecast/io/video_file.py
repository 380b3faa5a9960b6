"""Frame-exact random access to a video file."""

import weakref
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, dropwhile
from pathlib import Path

import av
import numpy as np
from av.container import InputContainer

from phasecast.errors import ImageError
from phasecast.io.file_types import HEADER_BYTES, match_file_signature
from phasecast.io.mp4_limits import check_sample_count
from phasecast.io.video_containers import (
    DECODER_OPTIONS,
    SELF_CONTAINED_DEMUXERS,
    VIDEO_FORMAT_NAMES,
    open_video_track,
    translate_ffmpeg_errors,
)
from phasecast.io.video_conversion import FrameConverter
from phasecast.io.video_index import build_index

_OPEN_OPTIONS = DECODER_OPTIONS | {
    "format_whitelist": SELF_CONTAINED_DEMUXERS,
    # Python opens the file, so FFmpeg needs no protocol and can open no other file or address.
    "protocol_whitelist": "none",
}
_SEEK_ATTEMPT_COUNT = 3  # keyframes to try before decoding from the start
_MAX_MISSING_FRAMES = 16  # packets at the end that may hold no frame of their own


class VideoFile:
    """One track of a video file. It opens no other file or address, but its memory is unbounded.

    `is_depth` selects the depth track if there are several. A `thread_count` of 0 uses every core.
    """

    def __init__(self, path: Path, is_depth: bool = False, thread_count: int = 0) -> None:
        self._name = str(path)
        self._is_depth = is_depth
        self._thread_count = thread_count
        try:
            self._file = path.open("rb")
        except OSError as error:
            raise ImageError(f"Cannot read {path}: {error.strerror}.") from error
        weakref.finalize(self, self._file.close)
        _require_video_type(self._file.read(HEADER_BYTES), self._name)
        check_sample_count(self._file, self._name)
        cause = f"it is damaged or cut short, or not a video in {VIDEO_FORMAT_NAMES} format"
        with translate_ffmpeg_errors(self._name, cause):
            self._open_container()
            if not self._track.codec_context.width:
                # `max_pixels` erases an excessive size. Without a decoder, the header's remains.
                self._open_container({"codec_whitelist": "none", "max_pixels": str(2**31 - 1)})
                self._open_container()
            packets = _demux_packets(self._container, self._track)
            if not (first_frame := next(_decode_packets(self._decoder, packets), None)):
                raise ImageError(f"Cannot read {path}: {cause}.")
            self._open_container()
            self._index = build_index(
                self._track,
                _demux_packets(self._container, self._track),
                first_frame.pts,
                self._name,
            )
        self.timestamps_s = self._index.timestamps_s
        self._converter = FrameConverter(self._track, self._name, is_depth, thread_count)
        # The decoder's position: a frame with its key, and the frames that follow it.
        self._current: tuple[int, av.VideoFrame] | None = None
        self._following: Iterator[tuple[int, av.VideoFrame]] = iter(())

    def __len__(self) -> int:
        return len(self.timestamps_s) - 1

    def read_frame(self, index: int) -> np.ndarray:
        """Return frame `index` as `FrameConverter` does, whichever frames were read before.

        It decodes from the previous keyframe, or from the last frame read if that is nearer.
        """
        frame_pts = self._index.frame_pts
        key = index if frame_pts is None else int(frame_pts[index])
        with translate_ffmpeg_errors(self._name, f"it is damaged at or before frame {index}"):
            if self._is_seek_needed(key):
                self._seek_before(key)
            for decoded in self._following if self._is_before(key) else ():
                if self._current and decoded[0] > key:  # The packet at `key` held no frame.
                    self._following = chain([decoded], self._following)
                    break
                self._current = decoded
                if not self._is_before(key):
                    break
            if not self._current or self._count_frames_until(index) > _MAX_MISSING_FRAMES:
                raise ImageError(f"Cannot read {self._name}: it is damaged at frame {index}.")
            return self._converter.convert_frame(self._current[1])

    def _is_before(self, key: int) -> bool:
        return not self._current or self._current[0] < key

    def _count_frames_until(self, index: int) -> int:
        """Return how many frames the current one is before frame `index`."""
        assert self._current
        key = self._current[0]
        frame_pts = self._index.frame_pts
        return index - (key if frame_pts is None else int(frame_pts.searchsorted(key)))

    def _is_seek_needed(self, key: int) -> bool:
        if not self._current or key < self._current[0]:
            return True
        if self._index.frame_pts is None:
            return False
        # The frame after the current one is next in the decoder, even if it is a keyframe.
        current_index, index = self._index.frame_pts.searchsorted([self._current[0], key])
        current_group, group = self._index.keyframe_pts.searchsorted(
            [self._current[0], key], "right"
        )
        return bool(group > current_group and index > current_index + 1)

    def _seek_before(self, key: int) -> None:
        """Position the decoder at or before the frame with `key`."""
        self._current = None
        if self._index.frame_pts is not None:
            last_keyframe = int(self._index.keyframe_pts.searchsorted(key, "right")) - 1
            for keyframe_index in range(last_keyframe, 0, -1)[:_SEEK_ATTEMPT_COUNT]:
                with suppress(av.FFmpegError):
                    if self._seek_keyframe(keyframe_index, key):
                        return
        self._open_container()
        packets = _demux_packets(self._container, self._track)
        self._following = self._assign_keys(_decode_packets(self._decoder, packets))

    def _seek_keyframe(self, keyframe_index: int, key: int) -> bool:
        """Start decoding at a keyframe, and return whether that yields a frame by `key`.

        A demuxer may overshoot, and with intra refresh the first frames are withheld.
        """
        pts = int(self._index.keyframe_pts[keyframe_index])
        dts = int(self._index.keyframe_dts[keyframe_index])
        self._container.seek(min(pts, dts), stream=self._track)
        self._decoder.flush_buffers()
        packets = dropwhile(
            lambda packet: not packet.is_keyframe or (packet.pts or 0) < pts,
            _demux_packets(self._container, self._track),
        )
        # In an open group of pictures, frames before the keyframe refer to the previous group.
        frames = self._assign_keys(_decode_packets(self._decoder, packets))
        first = next((decoded for decoded in frames if decoded[0] >= pts), None)
        if not first or first[0] > key:
            return False
        self._current = first
        self._following = frames
        return True

    def _open_container(self, option_overrides: dict[str, str] | None = None) -> None:
        self._file.seek(0)
        self._container = av.open(self._file, "r", options=_OPEN_OPTIONS | (option_overrides or {}))
        self._track, self._decoder = open_video_track(
            self._container, self._name, self._is_depth, self._thread_count
        )
        self._decoder.thread_type = "AUTO"

    def _assign_keys(self, frames: Iterator[av.VideoFrame]) -> Iterator[tuple[int, av.VideoFrame]]:
        """Pair each frame with its key: its pts if the index has them, or else its number."""
        if self._index.frame_pts is None:
            return enumerate(frames)
        return ((frame.pts, frame) for frame in frames if frame.pts is not None)


def _require_video_type(header: bytes, name: str) -> None:
    """Reject a known other type of file, in which FFmpeg would play any embedded JPEG."""
    if (file_type := match_file_signature(header)) and not file_type.endswith("video"):
        raise ImageError(
            f"Cannot read {name}: it is {file_type}, not a video in {VIDEO_FORMAT_NAMES} format."
        )


def _demux_packets(container: InputContainer, track: av.VideoStream) -> Iterator[av.Packet]:
    """Yield the track's packets, except a last one that the end of the file cuts off."""
    previous = None
    for packet in container.demux(track):
        if packet.size:
            if previous is not None:
                yield previous
            previous = packet
    if previous is not None and not previous.is_corrupt:
        yield previous


def _decode_packets(
    decoder: av.VideoCodecContext, packets: Iterator[av.Packet]
) -> Iterator[av.VideoFrame]:
    has_started = False
    for packet in chain(packets, [None]):
        try:
            frames = decoder.decode(packet)
        except av.InvalidDataError:
            if has_started:  # A recording may start between keyframes.
                raise
            continue
        has_started = has_started or bool(frames)
        yield from frames
