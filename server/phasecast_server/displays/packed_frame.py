"""A frame as the binary message that drivers receive."""

import asyncio
import math
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from phasecast.errors import TooLargeError
from phasecast.optics.bench import Bench
from phasecast.optics.phase_levels import round_to_levels
from phasecast_client.protocol.messages import MAX_MESSAGE_BYTES, MAX_PAYLOAD_BYTES, Buffer, Frame
from phasecast_client.protocol.nibbles import MAX_PALETTE_SIZE, Palettes
from phasecast_client.protocol.shared_memory import SharedChannel
from phasecast_server.displays.config import DisplayConfig
from phasecast_server.displays.frame import FrameContent
from phasecast_server.engine.render_queue import RenderQueue


class FormatSupport(NamedTuple):
    """The extensions of the frame format that a driver has declared."""

    has_subframes: bool
    has_packing: bool


class UnsupportedFrameError(Exception):
    """The frame needs an extension that the driver has not declared."""


@dataclass(eq=False)
class PackedFrame:
    """A frame that is aligned once, and serialised once for each format, off the event loop."""

    seq: int
    content: FrameContent
    config: DisplayConfig
    render_queue: RenderQueue
    _messages: dict[FormatSupport, bytes] = field(default_factory=dict)
    _lock: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def get_message(self, support: FormatSupport) -> bytes:
        """Return the binary message, serialising it on the first call.

        Raises UnsupportedFrameError if the frame cannot be expressed with `support`.
        """
        bench = self.config.render_config.bench
        palettes = _get_palettes(bench) if support.has_packing else ()
        key = FormatSupport(support.has_subframes and bench.subframe_count > 1, bool(palettes))
        async with self._lock:
            if key not in self._messages:
                self._messages[key] = await self.render_queue.run_transfer(
                    lambda: b"".join(self._encode_buffers(support, palettes)), "pack"
                )
            return self._messages[key]

    async def write_message(
        self, channel: SharedChannel, support: FormatSupport
    ) -> dict[str, int] | None:
        """Write the message to `channel`, and return its reference; None if no slot is free.

        Levels are not packed, since a copy is faster. Raises as `get_message` does.
        """
        return await self.render_queue.run_transfer(
            lambda: channel.write(self._encode_buffers(support)), "pack"
        )

    def _encode_buffers(self, support: FormatSupport, palettes: Palettes = ()) -> list[Buffer]:
        frame = self._frame
        if not support.has_subframes:
            first, *others = frame.subframes
            if not all(map(partial(np.array_equal, first), others)):
                raise UnsupportedFrameError(
                    f"The frame has {len(frame.subframes)} subframes, but the driver has not "
                    "declared ?subframes=1. Update the driver, or set subframe_count to 1."
                )
            frame = replace(frame, levels=first)
        return frame.to_buffers(palettes)

    @cached_property
    def _frame(self) -> Frame:
        bench = self.config.render_config.bench
        # A driver's corrections apply to phase only.
        is_ideal = bench.modulation == "phase" and not self.content.is_raw
        return Frame(
            self.seq,
            self.content.get_aligned_levels(self.config),
            bench.bits,
            "ideal" if is_ideal else "drive",
            bench.wavelengths_nm,
            bench.pitch_um,
            bench.colour_phase_levels_turns if bench.phase_levels_turns else (),
        )


def require_streamable(bench: Bench) -> None:
    """Raise TooLargeError if a frame of `bench` exceeds the size limit of a message."""
    subframe_bytes = math.prod(bench.levels_shape[-3:]) * math.ceil(bench.bits / 8)
    if bench.subframe_count > (max_count := MAX_PAYLOAD_BYTES // subframe_bytes):
        raise TooLargeError(
            f"subframe_count is {bench.subframe_count}, but a display's frame is limited to "
            f"{MAX_MESSAGE_BYTES >> 20} MiB, which is {max_count} subframes of this bench."
        )


def _get_palettes(bench: Bench) -> Palettes:
    """Return each colour's possible levels, or nothing if they do not fit 4 bits."""
    if bench.bits > 8:
        return ()
    palettes = [
        sorted(set(round_to_levels(turns, bench.bits))) or list(range(2**bench.bits))
        for turns in bench.colour_phase_levels_turns
    ]
    return palettes if max(map(len, palettes)) <= MAX_PALETTE_SIZE else ()
