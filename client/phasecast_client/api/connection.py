"""Server URLs, API paths, authentication and TLS trust."""

import os
import re
import ssl
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import httpx

from phasecast_client.api.discovery import find_local_server
from phasecast_client.errors import ClientError, RefusedError, UnreachableError

DEFAULT_URL = "http://127.0.0.1:8000"
NAME_PATTERN = r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"  # of a display or a model
NAME_FORMAT_MESSAGE = (
    "A name is a letter or digit, then up to 63 letters, digits, dots, dashes or underscores."
)
TOKEN_PATTERN = r"[!-~]+"
TOKEN_FORMAT_MESSAGE = "A token is printable ASCII without spaces. Check PHASECAST_TOKEN."

_HINTS_BY_ERROR_TEXT = {
    "mismatch": " Use the host name in the server's certificate.",
    "CERTIFICATE_VERIFY_FAILED": " Set PHASECAST_CA_FILE to its certificate authority's file.",
    "without sending a response": " The server has stopped, or it requires https.",
}
_SCHEMES = {"http": "http", "https": "https", "ws": "http", "wss": "https"}
_Result = TypeVar("_Result")


def normalise_server_url(text: str) -> str:
    """Return the http or https URL without a trailing slash. A bare `host:port` means http."""
    try:
        url = httpx.URL(text if "://" in text else f"http://{text}")
        if url.host and url.scheme in _SCHEMES and (url.port or 0) < 2**16:
            base_url = url.copy_with(scheme=_SCHEMES[url.scheme], query=None, fragment=None)
            return str(base_url).rstrip("/")
    except (httpx.InvalidURL, UnicodeError):
        pass
    raise ClientError(f"Invalid server URL {text!r}. Expected one such as {DEFAULT_URL}.")


def build_api_path(*segments: int | str) -> str:
    """Return the path under /v1. Raise ClientError if a segment is not a valid name."""
    return "/".join(["/v1", *(_validate_name(str(segment)) for segment in segments)])


def format_sign_in_link(url: str, code: str) -> str:
    """Return the console's link for a sign-in code. Browsers never send the fragment."""
    return f"{url}/#sign-in={code}"


def build_display_path(name: str) -> str:
    """Return the API path of a display."""
    return build_api_path("displays", name)


def build_model_path(name: str, version: int | str | None) -> str:
    """Return the API path of a model, or of one of its versions."""
    if version is None:
        return build_api_path("models", name)
    return build_api_path("models", name, version)


def _validate_name(name: str) -> str:
    if not re.fullmatch(NAME_PATTERN, name):
        raise ClientError(f"Invalid name {name[:40]!r}. {NAME_FORMAT_MESSAGE}")
    return name


class Endpoint(NamedTuple):
    """A server's URL, and the headers that authenticate a request to it."""

    url: str
    headers: dict[str, str]


def resolve_endpoint(url: str, token: str | None) -> Endpoint:
    """Choose the token for a request to `url`.

    It is `token`, or else PHASECAST_TOKEN, or else that of this user's server on a loopback `url`.
    """
    if token is None:
        token = os.environ.get("PHASECAST_TOKEN", "").strip()
        if not token and (server := find_local_server(url)):
            url, token = server
    token = token.strip()
    if token and not re.fullmatch(TOKEN_PATTERN, token):
        raise ClientError(TOKEN_FORMAT_MESSAGE)
    return Endpoint(url, {"Authorization": f"Bearer {token}"} if token else {})


def call_server(url: str, token: str | None, send: Callable[[Endpoint], _Result]) -> _Result:
    """Return `send`'s result for the server at `url`, following at most one HTTP 421 redirect."""
    try:
        return _call_authenticated(url, token, send)
    except RefusedError as error:
        return _call_authenticated(resolve_redirect_url(url, error), token, send)


def _call_authenticated(
    url: str, token: str | None, send: Callable[[Endpoint], _Result]
) -> _Result:
    endpoint = resolve_endpoint(url, token)
    try:
        return send(endpoint)
    except RefusedError as error:
        # A server that is starting accepts connections before it has published its record.
        if error.status == 401 and (new_endpoint := resolve_endpoint(url, token)) != endpoint:
            return send(new_endpoint)
        raise


def create_ssl_context() -> ssl.SSLContext:
    """Return a TLS context that trusts the default CAs and those in PHASECAST_CA_FILE."""
    context = httpx.create_ssl_context(trust_env=False)
    context.load_default_certs()
    if file := os.environ.get("PHASECAST_CA_FILE"):
        try:
            context.load_verify_locations(file)
        except OSError as error:
            raise ClientError(f"Cannot use PHASECAST_CA_FILE, {file}: {error.strerror}.") from error
    return context


def resolve_redirect_url(url: str, error: RefusedError) -> str:
    """Return the URL of the server that owns the display, from an HTTP 421 `error`.

    Re-raise `error` if it names no server, or if the token would be sent without TLS.
    """
    if not error.server or (url.startswith("https:") and not error.server.startswith("https:")):
        raise error
    return normalise_server_url(error.server)


def make_unreachable_error(url: str, error: Exception) -> UnreachableError:
    """Wrap a transport error, with a hint for the known causes."""
    hint = next((hint for text, hint in _HINTS_BY_ERROR_TEXT.items() if text in str(error)), "")
    return UnreachableError(f"Cannot reach {url}: {str(error).rstrip('.')}.{hint}")
