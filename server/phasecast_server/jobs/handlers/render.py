"""The `render` job: rendering a video's holograms in chunks, which any worker can run."""

import math
import os
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from phasecast.errors import ImageError, TooLargeError
from phasecast.methods.exposure import compute_white_level
from phasecast.onnx_models.depth_estimator import DepthEstimator
from phasecast.optics.bench import Bench
from phasecast.rendering.renderer import Renderer
from phasecast.runtime.process_tuning import set_opencv_thread_count
from phasecast.scenes.depth.normalisation import Depth
from phasecast.scenes.depth.options import DepthOptions
from phasecast.scenes.depth.stream_limits import DepthStream
from phasecast.scenes.readers.dispatch import RenderInput
from phasecast.scenes.readers.rgbd import read_rgbd
from phasecast.scenes.readers.rgbd_video import RgbdFrame, RgbdVideo
from phasecast_server.displays.hologram_files import encode_hologram
from phasecast_server.displays.render import orient_scene
from phasecast_server.displays.sequence import MAX_SEQUENCE_FRAMES
from phasecast_server.jobs import render_chunks, render_depth
from phasecast_server.jobs.context import JobContext
from phasecast_server.jobs.options import RenderOptions
from phasecast_server.jobs.progress import JobThrottle
from phasecast_server.storage.repositories.calibrations import CalibrationRepository
from phasecast_server.storage.repositories.jobs import Job


def run(job: Job, context: JobContext) -> None:
    """Distribute the chunks to workers. `job.step` counts the contiguous frames that are stored."""
    if not job.steps:
        job = _plan_job(job, context)
    if RenderOptions.from_job(job).depth_model and not job.step:
        job = _estimate_depth(job, context)
    chunk_length = job.result["chunk"]
    frames_by_worker = Counter(job.result["workers"])
    step = job.step
    for worker in context.distribute_parts(job, range(step, job.steps, chunk_length)):
        frame_count = min(chunk_length, job.steps - step)
        frames_by_worker[worker] += frame_count
        step += frame_count
        context.board.advance(job, step=step, result=job.result | {"workers": frames_by_worker})
    context.board.advance(
        job, state="done", bytes=render_chunks.get_total_bytes(context.store.file_store, job)
    )
    context.store.delete_files(f"{job.prefix}/given")
    context.store.delete_files(f"{job.prefix}/{render_depth.DIRECTORY}")


def _estimate_depth(job: Job, context: JobContext) -> Job:
    """Distribute the depth model's chunks, and then track the limits through all of them.

    The result's `depth_frames` counts the contiguous frames whose prediction is stored.
    """
    start_indices = range(job.result.get("depth_frames", 0), job.steps, job.result["chunk"])
    parts = context.distribute_parts(job, (job.steps + index for index in start_indices))
    for _, start_index in zip(parts, start_indices, strict=True):
        frame_count = min(start_index + job.result["chunk"], job.steps)
        job = replace(job, result=job.result | {"depth_frames": frame_count})
        context.board.advance(job, result=job.result)
    render_depth.track_limits(
        context.store.file_store,
        job,
        lambda: context.board.require_running(job.id, job.attempt, job.worker),
    )
    return job


def _load_depth_estimator(model_name: str, context: JobContext) -> DepthEstimator:
    return DepthEstimator(context.models.load_model(model_name), context.device)


def _plan_job(job: Job, context: JobContext) -> Job:
    """Count the frames, reserve quota for them, and fix the depth options from the first frame."""
    options = RenderOptions.from_job(job)
    bench = Bench.parse(options.bench)
    with _open_inputs(job, context) as input_directory:
        video = _open_video(job, input_directory)
        frame_count = video.frame_count or 0
        if frame_count > MAX_SEQUENCE_FRAMES:
            raise TooLargeError(f"The video exceeds the limit of {MAX_SEQUENCE_FRAMES:,} frames.")
        image, depth_map, _ = video.peek_frame()
        if options.depth_model:
            estimator = _load_depth_estimator(options.depth_model, context)
            prediction = estimator.predict_disparity(image, options.depth_options)
            depth: Depth | None = DepthStream().stabilise(prediction)
            prediction_bytes = prediction.disparity.nbytes + prediction.thumbnail.nbytes
        else:
            _, depth = read_rgbd(image, depth_map, options.side_by_side, options.depth_options)
            prediction_bytes = 0
    bytes_per_level = math.ceil(bench.bits / 8)
    output_bytes = frame_count * math.prod(bench.levels_shape) * bytes_per_level
    output_bytes += frame_count * prediction_bytes
    result: dict[str, Any] = {"frames": frame_count, "fps": video.fps, "workers": {}}
    result["chunk"] = render_chunks.compute_chunk_length(bench, frame_count)
    if durations_s := video.variable_durations_s:
        result["variable_rate"] = True
        render_chunks.write_durations(context.store.file_store, job, durations_s)
    if depth:
        result |= {"depth_reading": depth.reading, "depth_options": vars(depth.options)}
    with context.store.begin_exclusive() as connection:
        context.store.require_quota(output_bytes, connection)
        values = {"steps": frame_count, "result": result, "bytes": job.bytes + output_bytes}
        context.board.advance(job, connection, **values)
    return replace(job, steps=frame_count, result=result)


@contextmanager
def _open_inputs(job: Job, context: JobContext) -> Iterator[Path]:
    """Yield the directory of uploaded inputs, and remove its path from image error messages."""
    set_opencv_thread_count(torch.get_num_threads())
    with context.open_local_copy(f"{job.prefix}/given") as input_directory:
        try:
            yield input_directory
        except ImageError as error:
            message = str(error).replace(f"{input_directory}{os.sep}", "the ")
            raise type(error)(message[0].upper() + message[1:]) from error.__cause__


