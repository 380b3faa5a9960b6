"""An earlier request never replaces a later one, and its work is dropped."""

from contextlib import ExitStack, closing

import numpy as np
import pytest

from phasecast import Bench, Renderer
from phasecast_server.engine.render_queue import MAX_QUEUED
from support.processes import wait_until
from support.sample_data import GREY_BENCH, encode_image_bytes, make_sample_image
from support.staged_request import StagedRequest

NAME = "ordered"
PATH = f"/v1/displays/{NAME}"
SUPERSEDED = (409, "superseded")


@pytest.fixture
def client(server):
    server.client.put_display(NAME, GREY_BENCH.to_dict(), "double-phase")
    yield server.client
    server.client.delete_display(NAME)


@pytest.fixture
def slow_client(client):
    """An image with depth takes about a second to render, and longer than a flat one."""
    bench = Bench(320, 240, 8.0, (520.0,), 0, 256, 192, iris=0.7, depth_range_mm=6)
    client.put_display(NAME, bench.to_dict(), "gradient:100")
    return client


def open_image_request(server, shift=0, query="", **files):
    files["picture"] = encode_image_bytes(make_sample_image(GREY_BENCH, shift))
    return StagedRequest(server, "POST", f"{PATH}/frames{query}", files=files)


def start_slow_render(server):
    return open_image_request(
        server, depth=encode_image_bytes(make_sample_image(GREY_BENCH))
    ).send_body()


def get_outcome(request):
    status, body = request.response
    return status, body.get("outcome")


def read_metric(server, name, labels=""):
    prefix = f'phasecast_{name}{{lane="display:{NAME}"{labels}}} '
    lines = server.http.get("/metrics").text.splitlines()
    return next(float(line.removeprefix(prefix)) for line in lines if line.startswith(prefix))


def wait_for_queue_length(server, expected):
    wait_until(lambda: read_metric(server, "queued") == expected)


def receive_levels(client):
    with client.stream(NAME) as stream:
        return stream.receive(30).levels


def test_blank_supersedes_a_full_queue_of_images(server, slow_client):
    requests = [start_slow_render(server) for _ in range(MAX_QUEUED)]
    wait_for_queue_length(server, MAX_QUEUED)
    blank_seq = slow_client.show_pattern(NAME, "flat")
    outcomes = [get_outcome(request) for request in requests]
    assert outcomes.count(SUPERSEDED) == MAX_QUEUED - (blank_seq - 1) > 0
    assert read_metric(server, "queued") == 0
    assert slow_client.display(NAME).seq == blank_seq
    assert not receive_levels(slow_client).any()
    # Only the warm-up, the published renders and the interrupted one reached the device.
    assert read_metric(server, "stage_seconds_count", ',stage="render"') <= blank_seq + 2


@pytest.mark.large
def test_work_of_timed_out_senders_is_dropped_for_a_later_image(server, slow_client):
    with ExitStack() as senders:
        for _ in range(4):
            senders.enter_context(closing(start_slow_render(server)))
        wait_for_queue_length(server, 4)
    assert (
        slow_client.show(NAME, make_sample_image(GREY_BENCH)) <= 2
    )  # The first may have been published.
    assert slow_client.display(NAME).depth_reading is None
    assert read_metric(server, "queued") == 0


def test_image_of_a_disconnected_sender_is_shown_if_nothing_follows(server, slow_client):
    with closing(open_image_request(server).send_body()):
        wait_until(lambda: read_metric(server, "queued") or slow_client.display(NAME).seq)
    wait_until(lambda: slow_client.display(NAME).seq == 1)


def test_slow_upload_does_not_replace_a_later_blank(server, client):
    request = open_image_request(server)
    blank_seq = client.show_pattern(NAME, "flat")
    assert get_outcome(request.send_body()) == SUPERSEDED
    assert client.display(NAME).seq == blank_seq


def test_rejected_request_supersedes_nothing(server, client):
    request = open_image_request(server)
    assert server.http.post(f"{PATH}/frames", files={"picture": b"no"}).status_code == 422
    assert request.send_body().response == (200, {"seq": 1})


def test_superseded_live_frame_is_answered_as_dropped(server, slow_client):
    with slow_client.feed(NAME) as feed:
        feed.send(make_sample_image(GREY_BENCH), make_sample_image(GREY_BENCH))
        wait_until(lambda: read_metric(server, "stage_seconds_count", ',stage="decode"') >= 4)
        slow_client.show_pattern(NAME, "flat")
        feed.finish()
    assert (feed.rendered, feed.dropped) == (0, 1)
    assert not receive_levels(slow_client).any()


def test_sequence_keeps_the_order_of_arrival_and_a_clear_drops_earlier_frames(server, client):
    requests = [open_image_request(server, shift, "?to=sequence") for shift in (0, 9, 18)]
    assert [requests[index].send_body().response[1]["frames"] for index in (1, 0)] == [1, 2]
    with client.stream(NAME) as stream:
        client.play_sequence(NAME, fps=2000)
        for shift in (0, 9):
            frame = stream.receive(30)
            stream.acknowledge(frame)
            expected = Renderer(GREY_BENCH, "double-phase").render(
                make_sample_image(GREY_BENCH, shift)
            )
            assert np.array_equal(frame.levels, expected.levels)
    client.clear_sequence(NAME)
    assert get_outcome(requests[2].send_body()) == SUPERSEDED
    assert client.sequence(NAME).frames == 0
