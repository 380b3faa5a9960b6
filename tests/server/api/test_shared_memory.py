"""Frame transport through shared memory, and drivers with several unacknowledged frames."""

import json
import mmap
import os
import sys
from pathlib import Path

import numpy as np
import pytest
from websockets.sync.client import connect

from phasecast_client import Frame, RefusedError
from phasecast_client.protocol.shared_memory import (
    OFFER_HEADER,
    SEGMENT_BYTES,
    SLOT_COUNT,
    SharedChannel,
)
from support.processes import run_cli, wait_until
from support.sample_data import (
    GREY_BENCH,
    encode_image_bytes,
    format_flat_toml,
    make_sample_image,
    render_video_frame,
)

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's memfd")


def make_levels(seed):
    return np.random.default_rng(seed).integers(256, size=(1, *GREY_BENCH.shape), dtype=np.uint8)


def connect_shared(server, display, route):
    url = server.get_stream_url(display).replace("/stream", f"/{route}?shared=1")
    return connect(url, additional_headers=server.headers, proxy=None)


def count_segments(server):
    links = Path(f"/proc/{server.process.pid}/fd").iterdir()
    return sum("memfd:phasecast" in os.path.realpath(link) for link in links)


@pytest.fixture
def display(server):
    server.client.put_display("shared", GREY_BENCH.to_dict())
    yield "shared"
    server.client.delete_display("shared")


def test_clients_attach_automatically_and_received_frames_are_never_overwritten(server, display):
    frames = []
    with server.client.stream(display) as stream, server.client.feed(display) as feed:
        assert stream._channel
        assert feed._channel
        for seed in range(2 * SLOT_COUNT):
            feed.send_levels(make_levels(seed))
            frames.append(stream.receive(30))
            stream.acknowledge(frames[-1])
        feed.send(encode_image_bytes(make_sample_image(GREY_BENCH)))
        expected = render_video_frame(GREY_BENCH, make_sample_image(GREY_BENCH))
        assert np.array_equal(stream.receive(30).levels, expected)
    for seed, frame in enumerate(frames):
        assert np.array_equal(frame.levels, make_levels(seed))
    wait_until(lambda: count_segments(server) == 0)


def test_borrowed_slot_is_reused_only_after_its_last_view_is_gone():
    channel = SharedChannel(mmap.mmap(-1, SEGMENT_BYTES))
    reference = channel.write(Frame(0, make_levels(0), 8).to_buffers())
    row = Frame.unpack(channel.borrow(reference)).levels[0, 5]
    assert channel.write([bytes(10**5)])["shared"] != reference["shared"]
    assert np.array_equal(row, make_levels(0)[0, 5])
    del row
    assert channel.write([b"next"])["shared"] == reference["shared"]


def test_burst_from_one_reused_array_shows_no_torn_frame(server, display):
    levels = make_levels(0)
    with server.client.stream(display, window=3) as stream, server.client.feed(display) as feed:
        for value in range(200):
            levels.fill(value)
            feed.send_levels(levels)
            if frame := stream.receive(0):
                assert np.ptp(frame.levels) == 0
                stream.acknowledge(frame)
        feed.finish()
        assert feed.rendered + feed.dropped == 200


def test_driver_that_does_not_attach_or_free_its_slots_gets_binary_frames(server, display):
    def show_frame(connection):
        seq = server.client.show_levels(display, make_levels(1))
        message = connection.recv(30)
        connection.send(json.dumps({"shown": seq}))
        return message

    with connect_shared(server, display, "stream") as connection:
        assert isinstance(show_frame(connection), bytes)
        channel = SharedChannel.from_offer(connection.response.headers[OFFER_HEADER])
        references = [json.loads(show_frame(connection)) for _ in range(SLOT_COUNT)]
        assert isinstance(show_frame(connection), bytes)
    for reference in references:
        assert np.array_equal(Frame.unpack(channel.read(reference)).levels, make_levels(1))


@pytest.mark.parametrize(
    "text",
    [
        "no JSON",
        "[]",
        '{"shared": -1, "bytes": 8}',
        '{"shared": 0.5, "bytes": 8}',
        '{"shared": true, "bytes": 8}',
        '{"shared": 0, "bytes": 1e99}',
        '{"shared": 0, "bytes": 64}',
    ],
)
def test_invalid_reference_fails_only_that_frame(server, display, text):
    with connect_shared(server, display, "input") as connection:
        connection.send(text)
        assert "error" in json.loads(connection.recv(30))
        connection.send(Frame(0, make_levels(0), 8).pack())
        assert json.loads(connection.recv(30))["rendered"] == 1


def test_offer_of_any_other_file_is_ignored(tmp_path):
    name = f"phasecast-{'0' * 32}"
    with (tmp_path / name).open("w+b") as file:
        for path in (f"/proc/{os.getpid()}/fd/{file.fileno()}", file.name, "/proc/0/fd/0"):
            assert SharedChannel.from_offer(f"{path} {name}") is None


def test_window_limits_unacknowledged_frames_and_acknowledgement_is_cumulative(server, display):
    client = server.client
    with client.stream(display, window=2) as stream:
        for seed in range(2):
            seq = client.show_levels(display, make_levels(seed))
            frame = stream.receive(30)
            assert frame.seq == seq
        newest = [client.show_levels(display, make_levels(seed)) for seed in (2, 3)][-1]
        assert stream.receive(0.1) is None
        stream.acknowledge(frame)
        assert stream.receive(30).seq == newest
        assert client.display(display).shown == seq
        assert client.show_levels(display, make_levels(4)) == stream.receive(30).seq
    with pytest.raises(RefusedError, match="window is 4"):
        client.stream(display, window=4)


@pytest.mark.large
@pytest.mark.parametrize("options", [[], ["--with-depth"]])
def test_benchmark_reports_the_rate_the_age_and_the_stages(tmp_path, options):
    (tmp_path / "bench.toml").write_text(
        format_flat_toml(GREY_BENCH.to_dict() | {"depth_range_mm": 2})
    )
    arguments = "--bench", "bench.toml", "--duration-s", 1, "--fps", 5, "--json", *options
    result = run_cli("benchmark", *arguments, cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "")
    report = json.loads(result.stdout)
    assert 0 < report["paced_fps"] <= min(5, report["max_fps"])
    assert report["frame_count"] >= 2
    assert 0 < report["age_p50_ms"] <= report["age_p99_ms"]
    assert report["stage_ms"]["render"] > 0
