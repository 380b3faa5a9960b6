import io

import numpy as np
import pytest
from PIL import Image

from phasecast import Hologram, Renderer, focal_stack, read_depth, simulate
from phasecast_client import RefusedError
from support.sample_data import GREY_BENCH, VOLUME_BENCH, encode_image_bytes, make_sample_scene

IMAGE, NEARNESS = make_sample_scene(VOLUME_BENCH)
DEPTH_MM_PNG = encode_image_bytes((3000 - 2000 * NEARNESS).astype(np.uint16))


def test_depth_hologram_matches_library_and_reports_depth_reading(server):
    server.client.put_display("deep-still", VOLUME_BENCH.to_dict())
    response = server.http.post(
        "/v1/holograms",
        files={"picture": encode_image_bytes(IMAGE), "depth": DEPTH_MM_PNG},
        data={"display": "deep-still", "depth_far": "5000", "depth_values": "Distance"},
    )
    expected = Renderer(VOLUME_BENCH).render(IMAGE, read_depth(DEPTH_MM_PNG, far=5000))
    assert np.array_equal(Hologram.load(response.content, VOLUME_BENCH).levels, expected.levels)
    assert (
        response.headers["Phasecast-Depth"]
        == "distance, bright is far, from 5000 (far) to 1000 (near)"
    )


def test_frames_with_and_without_depth_reach_the_driver_and_can_be_refocused(server):
    client = server.client
    renderer = Renderer(VOLUME_BENCH)
    client.put_display("deep", VOLUME_BENCH.to_dict())
    with pytest.raises(RefusedError, match="has been sent a frame"):
        client.simulate(display="deep")
    grey_depth = np.rint(255 * NEARNESS).astype(np.uint8)
    side_by_side = np.hstack([IMAGE, np.dstack([grey_depth] * 3)])
    with client.stream("deep") as stream:
        for arguments, options, depth in (
            ((IMAGE, NEARNESS), {"depth_values": "disparity"}, NEARNESS),
            ((IMAGE,), {}, None),
            ((side_by_side,), {"side_by_side": True}, grey_depth),
        ):
            client.show("deep", *arguments, **options)
            stream.acknowledge(frame := stream.receive())
            expected = renderer.render(IMAGE, depth)
            assert np.array_equal(frame.levels, expected.levels)
    assert client.display("deep").depth_reading.startswith("right half, disparity")
    near = Image.open(io.BytesIO(client.simulate(display="deep", focus="near")))
    assert np.array_equal(near, simulate(expected, 1))
    stack = Image.open(
        io.BytesIO(
            client.simulate(expected.to_png(), VOLUME_BENCH.to_dict(), view="stack", planes=3)
        )
    )
    assert (stack.n_frames, np.array_equal(stack, focal_stack(expected, 3)[0])) == (3, True)
    assert Image.open(io.BytesIO(client.simulate(display="deep", view="sweep"))).n_frames == 30


@pytest.mark.parametrize(
    ("bench", "depth", "options", "expected_message"),
    [
        (GREY_BENCH, DEPTH_MM_PNG, {}, "Set depth_range_mm"),
        (VOLUME_BENCH, b"v/1\x01 damaged", {}, "damaged"),
        (VOLUME_BENCH, DEPTH_MM_PNG, {"depth_bright": "up"}, "near or far"),
        (VOLUME_BENCH, DEPTH_MM_PNG, {"depth_near": "close"}, "depth_near"),
        (VOLUME_BENCH, DEPTH_MM_PNG, {"side_by_side": True}, "its own depth"),
        (VOLUME_BENCH, NEARNESS, {}, "depth_values"),
    ],
    ids=range(6),
)
def test_invalid_depth_is_rejected_and_current_frame_is_retained(
    server, bench, depth, options, expected_message
):
    server.client.put_display("kept", bench.to_dict())
    seq = server.client.show("kept", IMAGE)
    with pytest.raises(RefusedError, match=expected_message) as exception_info:
        server.client.show("kept", IMAGE, depth, **options)
    assert (exception_info.value.status, server.client.display("kept").seq) == (422, seq)


def test_comparison_returns_rows_and_contact_sheet(server):
    result = server.client.compare(
        IMAGE,
        VOLUME_BENCH.to_dict(),
        methods=["layers", "fine"],
        depth=NEARNESS,
        depth_values="disparity",
    )
    layers, fine = result.entries
    assert (layers["method"], fine["db"] > layers["db"] > 25) == ("layers", True)
    assert Image.open(io.BytesIO(result.sheet)).width > 1600


def test_posted_frames_and_live_input_retain_depth_limits(server):
    client = server.client
    client.put_display("held", VOLUME_BENCH.to_dict(), "layers")
    first = np.rint(1000 / (0.25 + NEARNESS)).astype(np.uint16)
    second = first // 2
    for depth in (first, second):
        client.show("held", IMAGE, depth)
    assert "from 4000 (far) to 800 (near)" in client.display("held").depth_reading
    with client.feed("held") as feed, client.stream("held") as stream:
        stream.acknowledge(stream.receive(30))
        for depth in (second, first):
            feed.send(IMAGE, depth)
            stream.acknowledge(stream.receive(30))
    assert "from 2000 (far) to 400 (near)" in client.display("held").depth_reading
