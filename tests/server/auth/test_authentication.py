import httpx
import pytest
from websockets.exceptions import InvalidStatus
from websockets.sync.client import connect

from phasecast import PhasecastError
from phasecast_server.auth.roles import Grant
from phasecast_server.auth.tokens import TokenRepository
from phasecast_server.server import ServerProcess
from phasecast_server.settings import Settings
from phasecast_server.storage.store import Store
from support.sample_data import GREY_BENCH


def request_status_code(server, method, path, **headers):
    return httpx.request(method, server.url + path, headers=headers, trust_env=False).status_code


def get_handshake_status(server, headers):
    server.client.put_display("guarded", GREY_BENCH.to_dict())
    try:
        with connect(server.get_stream_url("guarded"), additional_headers=headers, proxy=None):
            return 101
    except InvalidStatus as error:
        return error.response.status_code


@pytest.mark.parametrize(
    "authorization", ["", "Bearer wrong", "Bearer correct-hors", "Basic correct-horse"]
)
def test_every_route_except_health_requires_token(server, authorization):
    paths = server.http.get("/openapi.json").json()["paths"]
    statuses = {
        (method, path): request_status_code(
            server,
            method,
            path.format(name="guarded", version=1, id=1, file="a"),
            Authorization=authorization,
        )
        for path, methods in paths.items()
        for method in methods
    }
    assert statuses.pop(("get", "/healthz")) == 200
    assert len(statuses) >= 8
    assert set(statuses.values()) == {401}
    assert get_handshake_status(server, {"Authorization": authorization}) == 401


@pytest.mark.parametrize("origin", ["https://elsewhere.invalid", "null", "http://127.0.0.1:1"])
def test_cross_origin_request_is_rejected_with_or_without_token(server, open_server, origin):
    for instance in (server, open_server):
        assert instance.http.get("/v1/displays", headers={"Origin": origin}).status_code == 403
        assert get_handshake_status(instance, {**instance.headers, "Origin": origin}) == 403
        assert get_handshake_status(instance, {**instance.headers, "Origin": instance.url}) == 101


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8000", 200),
        ("[::1]:8000", 200),
        ("127.0.0.1", 200),
        ("elsewhere.invalid", 403),
        ("127.0.0.1.elsewhere.invalid", 403),
        ("localhost:80@elsewhere.invalid", 403),
    ],
)
def test_tokenless_server_requires_loopback_host_header(open_server, host, status):
    assert request_status_code(open_server, "GET", "/v1/displays", Host=host) == status


def test_default_is_loopback_with_token(tmp_path):
    settings = Settings(data=tmp_path)
    assert settings.host == "127.0.0.1"
    assert settings.resolve_token()


@pytest.mark.parametrize("host", ["127.0.0.1", "0.0.0.0", "::", "", "192.0.2.7", "lab-pc"])
def test_every_host_gets_private_persistent_token(tmp_path, host):
    token = Settings(host=host, data=tmp_path).resolve_token()
    assert len(token) >= 32
    assert (tmp_path / "token").stat().st_mode & 0o777 == 0o600
    assert Settings(host=host, data=tmp_path).resolve_token() == token


def test_explicit_token_takes_precedence_and_is_not_stored(tmp_path):
    assert Settings(host="::", data=tmp_path, token="mine\n").resolve_token() == "mine"
    assert not list(tmp_path.iterdir())
    with pytest.raises(PhasecastError, match="ASCII"):
        Settings(data=tmp_path, token="two words").resolve_token()


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.7", "lab-pc"])
def test_no_token_is_rejected_off_loopback(tmp_path, host):
    with pytest.raises(PhasecastError, match="needs a loopback --host"):
        Settings(host=host, data=tmp_path, no_token=True).resolve_token()


def test_no_token_overrides_stored_token_but_conflicts_with_explicit_token(tmp_path):
    Settings(data=tmp_path).resolve_token()
    assert Settings(data=tmp_path, no_token=True).resolve_token() is None
    with pytest.raises(PhasecastError, match="contradicts PHASECAST_TOKEN"):
        Settings(data=tmp_path, no_token=True, token="mine").resolve_token()


def test_store_with_roles_cannot_be_served_without_token(tmp_path):
    TokenRepository(Store(tmp_path), "lost").create_token(Grant("student", "view"))
    with pytest.raises(PhasecastError, match="--no-token would bypass"):
        ServerProcess.open(Settings(data=tmp_path, port=0, no_token=True))


@pytest.mark.parametrize(
    ("name", "expected_message"),
    [("TOKN", "mean PHASECAST_TOKEN"), ("DATABSE", "_DATABASE"), ("LEASE_S", "PHASECAST_LEASE_S:")],
)
def test_error_names_misspelt_or_invalid_setting(monkeypatch, name, expected_message):
    monkeypatch.setenv(f"PHASECAST_{name}", "x")
    with pytest.raises(PhasecastError, match=expected_message):
        Settings.from_options()
