"""Routes for the server's status, health, metrics, diagnostics and backup."""

import asyncio
import tempfile
from collections.abc import Iterator
from functools import partial
from importlib.metadata import version
from typing import IO

from fastapi import APIRouter, Response
from fastapi.responses import StreamingResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field

from phasecast.methods.registry import load_methods
from phasecast_server.api.dependencies import (
    DisplayManagerDep,
    EngineDep,
    ErrorResponse,
    ServicesDep,
    StoreDep,
)
from phasecast_server.api.error_handlers import make_error_response
from phasecast_server.diagnostics.doctor import CheckResult, run_checks
from phasecast_server.errors import StoreError
from phasecast_server.storage.backup import write_backup
from phasecast_server.storage.repositories.nodes import Node, list_live_nodes

unversioned_router = APIRouter(tags=["service"])
router = APIRouter(tags=["service"])


class Status(BaseModel):
    """The server's version and devices."""

    version: str
    device: str = Field(description="The first of the devices.")
    devices: list[str]


class Method(BaseModel):
    """A hologram generation method."""

    name: str
    summary: str
    takes_depth: bool
    takes: tuple[str, ...] = Field(description="The input kinds accepted without conversion.")


@unversioned_router.get(
    "/healthz",
    name="health",
    response_model=dict[str, str],
    responses={503: {"model": ErrorResponse}},
)
async def get_health(
    services: ServicesDep, displays: DisplayManagerDep
) -> Response | dict[str, str]:
    """Return 200 once the devices and the stored displays are warmed up. Needs no token."""
    displays.require_lease()
    return (
        {"status": "ok"}
        if services.is_warm
        else make_error_response(503, "The server is warming up.")
    )


@unversioned_router.get(
    "/metrics",
    name="metrics",
    response_class=Response,
    responses={200: {"content": {"text/plain": {}}}},
)
async def get_metrics(services: ServicesDep) -> Response:
    """Return metrics in the Prometheus text format."""
    text = await asyncio.to_thread(generate_latest, services.metrics.registry)
    return Response(text, media_type=CONTENT_TYPE_LATEST)


@router.get("/status", name="status")
async def get_status(engine: EngineDep) -> Status:
    """Return the server's version and its render devices."""
    devices = [str(context.device) for context in engine.device_contexts]
    return Status(version=version("phasecast"), device=devices[0], devices=devices)


@router.get("/methods", name="methods")
async def list_methods() -> list[Method]:
    """List the hologram generation methods."""
    return [
        Method(
            name=method.name,
            summary=method.summary,
            takes_depth=method.takes_depth,
            takes=method.takes,
        )
        for method in load_methods()
    ]


@router.get("/nodes")
def list_nodes(store: StoreDep) -> list[Node]:
    """List the live workers, and the servers of a shared store."""
    return list_live_nodes(store)


@router.get("/doctor", name="doctor")
async def run_diagnostics(services: ServicesDep, engine: EngineDep) -> list[CheckResult]:
    """Run the checks of `phasecast doctor` on the server's machine."""
    return await engine.run_in_background(lambda: run_checks(services.settings))


@router.get(
    "/backup",
    response_class=StreamingResponse,
    responses={200: {"content": {"application/zip": {}}}},
)
async def download_backup(engine: EngineDep, store: StoreDep) -> StreamingResponse:
    """Download the archive that `phasecast backup` writes."""

    def create_backup_file() -> IO[bytes]:
        try:
            file = tempfile.TemporaryFile(dir=store.data_directory)  # noqa: SIM115
            write_backup(store, file)
        except OSError as error:
            raise StoreError(f"Cannot write the backup: {error.strerror}.") from error
        return file

    file = await engine.run_in_background(create_backup_file)
    headers = {
        "Content-Length": str(file.tell()),
        "Content-Disposition": 'attachment; filename="phasecast-backup.zip"',
    }
    return StreamingResponse(_read_chunks(file), 200, headers, "application/zip")


def _read_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, 2**20), b"")
