"""Routes for learned lenses: their files, their decoders, and their phase on a display."""

import asyncio
from typing import Annotated, Any

from fastapi import APIRouter, File, Form, Response, UploadFile

from phasecast.lenses.exports import DECODER_FILE_NAME, FILES
from phasecast.lenses.lens import Lens
from phasecast_client.api.connection import NAME_PATTERN
from phasecast_server.api.dependencies import (
    BINARY_MEDIA_TYPE,
    DatasetRepositoryDep,
    DisplayManagerDep,
    EngineDep,
    JobSupervisorDep,
    LensRepositoryDep,
    make_attachment_response,
    restrict_form_fields,
    validate_name,
)
from phasecast_server.api.ordered_route import OrderedRoute, TicketDep
from phasecast_server.api.routes.frames import FrameResponse
from phasecast_server.displays import frame_submission
from phasecast_server.errors import NotFoundError
from phasecast_server.jobs.lens_submission import LensTrainingOptions
from phasecast_server.storage.repositories.jobs import Job
from phasecast_server.storage.repositories.lenses import StoredLens, serialise_lens

router = APIRouter(prefix="/lenses", tags=["lenses"], route_class=OrderedRoute)

_PNG_OR_BINARY: dict[int | str, dict[str, Any]] = {
    200: {"content": {"image/png": {}, BINARY_MEDIA_TYPE: {}}}
}


@router.get("")
def list_lenses(lenses: LensRepositoryDep) -> list[StoredLens]:
    """List the stored lenses. A job of the kind `lens` creates one."""
    return lenses.list_lenses()


@router.post("", status_code=201, dependencies=[restrict_form_fields("name", "lens")])
async def upload_lens(
    engine: EngineDep,
    lenses: LensRepositoryDep,
    name: Annotated[str, Form()],
    lens: Annotated[UploadFile, File(description="A design's lens.safetensors.")],
) -> StoredLens:
    """Store a lens file under `name`."""
    validate_name(name)

    def store_lens() -> StoredLens:
        lenses.require_capacity(name)
        loaded = Lens.load(lens.file)
        return lenses.add(name, loaded, serialise_lens(loaded))

    return await engine.run_in_background(store_lens)


@router.get("/{name}")
def get_lens(name: str, lenses: LensRepositoryDep) -> StoredLens:
    """Return a lens's metadata and report."""
    return lenses.get(name)


@router.delete("/{name}", status_code=204)
def delete_lens(name: str, lenses: LensRepositoryDep) -> None:
    """Delete a lens."""
    lenses.delete(lenses.get(name))


@router.get("/{name}/files")
def list_files(name: str, lenses: LensRepositoryDep) -> list[str]:
    """List a lens's files, which are those that `phasecast lens design` writes."""
    lenses.get(name)
    return list(FILES)


@router.get("/{name}/files/{file}", response_class=Response, responses=_PNG_OR_BINARY)
def download_file(name: str, file: str, lenses: LensRepositoryDep) -> Response:
    """Download one of a lens's files."""
    if file not in FILES:
        raise NotFoundError(f"A lens has no file {file[:40]!r}. It has {', '.join(FILES)}.")
    if file == DECODER_FILE_NAME:
        return make_attachment_response(lenses.read(lenses.get(name).id, "decoder"), file)
    data = FILES[file](lenses.load(name))
    if file.endswith(".png"):
        return Response(data, media_type="image/png")
    return make_attachment_response(data, file)


@router.post(
    "/{name}/decode",
    name="decode",
    dependencies=[restrict_form_fields("capture", "format", "white_level")],
    response_class=Response,
    responses=_PNG_OR_BINARY,
)
async def decode_capture(
    name: str,
    engine: EngineDep,
    lenses: LensRepositoryDep,
    capture: Annotated[UploadFile, File(description="Linear colour: 16-bit PNG or TIFF, or NPY.")],
    format: Annotated[
        str, Form(description="png or npy. Default: whichever suits the result.")
    ] = "",
    white_level: Annotated[int | None, Form(description="A saturated pixel's value.")] = None,
) -> Response:
    """Decode a capture into an image, a depth map or a spectrum."""
    record = await asyncio.to_thread(lenses.get, name)
    render_queue = engine.select_batch_queue()
    device = str(render_queue.device_context.device.torch)
    data, output_format = await render_queue.run_compute(
        lambda: lenses.load_decoder(record.id, device).to_file(capture.file, format, white_level)
    )
    if output_format == "png":
        return Response(data, media_type="image/png")
    return make_attachment_response(data, f"{name}.npy")


@router.post(
    "/{name}/show",
    name="show",
    dependencies=[restrict_form_fields("display")],
    response_model_exclude_none=True,
)
async def show_lens(
    name: str,
    ticket: TicketDep,
    lenses: LensRepositoryDep,
    displays: DisplayManagerDep,
    display: Annotated[str, Form()],
) -> FrameResponse:
    """Send the phase of the lens's diffractive element to a display, at its physical size."""
    target_display = await displays.get(display)
    seq, _ = await frame_submission.show_content(
        target_display, ticket, await target_display.render_queue.run_decode(lenses.load, name)
    )
    return FrameResponse(seq=seq)


@router.post(
    "/{name}/tunings",
    name="tune",
    status_code=202,
    dependencies=[restrict_form_fields("psf", "save_as", "dataset", "steps", "seed")],
)
async def tune_lens(
    name: str,
    engine: EngineDep,
    lenses: LensRepositoryDep,
    datasets: DatasetRepositoryDep,
    supervisor: JobSupervisorDep,
    psf: Annotated[UploadFile, File(description="Images of a point source: TIFF, PNG or NPY.")],
    save_as: Annotated[
        str | None, Form(pattern=f"^{NAME_PATTERN}$", description="Default: NAME-tuned.")
    ] = None,
    dataset: Annotated[str | None, Form()] = None,
    steps: Annotated[int | None, Form(ge=1, le=10**6)] = None,
    seed: Annotated[int, Form(ge=0, le=2**32)] = 0,
) -> Job:
    """Start a job that fine-tunes the decoder on a measured PSF, and stores a new lens."""
    options = LensTrainingOptions(name=save_as, dataset=dataset, steps=steps, seed=seed)
    job = await engine.run_in_background(
        lambda: options.submit_tuning_job(
            name, psf.file.read(), supervisor.repository, datasets, lenses
        )
    )
    supervisor.notify_change()
    return job
