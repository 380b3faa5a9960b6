"""A trial opening of an uploaded video, in a subprocess whose memory and time are limited.

FFmpeg builds its index from the counts in a file's header, so a few bytes can make it fill
gigabytes. It ignores some failed allocations, so memory is measured instead of set by an rlimit.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

from phasecast.errors import ImageError, TooLargeError
from phasecast_server.errors import StoreError
from phasecast_server.processes.launcher import build_command
from phasecast_server.processes.memory_budget import read_resident_bytes

MAX_TRIAL_BYTES = 2**30
TRIAL_TIMEOUT_S = 30

_POLL_INTERVAL_S = 0.01
_TOO_LARGE_EXIT_STATUS = 4
_REJECTED_EXIT_STATUS = 3


def validate_video(data: bytes, is_depth: bool) -> None:
    """Raise ImageError unless a worker can open the video `data` within the trial's limits."""
    name = "the depth video" if is_depth else "the video"
    try:
        with tempfile.TemporaryDirectory() as scratch_directory:
            path = Path(scratch_directory, "video")
            path.write_bytes(data)
            command = build_command(__name__, str(path), "depth" if is_depth else "image")
            with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
                try:
                    message = _wait_within_limits(process, name).replace(str(path), name)
                finally:
                    process.kill()
    except OSError as error:
        raise StoreError(f"Cannot check {name}: {error.strerror}.") from error
    if process.returncode == _TOO_LARGE_EXIT_STATUS:
        raise TooLargeError(message)
    if process.returncode == _REJECTED_EXIT_STATUS:
        raise ImageError(message)
    if process.returncode:
        raise ImageError(f"Cannot read {name}: its decoder ended with status {process.returncode}.")


def _wait_within_limits(process: subprocess.Popen[str], name: str) -> str:
    """Return the output of `process`, or raise TooLargeError once it exceeds a limit."""
    deadline = time.monotonic() + TRIAL_TIMEOUT_S
    while time.monotonic() < deadline:
        with suppress(subprocess.TimeoutExpired):
            return process.communicate(timeout=_POLL_INTERVAL_S)[0].strip()
        if read_resident_bytes(process.pid) > MAX_TRIAL_BYTES:
            raise TooLargeError(
                f"Cannot read {name}: opening it exceeds the limit of {MAX_TRIAL_BYTES >> 20:,} "
                "MiB of memory. Its header may be damaged."
            )
    raise TooLargeError(
        f"Cannot read {name}: opening it exceeds the limit of {TRIAL_TIMEOUT_S:g} s. Its header "
        "may be damaged."
    )


def main(path: str, track_kind: str) -> None:
    """Index the video, as the subprocess's entry point. An ImageError goes to standard output."""
    from phasecast.io.video_file import VideoFile

    try:
        VideoFile(Path(path), is_depth=track_kind == "depth", thread_count=1)
    except ImageError as error:
        print(error)
        is_too_large = isinstance(error, TooLargeError)
        sys.exit(_TOO_LARGE_EXIT_STATUS if is_too_large else _REJECTED_EXIT_STATUS)
