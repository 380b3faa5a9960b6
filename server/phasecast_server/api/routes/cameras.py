"""Routes that use a camera: single captures, uploaded calibration captures, and refinement."""

import asyncio
import io
import zipfile
from typing import Annotated

import numpy as np
from fastapi import APIRouter, File, Form, Response, UploadFile
from pydantic import BaseModel, Field

from phasecast.calibration import patterns
from phasecast.calibration.refinement import MAX_CAPTURES, RefinementResult, refine
from phasecast.errors import CalibrationError
from phasecast.hologram import Hologram
from phasecast.io.images import read_picture
from phasecast.io.png import encode_image_png
from phasecast.scenes.rgbd_image import downscale_rgbd
from phasecast_server.api.dependencies import (
    DisplayDep,
    DisplayManagerDep,
    EngineDep,
    FileLoaderDep,
    JobSupervisorDep,
    make_attachment_response,
    restrict_form_fields,
)
from phasecast_server.api.ordered_route import OrderedRoute, TicketDep
from phasecast_server.displays.capture import capture_image, get_camera_driver, reserve_for_capture
from phasecast_server.displays.frame import FrameContent
from phasecast_server.displays.frame_submission import show_content
from phasecast_server.jobs.submission import CalibrateRequest
from phasecast_server.storage.repositories.jobs import Job

router = APIRouter(prefix="/displays/{name}", tags=["calibration"], route_class=OrderedRoute)


@router.get("/camera", response_class=Response, responses={200: {"content": {"image/png": {}}}})
async def get_capture(display: DisplayDep) -> Response:
    """Capture an image with the driver's camera, and return its raw counts as a PNG."""
    file = await asyncio.to_thread(encode_image_png, await capture_image(display))
    return Response(file, headers={"Cache-Control": "no-store"}, media_type="image/png")


@router.get("/calibration-frames", name="get_frames", response_class=Response)
async def download_calibration_frames(display: DisplayDep, engine: EngineDep) -> Response:
    """Download the files that `phasecast calibrate patterns` writes, as a ZIP archive."""
    bench = display.focused_config.bench

    def build_archive() -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for member in patterns.generate_files(bench):
                archive.writestr(*member)
        return buffer.getvalue()

    return make_attachment_response(
        await engine.run_in_background(build_archive), f"{display.name}-frames.zip"
    )


@router.post(
    "/captures",
    status_code=202,
    dependencies=[restrict_form_fields("files", "wavelength_nm", "sign")],
)
async def post_captures(
    display: DisplayDep,
    load_files: FileLoaderDep,
    displays: DisplayManagerDep,
    engine: EngineDep,
    supervisor: JobSupervisorDep,
    wavelength_nm: Annotated[
        float | None, Form(description="Required if the display has three wavelengths.")
    ] = None,
    sign: Annotated[
        int | None, Form(description="The phase sign, if the captures cannot determine it.")
    ] = None,
) -> Job:
    """Start a job that fits a calibration to uploaded captures, and then activates it.

    The captures are the camera's images of the calibration frames.
    """
    request = CalibrateRequest(
        kind="calibrate", display=display.name, wavelength_nm=wavelength_nm, sign=sign
    )
    job = await engine.run_in_background(
        lambda: request.submit_job(
            supervisor.repository, display, displays.calibrations, load_files()
        )
    )
    supervisor.notify_change()
    return job


class Refinement(BaseModel):
    """The result of a camera-in-the-loop refinement."""

    seq: int
    db: list[float] = Field(description="The PSNR of each capture, in dB. The best frame is shown.")


@router.post("/refinements", dependencies=[restrict_form_fields("picture", "captures")])
async def post_refinement(
    ticket: TicketDep,
    display: DisplayDep,
    image: Annotated[UploadFile, File(alias="picture")],
    displays: DisplayManagerDep,
    captures: Annotated[int, Form(ge=2, le=MAX_CAPTURES)] = 20,
) -> Refinement:
    """Show an image on a calibrated display, and refine it with the camera in the loop."""
    loop = asyncio.get_running_loop()
    config = display.config
    render_config = config.focused_config
    alignment = config.alignment
    get_camera_driver(display)
    calibration = await asyncio.to_thread(displays.calibrations.load, render_config.calibrations)
    if not calibration:
        raise CalibrationError(
            f"The display {display.name} has no active calibration. Calibrate it first."
        )
    pixels = await display.render_queue.run_decode(read_picture, image.file)
    async with reserve_for_capture(display, "a refinement", ticket) as show_and_capture:

        def capture_hologram(hologram: Hologram) -> np.ndarray:
            if not display.reserved_for:  # The request has ended.
                raise CalibrationError("The refinement was stopped.")
            coroutine = show_and_capture(FrameContent(hologram.levels, is_raw=True))
            return asyncio.run_coroutine_threadsafe(coroutine, loop).result()

        def run_refinement() -> RefinementResult:
            oriented = alignment.oriented(pixels)
            device = str(display.render_queue.device_context.device.torch)
            return refine(
                oriented, render_config.bench, calibration, capture_hologram, captures, device
            )

        result = await asyncio.to_thread(run_refinement)
    max_side = max(render_config.bench.roi_shape)
    source = downscale_rgbd(pixels, None, (max_side, max_side))
    content = FrameContent(result.hologram.levels, is_raw=True, source=source, key=config.scene_key)
    seq, _ = await show_content(display, ticket, content)
    return Refinement(seq=seq, db=result.db)