def _open_video(job: Job, input_directory: Path) -> RgbdVideo:
    options = RenderOptions.from_job(job)
    depth_path = input_directory / options.depth if options.depth else None
    return RgbdVideo(input_directory / options.source, depth_path, torch.get_num_threads())


class _RenderState:
    """One job's renderer, and this worker's decoder of the job's video."""

    def __init__(self, job: Job, context: JobContext, input_directory: Path) -> None:
        self.job = job
        self._video = _open_video(job, input_directory)
        self._jobs = context.board
        self._context = context
        self._depth_estimator: DepthEstimator | None = None
        options = RenderOptions.from_job(job)
        bench = Bench.parse(options.bench)
        method = context.models.load_method(options.method)
        if method.is_metered:  # Chunks are independent, so all take the level of a white frame.
            white_frame = torch.ones(bench.colour_count, 48, 48)
            bench = replace(bench, white_level=compute_white_level(white_frame, bench))
        self._renderer = Renderer(
            bench,
            method,
            context.device,
            CalibrationRepository(context.store).load(options.calibrations),
            options.alignment,
        )

    def estimate_depth(self, start_index: int, frame_count: int, attempt: int) -> None:
        """Run the depth model on `frame_count` frames from `start_index`, and store its output."""
        options = RenderOptions.from_job(self.job)
        self._depth_estimator = self._depth_estimator or _load_depth_estimator(
            str(options.depth_model), self._context
        )
        throttle = JobThrottle(self._jobs)
        for index, frame in enumerate(self._read_frames(start_index, frame_count), start_index):
            prediction = self._depth_estimator.predict_disparity(frame.image, options.depth_options)
            self._jobs.require_running(self.job.id, attempt)
            render_depth.write_prediction(self._jobs.file_store, self.job, index, prediction)
            throttle()

    def _read_frames(self, start_index: int, frame_count: int) -> Iterator[RgbdFrame]:
        frames = self._video.read_frames(start_index)
        for index in range(start_index, start_index + frame_count):
            if (frame := next(frames, None)) is None:
                raise ImageError(f"The video ends before frame {index} on this worker.")
            yield frame

    def _read_scenes(self, start_index: int, frame_count: int) -> Iterator[RenderInput]:
        options = RenderOptions.from_job(self.job)
        frames = self._read_frames(start_index, frame_count)
        if not options.depth_model:
            depth_options = DepthOptions(**self.job.result.get("depth_options", {}))
            for image, depth, _ in frames:
                yield read_rgbd(image, depth, options.side_by_side, depth_options)
            return
        self._depth_estimator = None  # Every frame's prediction is stored, so free its memory.
        file_store = self._jobs.file_store
        chunk_limits = render_depth.read_limits(file_store, self.job, start_index)
        for index, (frame, limits) in enumerate(
            zip(frames, chunk_limits, strict=True), start_index
        ):
            prediction = render_depth.read_prediction(file_store, self.job, index)
            yield frame.image, Depth.from_prediction(prediction, limits)

    def render_frames(self, start_index: int, frame_count: int) -> list[bytes]:
        """Render `frame_count` frames from `start_index`, and return their PNG files."""
        options = RenderOptions.from_job(self.job)
        throttle = JobThrottle(self._jobs)
        futures = []
        hologram = None  # A chunk must not depend on which worker rendered the one before.
        with ThreadPoolExecutor(torch.get_num_threads(), "png") as png_encoder:
            for scene in self._read_scenes(start_index, frame_count):
                hologram = self._renderer.start(
                    *orient_scene(options.orientation.to_alignment(), *scene),
                    hologram,
                    is_video=True,
                )()
                futures.append(png_encoder.submit(encode_hologram, hologram))
                if torch.get_num_threads() == 1:  # The worker is limited to one core.
                    futures[-1].result()
                throttle()
        return [future.result() for future in futures]


class ChunkRenderer:
    """Renders one worker's chunks. It keeps the job's renderer and decoder between them."""

    def __init__(self, context: JobContext) -> None:
        self._context = context
        self._lock = threading.Lock()
        self._exit_stack = ExitStack()
        self._state: _RenderState | None = None

    def render(self, job: Job, start_index: int) -> None:
        """Render and store the chunk of `job` that begins at frame `start_index`.

        A `start_index` of `job.steps` or more selects the depth of the chunk that many earlier.
        """
        is_depth_part, start_index = divmod(start_index, job.steps)
        with self._lock:
            if not self._state or self._state.job.id != job.id:
                self._release_state()
            try:
                if not self._state:
                    input_directory = self._exit_stack.enter_context(
                        _open_inputs(job, self._context)
                    )
                    self._state = _RenderState(job, self._context, input_directory)
                frame_count = min(job.result["chunk"], job.steps - start_index)
                if is_depth_part:
                    self._state.estimate_depth(start_index, frame_count, job.attempt)
                    return
                png_files = self._state.render_frames(start_index, frame_count)
            except Exception:
                self._state = None
                with self._exit_stack:  # `_open_inputs` rewrites the error's message on exit.
                    raise
        self._context.board.require_running(job.id, job.attempt)
        render_chunks.write_chunk(self._context.store.file_store, job, start_index, png_files)

    def release_finished_job(self, active_jobs: Collection[Job]) -> None:
        """Free the current job's renderer and inputs, unless the job is in `active_jobs`."""
        if self._lock.acquire(blocking=False):
            if self._state and self._state.job.id not in {job.id for job in active_jobs}:
                self._release_state()
            self._lock.release()

    def _release_state(self) -> None:
        self._state = None
        self._exit_stack.close()
