"""A render job's holograms in the file store. A chunk is one zip of PNGs, written atomically."""

import io
import json
import math
import zipfile
from collections.abc import Iterator, Sequence

from phasecast.optics.bench import Bench
from phasecast_server.errors import ConflictError, StoreError
from phasecast_server.storage.file_store import FileStore
from phasecast_server.storage.repositories.jobs import Job

FORMAT = 1
_MAX_CHUNK_PIXELS = 32_000_000
_TARGET_CHUNK_COUNT = 32  # With fewer, workers would idle while the last chunk finishes.


def compute_chunk_length(bench: Bench, frame_count: int) -> int:
    """Return the frames per chunk: enough to amortise queue overhead, within a memory limit."""
    max_chunk_length = max(_MAX_CHUNK_PIXELS // math.prod(bench.levels_shape), 1)
    return min(max_chunk_length, math.ceil(frame_count / _TARGET_CHUNK_COUNT))


def _get_chunk_key(job: Job, start_index: int) -> str:
    return f"{job.prefix}/made/{start_index:06}.zip"


def format_frame_name(frame_index: int) -> str:
    """Return the file name of a hologram."""
    return f"frame-{frame_index:06}.png"


def write_chunk(
    file_store: FileStore, job: Job, start_index: int, png_files: Sequence[bytes]
) -> None:
    """Store `png_files` as the chunk that begins at frame `start_index`."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.comment = json.dumps({"format": FORMAT}).encode()
        for frame_index, png_file in enumerate(png_files, start_index):
            archive.writestr(format_frame_name(frame_index), png_file)
    file_store.write(_get_chunk_key(job, start_index), buffer.getvalue())


def _get_durations_key(job: Job) -> str:
    return f"{job.prefix}/made/durations.json"


def write_durations(file_store: FileStore, job: Job, durations_s: list[float]) -> None:
    """Store the frame durations of a video with a variable rate, which are too many for the row."""
    file_store.write(_get_durations_key(job), json.dumps(durations_s).encode())


def read_durations_s(file_store: FileStore, job: Job) -> list[float | None]:
    """Return each frame's duration in the job's video, or None for each of a job's images."""
    if job.result.get("variable_rate"):
        return json.loads(file_store.read(_get_durations_key(job)))
    return [1 / fps if (fps := job.result["fps"]) else None] * job.steps


def get_total_bytes(file_store: FileStore, job: Job) -> int:
    """Return the total size of the job's chunks. Raises StoreError if one is missing."""
    sizes = file_store.list_files(f"{job.prefix}/made")
    for start_index in range(0, job.steps, job.result["chunk"]):
        key = _get_chunk_key(job, start_index)
        if key not in sizes:
            raise StoreError(f"{key} is missing from {file_store.name}. Render the video again.")
    return sum(sizes.values())


def require_rendered(job: Job) -> Job:
    """Return `job`, or raise ConflictError unless it is a render job in the state `done`."""
    if (job.kind, job.state) != ("render", "done"):
        raise ConflictError(
            f"The job {job.id} has the kind {job.kind} and the state {job.state}. "
            "Use a render job that is done."
        )
    return job


def read_holograms(file_store: FileStore, job: Job) -> Iterator[tuple[str, bytes]]:
    """Yield each hologram's file name and PNG data, in frame order."""
    for start_index in range(0, job.steps, job.result["chunk"]):
        try:
            with zipfile.ZipFile(
                io.BytesIO(file_store.read(_get_chunk_key(job, start_index)))
            ) as archive:
                if json.loads(archive.comment)["format"] > FORMAT:
                    raise StoreError(
                        f"The job {job.id} is from a later release. Upgrade Phasecast."
                    )
                yield from ((name, archive.read(name)) for name in archive.namelist())
        except zipfile.BadZipFile as error:
            raise StoreError(
                f"{_get_chunk_key(job, start_index)} is damaged. Render the video again."
            ) from error
