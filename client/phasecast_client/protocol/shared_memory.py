"""A shared-memory transport for binary messages between a client and a server on one machine.

The writer fills a free slot and sends the text `{"shared": SLOT, "bytes": N}` in place of the
message, so the socket still orders all messages. The reader marks the slot free when it has
copied the message, or when the last reference to its view of the slot is gone.
"""

import mmap
import os
import re
import time
import weakref
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np

from phasecast_client.protocol.messages import MAX_MESSAGE_BYTES, Buffer

OFFER_HEADER = "Phasecast-Shared-Memory"
SLOT_COUNT = 8
MAX_FRAMES_IN_FLIGHT = 3
# A reader that retains its messages gets copies past this many, so the writer always has slots.
_MAX_BORROWED_SLOTS = SLOT_COUNT - MAX_FRAMES_IN_FLIGHT
# A view keeps every written page of the segment alive, so larger messages are copied.
_MAX_BORROWED_BYTES = 2**25
# The first page has a flag for each slot that is full, and one that the client sets on attaching.
_FLAG_BYTES = 4096
_ATTACHED_FLAG = SLOT_COUNT
SEGMENT_BYTES = _FLAG_BYTES + SLOT_COUNT * MAX_MESSAGE_BYTES  # Only written pages take memory.
_POLL_INTERVAL_S = 0.0002


class SharedChannel:
    """The shared memory for one direction of a websocket. NumPy copies without holding the GIL."""

    def __init__(self, memory: mmap.mmap) -> None:
        segment = np.frombuffer(memory, np.uint8)
        self._flags = segment[:_FLAG_BYTES]
        self._slots = segment[_FLAG_BYTES:].reshape(SLOT_COUNT, MAX_MESSAGE_BYTES)
        self._borrowed_slots: set[int] = set()

    @classmethod
    def from_offer(cls, offer: str) -> Self | None:
        """Attach to the server's segment, or return None if this process cannot reach it.

        `offer` is a path in /proc and the random name of the memfd that it must refer to. A server
        on another machine therefore cannot make the client open any file.
        """
        match = re.fullmatch(r"(/proc/\d+/fd/\d+) (phasecast-[0-9a-f]{32})", offer)
        try:
            if not match or os.readlink(match[1]) != f"/memfd:{match[2]} (deleted)":
                return None
            with open(match[1], "r+b") as file:
                channel = cls(mmap.mmap(file.fileno(), SEGMENT_BYTES))
        except OSError:
            return None
        channel._flags[_ATTACHED_FLAG] = 1
        return channel

    @property
    def is_attached(self) -> bool:
        """Whether the client has mapped the segment."""
        return bool(self._flags[_ATTACHED_FLAG])

    def write(self, parts: Sequence[Buffer], timeout_s: float = 0) -> dict[str, int] | None:
        """Store the concatenated `parts` and return the text to send; None if no slot is free."""
        deadline = time.monotonic() + timeout_s
        while self._flags[slot := int(self._flags[:SLOT_COUNT].argmin())]:
            if time.monotonic() >= deadline:
                return None
            time.sleep(_POLL_INTERVAL_S)
        end = 0
        for part in parts:
            data = np.frombuffer(part, np.uint8)
            self._slots[slot, end : end + len(data)] = data
            end += len(data)
        self._flags[slot] = 1
        return {"shared": slot, "bytes": end}

    def borrow(self, reference: Mapping[str, Any]) -> memoryview | None:
        """Return the message of `reference` without copying it, or None if `read` must copy it.

        Its slot stays full for as long as the result, or any array that views it, is referenced.
        """
        slot, message = self._locate_message(reference)
        if len(self._borrowed_slots) >= _MAX_BORROWED_SLOTS or len(message) > _MAX_BORROWED_BYTES:
            return None
        # NumPy rebases a view of a view on the first array, unless a memoryview lies between.
        message = np.frombuffer(message.data, np.uint8)
        self._borrowed_slots.add(slot)
        weakref.finalize(message, self._release_slot, slot)
        return message.data

    def read(self, reference: Mapping[str, Any]) -> memoryview:
        """Return a copy of the message that `write` returned `reference` for, and free its slot."""
        slot, message = self._locate_message(reference)
        message = message.copy()
        self._release_slot(slot)
        return message.data

    def _locate_message(self, reference: Mapping[str, Any]) -> tuple[int, np.ndarray]:
        slot = reference["shared"]
        size = reference["bytes"]
        if type(slot) is not int or not (0 <= slot < SLOT_COUNT and 0 <= size <= MAX_MESSAGE_BYTES):
            raise ValueError(
                f"shared must be 0 to {SLOT_COUNT - 1}, and bytes 0 to {MAX_MESSAGE_BYTES}"
            )
        return slot, self._slots[slot, :size]

    def _release_slot(self, slot: int) -> None:
        self._borrowed_slots.discard(slot)
        self._flags[slot] = 0
