"""A frozen driver is disconnected, and a slow one stays connected."""

import json
import signal
import sys
import time

import pytest
from websockets.sync.client import connect

from phasecast_server.api.routes.driver_stream import HEARTBEAT_TIMEOUT_S
from support.processes import start_driver_command, wait_until
from support.sample_data import GREY_BENCH


def test_heartbeat_is_accepted_without_a_notice_or_an_acknowledgement(server):
    server.client.put_display("beating", GREY_BENCH.to_dict())
    server.client.show_pattern("beating", "flat")
    url = f"{server.get_stream_url('beating')}?heartbeat=1"
    with connect(url, additional_headers=server.headers, proxy=None) as connection:
        connection.recv(30)
        connection.send(json.dumps({"heartbeat": True}))
        server.client.show_pattern("beating", "grating")
        with pytest.raises(TimeoutError):
            connection.recv(0.2)
    server.client.delete_display("beating")


@pytest.mark.large
@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGSTOP")
def test_frozen_driver_is_dropped_and_slow_or_heartbeatless_drivers_stay(server, tmp_path):
    client = server.client
    client.put_display("frozen", GREY_BENCH.to_dict())
    url = server.get_stream_url("frozen")
    with (
        client.stream("frozen") as slow_stream,
        connect(
            url, additional_headers=server.headers, proxy=None, ping_interval=None
        ) as raw_connection,
        start_driver_command(server, "frozen", "--screen", f"folder:{tmp_path}") as process,
    ):
        seq = client.show_pattern("frozen", "flat")
        process.send_signal(signal.SIGSTOP)
        freeze_time = time.monotonic()
        while client.display("frozen").drivers == 3:
            assert time.monotonic() - freeze_time < 15
            time.sleep(0.25)
        time.sleep(max(freeze_time + HEARTBEAT_TIMEOUT_S + 1 - time.monotonic(), 0))
        slow_stream.acknowledge(slow_stream.receive(30))
        raw_connection.recv(30)
        raw_connection.send(json.dumps({"shown": seq}))

        def list_shown_seqs():
            return [state["shown"] for state in client.display("frozen").activity["drivers"]]

        wait_until(lambda: list_shown_seqs() == [seq, seq])
        process.send_signal(signal.SIGCONT)
        wait_until(lambda: list_shown_seqs() == [seq, seq, seq])
    client.delete_display("frozen")
