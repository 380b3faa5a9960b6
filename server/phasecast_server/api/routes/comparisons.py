"""The route that compares methods on one scene."""

import base64
from typing import Annotated

from fastapi import APIRouter, Form
from pydantic import BaseModel, Field

from phasecast.evaluation.comparison import MAX_COMPARED_METHODS, ComparisonRow, compare
from phasecast.io.png import encode_image_png
from phasecast_server.api.dependencies import (
    EngineDep,
    ModelRepositoryDep,
    RenderConfigDep,
    restrict_form_fields,
)
from phasecast_server.api.scene_fields import SCENE_FIELDS
from phasecast_server.api.scene_form import SceneLoaderDep

router = APIRouter(tags=["holograms"])


class ComparisonResponse(BaseModel):
    """The quality and render time of each method."""

    entries: list[ComparisonRow]
    skipped: dict[str, str] = Field(description="Each method that does not apply, and why.")
    sheet: str = Field(description="The contact sheet: a PNG, in base64.")
    depth_reading: str | None


@router.post(
    "/comparisons",
    dependencies=[restrict_form_fields(*SCENE_FIELDS, "bench", "display", "methods")],
)
async def compare_methods(
    engine: EngineDep,
    models: ModelRepositoryDep,
    load_scene: SceneLoaderDep,
    render_config: RenderConfigDep,
    methods: Annotated[str, Form(description="Comma-separated. Default: all that apply.")] = "",
) -> ComparisonResponse:
    """Compare the simulated quality and the render time of several methods.

    Frames that are rendered concurrently increase the measured times.
    """

    def run_comparison() -> ComparisonResponse:
        names = methods.replace(",", " ").split()[: MAX_COMPARED_METHODS + 1]
        selected_methods = [models.load_method(name) for name in names]
        image, depth = load_scene()
        result = compare(
            image, render_config.bench, depth, selected_methods, str(engine.device.torch)
        )
        return ComparisonResponse(
            entries=result.entries,
            skipped=result.skipped,
            sheet=base64.b64encode(encode_image_png(result.sheet)).decode(),
            depth_reading=depth.reading if depth else None,
        )

    return await engine.run_in_background(run_comparison)
