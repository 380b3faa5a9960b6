import json
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from websockets.sync.client import connect

from phasecast import Hologram, PhasecastError, Renderer, read_depth, read_picture
from phasecast_client import ClientError
from phasecast_client.protocol import messages
from phasecast_server.api.live_messages import decode_live_message
from support.processes import assert_cli_error, run_cli, start_driver_command, wait_until
from support.sample_data import (
    COLOUR_BENCH,
    GREY_BENCH,
    VOLUME_BENCH,
    encode_image_bytes,
    make_sample_image,
    make_sample_scene,
    render_video_frame,
    write_video_file,
)


def receive_current_frame(server, display):
    with server.client.stream(display) as stream:
        return stream.receive(30)


def test_arrays_files_depth_and_levels_match_library(server):
    server.client.put_display("fed", VOLUME_BENCH.to_dict())
    image, nearness = make_sample_scene(VOLUME_BENCH)
    render = Renderer(VOLUME_BENCH).render
    upscaled = image.repeat(3, 0).repeat(2, 1)
    jpeg = encode_image_bytes(image, "JPEG")
    depth_mm = (3000 - 2000 * nearness).astype(np.uint16)
    with server.client.feed("fed") as feed:
        for arguments, options, expected in (
            ((image,), {}, render(image)),
            ((jpeg,), {}, render(read_picture(jpeg))),
            ((upscaled, nearness), {"depth_values": "disparity"}, render(upscaled, nearness)),
            (
                (image, encode_image_bytes(depth_mm)),
                {"depth_far": 5e3},
                render(image, read_depth(depth_mm, far=5e3)),
            ),
        ):
            feed.send(*arguments, **options)
            feed.finish()
            assert np.array_equal(receive_current_frame(server, "fed").levels, expected.levels)
        feed.send_levels(expected.levels[::-1], raw=True)
        feed.finish()
    frame = receive_current_frame(server, "fed")
    assert (frame.seq, frame.kind, feed.dropped) == (5, "drive", 0)
    assert np.array_equal(frame.levels, expected.levels[::-1])


def test_live_frame_takes_a_channel_order(server):
    server.client.put_display("engine", COLOUR_BENCH.to_dict())
    image = make_sample_image(COLOUR_BENCH)
    expected = render_video_frame(COLOUR_BENCH, image)
    alpha = np.full_like(image[..., 0], 255)
    with server.client.feed("engine") as feed:
        for channel_order, channels in (
            (None, [image, alpha]),
            ("BGRA", [image[..., ::-1], alpha]),
            ("BGRX", [image[..., ::-1], 0 * alpha]),
        ):
            feed.send(np.dstack(channels), channel_order=channel_order)
            feed.finish()
            assert np.array_equal(receive_current_frame(server, "engine").levels, expected)
        feed.send(image, channel_order="BGRA")
        with pytest.raises(ClientError, match="channel_order BGRA must have shape"):
            feed.finish()


def test_overload_renders_newest_frame_and_counts_dropped_frames(server):
    server.client.put_display("flooded", COLOUR_BENCH.to_dict(), "gradient")
    images = [make_sample_image(COLOUR_BENCH, shift) for shift in range(60)]
    with server.client.feed("flooded") as feed:
        for image in images:
            feed.send(image)
        feed.finish()
    assert feed.rendered + feed.dropped == 60
    assert server.client.display("flooded").activity["dropped"] == feed.dropped > 30
    expected = Renderer(COLOUR_BENCH, "gradient").render(images[-1]).levels
    assert np.array_equal(receive_current_frame(server, "flooded").levels, expected)


def test_invalid_frame_gets_error_and_next_headerless_jpeg_is_shown(server):
    server.client.put_display("bare", GREY_BENCH.to_dict())
    url = server.get_stream_url("bare").replace("/stream", "/input")
    with connect(url, additional_headers=server.headers, proxy=None) as connection:
        for invalid_message in (
            "text",
            b"no picture",
            messages.encode_message({"picture": {"shape": [9, 9], "dtype": "uint8"}}),
        ):
            connection.send(invalid_message)
            assert "error" in json.loads(connection.recv(30))
        connection.send(encode_image_bytes(make_sample_image(GREY_BENCH), "JPEG"))
    wait_until(lambda: server.client.display("bare").seq == 1)
    with server.client.feed("bare") as feed:
        feed.send_levels(np.zeros((1, 4, 4), np.uint8))
        with pytest.raises(ClientError, match="Frame 1 was rejected"):
            feed.finish()


JSON_VALUES = st.recursive(
    st.none()
    | st.integers(-2, 9)
    | st.integers()
    | st.floats()
    | st.sampled_from(["uint8", "float32", "ideal", "far"]),
    lambda inner: (
        st.lists(inner, max_size=3)
        | st.dictionaries(st.sampled_from(["shape", "dtype", "bytes"]), inner)
    ),
    max_leaves=6,
)


