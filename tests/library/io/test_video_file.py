"""Reading video files: seeking, timestamps, colour, geometry, depth and untrusted content."""

import io
import socket
import struct
import time
from contextlib import suppress
from fractions import Fraction

import av
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from phasecast.errors import DepthError, ImageError, TooLargeError
from phasecast.io import video_file, video_index
from phasecast.io.video_file import VideoFile
from phasecast.scenes.readers.rgbd_video import RgbdVideo
from support.videos import (
    add_track,
    convert_to_video_frame,
    encode_video,
    make_numbered_frames,
    make_yuv_frame,
    read_frame_number,
)

DREF_OPTIONS = {"enable_drefs": "1"}
FRAMES = make_numbered_frames(40)
B_FRAMES = {"g": "8", "bf": "2", "qmax": "4"}
X264 = {"x264-params": "keyint=8:bframes=3:b-adapt=0:scenecut=0:qp=10"}
OPEN_GOP = {"x264-params": X264["x264-params"] + ":open-gop=1"}
INTRA_REFRESH = {"x264-params": "keyint=8:intra-refresh=1:bframes=0:qp=10"}


def write_tagged_frame(path, frame):
    def copy_tags(track):
        for name in ("colorspace", "color_range", "color_trc", "color_primaries"):
            setattr(track.codec_context, name, getattr(frame, name))

    return encode_video(path, [frame], configure_track=copy_tags)


@pytest.mark.parametrize(
    ("name", "codec", "pixel_format", "options"),
    [
        ("closed.mp4", "libx264", "yuv420p", X264),
        ("open.mp4", "libx264", "yuv420p", OPEN_GOP),
        ("open.mkv", "libx264", "yuv420p", OPEN_GOP),
        ("open.ts", "libx264", "yuv420p", OPEN_GOP),
        ("refresh.mp4", "libx264", "yuv420p", INTRA_REFRESH),
        ("reordered.avi", "libx264", "yuv420p", X264),
        ("raw.h264", "libx264", "yuv420p", X264),
        ("a.flv", "libx264", "yuv420p", X264),
        ("a.mov", "libx265", "yuv420p", {"x265-params": "keyint=8:qp=10:log-level=0"}),
        (
            "a.webm",
            "libvpx",
            "yuv420p",
            {"g": "8", "b": "1M", "deadline": "realtime"},
        ),
        ("a.avi", "mpeg4", "yuv420p", B_FRAMES),
        ("a.mpg", "mpeg2video", "yuv420p", B_FRAMES),
        ("a.mkv", "ffv1", None, None),
        ("a.y4m", "rawvideo", "yuv420p", None),
        ("a.gif", "gif", "gray", None),
    ],
)
def test_seeking_gives_the_frames_of_sequential_decoding(
    tmp_path, name, codec, pixel_format, options
):
    path = encode_video(tmp_path / name, FRAMES, codec, pixel_format, options=options)
    expected = [frame.image for frame in RgbdVideo(path)]
    assert [read_frame_number(image) for image in expected] == list(range(40))
    video = VideoFile(path, thread_count=2)
    assert video.timestamps_s == pytest.approx(np.arange(41) / 25)
    for index in np.random.default_rng(0).permutation(40)[:16]:
        assert np.array_equal(video.read_frame(index), expected[index]), index


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.ts"])
def test_late_chunk_is_decoded_from_its_keyframe(tmp_path, monkeypatch, name):
    video = RgbdVideo(encode_video(tmp_path / name, FRAMES, "libx264", "yuv420p", options=X264))
    decoded = []
    decode_packets = video_file._decode_packets
    monkeypatch.setattr(
        video_file,
        "_decode_packets",
        lambda *arguments: (decoded.append(frame) or frame for frame in decode_packets(*arguments)),
    )
    numbers = [read_frame_number(frame.image) for frame in video.read_frames(34)]
    assert (numbers, len(decoded)) == (list(range(34, 40)), 8)


