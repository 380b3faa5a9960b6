"""Routes that start a video render job and download its holograms."""

import asyncio
import io
import re
import zipfile
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import PurePosixPath
from typing import Annotated, Any

from fastapi import APIRouter, File, Form, UploadFile
from fastapi.responses import StreamingResponse

from phasecast.alignment import Alignment
from phasecast.datasets.directories import parse_pair_role
from phasecast.errors import DepthError, ImageError
from phasecast.hologram import require_levels
from phasecast.io.images import FORMATS, IMAGE_SUFFIXES, is_animation
from phasecast.io.video import make_natural_sort_key
from phasecast.rendering.pipeline import require_stray_light_margin
from phasecast.scenes.depth.prediction import DepthPrediction
from phasecast.scenes.readers.depth_maps import DEPTH_SUFFIXES
from phasecast.scenes.readers.rgbd import require_no_depth_map
from phasecast_server.api.dependencies import (
    DisplayManagerDep,
    EngineDep,
    FileLoaderDep,
    JobSupervisorDep,
    ModelRepositoryDep,
    RenderConfigDep,
    restrict_form_fields,
)
from phasecast_server.api.scene_fields import DEPTH_OPTION_FIELDS
from phasecast_server.api.scene_form import DepthModelField, DepthOptionsDep
from phasecast_server.jobs import render_chunks
from phasecast_server.jobs.options import Orientation, RenderOptions
from phasecast_server.processes.video_trial import validate_video
from phasecast_server.storage.archives import UploadedFile, expand_uploads
from phasecast_server.storage.repositories.jobs import Job

router = APIRouter(tags=["jobs"])

_FORM_FIELDS = "files", "depth", "depth_model", "side_by_side", "bench", "display", "method"
_VIDEO_SUFFIXES = {
    *(".mp4", ".m4v", ".mov", ".3gp", ".mkv", ".webm", ".avi", ".ts", ".mts", ".m2ts", ".mpg"),
    *(".mpeg", ".flv", ".wmv", ".mxf", ".nut", ".ogv", ".y4m", ".h264", ".h265", ".gif"),
    *(".264", ".265", ".hevc", ".ogg", ".asf", ".qt", ".ivf", ".dv", ".mjpeg", ".apng"),
}


@router.post(
    "/renders",
    status_code=202,
    dependencies=[restrict_form_fields(*_FORM_FIELDS, *DEPTH_OPTION_FIELDS)],
)
async def start_rendering(
    engine: EngineDep,
    models: ModelRepositoryDep,
    displays: DisplayManagerDep,
    supervisor: JobSupervisorDep,
    render_config: RenderConfigDep,
    load_files: FileLoaderDep,
    depth_options: DepthOptionsDep,
    depth: Annotated[
        list[UploadFile] | None, File(description="A depth video, or depth maps.")
    ] = None,
    depth_model: DepthModelField = None,
    side_by_side: Annotated[bool, Form()] = False,
    display: Annotated[str, Form()] = "",
    method: Annotated[
        str, Form(description="Default: the display's method, or the bench's default.")
    ] = "",
) -> Job:
    """Start a job that renders one video, or images in the numeric order of their names."""
    alignment = (await displays.get(display)).alignment if display else Alignment()
    aligned_config = render_config.apply_alignment(alignment)
    bench = aligned_config.bench
    require_levels(bench)

    def submit_job() -> Job:
        selected_method = models.load_method(method or render_config.method)
        input_kind = selected_method.select_input_kind(
            "depth" if depth or depth_model or side_by_side else "picture", bench
        )
        require_stray_light_margin(bench, selected_method, input_kind)
        optional_fields: dict[str, Any] = {}  # A stored job omits those that are unset.
        if depth_model:
            require_no_depth_map(bool(depth) or side_by_side)
            version = models.get_depth_version(depth_model)
            quantity = depth_options.values or version.card["outputs"][0]
            DepthPrediction.check_options(depth_options, quantity)
            optional_fields["depth_model"] = version.method
        source, source_files = _select_source_files(
            load_files(), IMAGE_SUFFIXES, "video", "pictures"
        )
        if source == "pictures":
            _validate_frame_files([file for _, file in source_files])
        depth_source = None
        depth_files: list[tuple[str, UploadedFile]] = []
        if depth:
            uploaded = expand_uploads((file.filename or "", file.file) for file in depth)
            depth_source, depth_files = _select_source_files(
                uploaded, DEPTH_SUFFIXES, "depth-video", "depth-maps"
            )
            if depth_source == "depth-maps" and len(depth_files) == 1:  # One map for all frames.
                depth_source = depth_files[0][0]
            elif (
                source == "pictures"
                and depth_source == "depth-maps"
                and len(depth_files) != len(source_files)
            ):
                raise DepthError(
                    f"There are {len(source_files)} images but {len(depth_files)} depth maps."
                )
        for name, file in source_files + depth_files:
            if name in ("video", "depth-video"):
                validate_video(file.read(), is_depth=name == "depth-video")
        if aligned_config.alignment:
            optional_fields["alignment"] = aligned_config.alignment
        options = RenderOptions(
            display=display or None,
            bench=bench.to_dict(),
            method=selected_method.name,
            calibrations=list(render_config.calibrations),
            orientation=Orientation.from_alignment(alignment),
            source=source,
            depth=depth_source,
            side_by_side=side_by_side,
            depth_options=depth_options,
            **optional_fields,
        )
        job_files = ((f"given/{name}", file.read()) for name, file in source_files + depth_files)
        return supervisor.repository.add("render", options.to_dict(), files=job_files)

    job = await engine.run_in_background(submit_job)
    supervisor.notify_change()
    return job


