"""Video playback on a display, live or pre-rendered."""

import itertools
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import cast

import numpy as np

from phasecast.io.frame_rate import DEFAULT_FPS
from phasecast.io.live_sources import parse_live_source
from phasecast.io.live_video import LiveVideo
from phasecast.io.png import encode_image_png
from phasecast.scenes.depth.options import DepthOptions as DepthReadingOptions
from phasecast.scenes.readers.rgbd import read_rgbd, require_no_depth_map
from phasecast.scenes.readers.rgbd_video import RgbdFrame, RgbdVideo
from phasecast_client import Client
from phasecast_client.api.uploads import DepthOptions


class Player:
    """A player that sends a video source to a display.

    Its methods are generators of status lines for the user. Ctrl+C ends playback cleanly.
    """

    def __init__(
        self,
        client: Client,
        display: str,
        source: str,
        depth_path: Path | None,
        depth_options: DepthOptions,
        fps: float | None,
    ) -> None:
        self._client = client
        self._display = display
        self._depth_options = depth_options
        self._depth_path = depth_path
        self._fps = fps
        self._live_source = parse_live_source(source, fps)
        self._live_video: LiveVideo | None = None
        self.is_live = bool(self._live_source)
        self._video = self._open_live_video() if self.is_live else RgbdVideo(source, depth_path)

    def _open_live_video(self) -> RgbdVideo:
        assert self._live_source
        self.close()
        self._live_video = LiveVideo(self._live_source, self._fps)
        return RgbdVideo(self._live_video, self._depth_path)

    def close(self) -> None:
        """Release a live source."""
        if self._live_video:
            self._live_video.close()

    def lock_depth_options(self) -> Iterator[str]:
        """Infer the depth options from the first frame, and use them for every frame.

        With per-frame inference, the depth range could fluctuate and its direction could invert.
        """
        is_side_by_side = self._depth_options.get("side_by_side", False)
        has_depth_map = bool(self._depth_path) or is_side_by_side
        if "depth_model" in self._depth_options:
            require_no_depth_map(has_depth_map)
        if not has_depth_map:
            return
        image, depth_map, _ = self._video.peek_frame()
        requested_options = {
            key.removeprefix("depth_"): value
            for key, value in self._depth_options.items()
            if key != "side_by_side"
        }
        reading_options = DepthReadingOptions(**requested_options)  # type: ignore[arg-type]
        _, depth = read_rgbd(image, depth_map, is_side_by_side, reading_options)
        if depth:
            inferred_options = {
                f"depth_{key}": value
                for key, value in vars(depth.options).items()
                if value is not None
            }
            self._depth_options = cast(DepthOptions, {**self._depth_options, **inferred_options})
            yield f"Reading the depth as: {depth.reading}."

    def play_live(self, loop_count: int) -> Iterator[str]:
        """Send frames in real time, `loop_count` times over, or indefinitely if it is 0."""
        with self._client.feed(self._display) as feed:
            with suppress(KeyboardInterrupt):
                start_time = None
                for (image, depth, _), due_s in self._schedule_frames(loop_count):
                    if due_s is not None:
                        start_time = start_time or time.monotonic() - due_s
                        time.sleep(max(start_time + due_s - time.monotonic(), 0))
                    feed.send(image, depth, **self._depth_options)
                feed.finish()
            yield f"Sent {feed.sent} frames: {feed.rendered} rendered, {feed.dropped} dropped."

    def _schedule_frames(self, loop_count: int) -> Iterator[tuple[RgbdFrame, float | None]]:
        """Yield each frame with the seconds from the start at which it is due, or None for now."""
        loop_start_s = 0.0
        interval_s = 1 / (self._fps or DEFAULT_FPS)
        for loop_index in range(loop_count) if loop_count else itertools.count():
            if loop_index and self.is_live:
                self._video = self._open_live_video()
            timestamps_s = None if self._fps else self._video.timestamps_s
            offset_s = 0.0
            for index, frame in enumerate(self._video):
                if self.is_live and frame.timestamp_s is None:
                    yield frame, None
                    continue
                has_own_time = self.is_live or timestamps_s is not None
                offset_s = (frame.timestamp_s or 0) if has_own_time else index * interval_s
                yield frame, loop_start_s + offset_s
            loop_start_s += offset_s + interval_s if timestamps_s is None else timestamps_s[-1]

    def play_prerendered(self, loop_count: int) -> Iterator[str]:
        """Render every frame into the display's sequence, then play it `loop_count` times."""
        client = self._client
        display = self._display
        client.clear_sequence(display)
        durations_s = None if self._fps else self._video.variable_durations_s
        for index, (image, depth, _) in enumerate(self._video):
            frame_count = client.add_to_sequence(
                display,
                _encode_upload(image),
                depth,
                duration_s=durations_s[index] if durations_s else None,
                **self._depth_options,
            )
            if frame_count % 100 == 0:
                yield f"Rendered {frame_count} frames."
        fps = None if durations_s else self._fps or self._video.fps or DEFAULT_FPS
        yield from play_sequence(client, display, fps, loop_count)


def _encode_upload(image: np.ndarray) -> np.ndarray | bytes:
    """Encode a 16-bit `image` as PNG, since the client uploads only 8-bit arrays."""
    return image if image.itemsize == 1 else encode_image_png(image)


def play_sequence(
    client: Client, display: str, fps: float | None, loop_count: int
) -> Iterator[str]:
    """Play the display's sequence until it ends or Ctrl+C clears it, yielding status lines."""
    state = client.play_sequence(display, fps, loop_count)
    rate = f"{fps:g} a second" if fps else "a variable rate"
    yield f"Playing {state.frames} frames at {rate}."
    try:
        while (state := client.sequence(display)).playing:
            time.sleep(0.1)
    except KeyboardInterrupt:
        client.clear_sequence(display)
    if state.first_seq is None:
        yield state.notice or "Another frame stopped it."
    elif client.display(display).drivers:
        yield f"No frame was shown more than {state.most_late_ms:.0f} ms after its time."
