"""Middleware for requests that are still in progress at shutdown."""

import asyncio

from starlette.types import ASGIApp, Receive, Scope, Send

from phasecast_server.api.middleware.response_tracker import ResponseTracker


class ShutdownMiddleware:
    """Responds with 503 to a request that uvicorn cancels at shutdown.

    uvicorn would otherwise respond with 500 and log a traceback.
    """

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        tracker = ResponseTracker(scope, receive, send)
        try:
            await self._app(scope, receive, tracker.send)
        except asyncio.CancelledError:
            if scope["type"] != "http":
                raise
            await tracker.send_unavailable("The server is stopping.")
