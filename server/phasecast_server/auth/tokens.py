"""Tokens with roles. Only the hash of each token is stored."""

import asyncio
import hashlib
import secrets
import time
from dataclasses import asdict, dataclass

import sqlalchemy as sql

from phasecast_server.auth.roles import Grant
from phasecast_server.errors import ConflictError, NotFoundError
from phasecast_server.storage.schema import TOKENS
from phasecast_server.storage.store import Store

MAX_TOKENS = 256
GRANT_CACHE_TTL_S = 2  # A token revoked on another server stays valid here for up to this long.
SERVER_GRANT = Grant("PHASECAST_TOKEN", "admin")
ANONYMOUS_GRANT = Grant("", "admin")  # for every request to a server without a token

_SELECT_GRANTS = sql.select(TOKENS.c.name, TOKENS.c.role, TOKENS.c.display, TOKENS.c.created)


def hash_token(token: str) -> str:
    """Return the SHA-256 digest of `token`, in hexadecimal.

    Generated tokens have 256 random bits, so a slow hash would add no security.
    """
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()


@dataclass(frozen=True)
class _CachedGrant:
    grant: Grant
    expiry_time: float


class TokenRepository:
    """The server's admin token, and the stored tokens with roles."""

    def __init__(self, store: Store, server_token: str | None) -> None:
        self._store = store
        self._server_digests = [hash_token(server_token)] if server_token else []
        self._cache = dict[str, _CachedGrant]()
        self.is_token_required = bool(server_token)

    def create_process_token(self) -> str:
        """Return an admin token that is valid only until this process exits."""
        token = secrets.token_urlsafe(32)
        self._server_digests.append(hash_token(token))
        return token

    async def get_grant(self, token_digest: str) -> Grant | None:
        """Return the grant of the token whose digest is `token_digest`, or None."""
        if any(
            secrets.compare_digest(token_digest, server_digest)
            for server_digest in self._server_digests
        ):
            return SERVER_GRANT
        now = time.monotonic()
        if (cached := self._cache.get(token_digest)) and now < cached.expiry_time:
            return cached.grant
        self._cache.pop(token_digest, None)
        if grant := await asyncio.to_thread(self._query_grant, token_digest):
            self._cache[token_digest] = _CachedGrant(grant, now + GRANT_CACHE_TTL_S)
        return grant

    def _query_grant(self, token_digest: str) -> Grant | None:
        with self._store.begin_transaction() as connection:
            row = connection.execute(_SELECT_GRANTS.filter_by(sha256=token_digest)).first()
        return Grant(**row._asdict()) if row else None

    def list_grants(self) -> list[Grant]:
        """Return the grants of the stored tokens, sorted by name."""
        with self._store.begin_transaction() as connection:
            return [
                Grant(**row._asdict())
                for row in connection.execute(_SELECT_GRANTS.order_by("name"))
            ]

    def create_token(self, grant: Grant) -> str:
        """Generate a token for `grant`, store its digest, and return the token."""
        if not self.is_token_required:
            raise ConflictError(
                "This server runs with --no-token, so roles cannot be enforced. Start it "
                "without that option."
            )
        token = secrets.token_urlsafe(32)
        with self._store.begin_exclusive() as connection:
            names = connection.scalars(sql.select(TOKENS.c.name)).all()
            if grant.name in (*names, SERVER_GRANT.name):
                raise ConflictError(f"The token {grant.name} already exists. Use another name.")
            if len(names) >= MAX_TOKENS:
                raise ConflictError(f"The limit of {MAX_TOKENS} tokens is reached. Revoke one.")
            connection.execute(TOKENS.insert().values(sha256=hash_token(token), **asdict(grant)))
        return token

    def revoke_token(self, name: str) -> None:
        """Delete the token `name`, and clear the grant cache."""
        with self._store.begin_transaction() as connection:
            if not connection.execute(TOKENS.delete().filter_by(name=name)).rowcount:
                raise NotFoundError(f"There is no token {name[:64]!r}. GET /v1/tokens lists them.")
        self._cache = {}
