import resource
import socket
from contextlib import ExitStack

import httpx
import pytest

from phasecast import PhasecastError
from phasecast_client import Client, RefusedError, UnreachableError
from phasecast_client.api.connection import create_ssl_context, resolve_redirect_url
from phasecast_server.settings import Settings
from support.processes import Server
from support.sample_data import GREY_BENCH, encode_image_bytes, make_sample_image, read_doc_example
from support.services import create_tls_certificate, find_free_ports, start_nginx


def is_frame_delivered(url, token):
    """Return whether an image above nginx's default body limit reaches a driver."""
    with Client(url, token) as client:
        client.put_display("secure", GREY_BENCH.to_dict())
        seq = client.show(
            "secure", encode_image_bytes(make_sample_image(GREY_BENCH)) + bytes(2**21)
        )
        with client.stream("secure") as stream:
            return stream.receive(30).seq == seq


@pytest.mark.large
def test_client_trusts_self_signed_certificate_only_with_ca_file(tmp_path, monkeypatch):
    cert, key = create_tls_certificate(tmp_path)
    with Server(tmp_path / "data", "correct-horse", tls_cert=cert, tls_key=key) as server:
        assert server.url.startswith("https:")
        for request in (server.client.status, lambda: server.client.stream("secure")):
            with pytest.raises(UnreachableError, match="PHASECAST_CA_FILE"):
                request()
        monkeypatch.setenv("PHASECAST_CA_FILE", str(cert))
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (256, 256))
        with ExitStack() as idle_connections:
            for _ in range(400):
                address = "127.0.0.1", server.http.base_url.port
                idle_connections.enter_context(socket.create_connection(address))
            assert is_frame_delivered(server.url, server.token)
    for files in ({"tls_cert": cert}, {"tls_key": key}, {"tls_cert": key, "tls_key": cert}):
        with pytest.raises(PhasecastError, match="Give both as PEM"):
            Settings(**files).validate_tls_files()


def test_documented_proxy_forwards_uploads_streams_and_origin(server, tmp_path, monkeypatch):
    cert, _ = create_tls_certificate(tmp_path)
    (port,) = find_free_ports(1)
    site_config = read_doc_example("docs/operations/tls.md", "nginx").replace(
        "listen 443", f"listen 127.0.0.1:{port}"
    )
    site_config = site_config.replace("/etc/phasecast", str(tmp_path)).replace(
        "http://127.0.0.1:8000", server.url
    )
    monkeypatch.setenv("PHASECAST_CA_FILE", str(cert))
    with start_nginx(tmp_path, site_config, port):
        url = f"https://127.0.0.1:{port}"
        assert is_frame_delivered(url, server.token)
        headers = server.headers | {"Origin": url}
        response = httpx.post(
            f"{url}/v1/session", headers=headers, verify=create_ssl_context(), trust_env=False
        )
        assert "Secure" in response.headers["set-cookie"]


def test_token_is_not_redirected_from_https_to_http():
    error = RefusedError(
        421, b'{"detail": "Send the request there.", "server": "http://other:8000"}'
    )
    assert resolve_redirect_url("http://one:8000", error) == "http://other:8000"
    with pytest.raises(RefusedError, match="Send the request there"):
        resolve_redirect_url("https://one:8000", error)
