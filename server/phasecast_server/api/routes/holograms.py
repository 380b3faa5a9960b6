"""The route that renders an image to a hologram file."""

import asyncio
from dataclasses import replace
from typing import Annotated

from fastapi import APIRouter, Form, Response

from phasecast.hologram import Hologram
from phasecast.methods.registry import select_default_method
from phasecast_server.api.dependencies import (
    BINARY_MEDIA_TYPE,
    EngineDep,
    ModelRepositoryDep,
    RenderConfigDep,
    restrict_form_fields,
)
from phasecast_server.api.scene_fields import SCENE_FIELDS
from phasecast_server.api.scene_form import SceneLoaderDep

router = APIRouter(tags=["holograms"])


@router.post(
    "/holograms",
    dependencies=[restrict_form_fields(*SCENE_FIELDS, "bench", "display", "method")],
    response_class=Response,
    responses={200: {"content": {"image/png": {}, BINARY_MEDIA_TYPE: {}}}},
)
async def make_hologram(
    engine: EngineDep,
    models: ModelRepositoryDep,
    load_scene: SceneLoaderDep,
    default_config: RenderConfigDep,
    method: Annotated[
        str, Form(description="Default: the display's method, or the input type's default.")
    ] = "",
    display: Annotated[str, Form()] = "",
) -> Response:
    """Render an image for a `bench` or a `display`, and return a PNG or a complex NPY.

    Nothing is shown. The header Phasecast-Depth states how a depth map was interpreted.
    """
    if method or display:
        method_name = (
            await asyncio.to_thread(models.resolve_method_name, method)
            if method
            else default_config.method
        )
        render_config = replace(default_config, method=method_name)
        return await engine.select_batch_queue(render_config).render(
            render_config, load_scene, _make_hologram_response
        )
    render_input = await engine.select_batch_queue(default_config).run_decode(load_scene)
    render_config = replace(
        default_config, method=select_default_method(render_input[0], default_config.bench)
    )
    return await engine.select_batch_queue(render_config).render(
        render_config, lambda: render_input, _make_hologram_response
    )


def _make_hologram_response(hologram: Hologram) -> Response:
    headers = {"Phasecast-Depth": hologram.depth_reading} if hologram.depth_reading else None
    media_type = BINARY_MEDIA_TYPE if hologram.is_complex else "image/png"
    return Response(hologram.to_bytes(), headers=headers, media_type=media_type)
