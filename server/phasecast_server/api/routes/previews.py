"""Routes that preview a display's current frame."""

import asyncio
from typing import Annotated

import numpy as np
from fastapi import APIRouter, Query, Response

from phasecast.errors import PhasecastError
from phasecast.io.pixel_formats import convert_to_uint8
from phasecast.io.png import encode_jpeg, encode_png
from phasecast.scenes.base import Scene
from phasecast.scenes.resize import fit_image
from phasecast_server.api.dependencies import DisplayDep
from phasecast_server.displays.render import is_scene, orient_scene, read_scene
from phasecast_server.errors import NotFoundError

router = APIRouter(prefix="/displays/{name}", tags=["frames"])

_PixelStride = Annotated[
    int, Query(alias="every", ge=1, le=64, description="The subsampling stride along each axis.")
]
_NO_STORE_HEADERS = {"Cache-Control": "no-store"}


@router.get(
    "/hologram",
    name="get_hologram",
    response_class=Response,
    responses={200: {"content": {"image/png": {}}}},
)
async def get_hologram_preview(
    display: DisplayDep,
    pixel_stride: _PixelStride = 1,
    subframe: Annotated[
        int | None, Query(ge=0, description="From 0. Default: all, one below another.")
    ] = None,
) -> Response:
    """Return the levels that the display's drivers receive, as a PNG subsampled by `every`."""
    if not (content := await display.get_current_frame()):
        raise NotFoundError("The display has no frame yet.")
    config = display.config
    subframe_count = config.render_config.bench.subframe_count
    if subframe and subframe >= subframe_count:
        raise PhasecastError(f"subframe is {subframe}, but must be from 0 to {subframe_count - 1}.")

    def encode_preview() -> bytes:
        levels = content.get_aligned_levels(config)[..., ::pixel_stride, ::pixel_stride]
        if subframe_count > 1:
            levels = np.concatenate(levels, axis=1) if subframe is None else levels[subframe]
        return encode_png(levels)

    file = await asyncio.to_thread(encode_preview)
    return Response(file, headers=_NO_STORE_HEADERS, media_type="image/png")


@router.get(
    "/target",
    name="get_target",
    response_class=Response,
    responses={200: {"content": {"image/jpeg": {}}}},
)
async def get_target_preview(display: DisplayDep, pixel_stride: _PixelStride = 1) -> Response:
    """Return the target image in the region of interest, as a JPEG subsampled by `every`."""
    source = display.frame_content.source if display.frame_content else None
    if source is None or not is_scene(source):
        raise NotFoundError("The display's frame was not rendered from an image.")
    alignment = display.alignment
    bench = display.render_config.bench
    rows, columns = (-(-size // pixel_stride) for size in bench.roi_shape)

    def encode_preview() -> bytes:
        image, _ = orient_scene(alignment, read_scene(source, bench)[0], None)
        pixels = image.to_rgbd(bench)[0] if isinstance(image, Scene) else image
        return encode_jpeg(convert_to_uint8(fit_image(pixels, (rows, columns))))

    file = await asyncio.to_thread(encode_preview)
    return Response(file, headers=_NO_STORE_HEADERS, media_type="image/jpeg")
