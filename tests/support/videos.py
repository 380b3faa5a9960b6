"""Video files that are written with PyAV, for what OpenCV's writer cannot produce."""

import io
import struct
import zlib
from fractions import Fraction

import av
import numpy as np


def make_numbered_frames(frame_count, shape=(48, 64)):
    """Return RGB frames whose left half has the level 6 * index, beside a moving texture."""
    texture = np.random.default_rng(0).integers(100, 140, (*shape, 1), np.uint8).repeat(3, 2)
    frames = [np.roll(texture, index, 1) for index in range(frame_count)]
    for index, frame in enumerate(frames):
        frame[:, : shape[1] // 2] = 6 * index
    return frames


def read_frame_number(pixels):
    """Return the index of a frame from `make_numbered_frames`."""
    return round(pixels[:, : pixels.shape[1] // 4].mean() / 6)


def add_track(container, frame, codec, pixel_format, fps=25, options=None):
    """Add a track for frames like `frame`, an av.VideoFrame."""
    track = container.add_stream(codec, fps, options=options or {})
    track.codec_context.width = frame.width
    track.codec_context.height = frame.height
    track.codec_context.pix_fmt = pixel_format or frame.format.name
    track.codec_context.thread_count = 1
    return track


def convert_to_video_frame(pixels):
    """Wrap an RGB or 16-bit grey array. An av.VideoFrame is returned as it is."""
    if isinstance(pixels, av.VideoFrame):
        return pixels
    return av.VideoFrame.from_ndarray(pixels, "gray16le" if pixels.ndim == 2 else "rgb24")


def encode_video(
    file,
    frames,
    codec="ffv1",
    pixel_format=None,
    *,
    fps=25,
    times_ms=None,
    options=None,
    muxer=None,
    configure_track=lambda track: None,
):
    """Write `frames` to a path or an open file, and return it."""
    frames = [convert_to_video_frame(frame) for frame in frames]
    if codec == "ffv1" and frames[0].format.name == "rgb24":
        pixel_format = pixel_format or "bgr0"
    with av.open(file, "w", muxer) as container:
        track = add_track(container, frames[0], codec, pixel_format, fps, options)
        time_base = Fraction(1, 1000 if times_ms else fps)
        track.codec_context.time_base = time_base
        configure_track(track)
        for index, frame in enumerate(frames):
            frame.pts = times_ms[index] if times_ms else index
            frame.time_base = time_base
            container.mux(track.encode(frame))
        container.mux(track.encode())
    return file


def make_yuv_frame(yuv, shape=(16, 16), pixel_format="yuv420p", **tags):
    """Return a uniform frame with the code values `yuv`, and `tags` such as colorspace."""
    frame = av.VideoFrame(shape[1], shape[0], pixel_format)
    for plane, value in zip(frame.planes, yuv, strict=True):
        np.frombuffer(plane, "<u2" if pixel_format.endswith("le") else "u1")[:] = value
    for name, value in tags.items():
        setattr(frame, name, value)
    return frame


def encode_movie_with_false_sample_count(sample_count):
    """Return a MOV of three frames whose compressed header declares `sample_count` samples."""

    def encode_box(box_type, content):
        return struct.pack(">I4s", 8 + len(content), box_type) + content

    frames = make_numbered_frames(3)
    data = bytearray(encode_video(io.BytesIO(), frames, "png", muxer="mov").getvalue())
    struct.pack_into(">II", data, data.rindex(b"stsz") + 8, 1, sample_count)
    struct.pack_into(">I", data, data.rindex(b"stts") + 12, sample_count)
    struct.pack_into(">I", data, data.rindex(b"stsc") + 16, sample_count)
    header_offset = data.rindex(b"moov") - 4
    header = data[header_offset:]
    compressed = encode_box(b"cmvd", len(header).to_bytes(4) + zlib.compress(header))
    content = encode_box(b"cmov", encode_box(b"dcom", b"zlib") + compressed)
    return bytes(data[:header_offset]) + encode_box(b"moov", content)
