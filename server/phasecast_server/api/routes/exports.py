"""The route that exports pretrained networks as ONNX files."""

from functools import cache

from fastapi import APIRouter, Response

from phasecast.networks.registry import resolve_pretrained_name
from phasecast_server.api.dependencies import BINARY_MEDIA_TYPE, EngineDep, make_attachment_response
from phasecast_server.processes.isolated_tasks import export_in_subprocess

router = APIRouter(tags=["models"])


@router.get(
    "/exports/{name}",
    response_class=Response,
    responses={200: {"content": {BINARY_MEDIA_TYPE: {}}}},
)
async def download_export(name: str, engine: EngineDep) -> Response:
    """Download the ONNX file that `phasecast export NAME` writes."""
    name = resolve_pretrained_name(name)
    return make_attachment_response(
        await engine.run_in_background(lambda: _get_cached_export(name)), f"{name}.onnx"
    )


@cache
def _get_cached_export(name: str) -> bytes:
    return export_in_subprocess(name)
