"""Timed and live video through the command line and the server."""

import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pytest

from phasecast import Hologram, Renderer, read_depth
from support.processes import run_cli
from support.sample_data import (
    GREY_BENCH,
    VOLUME_BENCH,
    make_sample_image,
    make_sample_scene,
    render_video_frame,
)
from support.videos import encode_video

pytestmark = pytest.mark.large

FRAMES = [np.dstack([make_sample_image(GREY_BENCH, 9 * shift)] * 3) for shift in range(4)]
TIMES_MS = [0, 40, 80, 1600]


def receive_frames(stream):
    """Return the levels of the next four frames, and the seconds between their arrivals."""
    levels = []
    arrival_times_s = []
    for _ in FRAMES:
        stream.acknowledge(frame := stream.receive(60))
        levels.append(frame.levels)
        arrival_times_s.append(time.monotonic())
    return levels, np.diff(arrival_times_s)


def start_play(server, *arguments, **options):
    command = Path(sys.executable).with_name("phasecast")
    argv = [command, "play", *arguments, "--url", server.url]
    return subprocess.Popen(argv, stdout=subprocess.PIPE, text=True, **options)


def test_render_job_keeps_a_variable_frame_rate(open_server, tmp_path):
    client = open_server.client
    client.put_display("timed-job", GREY_BENCH.to_dict())
    path = encode_video(tmp_path / "film.mkv", FRAMES, times_ms=TIMES_MS)
    job = client.jobs.wait(client.jobs.render(path, display="timed-job").id)
    assert len(client.jobs.download(job.id, tmp_path / "output")) == 4
    start_times_s = np.loadtxt(
        tmp_path / "output/timestamps.csv", delimiter=",", skiprows=1, usecols=1
    )
    assert 1000 * start_times_s == pytest.approx(TIMES_MS)
    client.load_sequence("timed-job", job.id)
    with client.stream("timed-job") as stream:
        client.play_sequence("timed-job")
        _, intervals_s = receive_frames(stream)
    assert intervals_s == pytest.approx([0.04, 0.04, 1.52], abs=0.4)
    result = run_cli("jobs", "play", job.id, "--display", "timed-job", "--url", open_server.url)
    assert "Playing 4 frames at a variable rate." in result.stdout


def test_play_ahead_keeps_a_variable_frame_rate(open_server, tmp_path):
    open_server.client.put_display("timed-ahead", GREY_BENCH.to_dict())
    path = encode_video(tmp_path / "film.mkv", FRAMES, times_ms=TIMES_MS)
    with (
        open_server.client.stream("timed-ahead") as stream,
        start_play(open_server, path, "--display", "timed-ahead", "--ahead") as process,
    ):
        _, intervals_s = receive_frames(stream)
        assert "at a variable rate" in process.stdout.read()
    assert intervals_s == pytest.approx([0.04, 0.04, 1.52], abs=0.4)


@pytest.mark.parametrize("is_piped", [False, True])
def test_play_holds_a_frame_until_the_next_timestamp(open_server, tmp_path, is_piped):
    display = f"timed-{is_piped}".lower()
    open_server.client.put_display(display, GREY_BENCH.to_dict())
    path = encode_video(tmp_path / "film.mkv", FRAMES, times_ms=TIMES_MS)
    expected = [render_video_frame(GREY_BENCH, frame) for frame in FRAMES[2:]]
    open_server.client.hologram(FRAMES[0], display=display)  # so that the method is loaded
    with (
        path.open("rb") as file,
        open_server.client.stream(display) as stream,
        start_play(
            open_server, "-" if is_piped else path, "--display", display, stdin=file
        ) as play,
    ):
        arrival_times_s = []
        for levels in expected:
            while True:
                stream.acknowledge(frame := stream.receive(60))
                if np.array_equal(frame.levels, levels):
                    break
            arrival_times_s.append(time.monotonic())
        assert "Sent 4 frames" in play.stdout.read()
    assert np.diff(arrival_times_s) == pytest.approx([1.52], abs=0.5)


def test_render_job_reads_a_depth_video_in_millimetres(open_server, tmp_path):
    image, nearness = make_sample_scene(VOLUME_BENCH)
    millimetres = (3000 - 2000 * nearness).astype(np.uint16)
    image_path = encode_video(tmp_path / "image.mkv", [image])
    depth_path = encode_video(tmp_path / "depth.mkv", [millimetres])
    jobs = open_server.client.jobs
    job = jobs.wait(jobs.render(image_path, VOLUME_BENCH.to_dict(), depth=depth_path).id)
    (file,) = jobs.download(job.id, tmp_path / "output")
    expected = Renderer(VOLUME_BENCH).render(image, read_depth(millimetres))
    assert np.array_equal(Hologram.load(file, VOLUME_BENCH).levels, expected.levels)
