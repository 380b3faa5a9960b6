"""Authentication and authorisation, before a body is read or a websocket is accepted."""

import asyncio
import re
from contextlib import suppress

from starlette.datastructures import Headers, MutableHeaders
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from phasecast.errors import PhasecastError
from phasecast_server.api.error_handlers import make_error_response
from phasecast_server.auth.sessions import SessionStore
from phasecast_server.auth.tokens import (
    ANONYMOUS_GRANT,
    GRANT_CACHE_TTL_S,
    SERVER_GRANT,
    TokenRepository,
    hash_token,
)
from phasecast_server.settings import is_loopback

# These expose no user data, and a browser must load them before it can send a token.
_PUBLIC_PATH = re.compile(r"/healthz|/|/docs|/openapi\.json|/(docs/static|console)/[\w.-]+")
_HOST_HEADER = re.compile(r"(?:\[([0-9a-fA-F:.]+)\]|([^:]+))(?::[0-9]+)?")


class AuthenticationMiddleware:
    """Checks the origin, the token and its role.

    An authenticated request has its `grant` and its token's digest, `sha256`, in its state.
    """

    def __init__(self, app: ASGIApp, tokens: TokenRepository, sessions: SessionStore) -> None:
        self._app = app
        self._tokens = tokens
        self._sessions = sessions

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_frame_options(message: Message) -> None:
            # Prevents clickjacking: another site could otherwise embed /docs in a frame.
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message)["X-Frame-Options"] = "DENY"
            await send(message)

        rejection = None if scope["type"] == "lifespan" else await self._check_access(scope)
        if (
            rejection
            or scope["type"] != "websocket"
            or scope["state"]["grant"] in (SERVER_GRANT, ANONYMOUS_GRANT)
        ):
            await (rejection or self._app)(scope, receive, send_with_frame_options)
        else:
            await self._run_until_revoked(scope, receive, send)

    async def _run_until_revoked(self, scope: Scope, receive: Receive, send: Send) -> None:
        """Run a websocket's handler, and close the websocket if its token is revoked."""
        task = asyncio.ensure_future(self._app(scope, receive, send))
        try:
            while not (await asyncio.wait([task], timeout=GRANT_CACHE_TTL_S / 2))[0]:
                with suppress(PhasecastError):  # A database outage does not revoke a token.
                    if not await self._tokens.get_grant(scope["state"]["sha256"]) and task.cancel():
                        await asyncio.wait([task])
                        with suppress(OSError, RuntimeError):  # The socket is already closed.
                            reason = "The token was revoked."
                            await send({"type": "websocket.close", "code": 1008, "reason": reason})
                        return
            task.result()
        finally:
            task.cancel()

    async def _check_access(self, scope: Scope) -> Response | None:
        """Return an error response if the request is rejected, and otherwise None."""
        headers = Headers(scope=scope)
        host = headers.get("host", "").lower()
        # The https origin is also this server's when a reverse proxy terminates TLS.
        allowed_origins = {f"https://{host}", f"{scope['scheme'].replace('ws', 'http')}://{host}"}
        if any(origin.lower() not in allowed_origins for origin in headers.getlist("origin")):
            return make_error_response(403, "The Origin header must match the server's origin.")
        if not self._tokens.is_token_required:
            scope["state"].update(grant=ANONYMOUS_GRANT, sha256="")
            return _check_tokenless_access(host, headers)
        if scope["type"] == "http" and _PUBLIC_PATH.fullmatch(scope["path"]):
            return None
        token_digest = self._get_token_digest(scope, headers)
        try:
            grant = await self._tokens.get_grant(token_digest) if token_digest else None
        except PhasecastError:  # Its message would reveal the database to an anonymous client.
            return make_error_response(503, "Cannot check the token: the database is unavailable.")
        if not grant:
            return make_error_response(
                401,
                "The token is missing or wrong. Set PHASECAST_TOKEN to the server's, which "
                "`phasecast tokens show` prints there, or send 'Authorization: Bearer TOKEN'.",
            )
        scope["state"].update(grant=grant, sha256=token_digest)
        denial_reason = grant.get_denial_reason(scope.get("method", "WS"), scope["path"])
        return make_error_response(403, denial_reason) if denial_reason else None

    def _get_token_digest(self, scope: Scope, headers: Headers) -> str | None:
        scheme, _, credential = headers.get("authorization", "").partition(" ")
        if scheme.lower() != "bearer":
            return self._sessions.get_token_digest(HTTPConnection(scope).cookies)
        credential = credential.strip()
        is_sign_in = (scope.get("method"), scope["path"]) == ("POST", "/v1/session")
        return (is_sign_in and self._sessions.redeem_sign_in_code(credential)) or hash_token(
            credential
        )


def _check_tokenless_access(host: str, headers: Headers) -> Response | None:
    if "x-forwarded-for" in headers or "forwarded" in headers:
        return make_error_response(
            403, "Behind a proxy the server needs a token. Remove --no-token."
        )
    # Prevents DNS rebinding: a foreign name that resolves to loopback passes the origin check.
    if (match := _HOST_HEADER.fullmatch(host)) and is_loopback(match[1] or match[2]):
        return None
    return make_error_response(
        403, "With no token, the Host must be localhost or a loopback address."
    )
