import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from phasecast_client import ClientError, RefusedError, Stream
from support.sample_data import GREY_BENCH


@pytest.fixture
def display(server, request):
    name = request.node.name[:60]
    server.client.put_display(name, GREY_BENCH.to_dict())
    return name


@pytest.fixture
def show_and_wait(server, display):
    with ThreadPoolExecutor() as pool:
        yield lambda: pool.submit(server.client.show_pattern, display, "flat", wait=True)


def get_outcome(future):
    with pytest.raises(RefusedError) as exception_info:
        future.result()
    return exception_info.value.status, exception_info.value.outcome


def test_wait_ends_after_the_last_driver_has_shown_and_settled(server, display, show_and_wait):
    with server.client.stream(display) as fast_stream, server.client.stream(display) as slow_stream:
        future = show_and_wait()
        fast_stream.acknowledge(fast_stream.receive(30))
        frame = slow_stream.receive(30)
        time.sleep(0.2)
        assert not future.done()
        started_at = time.monotonic()
        slow_stream.acknowledge(frame, settle_ms=300)
        assert future.result() == frame.seq
        assert time.monotonic() - started_at >= 0.3


def test_frame_replaced_while_settling_is_superseded(server, display, show_and_wait):
    with server.client.stream(display) as stream:
        future = show_and_wait()
        stream.acknowledge(stream.receive(30), settle_ms=5000)
        server.client.show_pattern(display, "grating")
        assert get_outcome(future) == (409, "superseded")


def test_wait_fails_if_a_driver_is_absent_or_disconnects(server, display, show_and_wait):
    assert get_outcome(show_and_wait()) == (503, "no driver")
    with server.client.stream(display) as remaining_stream:
        remaining_stream.acknowledge(remaining_stream.receive(30))
        with server.client.stream(display) as closing_stream:
            closing_stream.receive(30)
            future = show_and_wait()
            remaining_stream.acknowledge(remaining_stream.receive(30))
        assert get_outcome(future) == (503, "no driver")


def test_stalled_driver_times_out_and_invalid_wait_is_rejected(server, display):
    def post_pattern(query):
        return server.http.post(f"/v1/displays/{display}/patterns?{query}", json={"kind": "flat"})

    with server.client.stream(display):
        response = post_pattern("wait=shown&timeout_s=0.1")
    assert (response.status_code, response.json()["shown"], response.json()["outcome"]) == (
        504,
        False,
        "timeout",
    )
    assert {post_pattern(query).status_code for query in ("wait=yes", "wiat=shown")} == {422}
    assert server.client.display(display).seq == 1


def test_reconnecting_driver_replaces_its_stale_connection(server, display, show_and_wait):
    def connect_driver():
        return Stream(server.url, display, server.token, name="pc monitor <2>")

    with connect_driver() as old_stream, connect_driver() as new_stream:
        with pytest.raises(ClientError, match="Another driver"):
            old_stream.receive(30)
        future = show_and_wait()
        frame = new_stream.receive(30)
        new_stream.acknowledge(frame)
        assert future.result() == frame.seq
