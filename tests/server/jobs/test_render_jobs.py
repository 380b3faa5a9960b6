"""Rendering a video or an image sequence as a job."""

import numpy as np
import pytest
from PIL import Image

from phasecast import Bench, Hologram, Renderer, read_depth
from phasecast_client import ClientError, RefusedError
from support.processes import assert_cli_error, run_cli
from support.sample_data import (
    GREY_BENCH,
    VOLUME_BENCH,
    encode_image_bytes,
    make_sample_image,
    make_sample_scene,
    write_video_file,
)


@pytest.mark.large
def test_video_holograms_match_live_frames_and_play_in_order(open_server, tmp_path):
    client = open_server.client
    environment = {"PHASECAST_URL": open_server.url}
    frames = [np.dstack([make_sample_image(GREY_BENCH, 9 * shift)] * 3) for shift in range(5)]
    video_path = write_video_file(tmp_path / "Film.MKV", frames)
    output_directory = tmp_path / "output"
    client.put_display("cinema", GREY_BENCH.to_dict())
    client.align("cinema", flip_y=True, focus_mm=2)
    expected_levels = []
    with client.stream("cinema") as stream, client.feed("cinema") as feed:
        for frame in frames:
            feed.send(frame)
            received = stream.receive(30)
            stream.acknowledge(received)
            expected_levels.append(received.levels)
    argv = "jobs", "render", video_path, "--display", "cinema", "-o", output_directory
    assert "Wrote 5 holograms" in run_cli(*argv, **environment).stdout
    levels = [Hologram.load(file, GREY_BENCH).levels for file in sorted(output_directory.iterdir())]
    assert np.array_equal(levels, expected_levels)
    assert_cli_error(run_cli(*argv, **environment), "not empty")

    job = next(job for job in client.jobs.all() if job.options["display"] == "cinema")
    play_result = run_cli("jobs", "play", job.id, "--display", "cinema", **environment)
    assert "Playing 5 frames at 25 a second." in play_result.stdout
    with client.stream("cinema") as stream:
        last_frame = stream.receive(30)
        stream.acknowledge(last_frame)
        assert np.array_equal(last_frame.levels, expected_levels[-1])
    assert "Precomputed" in client.align("cinema", flip_y=False).notice
    assert client.sequence("cinema").frames == 0
    with pytest.raises(RefusedError, match="orientation"):
        client.load_sequence("cinema", job.id)
    client.align("cinema", flip_y=True, focus_mm=0)
    with pytest.raises(RefusedError, match="another bench, focus"):
        client.load_sequence("cinema", job.id)
    client.jobs.delete(job.id)
    assert not (open_server.data / "jobs" / job.id).exists()


@pytest.mark.large
def test_every_chunk_uses_the_depth_options_of_the_first_frame(open_server, tmp_path):
    image, nearness = make_sample_scene(VOLUME_BENCH)
    depth_maps = [(2000 + 900 * index + 1000 * nearness).astype("u2") for index in range(3)]
    for directory in ("rgb", "depth"):
        (tmp_path / directory).mkdir()
        (tmp_path / directory / "Thumbs.db").write_bytes(b"x")
    for name, depth in zip(("2.png", "10.PNG", "11.png"), depth_maps, strict=True):
        (tmp_path / "rgb" / name).write_bytes(encode_image_bytes(image))
        (tmp_path / "depth" / name).write_bytes(encode_image_bytes(depth))
    jobs = open_server.client.jobs
    options = {"depth": tmp_path / "depth", "depth_bright": "near"}
    job = jobs.wait(jobs.render(tmp_path / "rgb", VOLUME_BENCH.to_dict(), **options).id)
    depth_options = vars(read_depth(depth_maps[0], bright="near").options)
    renderer = Renderer(VOLUME_BENCH)
    for depth, file in zip(depth_maps, jobs.download(job.id, tmp_path / "output"), strict=True):
        expected_levels = renderer.render(image, read_depth(depth, **depth_options)).levels
        assert np.array_equal(Hologram.load(file, VOLUME_BENCH).levels, expected_levels)

    (tmp_path / "rgb/11.png").write_bytes(b"cut")
    with pytest.raises(ClientError, match=r"Cannot read the pictures/000002-11\.png"):
        jobs.wait(jobs.render(tmp_path / "rgb", VOLUME_BENCH.to_dict()).id)
    (tmp_path / "depth/11.png").unlink()
    with pytest.raises(RefusedError, match="3 images but 2 depth maps"):
        jobs.render(tmp_path / "rgb", VOLUME_BENCH.to_dict(), **options)


def test_truncated_or_ambiguous_video_source_is_rejected(open_server, tmp_path):
    jobs = open_server.client.jobs
    frames = [make_sample_image(GREY_BENCH, shift) for shift in range(20)]
    for name in ("cut.avi", "cut.mkv"):
        data = write_video_file(tmp_path / name, frames).read_bytes()
        (tmp_path / name).write_bytes(data[: len(data) // 2])
        with pytest.raises(ClientError, match="cut short"):
            jobs.wait(jobs.render(tmp_path / name, GREY_BENCH.to_dict()).id)
    animation_options = {"save_all": True, "append_images": [Image.fromarray(frames[1])]}
    (tmp_path / "moving.webp").write_bytes(
        encode_image_bytes(frames[0], "WEBP", **animation_options)
    )
    (tmp_path / "mixed").mkdir()
    for name in ("shot 1.png", "shot 1_depth.png"):
        (tmp_path / "mixed" / name).write_bytes(encode_image_bytes(frames[0]))
    for name, expected_message in (
        ("moving.webp", "several frames"),
        ("mixed", "named as a depth map"),
    ):
        with pytest.raises(RefusedError, match=expected_message):
            jobs.render(tmp_path / name, GREY_BENCH.to_dict())


def test_playlist_cannot_make_a_worker_open_another_file(open_server, tmp_path):
    private_path = write_video_file(
        tmp_path / "private.ts", [make_sample_image(GREY_BENCH)] * 3, codec="mpg2"
    )
    playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{private_path}\n#EXT-X-ENDLIST\n"
    jobs = open_server.client.jobs
    assert jobs.wait(jobs.render(private_path, GREY_BENCH.to_dict()).id).steps == 3
    for text in (playlist, "ffconcat version 1.0\nfile video\n"):
        (tmp_path / "film.mp4").write_text(text)
        with pytest.raises(ClientError, match="Cannot read the video: it is damaged"):
            jobs.wait(jobs.render(tmp_path / "film.mp4", GREY_BENCH.to_dict()).id)


@pytest.mark.large
def test_multiplexed_job_has_one_white_level_in_all_chunks(open_server, tmp_path):
    bench = Bench(96, 64, 8.0, (520.0,), 6.0, 72, 48, iris=0.7, subframe_count=2)
    frames = [np.full((*bench.roi_shape, 3), grey, np.uint8) for grey in (60, 250)]
    video_path = write_video_file(tmp_path / "film.mkv", frames)
    jobs = open_server.client.jobs
    job = jobs.wait(jobs.render(video_path, bench.to_dict(), method="multiplex:2").id)
    dark, bright = (Hologram.load(file, bench) for file in jobs.download(job.id, tmp_path / "out"))
    assert dark.white_level == bright.white_level > 0.5
