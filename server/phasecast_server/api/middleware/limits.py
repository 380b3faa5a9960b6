"""Middleware that limits body size and concurrency, and handles allocation failures."""

import asyncio
from collections import Counter
from contextlib import suppress

from starlette.datastructures import Headers
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from phasecast_server.api.error_handlers import make_error_response
from phasecast_server.api.middleware.response_tracker import ResponseTracker
from phasecast_server.errors import OutOfMemoryError
from phasecast_server.processes.allocation_errors import is_out_of_memory

MAX_UPLOAD_BYTES = 256 * 2**20
MAX_JSON_BYTES = 64 * 2**10
MAX_IN_FLIGHT_BYTES = 2 * 2**30  # summed over all uploads in progress
MAX_CONCURRENT = {"http": 256, "websocket": 256}
BODY_READ_TIMEOUT_S = 60  # between two chunks of a body

# A smaller upload, such as a frame, does not count towards MAX_IN_FLIGHT_BYTES.
_LARGE_UPLOAD_BYTES = 32 * 2**20


class BodyLimitMiddleware:
    """Limits the size of each body, the total size of uploads, and the time between chunks.

    Multipart uploads are spooled to disk and may be large. Other bodies are held in memory.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._in_flight_bytes = 0

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        headers = Headers(scope=scope)
        received_bytes = 0
        reserved_bytes = 0
        is_complete = False
        is_multipart = headers.get("content-type", "").lower().startswith("multipart/form-data")
        is_upload = is_multipart and scope["method"] == "POST"
        max_bytes = MAX_UPLOAD_BYTES if is_upload else MAX_JSON_BYTES

        def reserve_bytes(size: int) -> None:
            nonlocal reserved_bytes
            if size > max_bytes:
                raise HTTPException(
                    413,
                    f"The request body exceeds the limit: {MAX_UPLOAD_BYTES >> 20} MiB for a "
                    f"multipart form with a file, and {MAX_JSON_BYTES >> 10} KiB for any other.",
                )
            if size > max(reserved_bytes, _LARGE_UPLOAD_BYTES):
                total_bytes = self._in_flight_bytes + size - reserved_bytes
                if total_bytes > MAX_IN_FLIGHT_BYTES:
                    detail = (
                        "Uploads in progress would exceed the limit of "
                        f"{MAX_IN_FLIGHT_BYTES >> 30} GiB. Retry later."
                    )
                    raise HTTPException(429, detail, {"Retry-After": "1"})
                self._in_flight_bytes = total_bytes
                reserved_bytes = size

        async def receive_with_limits() -> Message:
            nonlocal received_bytes, is_complete
            reserve_bytes(int(headers.get("content-length", 0)))
            try:
                async with asyncio.timeout(None if is_complete else BODY_READ_TIMEOUT_S):
                    message = await receive()
            except TimeoutError:
                detail = f"The request body timed out: no data arrived for {BODY_READ_TIMEOUT_S} s."
                raise HTTPException(408, detail) from None
            received_bytes += len(message.get("body", b""))
            is_complete = not message.get("more_body")
            reserve_bytes(received_bytes)
            return message

        try:
            await self._app(scope, receive_with_limits, send)
        finally:
            self._in_flight_bytes -= reserved_bytes


class ConcurrencyLimitMiddleware:
    """Limits concurrent requests and websockets separately, so that neither starves the other."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app
        self._active_counts = Counter[str]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        kind = scope["type"]
        if (
            kind in MAX_CONCURRENT
            and self._active_counts[kind] >= MAX_CONCURRENT[kind]
            and scope["path"] != "/healthz"
        ):
            detail = (
                f"The limit of {MAX_CONCURRENT[kind]} {kind} connections is reached. Close some."
            )
            await make_error_response(429, detail)(scope, receive, send)
            return
        self._active_counts[kind] += 1
        try:
            await self._app(scope, receive, send)
        finally:
            self._active_counts[kind] -= 1


class OutOfMemoryMiddleware:
    """Turns a failed allocation, or a thread that cannot start, into a 503 for that request."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        tracker = ResponseTracker(scope, receive, send)
        try:
            await self._app(scope, receive, tracker.send)
            return
        except Exception as error:
            can_respond = scope["type"] == "websocket" or not tracker.has_started
            if not (can_respond and is_out_of_memory(error)):
                raise
        # Outside the except block, no traceback keeps the failed request's memory alive.
        detail = str(OutOfMemoryError())
        if tracker.has_started:
            with suppress(OSError, RuntimeError):  # The socket is already closed.
                await send({"type": "websocket.close", "code": 1013, "reason": detail})
        else:
            await tracker.send_unavailable(detail)
