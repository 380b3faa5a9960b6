"""Middleware that logs and counts each response."""

import logging
import re
import time

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from phasecast_server.observability.logs import make_log_fields
from phasecast_server.observability.metrics import Metrics

# These can succeed many times per second, so their successes are logged at DEBUG.
_HIGH_FREQUENCY_REQUEST = re.compile(
    r"GET .*|POST .*/(frames|levels|patterns|holograms|simulations|ghost)"
)
_WEBSOCKET_STATUS_CODES = {"websocket.accept": 101, "websocket.close": 403}
log = logging.getLogger("phasecast_server.requests")


class AccessLogMiddleware:
    """Logs and counts each response when it starts. Headers, queries and bodies are not logged."""

    def __init__(self, app: ASGIApp, metrics: Metrics) -> None:
        self._app = app
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = time.monotonic()
        is_recorded = False

        async def send_and_record(message: Message) -> None:
            nonlocal is_recorded
            if not is_recorded:
                status = message.get("status", _WEBSOCKET_STATUS_CODES.get(message["type"]))
                if status:
                    is_recorded = True
                    self._record_response(scope, status, time.monotonic() - start_time)
            await send(message)

        try:
            await self._app(scope, receive, send_and_record)
        except Exception:
            if not is_recorded and scope["type"] != "lifespan":
                self._record_response(scope, 500, time.monotonic() - start_time)
            raise

    def _record_response(self, scope: Scope, status: int, duration_s: float) -> None:
        # The label is the route's name, because arbitrary paths would each create a time series.
        self._metrics.requests.labels(getattr(scope.get("route"), "name", ""), status).inc()
        operation = f"{scope.get('method', 'WS')} {scope['path'][:200]}"
        is_routine = status < 400 and _HIGH_FREQUENCY_REQUEST.fullmatch(operation)
        if is_routine or scope["path"] == "/healthz":
            level = logging.DEBUG
        elif status >= 500:
            level = logging.ERROR
        else:
            level = logging.INFO
        if log.isEnabledFor(level):
            token_name = getattr(scope["state"].get("grant"), "name", None)
            client_host = (scope.get("client") or [None])[0]
            duration_ms = round(1000 * duration_s, 1)
            extra = make_log_fields(
                status=status, ms=duration_ms, client=client_host, token=token_name
            )
            log.log(level, "%s", operation, extra=extra)
