"""The server's steps of a `calibrate` job: capturing the patterns, and activating the fit."""

import asyncio

from phasecast.calibration import patterns
from phasecast.io.png import encode_image_png
from phasecast.optics.bench import Bench
from phasecast_server.displays import updates
from phasecast_server.displays.capture import reserve_for_capture
from phasecast_server.displays.frame import FrameContent
from phasecast_server.displays.manager import DisplayManager
from phasecast_server.errors import ConflictError
from phasecast_server.jobs.options import CalibrateOptions
from phasecast_server.storage.repositories.jobs import Job, JobRepository


async def capture_patterns(job: Job, jobs: JobRepository, displays: DisplayManager) -> None:
    """Capture each calibration pattern, and then queue the job for a worker.

    Each image is stored immediately, so an interrupted job captures only the missing ones.
    """
    options = CalibrateOptions.from_job(job)
    display = await displays.get(options.display)
    bench = Bench.parse(options.bench)
    pattern_names = patterns.list_frame_names(bench, options.wavelength_nm)
    keys = [f"{job.prefix}/{name}.png" for name in pattern_names]
    stored_keys = await asyncio.to_thread(jobs.file_store.list_files, job.prefix)
    if missing_indices := [index for index, key in enumerate(keys) if key not in stored_keys]:
        if display.focused_config.bench != bench:
            raise ConflictError(
                "The display's bench or focus has changed. Start a new calibration."
            )
        async with reserve_for_capture(display, f"the calibration {job.id}") as show_and_capture:
            for index in missing_indices:
                frame = await asyncio.to_thread(patterns.make_hologram, bench, index)
                pixels = await show_and_capture(FrameContent(frame.levels, is_raw=True))
                png = await asyncio.to_thread(encode_image_png, pixels)
                await asyncio.to_thread(jobs.file_store.write, keys[index], png)
                await asyncio.to_thread(
                    jobs.update_job, job, ["capturing"], step=index + 1, steps=len(keys)
                )
    await asyncio.to_thread(jobs.update_job, job, ["capturing"], state="queued", step=0, steps=0)


async def activate_calibration(job: Job, jobs: JobRepository, displays: DisplayManager) -> None:
    """Activate the job's calibration, mark the job done, and delete its files."""
    options = CalibrateOptions.from_job(job)
    await updates.activate_calibrations(displays, options.display, [job.result["version"]])
    await asyncio.to_thread(jobs.update_job, job, ["activating"], state="done", bytes=0)
    await asyncio.to_thread(jobs.delete_files, job)
