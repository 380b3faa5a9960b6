"""What video files and live sources share: demuxer allow-lists, track selection and errors."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

import av
from av.container import InputContainer
from av.stream import Disposition

from phasecast.errors import ImageError
from phasecast.io.image_errors import MAX_IMAGE_PIXELS, check_pixel_count

# FFmpeg detects a format from its content. These demuxers read only their own input, unlike those
# of playlists (hls, concat) and session descriptions (sdp).
SELF_CONTAINED_DEMUXERS = (
    "mov,matroska,avi,mpegts,mpeg,flv,asf,mxf,nut,ogg,ivf,dv,gif,apng,webp_anim,yuv4mpegpipe,"
    "h264,hevc,obu,m4v,mpegvideo,mjpeg,jpeg_pipe"
)
VIDEO_FORMAT_NAMES = "MP4, MOV, MKV, WebM, AVI, TS, MPEG, FLV, WMV, MXF, NUT, Ogg, Y4M or GIF"
# The limit also holds while FFmpeg probes a stream, and after a change of frame size.
DECODER_OPTIONS = {"max_pixels": str(MAX_IMAGE_PIXELS)}
_ALPHA_DECODERS = {"vp8": "libvpx", "vp9": "libvpx-vp9"}  # The default ones ignore WebM's alpha.


@contextmanager
def translate_ffmpeg_errors(name: str, cause: str) -> Iterator[None]:
    """Turn an FFmpeg error into an ImageError that states `name` and `cause`.

    The original is not chained, since its message has the source's URL, with any password.
    """
    try:
        yield
    except av.FFmpegError as error:
        raise ImageError(f"Cannot read {name}: {cause} ({error.strerror}).") from None


def open_video_track(
    container: InputContainer, name: str, is_depth: bool = False, thread_count: int = 0
) -> tuple[av.VideoStream, av.VideoCodecContext]:
    """Return the image track, or the depth track if `is_depth`, and its decoder.

    A `thread_count` of 0 uses every core.
    """
    tracks = [
        track
        for track in container.streams.video
        if not track.disposition & Disposition.attached_pic
    ]
    if not tracks:
        raise ImageError(f"Cannot read {name}: it has no video track.")
    track = max(
        tracks,
        key=lambda track: (
            _score_depth_track(track) * (1 if is_depth else -1),
            bool(track.disposition & Disposition.default),
        ),
    )
    if not (decoder := track.codec_context):
        raise ImageError(
            f"Cannot read {name}: FFmpeg has no decoder for its codec. Convert it to H.264."
        )
    check_pixel_count(decoder.width * decoder.height, name)
    has_alpha = any(key.lower() == "alpha_mode" for key in track.metadata)
    if has_alpha and decoder.name in _ALPHA_DECODERS:
        decoder = cast(
            av.VideoCodecContext, av.CodecContext.create(_ALPHA_DECODERS[decoder.name], "r")
        )
    decoder.options = {**DECODER_OPTIONS}
    decoder.thread_count = thread_count
    return track, decoder


def _score_depth_track(track: av.VideoStream) -> int:
    """Return 2 for a track whose title says depth, plus 1 for greyscale of more than 8 bits."""
    pixel_format = track.codec_context and track.codec_context.format
    is_deep_grey = pixel_format and pixel_format.name.startswith(("gray1", "grayf"))
    return 2 * ("depth" in track.metadata.get("title", "").lower()) + bool(is_deep_grey)
