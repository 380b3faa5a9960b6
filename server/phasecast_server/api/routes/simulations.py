"""The route that simulates a camera's or an eye's view of a hologram."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from fastapi import APIRouter, File, Form, Response, UploadFile

from phasecast.errors import PhasecastError
from phasecast.evaluation.simulation_output import SimulationOutput
from phasecast.optics.eye import Eye
from phasecast_server.api.dependencies import (
    DisplayManagerDep,
    EngineDep,
    RenderConfigDep,
    restrict_form_fields,
)
from phasecast_server.displays.hologram_files import load_hologram

router = APIRouter(tags=["holograms"])

_EYE_FIELDS = "pupil_mm", "pupil_diameter_mm", "eyepiece_focal_length_mm"


@router.post(
    "/simulations",
    name="simulate",
    dependencies=[
        restrict_form_fields(
            "hologram", "bench", "display", "view", "focus", "planes", "format", *_EYE_FIELDS
        )
    ],
    response_class=Response,
    responses={
        200: {"content": {f"image/{subtype}": {} for subtype in ("png", "tiff", "gif", "webp")}}
    },
)
async def simulate_hologram(
    engine: EngineDep,
    displays: DisplayManagerDep,
    render_config: RenderConfigDep,
    hologram: Annotated[
        UploadFile | None, File(description="Default: the display's frame.")
    ] = None,
    display: Annotated[str, Form()] = "",
    view: Annotated[str, Form(description="focus, stack, sweep, strip or eyebox.")] = "focus",
    focus: Annotated[str | None, Form(description="near, far, 0 to 1, 203.5mm or 2.5D.")] = None,
    planes: Annotated[
        int | None, Form(description="Planes in a stack or a sweep. Default: 16.")
    ] = None,
    format: Annotated[str, Form(description="A sweep's format: gif, webp or png.")] = "",
    pupil_mm: Annotated[str | None, Form(description="The pupil's X,Y. Default: 0,0.")] = None,
    pupil_diameter_mm: Annotated[float | None, Form(description="Default: 3.")] = None,
    eyepiece_focal_length_mm: Annotated[
        float | None, Form(description="Default: the bench's.")
    ] = None,
) -> Response:
    """Simulate the view at one focus, a focal stack, an animated sweep, or a map of the eyebox.

    Any of the pupil's or the eyepiece's fields makes the view an eye's, and not a camera's.
    """
    eye = Eye.from_options(
        pupil_diameter_mm=pupil_diameter_mm,
        pupil_mm=pupil_mm,
        eyepiece_focal_length_mm=eyepiece_focal_length_mm,
    )
    source_display = await displays.get(display) if display else None
    if eye and source_display:  # A frame's `pupil_mm` is rotated and flipped with its image.
        x_mm, y_mm = source_display.alignment.orient_positions(np.array(eye.pupil_mm))
        eye = replace(eye, pupil_mm=(x_mm, y_mm))
    output = SimulationOutput.from_options(view, format, focus, planes, eye)
    content = await source_display.get_current_frame() if source_display else None
    config = source_display.config if source_display else None

    def run_simulation() -> bytes:
        if hologram:
            source = load_hologram(hologram.file, render_config.bench)
        elif content and config:
            source = content.to_hologram(config)
        else:
            raise PhasecastError("Give a hologram, or a display that has been sent a frame.")
        # Only drive levels are computed for the calibrated bench.
        if source.drive or (not hologram and content and content.is_raw):
            source = replace(
                source, calibration=displays.calibrations.load(render_config.calibrations)
            )
        return output.simulate_file(source, str(engine.device.torch))

    return Response(
        await engine.run_in_background(run_simulation), media_type=f"image/{output.format}"
    )
