"""The route that reconstructs images from detector signals."""

import base64
from contextlib import suppress
from typing import Annotated, Literal

from fastapi import APIRouter, File, Form, Response, UploadFile
from fastapi.responses import JSONResponse

from phasecast.ghost.plots import tile_images
from phasecast.ghost.readers.recordings import read_recording
from phasecast.ghost.result import Reconstruction
from phasecast.io.arrays import encode_npy
from phasecast.io.png import encode_image_png
from phasecast_server.api.dependencies import (
    DisplayManagerDep,
    EngineDep,
    GhostServiceDep,
    make_attachment_response,
    restrict_form_fields,
)
from phasecast_server.api.ordered_route import OrderedRoute, TicketDep
from phasecast_server.api.routes.ghost.masks import MASK_FIELDS, MaskLoaderDep
from phasecast_server.displays.frame_submission import show_content
from phasecast_server.engine.request_order import SupersededError
from phasecast_server.ghost_service import make_transmission_loader

router = APIRouter(prefix="/ghost", tags=["ghost imaging"], route_class=OrderedRoute)

NoiseField = Annotated[
    float, Form(description="Noise per sample, as a fraction of the mean signal.")
]


@router.post(
    "",
    name="reconstruct",
    dependencies=[
        restrict_form_fields(
            *MASK_FIELDS,
            *("signals", "method", "variable", "detectors", "gain", "offset", "noise"),
            *("sample_rate_hz", "pixel_um", "format", "display"),
        )
    ],
)
async def reconstruct_images(
    ticket: TicketDep,
    engine: EngineDep,
    ghost_service: GhostServiceDep,
    displays: DisplayManagerDep,
    load_mask: MaskLoaderDep,
    signals: Annotated[UploadFile, File(description="Signals or a raw trace: NPY, MAT or text.")],
    method: Annotated[
        str | None, Form(description="By default tv, or a learned mask's decoder where verified.")
    ] = None,
    model: Annotated[str | None, Form(description="model:NAME, as mask and method.")] = None,
    variable: Annotated[
        str | None, Form(description="A table's columns; or a MAT file's ARRAY or ARRAY:COLUMNS.")
    ] = None,
    detectors: Annotated[
        int | None, Form(description="The number of channels, if every one is a detector.")
    ] = None,
    gain: Annotated[float | None, Form()] = None,
    offset: Annotated[float, Form()] = 0,
    noise: NoiseField = 0.01,
    sample_rate_hz: Annotated[float | None, Form()] = None,
    pixel_um: Annotated[float | None, Form(gt=0, lt=1e9)] = None,
    format: Annotated[Literal["json", "npy", "png"], Form()] = "json",
    display: Annotated[str | None, Form(description="Show the last image on this display.")] = None,
) -> Response:
    """Reconstruct images from detector signals or a raw trace.

    The JSON response has `findings` for each image, and `pictures`, an NPY file in base64.
    """
    target_display = await displays.get(display) if display else None

    def run_reconstruction() -> tuple[Reconstruction, Response]:
        recording = read_recording(signals.file, variable, sample_rate_hz, detectors)
        reconstructor = ghost_service.get_reconstructor(load_mask(), method or model, noise)
        result = reconstructor(recording, gain, offset)
        if format == "png":
            return result, Response(
                encode_image_png(tile_images(result.pictures)), media_type="image/png"
            )
        if format == "npy":
            return result, make_attachment_response(encode_npy(result.pictures), "pictures.npy")
        images_base64 = base64.b64encode(encode_npy(result.pictures)).decode()
        fields = {"findings": result.findings(pixel_um), "problems": result.problems}
        return result, JSONResponse({**fields, "pictures": images_base64})

    result, response = await engine.run_in_background(run_reconstruction)
    response.headers["Phasecast-Ghost"] = result.format_summary()
    if target_display:
        with suppress(SupersededError):  # The reconstruction is still the response.
            await show_content(
                target_display,
                ticket,
                make_transmission_loader(target_display, result.pictures[-1]),
            )
    return response
