"""A server started with no options has a token, which the same user's clients discover."""

import json
import re
import threading
from contextlib import ExitStack, contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx
import pytest
from playwright.sync_api import expect

from phasecast_client import Client, ClientError, RefusedError
from phasecast_client.api.connection import Endpoint, call_server, resolve_endpoint
from phasecast_client.api.discovery import publish_local_server
from phasecast_server.auth import sessions
from support.processes import Server, run_cli
from support.sample_data import GREY_BENCH, make_sample_image


@pytest.fixture(scope="module")
def default_server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("default"), None, is_discoverable=True) as server:
        server.client.put_display("lab", GREY_BENCH.to_dict())
        yield server


@contextmanager
def serve_mock(status=404, location="", port=0):
    """Yield a mock server's port, and the Authorization header of each request to it."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        protocol_version = "HTTP/1.1"

        def do_GET(self):
            received.append(self.headers.get("Authorization"))
            body = json.dumps({"detail": "Mock.", "server": location}).encode()
            self.send_response(status)
            self.send_header("Location", location.replace("http", "ws"))
            self.send_header("Content-Length", str(len(body)))
            self.send_header("Connection", "close")
            self.end_headers()
            self.wfile.write(body)

    with ThreadingHTTPServer(("127.0.0.1", port), Handler) as mock:
        threading.Thread(target=mock.serve_forever, args=[0.01]).start()
        try:
            yield mock.server_port, received
        finally:
            mock.shutdown()


def send_failing_requests(client):
    for request in (client.status, lambda: client.stream("lab")):
        with pytest.raises(ClientError):
            request()


def test_request_without_token_is_rejected_and_token_is_not_logged(default_server):
    response = httpx.get(f"{default_server.url}/v1/backup", trust_env=False)
    assert response.status_code == 401
    assert str(default_server.data / "token") in default_server.log
    assert default_server.token not in default_server.log


@pytest.mark.parametrize("host", ["127.0.0.1", "localhost"])
def test_same_user_client_discovers_token(default_server, host):
    with Client(default_server.url.replace("127.0.0.1", host)) as client:
        seq = client.show("lab", make_sample_image(GREY_BENCH))
        with client.stream("lab") as stream:
            assert stream.receive(30).seq == seq


def test_same_user_driver_discovers_token(default_server, tmp_path):
    default_server.client.show("lab", make_sample_image(GREY_BENCH))
    arguments = default_server.url, "--display", "lab", "--screen", f"folder:{tmp_path}"
    assert run_cli(*arguments, "--frames", 1, name="phasecast-slm").returncode == 0
    assert [*tmp_path.glob("*.png")]


def test_discovery_record_is_private_and_omits_stored_token(default_server, state_directory):
    (record,) = state_directory.rglob(f"*-{default_server.http.base_url.port}.json")
    assert record.stat().st_mode & 0o777 == 0o600
    assert default_server.token not in record.read_text()


@pytest.mark.large
def test_printed_sign_in_link_is_single_use(default_server, page):
    link = re.search(r"Open the console at (\S+)", default_server.log)[1]
    code = link.rpartition("=")[2]
    headers = {"Authorization": f"Bearer {code}"}
    assert default_server.http.get("/v1/displays", headers=headers).status_code == 401
    page.goto(link)
    expect(page.locator("#workspace")).to_be_visible()
    assert code not in page.url
    page.context.clear_cookies()
    expect(page.get_by_label("Token")).to_be_visible()
    page.goto(link)
    expect(page.locator("#sign-in .error")).to_contain_text("used or expired")
    page.goto(run_cli("tokens", "link", "--url", default_server.url).stdout.strip())
    expect(page.get_by_label("Token")).to_be_hidden()
    assert page.context.cookies()


def test_sign_in_code_expires(monkeypatch):
    monkeypatch.setattr(sessions, "SIGN_IN_CODE_LIFETIME_S", -1)
    store = sessions.SessionStore(8000)
    assert store.redeem_sign_in_code(store.create_sign_in_code("digest")) is None


@pytest.mark.large
def test_process_reusing_killed_server_port_receives_no_token(tmp_path, state_directory):
    with Server(tmp_path / "data", "correct-horse", is_discoverable=True) as server:
        client = Client(server.url)
        assert client.displays() == []
    port = server.http.base_url.port
    assert [*state_directory.rglob(f"*-{port}.json")]
    with client, serve_mock(port=port) as (_, received):
        send_failing_requests(client)
    assert received == [None, None]


@pytest.mark.parametrize("status", [307, 421])
def test_discovered_token_is_not_sent_to_redirect_or_proxy(status, monkeypatch):
    with (
        serve_mock() as (other_port, leaked),
        serve_mock(status, f"http://127.0.0.1:{other_port}") as (port, received),
        publish_local_server("http", "127.0.0.1", port, "secret"),
    ):
        for name in ("http_proxy", "ws_proxy", "all_proxy"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{other_port}")
        monkeypatch.setenv("no_proxy", "")
        with Client(f"http://127.0.0.1:{port}") as client:
            send_failing_requests(client)
    assert received == ["Bearer secret"] * 2
    assert not any(leaked)


def test_discovery_record_matches_only_its_scheme_address_and_port():
    with publish_local_server("http", "::1", 1, "secret"):
        expected = Endpoint("http://[::1]:1", {"Authorization": "Bearer secret"})
        assert resolve_endpoint("http://localhost:1", None) == expected
        for url in (
            "http://127.0.0.1:1",
            "http://[::1]:2",
            "https://[::1]:1",
            "http://a.invalid:1",
        ):
            assert resolve_endpoint(url, None) == Endpoint(url, {})
        assert resolve_endpoint("http://[::1]:1", "").headers == {}
    assert resolve_endpoint("http://[::1]:1", None).headers == {}


def test_request_sent_before_discovery_record_is_retried_with_token():
    with ExitStack() as server:

        def send_request(endpoint):
            if not endpoint.headers:
                server.enter_context(publish_local_server("http", "127.0.0.1", 1, "secret"))
                raise RefusedError(401, b"")
            return endpoint.headers

        assert call_server("http://127.0.0.1:1", None, send_request) == {
            "Authorization": "Bearer secret"
        }
