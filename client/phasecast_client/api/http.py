"""The HTTP transport, and the encoding of request bodies."""

import json
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager
from typing import IO, Any

import httpx
import numpy as np

from phasecast_client.api.connection import (
    Endpoint,
    call_server,
    create_ssl_context,
    make_unreachable_error,
)
from phasecast_client.errors import ClientError, RefusedError, UnreachableError


class Transport:
    """An authenticated HTTP session that raises every failure as a ClientError."""

    def __init__(self, url: str, token: str | None, timeout_s: float) -> None:
        self.url = url
        self._token = token
        # A proxy from the environment would see the token, and cannot reach loopback.
        self._http = httpx.Client(timeout=timeout_s, trust_env=False, verify=create_ssl_context())

    def close(self) -> None:
        """Close the connection pool."""
        self._http.close()

    def request(self, http_method: str, path: str, **options: Any) -> httpx.Response:
        """Send a request and return its successful response. `options` are passed to httpx."""
        return self._send(http_method, path, options, stream=False)

    def _send(
        self, http_method: str, path: str, options: dict[str, Any], stream: bool
    ) -> httpx.Response:
        def send_request(endpoint: Endpoint) -> httpx.Response:
            request = self._http.build_request(http_method, endpoint.url + path, **options)
            request.headers.update(endpoint.headers)
            with _translate_errors(endpoint.url):
                return _require_success(self._http.send(request, stream=stream))

        return call_server(self.url, self._token, send_request)

    @contextmanager
    def _open_stream(self, path: str, **options: Any) -> Iterator[httpx.Response]:
        with (
            _translate_errors(self.url),
            closing(self._send("GET", path, options, stream=True)) as response,
        ):
            yield response

    def download_to_file(self, path: str, file: IO[bytes]) -> None:
        """Stream a response of any size to `file`, with no read timeout."""
        timeout = httpx.Timeout(self._http.timeout.connect, read=None)
        with self._open_stream(path, timeout=timeout) as response:
            file.writelines(response.iter_bytes())

    def iter_events(self, path: str) -> Iterator[Any]:
        """Yield server-sent events, each parsed from one line of JSON."""
        with self._open_stream(path) as response:
            for line in response.iter_lines():
                if line.startswith("data:"):
                    yield json.loads(line.removeprefix("data:"))


@contextmanager
def _translate_errors(url: str) -> Iterator[None]:
    try:
        yield
    except httpx.ReadTimeout as error:
        raise UnreachableError(
            f"{url} accepted the request, but the response timed out."
        ) from error
    except httpx.TransportError as error:
        raise make_unreachable_error(url, error) from error


def _require_success(response: httpx.Response) -> httpx.Response:
    if not response.is_success:
        raise RefusedError(response.status_code, response.read())
    return response


def build_json_body(values: Mapping[str, Any]) -> dict[str, Any]:
    """Return the httpx options for a JSON body, converting NumPy scalars.

    Non-finite numbers are sent as they are, for the server to reject.
    """
    text = json.dumps(values, default=lambda number: number.item())
    return {"content": text, "headers": {"Content-Type": "application/json"}}


def serialise_bench(bench: Mapping[str, Any]) -> dict[str, Any]:
    """Convert a bench's NumPy values to JSON-serialisable Python values."""
    if not isinstance(bench, Mapping):
        raise ClientError(
            f"bench must be a dict, from tomllib or Bench.to_dict(); got {type(bench).__name__}."
        )
    return {key: np.asarray(value).tolist() for key, value in bench.items()}


def build_form(bench: Mapping[str, Any] | None = None, **fields: object) -> dict[str, str]:
    """Encode form fields: `bench` as JSON, sequences comma-separated, and None omitted."""
    fields["bench"] = None if bench is None else json.dumps(serialise_bench(bench))
    return {key: _format_field(value) for key, value in fields.items() if value is not None}


def _format_field(value: object) -> str:
    return ",".join(map(str, value)) if isinstance(value, list | tuple) else str(value)
