"""The access token endpoints, exposed as `Client.tokens`."""

from dataclasses import dataclass

from phasecast_client.api.connection import build_api_path, format_sign_in_link
from phasecast_client.api.http import Transport
from phasecast_client.api.responses import Grant, parse_record


@dataclass(frozen=True)
class TokensApi:
    """The access token endpoints."""

    _transport: Transport

    def create(self, name: str, role: str, display: str | None = None) -> str:
        """Create a token and return its secret, which cannot be retrieved again.

        `role` is "view", "drive" (for one `display`) or "admin".
        """
        body = {"name": name, "role": role, "display": display}
        return str(self._transport.request("POST", "/v1/tokens", json=body).json()["token"])

    def create_sign_in_link(self) -> str:
        """Return a link that signs one browser in to the console, within 15 minutes."""
        code = self._transport.request("POST", "/v1/session/codes").json()["code"]
        return format_sign_in_link(self._transport.url, code)

    def all(self) -> list[Grant]:
        """List the tokens' names and permissions."""
        response = self._transport.request("GET", "/v1/tokens")
        return [parse_record(Grant, entry) for entry in response.json()]

    def revoke(self, name: str) -> None:
        """Revoke a token."""
        self._transport.request("DELETE", build_api_path("tokens", name))
