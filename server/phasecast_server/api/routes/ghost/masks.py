"""The mask dependency, and the route that generates mask files."""

import asyncio
import io
import zipfile
from collections.abc import Callable
from typing import Annotated, Literal

import numpy as np
from fastapi import APIRouter, Depends, File, Form, Response, UploadFile

from phasecast.errors import GhostError
from phasecast.ghost.masks.timing_marks import add_timing_marks
from phasecast.ghost.plots import render_mask_images
from phasecast.ghost.readers.recordings import read_mask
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
from phasecast_server.displays.frame_submission import render_input, replace_sequence, show_content
from phasecast_server.displays.sequence import FrameSequence
from phasecast_server.ghost_service import MaskSpec, make_transmission_loader

router = APIRouter(prefix="/ghost", tags=["ghost imaging"], route_class=OrderedRoute)

MASK_FIELDS = ("mask", "kind", "size", "measurements", "seed", "paired", "model")


async def _make_mask_loader(
    ghost_service: GhostServiceDep,
    mask: Annotated[
        UploadFile | None, File(description="NPY, MAT or PNG. Alternatively, set kind or model.")
    ] = None,
    kind: Annotated[str | None, Form(description=MaskSpec.model_fields["kind"].description)] = None,
    size: Annotated[int, Form()] = 32,
    measurements: Annotated[int, Form()] = 128,
    seed: Annotated[int, Form()] = 0,
    paired: Annotated[
        bool, Form(description="Split each pattern into a positive and a negative.")
    ] = False,
    model: Annotated[str | None, Form(description="model:NAME, to use its mask.")] = None,
) -> Callable[[], np.ndarray]:
    spec = MaskSpec(
        kind=kind,
        size=size,
        measurements=measurements,
        seed=seed,
        paired=paired,
        model=model,
        rows=None,
    )
    return lambda: ghost_service.resolve_mask(spec, read_mask(mask.file) if mask else None)


MaskLoaderDep = Annotated[Callable[[], np.ndarray], Depends(_make_mask_loader)]


@router.post(
    "/masks",
    dependencies=[restrict_form_fields(*MASK_FIELDS, "format", "scale", "marks", "display")],
)
async def make_mask(
    ticket: TicketDep,
    engine: EngineDep,
    displays: DisplayManagerDep,
    load_mask: MaskLoaderDep,
    format: Annotated[
        Literal["npy", "png"], Form(description="A pattern set's PNGs are a ZIP archive.")
    ] = "npy",
    scale: Annotated[int, Form()] = 1,
    marks: Annotated[
        bool, Form(description="Add timing marks to a mask's PNG and on a display.")
    ] = True,
    display: Annotated[
        str | None, Form(description="Show a mask there, or load a set as its sequence.")
    ] = None,
) -> Response:
    """Generate a sliding mask, or a pattern set for a static object."""
    target_display = await displays.get(display) if display else None
    mask = await engine.run_in_background(load_mask)

    def encode_mask() -> Response:
        if format == "npy":
            return make_attachment_response(encode_npy(mask), "mask.npy")
        images = render_mask_images(mask, scale, marks)
        if mask.ndim == 2:
            return Response(encode_image_png(images[0]), media_type="image/png")
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for index, image in enumerate(images):
                archive.writestr(f"pattern-{index:05}.png", encode_image_png(image))
        return make_attachment_response(buffer.getvalue(), "patterns.zip")

    response = await engine.run_in_background(encode_mask)
    if target_display and mask.ndim == 2:
        track = add_timing_marks(mask) if marks else mask
        if track.shape[1] > target_display.render_config.bench.roi_width:
            raise GhostError(
                f"The mask has {track.shape[1]} columns, but the display's roi_width is only "
                f"{target_display.render_config.bench.roi_width}."
            )
        await show_content(target_display, ticket, make_transmission_loader(target_display, track))
    elif target_display:

        async def render_patterns() -> FrameSequence:
            sequence = displays.create_sequence()
            for pattern in mask:
                content = await render_input(
                    target_display, make_transmission_loader(target_display, pattern)
                )
                await asyncio.to_thread(sequence.insert_frame, content, ticket.number)
            return sequence

        await replace_sequence(target_display, ticket, render_patterns)
    return response
