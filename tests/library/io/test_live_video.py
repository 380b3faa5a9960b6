"""Live sources: pipes, streams on loopback, and a virtual desktop."""

import io
import os
import socket
import struct
import sys
import threading
import time
import traceback
from contextlib import closing, contextmanager, suppress
from unittest.mock import Mock

import av
import numpy as np
import pytest

from phasecast.errors import ImageError
from phasecast.io.live_sources import parse_live_source
from phasecast.io.live_video import LiveVideo
from support.sample_data import encode_image_bytes
from support.videos import (
    add_track,
    convert_to_video_frame,
    encode_video,
    make_numbered_frames,
    read_frame_number,
)
from support.x_servers import run_x_command, start_single_monitor_server

FRAMES = make_numbered_frames(40)


def open_live_video(source, **options):
    return closing(LiveVideo(parse_live_source(str(source)), **options))


@contextmanager
def run_in_thread(function):
    def run():
        with suppress(OSError):  # The reader may close the connection first.
            function()

    thread = threading.Thread(target=run, daemon=True)
    thread.start()
    yield thread
    thread.join(10)


@contextmanager
def serve_connection(send_response):
    """Listen on loopback, call `send_response(connection)` once, and yield the address."""

    def accept_client():
        with listener.accept()[0] as connection:
            send_response(connection)

    with socket.create_server(("127.0.0.1", 0)) as listener, run_in_thread(accept_client):
        yield f"127.0.0.1:{listener.getsockname()[1]}"


def make_http_responder(body, status="200 OK"):
    def send_response(connection):
        connection.recv(4096)
        headers = f"HTTP/1.1 {status}\r\nContent-Length: {len(body)}\r\nConnection: close\r\n\r\n"
        connection.sendall(headers.encode() + body)

    return send_response


def send_in_real_time(destination, muxer, fps, codec="mpeg2video"):
    with av.open(destination, "w", muxer, {"flush_packets": "1"}) as container:
        options = {"g": "4", "bf": "0", "qmax": "4"}
        first_frame = convert_to_video_frame(FRAMES[0])
        track = add_track(container, first_frame, codec, "yuv420p", fps, options)
        start = time.monotonic()
        for index, pixels in enumerate(FRAMES):
            time.sleep(max(start + index / fps - time.monotonic(), 0))
            container.mux(track.encode(convert_to_video_frame(pixels)))
        container.mux(track.encode())


