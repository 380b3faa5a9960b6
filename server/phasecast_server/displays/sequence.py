"""Frames that are rendered ahead and stored with their sources, and their playback."""

import asyncio
import bisect
import threading
import time
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import accumulate
from weakref import WeakValueDictionary

import numpy as np

from phasecast.errors import TooLargeError
from phasecast.io.frame_rate import DEFAULT_FPS
from phasecast.scenes.readers.dispatch import downscale_render_input
from phasecast_server.displays.config import DisplayConfig, RenderKey
from phasecast_server.displays.frame import FrameContent, Source
from phasecast_server.displays.render import rerender_source
from phasecast_server.displays.sequence_files import Record, RecordFile
from phasecast_server.engine.render_queue import RenderQueue
from phasecast_server.storage.store import Store

MAX_SEQUENCE_BYTES = 16 * 2**30
MAX_SEQUENCE_FRAMES = 100_000
MAX_FPS = 2000


@dataclass(eq=False)
class SequenceEntry:
    """The location of one frame's levels and source in the sequence's files."""

    number: int  # of the request that added it
    key: RenderKey
    levels: Record  # of the array, `is_raw` and `white_level`
    source: Record | None
    duration_s: float | None  # how long it is shown in a playback without a frame rate


class FrameSequence:
    """Frames on disk, so that memory use does not grow with their size."""

    def __init__(self, store: Store) -> None:
        self.entries: list[SequenceEntry] = []
        self._create_file = partial(RecordFile, store)
        self._source_file = self._create_file()
        # By frame size, so that a bench's file is freed once all its frames are rendered again.
        self._level_files = WeakValueDictionary[int, RecordFile]()
        self._key_counts = Counter[RenderKey]()
        self._precomputed_keys: set[RenderKey] = set()
        self._file_lock = threading.Lock()
        self._render_lock = asyncio.Lock()

    def __len__(self) -> int:
        return len(self.entries)

    def count_stale(self, config: DisplayConfig) -> int:
        """Return the number of frames that are not yet rendered for `config`."""
        key_counts = self._key_counts.copy()
        return sum(count for key, count in key_counts.items() if not config.is_valid(key))

    def is_renderable(self, config: DisplayConfig) -> bool:
        """Return whether each frame either has a source or is valid for `config`."""
        return all(map(config.is_valid, self._precomputed_keys.copy()))

    def insert_frame(
        self, content: FrameContent, number: int, duration_s: float | None = None
    ) -> int:
        """Insert a frame in order of its request's `number`, and return the length. Blocks."""
        source = content.source
        if isinstance(source, tuple):
            source = downscale_render_input(source, (max(content.levels.shape),) * 2)
        with self._file_lock:
            self._require_capacity(len(self) + 1, content)
            levels = self._write_levels(content)
            record = self._source_file.write(source) if source else None
            entry = SequenceEntry(number, content.key, levels, record, duration_s)
            bisect.insort(self.entries, entry, key=lambda existing: existing.number)
            self._key_counts[content.key] += 1
            if not source:
                self._precomputed_keys.add(content.key)
            return len(self)

    def read_source(self, entry: SequenceEntry) -> Source | None:
        """Return the frame's source, or None if it is precomputed. Blocks."""
        with self._file_lock:
            return entry.source.read() if entry.source else None

    async def read_frame(
        self,
        entry: SequenceEntry,
        render_queue: RenderQueue,
        get_config: Callable[[], DisplayConfig],
    ) -> FrameContent:
        """Return the frame, valid for `get_config()` at the moment that this returns."""
        while True:
            await self.refresh_entry(entry, render_queue, get_config)
            content = await render_queue.run_transfer(partial(self._read_levels, entry))
            if get_config().is_valid(content.key):
                return content

    async def refresh_entry(
        self,
        entry: SequenceEntry,
        render_queue: RenderQueue,
        get_config: Callable[[], DisplayConfig],
    ) -> None:
        """Render the frame again if it is not valid for `get_config()`."""
        while not get_config().is_valid(entry.key):
            async with self._render_lock:
                if get_config().is_valid(entry.key):
                    return
                source = await render_queue.run_transfer(partial(self.read_source, entry))
                content = await rerender_source(render_queue, get_config(), source)
                await render_queue.run_transfer(partial(self._replace_levels, entry, content))

    def _read_levels(self, entry: SequenceEntry) -> FrameContent:
        with self._file_lock:
            levels, is_raw, white_level = entry.levels.read()
            return FrameContent(levels, is_raw, key=entry.key, white_level=white_level)

    def _replace_levels(self, entry: SequenceEntry, content: FrameContent) -> None:
        with self._file_lock:
            self._require_capacity(len(self), content)
            entry.levels = self._write_levels(content, entry.levels)
            self._key_counts[content.key] += 1
            self._key_counts -= Counter([entry.key])
            entry.key = content.key

    def _write_levels(self, content: FrameContent, previous: Record | None = None) -> Record:
        levels = np.ascontiguousarray(content.levels)
        file = self._level_files.get(levels.nbytes) or self._create_file()
        self._level_files[levels.nbytes] = file
        return file.write((levels, content.is_raw, content.white_level), previous)

    @staticmethod
    def _require_capacity(frame_count: int, content: FrameContent) -> None:
        size_bytes = frame_count * content.levels.nbytes
        if frame_count > MAX_SEQUENCE_FRAMES or size_bytes > MAX_SEQUENCE_BYTES:
            raise TooLargeError(
                f"The sequence would have {frame_count:,} frames and {size_bytes / 2**30:.3g} GiB. "
                f"The limit is {MAX_SEQUENCE_FRAMES:,} frames or {MAX_SEQUENCE_BYTES >> 30} GiB."
            )


@dataclass(eq=False)
class Playback:
    """A playing sequence. Each driver advances independently, so a slow one skips no frame."""

    sequence: FrameSequence
    entries: tuple[SequenceEntry, ...]  # a snapshot from the start of playback
    fps: float | None  # None shows each frame for its own duration
    first_seq: int
    last_seq: int | None  # None if it loops indefinitely
    started_at: float = field(default_factory=time.monotonic)
    max_lateness_ms: float = 0

    @cached_property
    def _start_times_s(self) -> list[float]:
        """When each entry starts within a loop, and then the loop's duration."""
        durations_s = (entry.duration_s or 1 / DEFAULT_FPS for entry in self.entries)
        return [0, *accumulate(max(duration_s, 1 / MAX_FPS) for duration_s in durations_s)]

    def get_due_time(self, seq: int) -> float:
        """Return the monotonic time, in seconds, at which frame `seq` is due."""
        if self.fps:
            return self.started_at + (seq - self.first_seq) / self.fps
        loop_index, index = divmod(seq - self.first_seq, len(self.entries))
        return self.started_at + loop_index * self._start_times_s[-1] + self._start_times_s[index]

    def get_entry(self, seq: int) -> SequenceEntry:
        """Return the entry of frame `seq`, wrapping around at the end of each loop."""
        return self.entries[(seq - self.first_seq) % len(self.entries)]
