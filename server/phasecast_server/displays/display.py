"""A display's state: its config, current frame and sequence. Use it only on the event loop."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

from phasecast.alignment import Alignment
from phasecast.errors import PhasecastError
from phasecast.scenes.depth.stream_limits import DepthStream
from phasecast_server.displays.config import DisplayConfig
from phasecast_server.displays.driver_state import DriverConnection, RateMeter
from phasecast_server.displays.frame import FrameContent
from phasecast_server.displays.packed_frame import PackedFrame
from phasecast_server.displays.render import PRECOMPUTED_CAUSE
from phasecast_server.displays.sequence import FrameSequence, Playback
from phasecast_server.engine.notifier import ChangeNotifier
from phasecast_server.engine.render_queue import RenderQueue
from phasecast_server.engine.request_order import RequestOrder, Ticket
from phasecast_server.errors import ConflictError
from phasecast_server.render_config import RenderConfig

_DEPTH_IDLE_TIMEOUT_S = 5  # after which a posted frame sets new depth limits


@dataclass(eq=False)
class Display:
    """The state of one display on this server.

    Frame `seq` is `frame_content` or belongs to `playback`, and is always valid for `config`.
    Drivers share the newest frame and no frames are buffered, so a slow driver costs no memory.
    """

    name: str
    config: DisplayConfig
    render_queue: RenderQueue
    frame_content: FrameContent | None = None
    packed_frame: PackedFrame | None = None  # `frame_content`, serialised for drivers
    playback: Playback | None = None
    sequence: FrameSequence | None = None
    notice: str | None = None  # what was blanked or discarded since the last request's frame
    sequence_notice: str | None = None  # why the last sequence was discarded
    frame_order: RequestOrder = field(default_factory=RequestOrder)
    sequence_order: RequestOrder = field(default_factory=RequestOrder)
    changes: ChangeNotifier = field(default_factory=ChangeNotifier)
    depth_stream: DepthStream = field(default_factory=lambda: DepthStream(_DEPTH_IDLE_TIMEOUT_S))
    seq: int = 0
    revision: int = 0  # counts the config changes that altered a playback's frame `seq`
    shown_seq: int = 0  # the newest seq that a driver has acknowledged
    dropped_count: int = 0  # live frames that were superseded before they were published
    skipped_count: int = 0  # frames that a driver was too slow for
    render_ms: float = 0
    frame_rate: RateMeter = field(default_factory=RateMeter)
    drivers: list[DriverConnection] = field(default_factory=list)
    close_reason: str | None = None  # why this server no longer serves the display
    reserved_for: str | None = None  # the purpose of a capture reservation, if there is one
    is_rendering_paused: bool = False
    _clock_task: asyncio.Task[None] | None = None
    _refresh_task: asyncio.Task[None] | None = None

    @property
    def render_config(self) -> RenderConfig:
        """The bench, method and calibrations."""
        return self.config.render_config

    @property
    def alignment(self) -> Alignment:
        """The alignment of the current config."""
        return self.config.alignment

    @property
    def focused_config(self) -> RenderConfig:
        """The render config with the alignment's focus applied."""
        return self.config.focused_config

    @property
    def is_playing(self) -> bool:
        """Whether a frame of a sequence is still due, or a driver has not responded to one."""
        responded_seqs = [
            driver.sent_seq if driver.error else driver.shown for driver in self.drivers
        ]
        return bool(self.playback and min([self.seq, *responded_seqs]) != self.playback.last_seq)

    def require_open(self) -> None:
        """Raise ConflictError if the display is closed."""
        if self.close_reason:
            raise ConflictError(self.close_reason)

    def require_unreserved(self) -> None:
        """Raise ConflictError if the display is closed or reserved for captures."""
        self.require_open()
        if self.reserved_for:
            raise ConflictError(
                f"The display is reserved for {self.reserved_for}. Retry when that has finished."
            )

    def publish_frame(
        self, content: FrameContent, ticket: Ticket, has_reservation: bool = False
    ) -> int:
        """Make `content` the current frame, and return its `seq`.

        Raises SupersededError if a later ticket was published. Only the holder of a capture
        reservation passes `has_reservation`.
        """
        if not has_reservation:
            self.require_unreserved()
        self.frame_order.commit_request(ticket)
        self._show_content(content)
        return self.seq

    def start_playback(
        self, sequence: FrameSequence, fps: float | None, loops: int, ticket: Ticket
    ) -> None:
        """Play a snapshot of `sequence` `loops` times, or indefinitely if that is 0."""
        self.require_unreserved()
        self.frame_order.commit_request(ticket)
        entries = tuple(sequence.entries)
        last_seq = self.seq + loops * len(entries) if loops else None
        playback = Playback(sequence, entries, fps, self.seq + 1, last_seq)
        self._set_content(None, playback)
        self.notice = None
        self._advance_seq()
        self._clock_task = asyncio.create_task(self._run_clock(playback))

    async def stop_playback(self) -> None:
        """Stop any playback, and keep the frame that is due, with its source."""
        if not (playback := self.playback):
            return
        _cancel_task(self._clock_task)
        entry = playback.get_entry(self.seq)
        source = await self.render_queue.run_transfer(partial(playback.sequence.read_source, entry))
        if content := await self.read_playback_frame(playback, self.seq):
            self._set_content(replace(content, source=source), None)

    async def get_current_frame(self) -> FrameContent | None:
        """Return frame `seq`, valid for the config at the moment that this returns."""
        while playback := self.playback:
            if content := await self.read_playback_frame(playback, self.seq):
                return content
        return self.frame_content

    async def read_playback_frame(self, playback: Playback, seq: int) -> FrameContent | None:
        """Return frame `seq`, or None if `playback` is no longer the display's."""
        with self._discard_on_error(playback.sequence):
            entry = playback.get_entry(seq)
            content = await playback.sequence.read_frame(
                entry, self.render_queue, lambda: self.config
            )
            if self.playback is playback:
                return replace(content, arrived_at=playback.get_due_time(seq))
        return None

    def set_sequence(self, sequence: FrameSequence | None) -> None:
        """Replace the sequence. A playback of the previous one continues."""
        self.sequence = sequence
        if self.notice == self.sequence_notice:
            self.notice = None
        self.sequence_notice = None
        _cancel_task(self._refresh_task)
        self._refresh_task = None
        self.check_sequences()

    def check_sequences(self) -> None:
        """Discard a sequence that cannot be rendered for the config, or start refreshing it."""
        for sequence in (self.sequence, self.playback and self.playback.sequence):
            if sequence and not sequence.is_renderable(self.config):
                self._discard_sequence(sequence, PRECOMPUTED_CAUSE)
        is_refreshing = self._refresh_task and not self._refresh_task.done()
        if self.sequence and self.sequence.count_stale(self.config) and not is_refreshing:
            self._refresh_task = asyncio.create_task(self.refresh_sequence())

    async def refresh_sequence(self) -> None:
        """Render each stale frame of the sequence. Return early if the sequence is removed."""
        while (sequence := self.sequence) and sequence.count_stale(self.config):
            with self._discard_on_error(sequence):
                for entry in tuple(sequence.entries):
                    await sequence.refresh_entry(entry, self.render_queue, lambda: self.config)
            await asyncio.sleep(0)

    @contextmanager
    def pause_rendering(self, config: DisplayConfig) -> Iterator[None]:
        """Block new scene renders in this context, if `config` would make their results stale."""
        self.is_rendering_paused = config.scene_key != self.config.scene_key
        try:
            yield
        finally:
            self.is_rendering_paused = False
            self.changes.notify_all()

    def apply_config(self, config: DisplayConfig, content: FrameContent | None) -> None:
        """Switch atomically to `config` and to `content`, the current frame rendered for it."""
        has_new_overlay = config.overlay is not self.config.overlay
        has_new_key = config.scene_key != self.config.scene_key
        self.config = config
        if content and (
            content is not self.frame_content or (has_new_overlay and not content.is_raw)
        ):
            self._show_content(replace(content, arrived_at=time.monotonic()))
        if self.playback and (has_new_overlay or has_new_key):
            self.revision += 1
        self.check_sequences()
        self.changes.notify_all()

    def close(self, reason: str) -> None:
        """Release the frame and the sequence, and reject all further requests with `reason`."""
        self.close_reason = reason
        self._set_content(None, None)
        self.set_sequence(None)

    def _show_content(self, content: FrameContent) -> None:
        self.require_open()
        self.notice = content.blank_reason and f"The panel is blank. {content.blank_reason}"
        self._advance_seq()
        self._set_content(content, None)

    def _set_content(self, content: FrameContent | None, playback: Playback | None) -> None:
        _cancel_task(self._clock_task)
        self._clock_task = None
        self.frame_content = content
        self.packed_frame = (
            PackedFrame(self.seq, content, self.config, self.render_queue) if content else None
        )
        self.playback = playback
        self.changes.notify_all()

    def _advance_seq(self) -> None:
        self.seq += 1
        self.frame_rate.record_event()
        self.changes.notify_all()

    async def _run_clock(self, playback: Playback) -> None:
        while self.seq != playback.last_seq:
            await asyncio.sleep(playback.get_due_time(self.seq + 1) - time.monotonic())
            self._advance_seq()

    @contextmanager
    def _discard_on_error(self, sequence: FrameSequence) -> Iterator[None]:
        try:
            yield
        except PhasecastError as error:
            self._discard_sequence(sequence, str(error))

    def _discard_sequence(self, sequence: FrameSequence, cause: str) -> None:
        notice = f"The sequence was discarded. {cause}"
        if self.sequence is sequence:
            self.sequence = None
            self.sequence_notice = notice
            self.notice = self.notice or notice
        if self.playback and self.playback.sequence is sequence:
            self._show_content(FrameContent.from_failure(self.config, notice))


def _cancel_task(task: asyncio.Task[None] | None) -> None:
    if task:
        task.cancel()
