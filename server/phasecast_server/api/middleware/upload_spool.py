"""Upload spooling: frames are buffered in memory, and other uploads in temporary files."""

import re
from contextvars import ContextVar

from starlette.formparsers import MultiPartParser
from starlette.types import ASGIApp, Receive, Scope, Send

_FRAME_PATH = re.compile(r"/v1/displays/[^/]+/(frames|levels|refinements)")
_UNLIMITED = 0  # as SpooledTemporaryFile's max_size
_max_memory_bytes = ContextVar("max_memory_bytes", default=MultiPartParser.spool_max_size)


class FrameSpoolingMiddleware:
    """Buffers frames in memory, so that they reach their displays even when the disk is full."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        # FastAPI parses a form before any dependency runs, and passes the parser no options.
        MultiPartParser.spool_max_size = property(lambda _: _max_memory_bytes.get())  # type: ignore[assignment]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if _FRAME_PATH.fullmatch(scope.get("path", "")):
            with _max_memory_bytes.set(_UNLIMITED):
                await self._app(scope, receive, send)
        else:
            await self._app(scope, receive, send)
