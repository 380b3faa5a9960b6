"""FastAPI dependencies, parsers and response types that several routes share."""

import re
from collections.abc import Callable
from typing import Annotated, Any

from fastapi import Depends, File, Form, Request, Response, UploadFile
from pydantic import BaseModel
from starlette.requests import HTTPConnection

from phasecast.errors import BenchError, PhasecastError
from phasecast.methods.registry import select_default_method
from phasecast_client.api.connection import NAME_FORMAT_MESSAGE, NAME_PATTERN
from phasecast_server.api.bench_input import BenchFieldDep
from phasecast_server.api.services import Services, get_services
from phasecast_server.auth.tokens import TokenRepository
from phasecast_server.displays.display import Display
from phasecast_server.displays.manager import DisplayManager
from phasecast_server.engine.scheduler import RenderEngine
from phasecast_server.ghost_service import GhostService
from phasecast_server.jobs.supervisor import JobSupervisor
from phasecast_server.render_config import RenderConfig
from phasecast_server.storage.archives import UploadedFile, expand_uploads
from phasecast_server.storage.repositories.datasets import DatasetRepository
from phasecast_server.storage.repositories.lenses import LensRepository
from phasecast_server.storage.repositories.models import ModelRepository
from phasecast_server.storage.store import Store

BINARY_MEDIA_TYPE = "application/octet-stream"


class ErrorResponse(BaseModel):
    """The body of an error response."""

    detail: str


# These are coroutines because FastAPI would run a plain function in its thread pool.
async def _get_services(connection: HTTPConnection) -> Services:
    return get_services(connection.app)


def _depend_on(select_service: Callable[[Services], object]) -> Any:
    """Return a dependency on the one service that `select_service` returns."""

    async def get_service(connection: HTTPConnection) -> object:
        return select_service(get_services(connection.app))

    return Depends(get_service)


async def _get_display(connection: HTTPConnection, name: str) -> Display:
    return await get_services(connection.app).displays.get(name)


async def _make_file_loader(
    files: Annotated[list[UploadFile], File(description="Individual files, or ZIP archives.")],
) -> Callable[[], list[UploadedFile]]:
    return lambda: expand_uploads((file.filename or "", file.file) for file in files)


def make_attachment_response(data: bytes, filename: str) -> Response:
    """Return a response that downloads `data` as `filename`."""
    headers = {"Content-Disposition": f'attachment; filename="{filename}"'}
    return Response(data, headers=headers, media_type=BINARY_MEDIA_TYPE)


def validate_name(name: str) -> None:
    """Raise PhasecastError unless `name` is a valid resource name."""
    if not re.fullmatch(NAME_PATTERN, name):
        raise PhasecastError(NAME_FORMAT_MESSAGE)


def restrict_form_fields(*allowed: str) -> Any:
    """Return a dependency that rejects form fields not in `allowed`. FastAPI would ignore them."""

    async def check_form_fields(request: Request) -> None:
        if unexpected := [name for name in await request.form() if name not in allowed]:
            raise PhasecastError(
                f"This route has no field {unexpected[0][:40]!r}. "
                f"It accepts a multipart form with the fields {', '.join(allowed)}."
            )

    return Depends(check_form_fields)


ServicesDep = Annotated[Services, Depends(_get_services)]
EngineDep = Annotated[RenderEngine, _depend_on(lambda services: services.engine)]
DisplayManagerDep = Annotated[DisplayManager, _depend_on(lambda services: services.displays)]
ModelRepositoryDep = Annotated[ModelRepository, _depend_on(lambda services: services.models)]
DatasetRepositoryDep = Annotated[DatasetRepository, _depend_on(lambda services: services.datasets)]
JobSupervisorDep = Annotated[JobSupervisor, _depend_on(lambda services: services.job_supervisor)]
GhostServiceDep = Annotated[GhostService, _depend_on(lambda services: services.ghost_service)]
LensRepositoryDep = Annotated[LensRepository, _depend_on(lambda services: services.lenses)]
StoreDep = Annotated[Store, _depend_on(lambda services: services.store)]
TokenRepositoryDep = Annotated[TokenRepository, _depend_on(lambda services: services.tokens)]
DisplayDep = Annotated[Display, Depends(_get_display)]  # from the path's {name}
FileLoaderDep = Annotated[Callable[[], list[UploadedFile]], Depends(_make_file_loader)]


async def _resolve_render_config(
    displays: DisplayManagerDep,
    bench: BenchFieldDep,
    display: Annotated[str, Form(description="Use this display's bench and method.")] = "",
) -> RenderConfig:
    if bool(bench) == bool(display):
        raise BenchError("Give either bench, as a TOML or JSON file, or display, as a name.")
    if bench:
        return RenderConfig(bench, select_default_method(None, bench))
    return (await displays.get(display)).render_config


RenderConfigDep = Annotated[RenderConfig, Depends(_resolve_render_config)]