@pytest.fixture
def pipe_path(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    return tmp_path / "pipe"


def test_piped_recording_yields_every_frame_with_its_time(pipe_path):
    times_ms = [0, 20, 500, 540]
    data = encode_video(io.BytesIO(), FRAMES[:4], times_ms=times_ms, muxer="matroska").getvalue()
    with run_in_thread(lambda: pipe_path.write_bytes(data)), open_live_video(pipe_path) as video:
        assert np.array_equal(video.peek_frame()[0], FRAMES[0])
        images, timestamps_s = zip(*video, strict=True)
    assert np.array_equal(images, FRAMES[:4])
    assert [1000 * timestamp_s for timestamp_s in timestamps_s] == pytest.approx(times_ms)


@pytest.mark.parametrize("fps", [None, 10])
def test_piped_images_are_immediate_unless_a_rate_is_given(pipe_path, fps):
    data = b"".join(map(encode_image_bytes, FRAMES[:3]))
    with (
        run_in_thread(lambda: pipe_path.write_bytes(data)),
        open_live_video(pipe_path, fps=fps) as video,
    ):
        images, timestamps_s = zip(*video, strict=True)
    assert np.array_equal(images[-1], FRAMES[2])
    assert set(timestamps_s) == ({0, 0.1, 0.2} if fps else {None})


@pytest.mark.large
def test_backlog_of_a_real_time_writer_is_dropped(pipe_path):
    with (
        run_in_thread(lambda: send_in_real_time(str(pipe_path), "nut", 15, "ffv1")) as writer,
        open_live_video(pipe_path) as video,
    ):
        assert next(iter(video))[1] == 0
        writer.join()
        (image, timestamp_s), *_ = video
    assert timestamp_s is None
    assert read_frame_number(image) > 35  # The last packets may still be in the pipe.


def test_stream_yields_its_newest_frame():
    data = encode_video(io.BytesIO(), FRAMES, muxer="nut").getvalue()
    resume = threading.Event()

    def send_response(connection):
        connection.sendall(data[: len(data) // 2])
        resume.wait(10)
        connection.sendall(data[len(data) // 2 :])

    with serve_connection(send_response) as address, open_live_video(f"tcp://{address}") as video:
        assert read_frame_number(next(iter(video))[0]) < 21
        resume.set()
        time.sleep(0.3)  # as a slow consumer does
        remaining = [(read_frame_number(image), timestamp_s) for image, timestamp_s in video]
    assert remaining[-1] == (39, None)
    assert len(remaining) < 5


@pytest.mark.large
def test_udp_stream_plays_until_it_times_out():
    with socket.socket(type=socket.SOCK_DGRAM) as probe:
        probe.bind(("127.0.0.1", 0))
        url = f"udp://127.0.0.1:{probe.getsockname()[1]}"
    numbers = []
    with (
        run_in_thread(lambda: send_in_real_time(f"{url}?localaddr=127.0.0.1", "mpegts", 25)),
        open_live_video(f"{url}?localaddr=127.0.0.1", timeout_s=2) as video,
        pytest.raises(ImageError, match="no video arrived in 2 s"),
    ):
        numbers.extend(read_frame_number(image) for image, _ in video)
    assert numbers == sorted(numbers)
    assert numbers[-1] > 35


def test_video_on_a_web_server_yields_every_frame():
    data = encode_video(io.BytesIO(), FRAMES, muxer="matroska").getvalue()
    with (
        serve_connection(make_http_responder(data)) as address,
        open_live_video(f"http://{address}/film.mkv") as video,
    ):
        images, timestamps_s = zip(*video, strict=True)
    assert np.array_equal(images, FRAMES)
    assert timestamps_s == pytest.approx(np.arange(40) / 25)


def test_motion_jpeg_camera_is_a_real_time_source():
    def send_response(connection):
        connection.recv(4096)
        connection.sendall(
            b"HTTP/1.0 200 OK\r\nConnection: close\r\n"
            b"Content-Type: multipart/x-mixed-replace; boundary=frame\r\n\r\n"
        )
        for data in (encode_image_bytes(pixels, "JPEG") for pixels in FRAMES[:10]):
            headers = f"--frame\r\nContent-Type: image/jpeg\r\nContent-Length: {len(data)}\r\n\r\n"
            connection.sendall(headers.encode() + data + b"\r\n")

    frames = []
    with (
        serve_connection(send_response) as address,
        open_live_video(f"http://{address}/video") as video,
        pytest.raises(ImageError, match="Input/output error"),  # The camera disconnects.
    ):
        frames.extend((read_frame_number(image), timestamp_s) for image, timestamp_s in video)
    assert frames[-1] == (9, None)


def test_rtsp_camera_is_a_real_time_source():
    data = encode_video(io.BytesIO(), FRAMES, "libx264", "yuv420p", muxer="mpegts").getvalue()

    def send_response(connection):
        method = None
        with connection.makefile("rb") as requests:
            while method != b"PLAY":
                lines = list(iter(lambda: requests.readline().strip(), b""))
                method = lines[0].split()[0]
                body = b"v=0\r\nm=video 0 RTP/AVP 33\r\n" if method == b"DESCRIBE" else b""
                headers = [
                    b"RTSP/1.0 200 OK",
                    next(line for line in lines if line.startswith(b"CSeq")),
                    b"Session: 1",
                    b"Transport: RTP/AVP/TCP;unicast;interleaved=0-1",
                    b"Content-Length: %d" % len(body),
                ]
                connection.sendall(b"\r\n".join([*headers, b"", body]))
        for index, start in enumerate(range(0, len(data), 188)):
            # The interleaved frame's header, and then the RTP header.
            header = struct.pack(">cBH BBHII", b"$", 0, 12 + 188, 0x80, 33, index, index, 1)
            connection.sendall(header + data[start : start + 188])

    with (
        serve_connection(send_response) as address,
        open_live_video(f"rtsp://{address}/1") as video,
    ):
        *_, (image, timestamp_s) = video
    assert timestamp_s is None
    assert read_frame_number(image) > 35


def test_remote_playlist_cannot_name_a_local_file(tmp_path):
    path = encode_video(tmp_path / "private.ts", FRAMES, "mpeg2video", "yuv420p")
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nfile:{path}\n#EXT-X-ENDLIST\n"
    with (
        serve_connection(make_http_responder(playlist.encode())) as address,
        open_live_video(f"http://{address}/a.m3u8") as video,
        pytest.raises(ImageError, match="Cannot read the http stream"),
    ):
        video.peek_frame()


@pytest.mark.parametrize(
    ("scheme", "send_response", "expected_message"),
    [
        ("http", make_http_responder(b"", "403 Forbidden"), "403"),
        ("rtsp", lambda _: time.sleep(0.4), "no video arrived in 0.2 s"),
    ],
)
def test_stream_error_omits_the_password(capfd, scheme, send_response, expected_message):
    password = "hunter" + "2"
    with serve_connection(send_response) as address:
        url = f"{scheme}://admin:{password}@{address}/pass={password}?token={password}"
        with (
            open_live_video(url, timeout_s=0.2 if scheme == "rtsp" else 10) as video,
            pytest.raises(ImageError, match=expected_message) as error,
        ):
            video.peek_frame()
    outputs = *traceback.format_exception(error.value), *capfd.readouterr()
    assert password not in "".join(outputs) + repr(parse_live_source(url))


@pytest.mark.parametrize(
    ("source", "expected_message"),
    [("srt://a:secret@127.0.0.1:1", "not srt. For another, use a pipe"), ("desktop:0x5", "WIDTH")],
)
def test_invalid_source_is_rejected(source, expected_message):
    with pytest.raises(ImageError, match=expected_message):
        parse_live_source(source)


def test_paths_are_not_live_sources():
    for source in ("./desktop", "desktop.mp4", r"C:\film.mp4", "C:/film.mp4", "take:2.mp4"):
        assert parse_live_source(source) is None


def test_each_platform_has_its_capture_device(monkeypatch):
    devices = [Mock(media_types=["audio"]), Mock(media_types=["video"])]
    devices[1].name = "camera"
    monkeypatch.setattr(av, "enumerate_input_devices", lambda _: devices)
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "win32")
        windows_desktop, windows_webcam = map(parse_live_source, ("desktop:8x6+-9+2", "webcam"))
        patch.setattr(sys, "platform", "darwin")
        macos_desktop = parse_live_source("desktop:8x6+1+2")
    assert (windows_desktop.demuxer, windows_desktop.options["offset_x"]) == ("gdigrab", "-9")
    assert (windows_webcam.demuxer, windows_webcam.location) == ("dshow", "video=camera")
    assert macos_desktop.crop == (slice(2, 8), slice(1, 9))


def test_desktop_and_its_region_match_the_framebuffer(tmp_path, monkeypatch):
    (tmp_path / "tile.xbm").write_text(
        "#define t_width 7\n#define t_height 5\n"
        "static char t_bits[] = {\n0x01,0x13,0x47,0x2f,0x10};\n"
    )
    with start_single_monitor_server(tmp_path, 160, 120) as (display, read_pixels):
        monkeypatch.setenv("DISPLAY", display)
        run_x_command(display, f"xsetroot -bitmap {tmp_path}/tile.xbm -fg #c82814 -bg #1450a0")
        expected = read_pixels()
        assert expected[0, 0].tolist() == [200, 40, 20]
        for source, region in (
            ("desktop", np.s_[:, :]),
            ("desktop:50x30+11+22", np.s_[22:52, 11:61]),
        ):
            with open_live_video(source) as video:
                image, timestamp_s = video.peek_frame()
            assert timestamp_s is None
            assert np.array_equal(image, expected[region])
        with (
            open_live_video("desktop:100x100+100+0") as video,
            pytest.raises(ImageError, match="contains the region"),
        ):
            video.peek_frame()
