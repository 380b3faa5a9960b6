"""Offering shared memory to a websocket's client."""

import ctypes
import mmap
import os
import secrets
import sys
from collections.abc import AsyncIterator
from contextlib import ExitStack, asynccontextmanager, suppress

from fastapi import WebSocket

from phasecast_client.protocol.shared_memory import OFFER_HEADER, SEGMENT_BYTES, SharedChannel

_MFD_CLOEXEC = 1


@asynccontextmanager
async def accept_socket(socket: WebSocket, is_shared: bool) -> AsyncIterator[SharedChannel | None]:
    """Accept `socket`, and if `is_shared` yield a channel that its client may attach to.

    The memory has no name in any file system, so it is freed however either process ends, and
    Linux lets only the server's own user open it.
    """
    channel = None
    headers = []
    with ExitStack() as cleanup:
        if is_shared and sys.platform == "linux":
            with suppress(OSError):  # The socket then carries the frames.
                name = f"phasecast-{secrets.token_hex(16)}"
                descriptor = _create_memfd(name)
                cleanup.callback(os.close, descriptor)
                os.ftruncate(descriptor, SEGMENT_BYTES)
                channel = SharedChannel(mmap.mmap(descriptor, SEGMENT_BYTES, trackfd=False))
                offer = f"/proc/{os.getpid()}/fd/{descriptor} {name}"
                headers.append((OFFER_HEADER.lower().encode(), offer.encode()))
        await socket.accept(headers=headers)
        yield channel


def _create_memfd(name: str) -> int:
    """Call libc, since portable builds of Python lack `os.memfd_create`."""
    descriptor = ctypes.CDLL(None, use_errno=True).memfd_create(name.encode(), _MFD_CLOEXEC)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "memfd_create failed")
    return descriptor
