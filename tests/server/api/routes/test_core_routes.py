import io
import json
import socket
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest
from PIL import Image

from phasecast import Bench, Renderer
from phasecast.runtime.device import Device
from phasecast_client import RefusedError
from support.processes import assert_cli_error, run_cli, wait_until
from support.sample_data import COLOUR_BENCH, GREY_BENCH, encode_image_bytes, make_sample_image

IMAGE = make_sample_image(COLOUR_BENCH)
BENCH_JSON = json.dumps(COLOUR_BENCH.to_dict())


def decode_levels(png):
    return np.asarray(Image.open(io.BytesIO(png))).transpose(2, 0, 1)


def test_hologram_by_bench_or_display_matches_library(server):
    client = server.client
    client.put_display("stills", COLOUR_BENCH.to_dict(), "fine")
    fast, fine = (
        Renderer(COLOUR_BENCH, method).render(IMAGE).levels for method in ("fast", "fine")
    )
    assert np.array_equal(
        decode_levels(client.hologram(encode_image_bytes(IMAGE), COLOUR_BENCH.to_dict())), fast
    )
    assert np.array_equal(decode_levels(client.hologram(IMAGE, display="stills")), fine)
    assert np.array_equal(
        decode_levels(client.hologram(IMAGE, display="stills", method="fast")), fast
    )
    assert client.display("stills").seq == 0


def test_displays_are_created_listed_updated_and_deleted(server):
    client = server.client
    created = client.put_display("cycle", GREY_BENCH.to_dict())
    assert (Bench.parse(created.bench), created.method) == (GREY_BENCH, "fast")
    assert client.put_display("cycle", COLOUR_BENCH.to_dict(), "FINE").method == "fine"
    assert client.display("cycle") in client.displays()
    client.delete_display("cycle")
    with pytest.raises(RefusedError, match="no display 'cycle'") as exception_info:
        client.show("cycle", IMAGE)
    assert exception_info.value.status == 404


@pytest.mark.parametrize(
    ("form", "files", "status", "expected_message"),
    [
        ({"bench": BENCH_JSON}, {"picture": b"no"}, 422, "not a PNG"),
        ({"bench": BENCH_JSON}, {"picture": b""}, 422, "not a PNG"),
        ({"bench": BENCH_JSON}, {"depth": encode_image_bytes(IMAGE)}, 422, "raw depth"),
        ({"bench": BENCH_JSON, "method": "quick"}, {}, 422, "no method 'quick'"),
        ({"bench": BENCH_JSON, "display": "lab"}, {}, 422, "either"),
        ({}, {}, 422, "either"),
        ({"bench": BENCH_JSON, "metod": "fine"}, {}, 422, "no field 'metod'"),
        ({"bench": "{width: 3}"}, {}, 422, "not JSON"),
        ({"display": "absent"}, {}, 404, "no display"),
        ({"bench": "width = 3"}, {}, 422, "lacks the key height"),
        ({"bench": '{"a":' + "[" * 9000}, {}, 422, "not JSON"),
        ({"bench": "[]"}, {}, 422, "not TOML"),
        ({"bench": '{"\\ud800": 1}'}, {}, 422, "unknown key"),
        ({"bench": BENCH_JSON.replace("8.0", "8e-6")}, {}, 422, "micrometres"),
        ({"bench": BENCH_JSON.replace("30.0", "1.0")}, {}, 422, "Set distance_mm"),
    ],
    ids=range(15),
)
def test_invalid_request_gets_one_line_error(server, form, files, status, expected_message):
    files = {"picture": encode_image_bytes(IMAGE), **files}
    response = server.http.post("/v1/holograms", data=form, files=files)
    assert response.status_code == status
    assert expected_message in response.json()["detail"]
    assert "\n" not in response.json()["detail"]


@pytest.mark.parametrize(
    ("name", "body", "expected_message"),
    [
        ("kept", {}, "Give bench as JSON"),
        ("kept", {"bench": GREY_BENCH.to_dict(), "metod": "fine"}, "metod"),
        ("kept", {"bench": {**GREY_BENCH.to_dict(), "distance_mm": 1}}, "forms no image"),
        ("a b", {"bench": GREY_BENCH.to_dict()}, "A name is"),
    ],
)
def test_rejected_update_leaves_display_unchanged(server, name, body, expected_message):
    original = server.client.put_display("kept", COLOUR_BENCH.to_dict())
    response = server.http.put(f"/v1/displays/{name}", json=body)
    assert (response.status_code, expected_message in response.json()["detail"]) == (422, True)
    assert server.client.display("kept") == original


def test_oversized_upload_is_rejected_before_body_is_sent(server):
    with socket.create_connection(
        ("127.0.0.1", server.http.base_url.port), timeout=10
    ) as connection:
        connection.sendall(
            f"POST /v1/holograms HTTP/1.1\r\nHost: x\r\nAuthorization: Bearer {server.token}\r\n"
            "Content-Type: multipart/form-data; boundary=b\r\n"
            "Content-Length: 300000000\r\n\r\n".encode()
        )
        assert connection.recv(12) == b"HTTP/1.1 413"


def test_chunked_body_is_subject_to_size_limit(server):
    response = server.http.put("/v1/displays/big", content=iter([b" " * 40000] * 2))
    assert response.status_code == 413


@pytest.mark.large
def test_server_responds_while_rendering_and_rejects_queue_overflow(server):
    large_bench = Bench(1200, 800, 8.0, (520.0,), 250.0)
    server.client.put_display("busy", large_bench.to_dict(), "fine")
    files = {"picture": encode_image_bytes(IMAGE)}
    with ThreadPoolExecutor(24) as pool:
        post_frame = partial(pool.submit, server.http.post, "/v1/displays/busy/frames", files=files)
        posts = [post_frame()]
        # The rest upload during the first render, so none is superseded by a later one.
        wait_until(lambda: 'queued{lane="display:busy"} 1' in server.http.get("/metrics").text)
        posts += [post_frame() for _ in range(23)]
        observed_seqs = set()
        while not all(post.done() for post in posts):
            observed_seqs.add(server.client.display("busy").seq)
    responses = [post.result() for post in posts]
    seqs = sorted(response.json()["seq"] for response in responses if response.is_success)
    assert {response.status_code for response in responses} == {200, 429}
    assert seqs == list(range(1, len(seqs) + 1))
    assert len(observed_seqs) > len(seqs) / 2


def test_status_reports_active_device(server):
    assert server.client.status().device == str(Device.from_name())
    assert server.client.methods()[0].name == "fast"


@pytest.mark.large
def test_serve_rejects_missing_gpu_and_port_in_use(server, tmp_path):
    assert_cli_error(run_cli("serve", "--data", tmp_path, PHASECAST_DEVICE="cuda:99"), "CUDA")
    assert_cli_error(
        run_cli("serve", "--data", tmp_path, "--port", server.http.base_url.port), "--port"
    )