@given(
    st.dictionaries(
        st.sampled_from(["picture", "depth", "depth_near", "depth_values", "levels", "shape"]),
        JSON_VALUES,
    )
)
def test_arbitrary_header_is_decoded_or_rejected(changes):
    descriptor = {"shape": [4, 4], "dtype": "uint8"}
    try:
        image, _ = decode_live_message(
            messages.encode_message(
                {"picture": descriptor, "depth": descriptor, **changes}, bytes(32)
            ),
            GREY_BENCH,
        )
    except PhasecastError:
        return
    assert image.size <= 32


def test_sequence_delivers_every_frame_on_schedule_despite_stalled_driver(server):
    client = server.client
    client.put_display("playback", GREY_BENCH.to_dict())
    expected = [
        Renderer(GREY_BENCH).render(make_sample_image(GREY_BENCH, shift)).levels
        for shift in range(5)
    ]
    lengths = [
        client.add_to_sequence("playback", make_sample_image(GREY_BENCH, shift))
        for shift in range(5)
    ]
    assert lengths == [1, 2, 3, 4, 5]
    with client.stream("playback") as responsive, client.stream("playback") as stalled:
        start_time = time.monotonic()
        assert client.play_sequence("playback", fps=50, loops=3).last_seq == 15
        for stream in (responsive, stalled):
            for index in range(15):
                stream.acknowledge(frame := stream.receive(30))
                assert frame.seq == index + 1
                assert np.array_equal(frame.levels, expected[index % 5])
                assert time.monotonic() - start_time >= index / 50
        wait_until(lambda: not client.sequence("playback").playing)
        assert client.sequence("playback").most_late_ms > 14 / 50 * 1000
        assert [state["skipped"] for state in client.display("playback").activity["drivers"]] == [
            0,
            0,
        ]
        client.align("playback", sign=-1)
        responsive.acknowledge(frame := responsive.receive(30))
        assert np.array_equal(frame.levels, -expected[-1])
        client.play_sequence("playback", fps=500, loops=0)
        seq = client.show_pattern("playback", "flat")
        while (frame := responsive.receive(30)).seq < seq:
            responsive.acknowledge(frame)
    assert (frame.levels.any(), client.display("playback").seq) == (False, seq)


def run_play(server, *arguments, cwd):
    return run_cli("play", *arguments, "--url", server.url, cwd=cwd, PHASECAST_TOKEN=server.token)


def test_play_prerenders_directory_in_numeric_order(server, tmp_path):
    server.client.put_display("folder", VOLUME_BENCH.to_dict())
    image, nearness = make_sample_scene(VOLUME_BENCH)
    scenes = {
        number: (np.roll(image, number, 1), np.roll(nearness, number, 1) / number)
        for number in (1, 2, 10)
    }
    for name in ("rgb", "z"):
        (tmp_path / name).mkdir()
    for number, (pixels, depth) in scenes.items():
        (tmp_path / f"rgb/f{number}.png").write_bytes(encode_image_bytes(pixels))
        np.save(tmp_path / f"z/f{number}.npy", 2 + depth)
    with start_driver_command(server, "folder", "--screen", f"folder:{tmp_path}/out"):
        result = run_play(
            server,
            "rgb",
            "--depth",
            "z",
            "--depth-values",
            "distance",
            "--display",
            "folder",
            "--ahead",
            "--fps",
            2000,
            cwd=tmp_path,
        )
    assert "Playing 3 frames" in result.stdout
    shown = [
        Hologram.load(file, VOLUME_BENCH).levels for file in sorted((tmp_path / "out").iterdir())
    ]
    limits = {"near": 2, "far": 3}  # those of the first frame
    expected = [
        Renderer(VOLUME_BENCH).render(pixels, read_depth(2 + depth, **limits)).levels
        for pixels, depth in scenes.values()
    ]
    assert np.array_equal(shown, expected)


@pytest.mark.large
def test_play_sends_video_at_its_frame_rate(server, tmp_path):
    server.client.put_display("film", COLOUR_BENCH.to_dict())
    write_video_file(
        tmp_path / "film.avi", [make_sample_image(COLOUR_BENCH, shift) for shift in range(9)], fps=8
    )
    start_time = time.monotonic()
    assert (
        "Sent 18 frames"
        in run_play(server, "film.avi", "--display", "film", "--loops", 2, cwd=tmp_path).stdout
    )
    assert time.monotonic() - start_time > 17 / 8
    assert np.array_equal(
        receive_current_frame(server, "film").levels,
        render_video_frame(COLOUR_BENCH, make_sample_image(COLOUR_BENCH, 8)),
    )
    (tmp_path / "bad.mp4").write_bytes(bytes(99))
    for source, expected_message in (
        ("bad.mp4", "not a video"),
        ("absent.mp4", "no file"),
        ("webcam:98", "connected"),
    ):
        assert_cli_error(
            run_play(server, source, "--display", "film", cwd=tmp_path), expected_message
        )
