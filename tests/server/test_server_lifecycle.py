import signal
import socket

import pytest

from phasecast import Bench
from phasecast_client import RefusedError
from support.processes import Server, assert_cli_error, run_cli
from support.sample_data import COLOUR_BENCH, GREY_BENCH, make_sample_image


@pytest.mark.large
def test_server_locks_data_directory_survives_its_loss_and_stops_cleanly(tmp_path):
    data = tmp_path / "data"
    with Server(data) as server:
        client = server.client
        client.put_display("lab", GREY_BENCH.to_dict())
        assert_cli_error(run_cli("serve", "--port", 0, "--data", data), "Another server")

        data.rename(tmp_path / "gone")
        with pytest.raises(RefusedError, match=r"Cannot use .*HTTP 503"):
            client.put_display("lab", COLOUR_BENCH.to_dict())
        assert Bench.parse(client.display("lab").bench) == GREY_BENCH

        address = "127.0.0.1", server.http.base_url.port
        with socket.create_connection(address, timeout=30) as upload, client.stream("lab"):
            upload.sendall(
                b"PUT /v1/displays/a HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n{"
            )
            assert client.show("lab", make_sample_image(GREY_BENCH)) == 1
            server.process.send_signal(signal.SIGTERM)
            assert upload.recv(12) == b"HTTP/1.1 503"
            assert server.process.wait(30) == 0
