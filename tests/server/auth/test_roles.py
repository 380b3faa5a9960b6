import httpx
import pytest

from phasecast_client import Client, RefusedError, UnreachableError
from support.processes import assert_cli_error, run_cli
from support.sample_data import GREY_BENCH, make_sample_image


def list_allowed_routes(server, token, display_name):
    """Return the routes that `token` is authorised for. No request has a body to act on."""
    routes = set()
    paths = server.http.get("/openapi.json").json()["paths"]
    headers = {"Authorization": f"Bearer {token}"}
    with httpx.Client(base_url=server.url, headers=headers, trust_env=False) as http:
        for path, operations in paths.items():
            url = path.format(name=display_name, version=1, id=1, file="a")
            for method in map(str.upper, operations):
                if http.request(method, url).status_code != 403:
                    routes.add(f"{method} {path.removeprefix('/v1')}")
    return routes


def test_view_role_is_read_only_and_cannot_read_secrets(server):
    routes = list_allowed_routes(server, server.client.tokens.create("student", "view"), "absent")
    assert {route for route in routes if not route.startswith("GET")} == {
        "POST /session",
        "DELETE /session",
        "POST /simulations",
    }
    assert {"GET /metrics", "GET /jobs", "GET /displays/{name}/hologram"} <= routes
    assert not {"GET /tokens", "GET /backup", "GET /doctor"} & routes


def test_camera_requires_drive_role(server):
    server.client.put_display("camera", GREY_BENCH.to_dict())
    view_token = server.client.tokens.create("camera-viewer", "view")
    drive_token = server.client.tokens.create("camera-driver", "drive", "camera")
    for token, path, expected in (
        (view_token, "camera/camera", 403),
        (view_token, "camera/c%61mera", 403),
        (view_token, "camera", 200),  # A display may have that name.
        (drive_token, "camera/camera", 503),  # It has no driver with a camera.
    ):
        headers = {"Authorization": f"Bearer {token}"}
        assert server.http.get(f"/v1/displays/{path}", headers=headers).status_code == expected
    server.client.delete_display("camera")


def test_drive_token_accesses_only_its_display(server):
    for name in ("own", "own2"):
        server.client.put_display(name, GREY_BENCH.to_dict())
    token = server.client.tokens.create("bench-pc", "drive", "own")
    common_routes = {"GET /healthz", "GET /status", "GET /methods", "GET /displays"}
    assert list_allowed_routes(server, token, "own2") == common_routes | {
        "POST /session",
        "DELETE /session",
    }
    client = Client(server.url, token)
    assert [display.name for display in client.displays()] == ["own"]
    with client.stream("own") as stream, client.feed("own"):
        assert client.show("own", make_sample_image(GREY_BENCH)) == stream.receive(30).seq
    for request in (
        lambda: client.stream("own2"),
        lambda: client.feed("own2"),
        lambda: client.delete_display("own"),
        lambda: client.set_method("own", "fine"),
        lambda: client.align("own", sign=-1),
        lambda: client.hologram(make_sample_image(GREY_BENCH), display="own2"),
        lambda: client.tokens.create("more", "admin"),
        lambda: Client(server.url, server.client.tokens.create("onlooker", "view")).stream("own"),
    ):
        with pytest.raises(RefusedError, match=r"has the role .*HTTP 403"):
            request()


@pytest.mark.large
def test_revoking_a_token_ends_its_session_and_its_stream(server):
    server.client.put_display("revoked", GREY_BENCH.to_dict())
    environment = {"PHASECAST_URL": server.url, "PHASECAST_TOKEN": server.token}
    arguments = "tokens", "create", "brief", "--role", "Drive", "--display", "revoked"
    token = run_cli(*arguments, **environment).stdout.strip()
    assert "brief  drive revoked" in run_cli("tokens", "list", **environment).stdout
    assert token.encode() not in (server.data / "phasecast.sqlite").read_bytes()
    with (
        httpx.Client(base_url=f"{server.url}/v1", trust_env=False) as browser,
        Client(server.url, token).stream("revoked") as stream,
    ):
        browser.post("session", headers={"Authorization": f"Bearer {token}"})
        assert browser.get("displays/revoked").status_code == 200
        assert browser.get("tokens").status_code == 403
        assert run_cli("tokens", "revoke", "brief", **environment).returncode == 0
        assert browser.get("displays/revoked").status_code == 401
        with pytest.raises(UnreachableError, match="revoked"):
            stream.receive(30)
    assert server.client.display("revoked").drivers == 0
    assert token not in server.log


def test_admin_token_creates_other_tokens(server):
    admin = Client(server.url, server.client.tokens.create("head", "admin"))
    assert admin.tokens.create("deputy", "view")
    for arguments, expected_message in (
        (("deputy", "view"), "already"),
        (("loose", "drive"), "takes a display"),
        (("wide", "admin", "lab"), "takes a display"),
        (("odd", "root"), "role"),
    ):
        with pytest.raises(RefusedError, match=expected_message):
            admin.tokens.create(*arguments)


def test_tokenless_server_rejects_token_creation_and_proxied_requests(open_server):
    arguments = "tokens", "create", "a", "--role", "view", "--url", open_server.url
    assert_cli_error(run_cli(*arguments), "runs with --no-token")
    response = open_server.http.get("/v1/displays", headers={"X-Forwarded-For": "192.0.2.7"})
    assert response.status_code == 403
