"""Response tracking for middleware that converts an exception to a 503."""

from starlette.types import Message, Receive, Scope, Send

from phasecast_server.api.error_handlers import make_error_response


class ResponseTracker:
    """A wrapper of one connection's `send` that records whether the response has started."""

    def __init__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._scope = scope
        self._receive = receive
        self._send = send
        self.has_started = False

    async def send(self, message: Message) -> None:
        """Forward `message`. Pass this method to the inner application as its `send`."""
        self.has_started = True
        await self._send(message)

    async def send_unavailable(self, detail: str) -> None:
        """Respond with 503 and `detail`, unless the response has already started."""
        if not self.has_started:
            await make_error_response(503, detail)(self._scope, self._receive, self._send)