def _select_source_files(
    files: list[UploadedFile], suffixes: set[str], video_name: str, directory: str
) -> tuple[str, list[tuple[str, UploadedFile]]]:
    """Select one video, or the frames whose suffix is in `suffixes`, and ignore other files.

    Returns the path to open (`video_name` or `directory`), and each selected file with its path.
    Paths are relative to the job's input directory.
    """
    files = [file for file in files if not file.is_hidden]
    files.sort(key=lambda file: make_natural_sort_key(file.name))
    frames = [file for file in files if PurePosixPath(file.name).suffix.lower() in suffixes]
    videos = [file for file in files if PurePosixPath(file.name).suffix.lower() in _VIDEO_SUFFIXES]
    if len(videos) == 1 and not frames:
        return video_name, [(video_name, videos[0])]
    if videos or not frames:
        frame_kind = "depth maps" if directory == "depth-maps" else "images"
        raise ImageError(
            f"The upload has {len(videos)} videos and {len(frames)} {frame_kind}. "
            f"Give one video ({', '.join(sorted(_VIDEO_SUFFIXES))}), or only {frame_kind}."
        )
    if len({PurePosixPath(file.name).parent for file in frames}) > 1:
        raise ImageError("The frames are in several directories, so their order is ambiguous.")
    named_frames = []
    for index, file in enumerate(frames):
        # The end of the original name is kept, so that error messages can identify the file.
        safe_name = re.sub(r"[^\w.-]", "_", PurePosixPath(file.name).name, flags=re.ASCII)
        named_frames.append((f"{directory}/{index:06}-{safe_name[-60:]}", file))
    return directory, named_frames


def _validate_frame_files(files: list[UploadedFile]) -> None:
    """Reject depth maps among the frames, or an animated image: both render the wrong frames."""
    depth_maps = [
        file for file in files if parse_pair_role(PurePosixPath(PurePosixPath(file.name).name))[0]
    ]
    if 0 < len(depth_maps) < len(files):
        raise ImageError(
            f"{depth_maps[0].name} is named as a depth map. Upload maps in the field depth."
        )
    # FORMATS omits MPO, a photo whose other frames are previews.
    if len(files) == 1 and is_animation(files[0].read(), FORMATS):
        raise ImageError(f"{files[0].name} has several frames. Save them as a video.")


@router.get(
    "/jobs/{id}/holograms",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/zip": {}}}},
)
async def download_holograms(id: str, supervisor: JobSupervisorDep) -> StreamingResponse:
    """Download a completed render job's holograms as a ZIP archive: frame-000000.png, and so on.

    For a video with a variable frame rate, it also has timestamps.csv.
    """
    job = render_chunks.require_rendered(await asyncio.to_thread(supervisor.repository.get, id))
    files = render_chunks.read_holograms(supervisor.repository.file_store, job)
    # Read before the response starts, so that unavailable files give an error response.
    first_file = await asyncio.to_thread(next, files)
    if job.result.get("variable_rate"):
        durations_s = await asyncio.to_thread(
            render_chunks.read_durations_s, supervisor.repository.file_store, job
        )
        files = chain(files, [("timestamps.csv", _format_timestamps(durations_s))])
    headers = {"Content-Disposition": f'attachment; filename="{job.id}.zip"'}
    return StreamingResponse(
        _stream_zip(chain([first_file], files)), 200, headers, "application/zip"
    )


def _format_timestamps(durations_s: list[float | None]) -> bytes:
    lines = ["file,start_s,duration_s\n"]
    start_s = 0.0
    for index, duration_s in enumerate(durations_s):
        lines.append(f"{render_chunks.format_frame_name(index)},{start_s:.6f},{duration_s:.6f}\n")
        start_s += duration_s or 0
    return "".join(lines).encode()


class _StreamingBuffer(io.RawIOBase):
    """A non-seekable buffer, which makes `zipfile` write an archive sequentially."""

    def __init__(self) -> None:
        self._chunks: list[bytes] = []

    def write(self, data: bytes) -> int:  # type: ignore[override]
        self._chunks.append(bytes(data))
        return len(data)

    def pop_bytes(self) -> bytes:
        """Remove and return everything written since the last call."""
        data = b"".join(self._chunks)
        self._chunks = []
        return data


def _stream_zip(files: Iterable[tuple[str, bytes]]) -> Iterator[bytes]:
    with zipfile.ZipFile(buffer := _StreamingBuffer(), "w") as archive:
        for name, data in files:
            archive.writestr(name, data)
            yield buffer.pop_bytes()
    yield buffer.pop_bytes()
