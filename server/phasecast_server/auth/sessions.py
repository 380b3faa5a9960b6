"""Browser sessions. A session cookie holds a random value, never the token."""

import secrets
import time
from collections.abc import Mapping

from phasecast_server.auth.tokens import hash_token

_MAX_SESSIONS = 256  # per token, so that one token cannot evict another's sessions
SIGN_IN_CODE_LIFETIME_S = 900


class SessionStore:
    """The in-memory sessions and sign-in codes of one server."""

    def __init__(self, port: int) -> None:
        self.cookie_name = f"phasecast-{port}"  # Cookies are not isolated by port.
        self._sessions: dict[str, str] = {}  # from a cookie's digest to its token's
        # From a code's digest to its token's digest and its expiry time.
        self._codes: dict[str, tuple[str, float]] = {}

    def create_sign_in_code(self, token_digest: str) -> str:
        """Return a code that opens one session of the token whose digest is `token_digest`.

        A link holds a code in place of the token, since links reach logs and browser histories.
        """
        if len(self._codes) >= _MAX_SESSIONS:
            del self._codes[next(iter(self._codes))]
        code = secrets.token_urlsafe(16)
        self._codes[hash_token(code)] = token_digest, time.time() + SIGN_IN_CODE_LIFETIME_S
        return code

    def redeem_sign_in_code(self, code: str) -> str | None:
        """Invalidate `code`, and return its token's digest unless it is unknown or expired."""
        token_digest, expiry_time = self._codes.pop(hash_token(code), (None, 0))
        return token_digest if time.time() < expiry_time else None

    def create_session(self, token_digest: str) -> str:
        """Return a new session's cookie value, evicting the token's oldest session at the limit."""
        existing = [key for key, owner in self._sessions.items() if owner == token_digest]
        if len(existing) >= _MAX_SESSIONS:
            del self._sessions[existing[0]]
        cookie = secrets.token_urlsafe(32)
        self._sessions[hash_token(cookie)] = token_digest
        return cookie

    def delete_session(self, cookies: Mapping[str, str]) -> None:
        """Delete the session that `cookies` identifies, if it exists."""
        self._sessions.pop(hash_token(cookies.get(self.cookie_name, "")), None)

    def get_token_digest(self, cookies: Mapping[str, str]) -> str | None:
        """Return the token digest of the session that `cookies` identifies, or None."""
        return self._sessions.get(hash_token(cookies.get(self.cookie_name, "")))
