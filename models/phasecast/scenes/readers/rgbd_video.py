"""Reading of video with its depth maps."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from phasecast.errors import DepthError
from phasecast.io.images import read_source_bytes
from phasecast.io.live_video import LiveVideo
from phasecast.io.video import ImageSequence, list_files, open_video, require_regular_file
from phasecast.io.video_file import VideoFile
from phasecast.scenes.readers.depth_maps import DEPTH_SUFFIXES

# A depth file is left undecoded, since its format determines how its values are interpreted.
type DepthFrame = np.ndarray | bytes | None


class RgbdFrame(NamedTuple):
    """One frame of a video."""

    image: np.ndarray
    depth: DepthFrame
    timestamp_s: float | None  # from the first frame; None for images and real-time sources


class RgbdVideo:
    """An iterable of frames.

    `source` is a path as for `open_video`, which is never opened as a live source, or a LiveVideo.
    `depth` is a video, a directory, or one map for all. A `thread_count` of 0 uses every core.
    """

    def __init__(
        self, source: str | Path | LiveVideo, depth: Path | None = None, thread_count: int = 0
    ) -> None:
        self.frame_count: int | None = None  # unknown for a live source
        # When each frame of a video file starts, and then when the last one ends.
        self.timestamps_s: np.ndarray | None = None
        self._images: ImageSequence | VideoFile | LiveVideo
        if isinstance(source, LiveVideo):
            self._images = source
        else:
            self._images = open_video(Path(source), thread_count)
            self.frame_count = len(self._images)
            self.timestamps_s = self._images.timestamps_s
        self._depth_path = depth
        self._depth_count: int | None = None
        self._load_depth = self._open_depth(depth, thread_count)
        self._require_depth_count(self.frame_count or 0)

    @property
    def fps(self) -> float | None:
        """The mean frame rate of a video file."""
        if self.timestamps_s is None:
            return None
        return float(f"{(len(self.timestamps_s) - 1) / self.timestamps_s[-1]:.9g}")

    @property
    def variable_durations_s(self) -> list[float] | None:
        """Each frame's duration, or None unless the frame rate is variable."""
        if self.timestamps_s is None or np.ptp(durations_s := np.diff(self.timestamps_s)) < 1e-6:
            return None
        return durations_s.round(6).tolist()

    def __iter__(self) -> Iterator[RgbdFrame]:
        return self.read_frames()

    def read_frames(self, start_index: int = 0) -> Iterator[RgbdFrame]:
        """Yield the frames from `start_index`, seeking to it. A live source cannot seek."""
        if isinstance(self._images, LiveVideo):
            for index, (image, timestamp_s) in enumerate(self._images):
                yield self._add_depth(index, image, timestamp_s)
            return
        for index in range(start_index, len(self._images)):
            timestamp_s = None if self.timestamps_s is None else float(self.timestamps_s[index])
            yield self._add_depth(index, self._images.read_frame(index), timestamp_s)

    def peek_frame(self) -> RgbdFrame:
        """Return the first frame without consuming it."""
        if isinstance(self._images, LiveVideo):
            return self._add_depth(0, *self._images.peek_frame())
        return next(self.read_frames())

    def _add_depth(self, index: int, image: np.ndarray, timestamp_s: float | None) -> RgbdFrame:
        self._require_depth_count(index + 1)
        return RgbdFrame(image, self._load_depth(index), timestamp_s)

    def _require_depth_count(self, frame_count: int) -> None:
        if self._depth_count is not None and self._depth_count < frame_count:
            raise DepthError(
                f"There are fewer frames in {self._depth_path}, {self._depth_count}, than the "
                f"{frame_count} that need a depth map."
            )

    def _open_depth(self, path: Path | None, thread_count: int) -> Callable[[int], DepthFrame]:
        """Return a function from a frame's index to its depth map, and set `_depth_count`."""
        if not path:
            return lambda _: None
        if path.is_dir():
            depth_paths = list_files(path, DEPTH_SUFFIXES)
            if isinstance(self._images, ImageSequence):
                _check_pairing(self._images.paths, depth_paths)
            self._depth_count = len(depth_paths)
            return lambda index: read_source_bytes(depth_paths[index])
        require_regular_file(path)
        if path.suffix.lower() in DEPTH_SUFFIXES:
            data = read_source_bytes(path)
            return lambda _: data
        video = VideoFile(path, is_depth=True, thread_count=thread_count)
        if (depth_indices := _match_timestamps(self.timestamps_s, video.timestamps_s)) is None:
            self._depth_count = len(video)
            return video.read_frame
        return lambda index: video.read_frame(int(depth_indices[index]))


def _match_timestamps(
    image_times_s: np.ndarray | None, depth_times_s: np.ndarray
) -> np.ndarray | None:
    """Return each image's depth frame, if the videos span the same time at different rates.

    Otherwise frames pair by index: a depth network writes one map per frame, at any frame rate.
    """
    if image_times_s is None or len(image_times_s) == len(depth_times_s):
        return None
    longest_frame_s = max(np.diff(times).mean() for times in (image_times_s, depth_times_s))
    if abs(image_times_s[-1] - depth_times_s[-1]) > max(longest_frame_s, image_times_s[-1] / 100):
        return None
    tolerance_s = np.diff(depth_times_s).min() / 4
    return depth_times_s[:-1].searchsorted(image_times_s[:-1] + tolerance_s, "right") - 1


def _check_pairing(image_paths: list[Path], depth_paths: list[Path]) -> None:
    """Raise DepthError unless surplus depth maps all come last, since files pair in order."""
    if len(depth_paths) <= len(image_paths):
        return
    for image_path, depth_path in zip(image_paths, depth_paths, strict=False):
        if _parse_frame_number(image_path) != _parse_frame_number(depth_path):
            raise DepthError(
                f"There are {len(depth_paths)} depth maps for {len(image_paths)} images, and "
                f"{image_path.name} would be paired with {depth_path.name}. Remove the extra maps."
            )


def _parse_frame_number(path: Path) -> int | None:
    numbers = re.findall("[0-9]+", path.stem)
    return int(numbers[-1]) if numbers else None
