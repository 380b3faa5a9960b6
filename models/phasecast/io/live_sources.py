"""The names of live video sources, and how FFmpeg opens each. The server opens none of them."""

import os
import re
import ssl
import sys
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import av

from phasecast.errors import ImageError
from phasecast.io.files import is_url
from phasecast.io.frame_rate import DEFAULT_FPS
from phasecast.io.video_containers import SELF_CONTAINED_DEMUXERS

URL_SCHEMES = "rtsp", "rtsps", "rtmp", "rtmps", "http", "https", "tcp", "udp", "rtp"
_STREAM_DEMUXERS = (
    f"{SELF_CONTAINED_DEMUXERS},png_pipe,ppm_pipe,pgm_pipe,pam_pipe,bmp_pipe,qoi_pipe,mpjpeg"
)


@dataclass(frozen=True)
class LiveSource:
    """The arguments that open a live source, and how to name it in a message."""

    kind: Literal["pipe", "url", "device"]
    name: str  # never with a part of a URL that could hold a password
    location: str = field(repr=False)
    failure_hint: str
    options: dict[str, str]
    demuxer: str | None = None
    crop: tuple[slice, slice] | None = None  # rows and columns, if the device cannot crop


def parse_live_source(source: str, fps: float | None = None) -> LiveSource | None:
    """Parse `-`, a named pipe, a URL, `webcam[:N]` or `desktop[:WxH+X+Y]`. Return None otherwise.

    `fps` is the capture rate of a desktop.
    """
    if is_url(source):
        return _describe_url(source.strip())
    if match := re.fullmatch(r"webcam(?::([0-9]{1,2}))?", source.lower()):
        return _describe_webcam(int(match[1] or 0))
    if source.partition(":")[0] == "desktop":
        return _describe_desktop(source.partition(":")[2], fps or DEFAULT_FPS)
    if source == "-":
        if os.isatty(0):
            raise ImageError("Standard input is a terminal. Pipe a video into the command.")
        return _describe_pipe("standard input", "pipe:0")
    if source.startswith("\\\\.\\pipe\\") or Path(source).is_fifo():
        return _describe_pipe(source, f"file:{source}")
    return None


def _describe_pipe(name: str, location: str) -> LiveSource:
    hint = "it must carry a streamable format, such as NUT, MKV, TS, Y4M, or PNG or JPEG images"
    options = {
        "format_whitelist": _STREAM_DEMUXERS,
        "protocol_whitelist": location.partition(":")[0],
    }
    return LiveSource("pipe", name, location, hint, options)


def _describe_url(url: str) -> LiveSource:
    scheme = url.partition(":")[0].lower()
    if scheme not in URL_SCHEMES:
        raise ImageError(
            f"The URL scheme must be one of {', '.join(URL_SCHEMES)}, not {scheme}. For another, "
            "use a pipe: ffmpeg -i URL -c copy -f mpegts - | phasecast play -"
        )
    options = {
        "format_whitelist": f"{_STREAM_DEMUXERS},hls,rtsp,rtp,live_flv,aac,mp3,ac3,eac3,webvtt",
        # Without `file`, a remote playlist cannot name a local file.
        "protocol_whitelist": ",".join([*URL_SCHEMES, "tls", "crypto", "httpproxy"]),
        "tls_verify": "1",
        "rtsp_flags": "prefer_tcp",
        "overrun_nonfatal": "1",
    }
    if certificate_file := ssl.get_default_verify_paths().cafile:
        options["ca_file"] = certificate_file
    hint = "check its address and credentials, and that it is sending video"
    # Cameras also take a password in the path or the query, so only the scheme is shown.
    return LiveSource("url", f"the {scheme} stream", scheme + url[len(scheme) :], hint, options)


def _describe_webcam(index: int) -> LiveSource:
    name = f"webcam:{index}"
    hint = "check that it is connected and not in use"
    if sys.platform == "darwin":
        options = {"framerate": str(DEFAULT_FPS)}
        return LiveSource("device", name, f"{index}:none", hint, options, "avfoundation")
    if sys.platform == "win32":
        devices = av.enumerate_input_devices("dshow")
        cameras = [device.name for device in devices if "video" in device.media_types]
        if index >= len(cameras):
            raise ImageError(f"Cannot read {name}: {len(cameras)} cameras are connected.")
        return LiveSource("device", name, f"video={cameras[index]}", hint, {}, "dshow")
    return LiveSource("device", name, f"/dev/video{index}", hint, {}, "v4l2")


def _describe_desktop(region: str, fps: float) -> LiveSource:
    name = "the desktop"
    options = {"framerate": f"{fps:g}"}
    match = re.fullmatch(r"([1-9]\d{0,4})x([1-9]\d{0,4})(?:\+(-?\d{1,5})\+(-?\d{1,5}))?", region)
    if region and not match:
        raise ImageError(
            f"A desktop region must be WIDTHxHEIGHT+X+Y, as in desktop:800x600+100+50, not "
            f"{region[:40]!r}."
        )
    width, height, x, y = map(int, match.groups("0")) if match else (0, 0, 0, 0)
    if sys.platform == "darwin":
        hint = "allow screen recording for the terminal in System Settings"
        crop = (slice(y, y + height), slice(x, x + width)) if match else None
        location = "Capture screen 0:none"
        return LiveSource("device", name, location, hint, options, "avfoundation", crop)
    options["draw_mouse"] = "0"
    if match:
        options["video_size"] = f"{width}x{height}"
    if sys.platform == "win32":
        options |= {"offset_x": str(x), "offset_y": str(y)}
        hint = "the region must lie inside it"
        return LiveSource("device", name, "desktop", hint, options, "gdigrab")
    if not (display := os.environ.get("DISPLAY")):
        raise ImageError("Cannot read the desktop: DISPLAY is not set. Capture requires X11.")
    options |= {"x": str(x), "y": str(y)}
    hint = f"DISPLAY={display} must be an X11 session, not Wayland, that contains the region"
    return LiveSource("device", name, display, hint, options, "x11grab")