def test_trimmed_and_spliced_recordings_keep_their_visible_frames(tmp_path):
    def read_numbers(path):
        return [read_frame_number(frame.image) for frame in RgbdVideo(path)]

    times_ms = list(range(-120, 1480, 40))  # The muxer hides three frames with an edit list.
    path = encode_video(
        tmp_path / "a.mp4", FRAMES, "libx264", "yuv420p", options=X264, times_ms=times_ms
    )
    assert read_numbers(path) == list(range(3, 40))
    path = encode_video(tmp_path / "a.ts", FRAMES, "libx264", "yuv420p", options=OPEN_GOP)
    data = path.read_bytes()
    path.write_bytes(data[len(data) // 188 // 2 * 188 :])
    assert read_numbers(path) == list(range(24, 40))
    path.write_bytes(data + data)
    assert read_numbers(path) == 2 * list(range(40))
    assert RgbdVideo(path).fps == 25


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv"])
def test_variable_frame_rate_keeps_its_timestamps(tmp_path, name):
    times_ms = [0, 20, 40, 500, 520, 900]
    path = encode_video(tmp_path / name, FRAMES[:6], "libx264", "yuv420p", times_ms=times_ms)
    video = RgbdVideo(path)
    assert [1000 * frame.timestamp_s for frame in video] == pytest.approx(times_ms)
    assert video.variable_durations_s[:5] == [0.02, 0.02, 0.46, 0.02, 0.38]


def test_millisecond_timestamps_of_a_constant_rate_are_constant(tmp_path):
    video = RgbdVideo(encode_video(tmp_path / "a.mkv", FRAMES, fps=30))
    assert (video.fps, video.variable_durations_s) == (30, None)


BT601 = 0.299, 0.114
BT709 = 0.2126, 0.0722


@pytest.mark.parametrize(
    ("shape", "tags", "weights"),
    [
        ((480, 640), {}, BT601),
        ((720, 1280), {}, BT709),
        ((1280, 720), {}, BT709),
        ((720, 1280), {"colorspace": 6}, BT601),
        ((16, 16), {"colorspace": 1}, BT709),
        ((16, 16), {"colorspace": 1, "color_range": 2}, BT709),
        ((16, 16), {"colorspace": 9}, (0.2627, 0.0593)),
    ],
)
def test_colour_matrix_and_range_follow_the_tags_or_the_size(tmp_path, shape, tags, weights):
    path = write_tagged_frame(tmp_path / "a.mkv", make_yuv_frame((100, 90, 190), shape, **tags))
    is_full_range = tags.get("color_range") == 2
    luma = 100 / 255 if is_full_range else (100 - 16) / 219
    cb, cr = np.array([90 - 128, 190 - 128]) / (255 if is_full_range else 224)
    red_weight, blue_weight = weights
    red = luma + 2 * (1 - red_weight) * cr
    blue = luma + 2 * (1 - blue_weight) * cb
    green = (luma - red_weight * red - blue_weight * blue) / (1 - red_weight - blue_weight)
    expected = 255 * np.array([red, green, blue])
    assert VideoFile(path).read_frame(0)[8, 8] == pytest.approx(expected, abs=1)


@pytest.mark.parametrize(
    "pixel_format",
    ["yuv420p", "yuva420p", "yuv420p10le", "yuva420p10le", "yuv422p10le", "yuv420p12le"],
)
def test_colours_do_not_depend_on_bit_depth_or_subsampling(tmp_path, pixel_format):
    colours = np.uint8([[230, 30, 40], [40, 190, 70], [30, 150, 220]])
    frame = convert_to_video_frame(colours[None].repeat(16, 0).repeat(16, 1))
    frame = frame.reformat(format=pixel_format, dst_colorspace=5, dst_color_range=1)
    pixels = VideoFile(write_tagged_frame(tmp_path / "a.mkv", frame)).read_frame(0)
    levels = pixels[8, 8::16] / np.iinfo(pixels.dtype).max * 255
    assert levels == pytest.approx(colours, abs=2)


def test_ten_bit_video_keeps_every_level(tmp_path):
    codes = np.arange(500, 505)
    frames = [make_yuv_frame((code, 512, 512), pixel_format="yuv420p10le") for code in codes]
    levels = [frame.image[0, 0, 1] for frame in RgbdVideo(encode_video(tmp_path / "a.mkv", frames))]
    assert levels == pytest.approx((codes - 64) / 876 * 65535, rel=0.005)
    assert np.diff(levels) == pytest.approx(65535 / 876, abs=2)


@pytest.mark.large
def test_hdr_video_is_mapped_to_srgb(tmp_path):
    tags = {"colorspace": 9, "color_range": 1, "color_primaries": 9, "color_trc": 16}
    frame = make_yuv_frame((64, 512, 512), pixel_format="yuv420p10le", **tags)
    # The PQ codes of 0, 1, 203 and 1,000 cd/m². Read as sRGB they would be 0, 38, 148 and 192.
    np.frombuffer(frame.planes[0], "<u2").reshape(16, -1)[:, :4] = 64, 195, 573, 723
    levels = VideoFile(write_tagged_frame(tmp_path / "a.mkv", frame)).read_frame(0)[0, :4, 1] / 257
    assert levels[0] < 2 < levels[1] < 25
    assert 130 < levels[2] < levels[3] < 256


@pytest.mark.large
def test_wide_gamut_ten_bit_video_is_mapped_to_srgb(tmp_path):
    # sRGB's (250, 200, 40) is (242, 202, 79) in Display P3.
    frame = convert_to_video_frame(np.full((16, 16, 3), (242, 202, 79), np.uint8))
    frame = frame.reformat(format="yuv420p10le", dst_colorspace=1, dst_color_range=1)
    frame.color_primaries = 12
    pixels = VideoFile(write_tagged_frame(tmp_path / "a.mkv", frame)).read_frame(0)
    assert pixels[8, 8] / 257 == pytest.approx((250, 200, 40), abs=5)


@pytest.mark.parametrize("is_mirrored", [False, True])
@pytest.mark.parametrize("angle_deg", [0, 90, 180, 270])
def test_display_matrix_is_applied(tmp_path, angle_deg, is_mirrored):
    image = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    path = encode_video(
        tmp_path / "a.mov",
        [image],
        "png",
        configure_track=lambda track: track.set_display_rotation(angle_deg, hflip=is_mirrored),
    )
    expected = np.rot90(image, angle_deg // 90)
    assert np.array_equal(VideoFile(path).read_frame(0), expected[:, :: -1 if is_mirrored else 1])


@pytest.mark.parametrize(
    ("ratio", "angle_deg", "expected_shape"),
    [("3/2", 0, (48, 96)), ("1/2", 0, (96, 64)), ("3/2", 90, (96, 48))],
)
def test_sample_aspect_ratio_is_applied(tmp_path, ratio, angle_deg, expected_shape):
    def configure_track(track):
        track.codec_context.sample_aspect_ratio = Fraction(ratio)
        track.set_display_rotation(angle_deg)

    path = encode_video(
        tmp_path / "a.mp4", FRAMES[:1], "libx264", "yuv420p", configure_track=configure_track
    )
    assert VideoFile(path).read_frame(0).shape[:2] == expected_shape


def test_transparent_pixels_are_composited_over_black(tmp_path):
    frame = av.VideoFrame.from_ndarray(np.full((4, 4, 4), (200, 100, 50, 51), np.uint8), "rgba")
    path = encode_video(tmp_path / "a.mov", [frame], "png")
    assert VideoFile(path).read_frame(0)[0, 0].tolist() == [40, 20, 10]


@pytest.mark.parametrize("codec", ["libvpx", "libvpx-vp9"])
def test_webm_alpha_is_composited_after_any_seek(tmp_path, codec):
    frames = [
        av.VideoFrame.from_ndarray(np.full((16, 16, 4), (250, 250, 250, alpha), np.uint8), "rgba")
        for alpha in range(0, 250, 25)
    ]
    options = {"g": "3", "auto-alt-ref": "0", "crf": "4", "b": "1M"}
    video = VideoFile(encode_video(tmp_path / "a.webm", frames, codec, "yuva420p", options=options))
    for index in (9, 4, 0, 7):
        assert video.read_frame(index).mean() == pytest.approx(25 * index * 250 / 255, abs=3)


@pytest.mark.parametrize("name", ["a.png", "a.webp"])
def test_animated_image_plays_every_frame(tmp_path, name):
    first, *others = map(Image.fromarray, FRAMES[:4])
    first.save(tmp_path / name, save_all=True, append_images=others, duration=100, lossless=True)
    video = RgbdVideo(tmp_path / name)
    assert [read_frame_number(frame.image) for frame in video] == [0, 1, 2, 3]
    assert video.fps == pytest.approx(10)


def test_depth_track_is_selected_and_keeps_its_values(tmp_path):
    depth = np.random.default_rng(0).integers(65536, size=(48, 64), dtype=np.uint16)
    with av.open(path := tmp_path / "a.mkv", "w") as container:
        pending = []
        for title, pixels in (("IR", ~depth), ("DEPTH", depth), ("COLOR", FRAMES[5])):
            frame = convert_to_video_frame(pixels)
            track = add_track(container, frame, "ffv1", "bgr0" if pixels.ndim == 3 else None)
            track.metadata["title"] = title
            pending.append((track, frame))
        for track, frame in pending:
            container.mux([*track.encode(frame), *track.encode()])
    (frame,) = RgbdVideo(path, path)
    assert np.array_equal(frame.image, FRAMES[5])
    assert np.array_equal(frame.depth, depth)


@pytest.mark.parametrize(
    ("frame_count", "fps", "expected"),
    [(6, 7, [0, 1, 2, 3, 4, 5]), (3, 15, [0, 0, 1, 1, 2, 2]), (12, 60, [0, 2, 4, 6, 8, 10])],
)
def test_depth_video_pairs_by_index_or_by_time(tmp_path, frame_count, fps, expected):
    image_path = encode_video(tmp_path / "image.mkv", FRAMES[:6], fps=30)
    depth_path = encode_video(tmp_path / "depth.mkv", FRAMES[:frame_count], fps=fps)
    video = RgbdVideo(image_path, depth_path)
    assert [read_frame_number(frame.depth) for frame in video] == expected
    with pytest.raises(DepthError, match="fewer frames"):
        RgbdVideo(image_path, encode_video(depth_path, FRAMES[:3], fps=30))


@pytest.mark.parametrize("name", ["a.mkv", "a.avi", "a.mp4"])
def test_truncated_video_is_rejected(tmp_path, name):
    path = tmp_path / name
    with av.open(path, "w", options={"movflags": "faststart"} if "mp4" in name else {}) as output:
        track = add_track(output, convert_to_video_frame(FRAMES[0]), "mjpeg", "yuvj420p")
        for pixels in FRAMES:
            output.mux(track.encode(convert_to_video_frame(pixels)))
        output.mux(track.encode())
    data = path.read_bytes()
    path.write_bytes(data[: len(data) * 19 // 20])
    assert len([*RgbdVideo(path)]) > 32
    path.write_bytes(data[: len(data) // 2])
    with pytest.raises(ImageError, match="cut short, at"):
        VideoFile(path)


def test_oversized_video_is_rejected(tmp_path, monkeypatch):
    path = tmp_path / "a.y4m"
    for header in (b"W9000 H9000 F25:1 A1:1", b"W64 H64 F25:1 A90000:1"):
        path.write_bytes(b"YUV4MPEG2 " + header + b" Cmono\nFRAME\n" + bytes(64 * 64))
        with pytest.raises(TooLargeError, match="64,000,000 pixels"):
            VideoFile(path).read_frame(0)
    monkeypatch.setattr(video_index, "MAX_VIDEO_FRAMES", 39)
    with pytest.raises(TooLargeError, match="39 frames"):
        VideoFile(encode_video(tmp_path / "a.mkv", FRAMES))


def test_oversized_header_is_rejected_before_allocation(tmp_path):
    path = encode_video(tmp_path / "a.mov", FRAMES[:3], "png")
    original = path.read_bytes()
    data = bytearray(original)
    struct.pack_into(">II", data, data.rindex(b"stsz") + 8, 1, 80_000_000)
    path.write_bytes(data)
    with pytest.raises(ImageError, match="declares 80,000,000 samples"):
        VideoFile(path)
    stored_size = struct.pack(">II", 64, 48)
    data = bytearray(original.replace(stored_size, struct.pack(">II", 9000, 9000)))
    struct.pack_into(">HH", data, data.rindex(b"png ") + 28, 9000, 9000)
    path.write_bytes(data)
    with pytest.raises(TooLargeError, match="64,000,000 pixels"):
        VideoFile(path)


def make_reference_movie(data, target_name):
    """Change a MOV so that its samples are in the file `target_name`, through an alias record."""
    path = b"volume:" + target_name.encode()
    alias = bytearray(150)
    struct.pack_into(">B6s", alias, 10, 6, b"volume")
    struct.pack_into(">hh", alias, 130, 1, 1)
    alias += struct.pack(">hH", 2, len(path)) + path + bytes(len(path) % 2) + b"\xff\xff\0\0"
    entry = struct.pack(">I4sI", 12 + len(alias), b"alis", 0) + alias
    data = bytearray(data)
    start = data.rindex(b"dref") + 12
    data[start : start + 12] = entry
    for box_type in (b"moov", b"trak", b"mdia", b"minf", b"dinf", b"dref"):
        offset = data.rindex(box_type) - 4
        struct.pack_into(">I", data, offset, int.from_bytes(data[offset:][:4]) + len(entry) - 12)
    return bytes(data)


def test_file_cannot_refer_to_another_file_or_address(tmp_path):
    encode_video(tmp_path / "private.ts", FRAMES, "mpeg2video", "yuv420p")
    movie = encode_video(tmp_path / "private.mov", FRAMES[:3], "png").read_bytes()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
        playlist = "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\n{}\n#EXT-X-ENDLIST\n"
        references = {
            "local.m3u8": playlist.format("private.ts").encode(),
            "remote.m3u8": playlist.format(f"http://127.0.0.1:{port}/a.ts").encode(),
            "concat.mp4": b"ffconcat version 1.0\nfile private.ts\n",
            "a.sdp": f"v=0\nc=IN IP4 127.0.0.1\nm=video {port} RTP/AVP 32\n".encode(),
            "alias.mov": make_reference_movie(movie, "private.mov"),
        }
        for name, data in references.items():
            (tmp_path / name).write_bytes(data)
            with pytest.raises(ImageError, match="Cannot read"):
                VideoFile(tmp_path / name)
        with pytest.raises(ImageError, match="no file or directory at that URL"):
            RgbdVideo(f"http://127.0.0.1:{port}/a.ts")
        listener.setblocking(False)
        with pytest.raises(BlockingIOError):
            listener.accept()
    # The references are valid: FFmpeg follows them when it is allowed to.
    for name, options in (("local.m3u8", {}), ("concat.mp4", {}), ("alias.mov", DREF_OPTIONS)):
        with av.open(str(tmp_path / name), options=options) as container:
            assert next(container.decode(video=0)).width == 64


@pytest.fixture(scope="module")
def valid_videos():
    return [
        encode_video(
            io.BytesIO(), make_numbered_frames(5, (16, 16)), codec, pixel_format, muxer=muxer
        ).getvalue()
        for muxer, codec, pixel_format in (
            ("mp4", "libx264", "yuv420p"),
            ("matroska", "ffv1", "gray16le"),
            ("avi", "mpeg4", "yuv420p"),
            ("mpegts", "mpeg2video", "yuv420p"),
            ("gif", "gif", "rgb8"),
        )
    ]


@given(data=st.data())
def test_mutated_video_is_read_or_rejected(tmp_path_factory, valid_videos, data):
    content = bytearray(data.draw(st.sampled_from(valid_videos)))
    for index in data.draw(st.lists(st.sampled_from(range(len(content))), min_size=1, max_size=4)):
        content[index : index + 2] = data.draw(st.binary(min_size=2, max_size=2))
    path = tmp_path_factory.getbasetemp() / "mutated"
    path.write_bytes(content)
    start = time.process_time()
    with suppress(ImageError):
        video = VideoFile(path, thread_count=1)
        assert (np.diff(video.timestamps_s) > 0).all()
        for index in (len(video) - 1, 0):
            assert video.read_frame(index).size
    assert time.process_time() - start < 10
