"""Ghost-imaging routes that need no hardware: simulation, evaluation and speed limits."""

import base64
from dataclasses import asdict
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, File, Form, Response, UploadFile

from phasecast.ghost.constants import CLASSICAL_METHODS, MASK_KINDS, MAX_DETECTORS, NETWORK_METHODS
from phasecast.ghost.evaluation import DEFAULT_SAMPLING_RATES, evaluate_ghost, format_score_table
from phasecast.ghost.plots import plot_scores
from phasecast.ghost.readers.objects import read_objects
from phasecast.ghost.readers.recordings import serialise_recording
from phasecast.ghost.simulation import simulate_from_source
from phasecast.ghost.speed_limit import SpeedLimits, speed_limits
from phasecast.io.png import encode_image_png
from phasecast.networks.ghost_decoders.limits import MAX_MASK_SIZE
from phasecast_server.api.dependencies import (
    EngineDep,
    GhostServiceDep,
    make_attachment_response,
    restrict_form_fields,
)
from phasecast_server.api.routes.ghost.masks import MASK_FIELDS, MaskLoaderDep
from phasecast_server.api.routes.ghost.reconstruction import NoiseField

router = APIRouter(prefix="/ghost", tags=["ghost imaging"])

_ObjectsField = Annotated[
    UploadFile | None, File(description="An image, NPY, NPZ or IDX. Default: generated digits.")
]


@router.post(
    "/simulations",
    name="simulate",
    dependencies=[
        restrict_form_fields(
            *MASK_FIELDS,
            *("objects", "count", "binary", "detectors", "noise", "noise_seed"),
            *("samples_per_column", "backward", "marks", "format"),
        )
    ],
)
async def simulate_recording(
    engine: EngineDep,
    load_mask: MaskLoaderDep,
    objects: _ObjectsField = None,
    count: Annotated[int, Form()] = 1,
    binary: Annotated[bool, Form()] = True,
    detectors: Annotated[int, Form(ge=1, le=MAX_DETECTORS)] = 1,
    noise: NoiseField = 0.01,
    noise_seed: Annotated[int, Form(ge=0)] = 0,
    samples_per_column: Annotated[float | None, Form(description="Simulate a raw trace.")] = None,
    backward: Annotated[bool, Form()] = False,
    marks: Annotated[bool, Form()] = True,
    format: Annotated[Literal["npy", "csv"], Form()] = "npy",
) -> Response:
    """Simulate the signals or the raw trace that a detector would record."""
    objects_file = objects.file if objects else None

    def run_simulation() -> bytes:
        signals = simulate_from_source(
            load_mask(),
            objects_file,
            count,
            binary,
            detectors,
            noise,
            noise_seed,
            samples_per_column,
            backward,
            marks,
        )
        return serialise_recording(signals, format)

    return make_attachment_response(
        await engine.run_in_background(run_simulation), f"signals.{format}"
    )


@router.post(
    "/evaluations",
    name="evaluate",
    dependencies=[
        restrict_form_fields("objects", "count", "size", "kind", "method", "rate", "noise")
    ],
)
async def evaluate_methods(
    engine: EngineDep,
    ghost_service: GhostServiceDep,
    objects: _ObjectsField = None,
    count: Annotated[int, Form(le=2000)] = 200,
    size: Annotated[int, Form(ge=2, le=MAX_MASK_SIZE // 2)] = 32,
    kind: Annotated[list[str] | None, Form()] = None,
    method: Annotated[list[str] | None, Form(max_length=16)] = None,
    rate: Annotated[list[float] | None, Form()] = None,
    noise: NoiseField = 0.01,
) -> dict[str, Any]:
    """Score each combination of mask, method and sampling rate.

    Returns the `scores`, their `table`, and their `chart` as a PNG in base64.
    """

    def run_evaluation() -> dict[str, Any]:
        object_images = read_objects(objects.file if objects else None, (size, size), count)
        methods = [
            ghost_service.resolve_method(name)
            for name in method or (*CLASSICAL_METHODS, *NETWORK_METHODS)
        ]
        kinds = kind or MASK_KINDS
        rates = rate or DEFAULT_SAMPLING_RATES
        device = str(engine.device.torch)
        scores = list(
            evaluate_ghost(object_images, kinds, methods, rates, noise=noise, device=device)
        )
        chart_base64 = base64.b64encode(encode_image_png(plot_scores(scores))).decode()
        return {
            "scores": [*map(asdict, scores)],
            "table": format_score_table(scores),
            "chart": chart_base64,
        }

    return await engine.run_in_background(run_evaluation)


@router.get("/limits")
async def get_limits(limits: Annotated[SpeedLimits, Depends(speed_limits)]) -> SpeedLimits:
    """Compute the maximum object speed and the imaging time."""
    return limits
