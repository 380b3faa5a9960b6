import json
from dataclasses import replace

import numpy as np
import pytest
from websockets.exceptions import ConnectionClosedOK
from websockets.sync.client import connect

from phasecast import Renderer
from phasecast_client import RefusedError
from support.processes import wait_until
from support.sample_data import COLOUR_BENCH, GREY_BENCH, make_sample_image


def connect_raw_driver(server, display):
    return connect(server.get_stream_url(display), additional_headers=server.headers, proxy=None)


@pytest.mark.parametrize(("bits", "dtype"), [(8, "uint8"), (10, "uint16")])
def test_frame_message_is_length_then_json_header_then_levels(server, bits, dtype):
    bench = replace(COLOUR_BENCH, bits=bits)
    server.client.put_display(dtype, bench.to_dict())
    with connect_raw_driver(server, dtype) as connection:
        seq = server.client.show(dtype, make_sample_image(bench))
        message = connection.recv(30)
        assert "Sec-WebSocket-Extensions" not in connection.response.headers
    header_end = 4 + int.from_bytes(message[:4], "little")
    header = {"seq": seq, "shape": [3, 96, 160], "dtype": dtype, "levels": "ideal", "bits": bits}
    assert json.loads(message[4:header_end]) == header | {
        "wavelengths_nm": [638, 520, 450],
        "pitch_um": 8,
    }
    assert message[header_end:] == Renderer(bench).render(make_sample_image(bench)).levels.tobytes()


def test_slow_driver_gets_only_newest_frame_and_blocks_no_other(server):
    client = server.client
    client.put_display("slow", GREY_BENCH.to_dict())
    client.show("slow", make_sample_image(GREY_BENCH))
    with client.stream("slow") as slow, client.stream("slow") as fast:
        first = slow.receive(30)
        fast.acknowledge(fast.receive(30))
        for shift in range(1, 6):
            seq = client.show("slow", make_sample_image(GREY_BENCH, shift))
            fast.acknowledge(newest := fast.receive(30))
            assert newest.seq == seq
        assert slow.receive(0.2) is None
        slow.acknowledge(first)
        slow.acknowledge(latest := slow.receive(30))
        assert (first.seq, latest.seq) == (1, 6)
        assert np.array_equal(latest.levels, newest.levels)
        assert slow.receive(0.2) is None
        assert (client.display("slow").drivers, client.display("slow").shown) == (2, 6)
    wait_until(lambda: client.display("slow").drivers == 0)


def test_invalid_image_leaves_last_frame_current(server):
    server.client.put_display("steady", GREY_BENCH.to_dict())
    seq = server.client.show("steady", make_sample_image(GREY_BENCH))
    with pytest.raises(RefusedError):
        server.client.show("steady", b"no")
    with server.client.stream("steady") as stream:
        assert stream.receive(30).seq == seq


def test_bench_change_renders_current_frame_again(server):
    client = server.client
    client.put_display("moved", GREY_BENCH.to_dict())
    client.show("moved", make_sample_image(GREY_BENCH))
    client.put_display("moved", COLOUR_BENCH.to_dict())
    with client.stream("moved") as stream:
        expected = Renderer(COLOUR_BENCH).render(make_sample_image(GREY_BENCH))
        assert np.array_equal(stream.receive(30).levels, expected.levels)


@pytest.mark.parametrize("reply", ["ok", b"\x01", '{"shown": 99}', "[]"])
def test_invalid_acknowledgement_gets_error_message(server, reply):
    server.client.put_display("invalid-reply", GREY_BENCH.to_dict())
    server.client.show("invalid-reply", make_sample_image(GREY_BENCH))
    with connect_raw_driver(server, "invalid-reply") as connection:
        connection.recv(30)
        connection.send(reply)
        assert "shown" in json.loads(connection.recv(30))["error"]


def test_deleting_a_display_closes_its_stream(server):
    server.client.put_display("brief", GREY_BENCH.to_dict())
    with connect_raw_driver(server, "brief") as connection:
        server.client.delete_display("brief")
        with pytest.raises(ConnectionClosedOK, match="deleted"):
            connection.recv(30)
    with pytest.raises(RefusedError, match="no display"):
        server.client.stream("brief")
