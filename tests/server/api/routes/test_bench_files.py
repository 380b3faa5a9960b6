"""A bench file gives the same result and errors in a request as on the command line."""

import json

import pytest

from phasecast import Bench, PhasecastError, Renderer
from support.sample_data import GREY_BENCH, encode_image_bytes, make_sample_image

TOML = b"\xef\xbb\xbf# Table 2\r\n" + GREY_BENCH.to_toml().replace("\n", "\r\n").encode()
JSON = json.dumps(GREY_BENCH.to_dict()).encode()
IMAGE = make_sample_image(GREY_BENCH)
FORM_CONTENT_TYPE = {"Content-Type": "application/x-www-form-urlencoded"}  # curl's default


@pytest.mark.parametrize(
    "arguments",
    [
        {"content": TOML, "params": {"method": "double-phase"}},
        {"content": TOML, "params": {"method": "double-phase"}, "headers": FORM_CONTENT_TYPE},
        {"json": GREY_BENCH.to_dict(), "params": {"method": "double-phase"}},
        {"files": {"bench": TOML}, "data": {"method": "double-phase"}},
        {"files": {"bench": TOML}, "params": {"method": "double-phase"}},
        {"files": {"bench": JSON, "method": (None, "double-phase")}},
        {"files": {"bench": (None, TOML), "method": (None, "double-phase")}},
    ],
)
def test_display_accepts_bench_file_as_body_or_form(server, arguments):
    state = server.http.put("/v1/displays/from-file", **arguments).raise_for_status().json()
    server.client.delete_display("from-file")
    assert (Bench.parse(state["bench"]), state["method"]) == (GREY_BENCH, "double-phase")


@pytest.mark.parametrize("bench", [("bench.toml", TOML), (None, TOML), ("bench.json", JSON)])
def test_hologram_from_bench_file_matches_library(server, tmp_path, bench):
    (tmp_path / "bench").write_bytes(bench[1])
    expected = Renderer(Bench.load(tmp_path / "bench"), "double-phase").render(IMAGE).to_png()
    files = {"picture": encode_image_bytes(IMAGE), "bench": bench}
    response = server.http.post("/v1/holograms", data={"method": "double-phase"}, files=files)
    assert response.content == expected


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"pitch_um = 6,4\n",
        TOML + b"pich_um = 8",
        TOML.decode().encode("utf-16"),
        b"#" * 70_000,
    ],
    ids=["empty", "syntax", "key", "encoding", "size"],
)
def test_every_route_reports_the_error_of_bench_load(server, tmp_path, monkeypatch, data):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "lab.toml").write_bytes(data)
    with pytest.raises(PhasecastError) as exception_info:
        Bench.load("lab.toml")
    for route in ("holograms", "simulations", "comparisons", "models", "jobs", "renders"):
        response = server.http.post(f"/v1/{route}", files={"bench": ("lab.toml", data)})
        assert (response.status_code, response.json()["detail"]) == (422, str(exception_info.value))


def test_training_request_accepts_bench_file(server):
    """This bench is too short, so the message shows that it arrived, and no job starts."""
    bench = Bench(64, 64, 8, (532,), 1.5)
    fields = {"kind": "train", "network": "fast", "steps": "3"}
    expected = server.http.post("/v1/jobs", json={**fields, "bench": bench.to_dict()}).json()
    assert "at 1.5 mm" in expected["detail"]
    toml = bench.to_toml().encode()
    assert server.http.post("/v1/jobs", data=fields, files={"bench": toml}).json() == expected
    assert server.http.post("/v1/jobs", params=fields, content=toml).json() == expected


@pytest.mark.parametrize(
    ("arguments", "expected_message"),
    [
        ({"content": TOML, "params": {"metod": "fine"}}, "metod"),
        ({"files": {"method": b"fine"}}, "Only bench may be a file"),
        ({"content": b"pitch_um = 6,4\n"}, "Line 1 of bench, 'pitch_um = 6,4', is not TOML"),
    ],
)
def test_invalid_display_request_names_the_cause(server, arguments, expected_message):
    response = server.http.put("/v1/displays/from-file", **arguments)
    assert response.status_code == 422
    assert expected_message in response.json()["detail"]
