"""Routes that start, watch, cancel, resume and delete jobs."""

import asyncio
import json
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import asdict, replace
from typing import Annotated

from fastapi import APIRouter, Body
from fastapi.responses import StreamingResponse

from phasecast.errors import PhasecastError
from phasecast.training.recipes.registry import RECIPES
from phasecast_server.api.bench_input import BENCH_BODY_SCHEMA, BenchBodyRoute
from phasecast_server.api.dependencies import (
    DatasetRepositoryDep,
    DisplayManagerDep,
    GhostServiceDep,
    JobSupervisorDep,
    LensRepositoryDep,
    ModelRepositoryDep,
)
from phasecast_server.errors import ConflictError
from phasecast_server.jobs.lens_submission import LensRequest
from phasecast_server.jobs.submission import CalibrateRequest, TrainRequest
from phasecast_server.storage.repositories.jobs import UNFINISHED_STATES, Job, JobRepository

router = APIRouter(tags=["jobs"], route_class=BenchBodyRoute)

_POLL_INTERVAL_S = 0.25
_HEARTBEAT_POLLS = 20  # idle polls per keep-alive comment


@router.get("/networks")
async def list_networks() -> list[dict[str, str | bool | int]]:
    """List the trainable networks, with their default step counts."""
    return [
        {
            "name": recipe.name,
            "steps": recipe.default_steps,
            "takes_mask": bool(recipe.network_spec.default_mask_kind),
        }
        for recipe in RECIPES
    ]


@router.post("/jobs", status_code=202, openapi_extra=BENCH_BODY_SCHEMA)
async def start_job(
    request: Annotated[TrainRequest | CalibrateRequest | LensRequest, Body(discriminator="kind")],
    supervisor: JobSupervisorDep,
    displays: DisplayManagerDep,
    datasets: DatasetRepositoryDep,
    models: ModelRepositoryDep,
    ghost_service: GhostServiceDep,
    lenses: LensRepositoryDep,
) -> Job:
    """Train a network, design a lens, or calibrate a display with its driver's camera."""
    jobs = supervisor.repository
    if isinstance(request, TrainRequest):
        display = await displays.get(request.display) if request.display else None
        job = await asyncio.to_thread(
            request.submit_job, jobs, display, datasets, models, ghost_service
        )
    elif isinstance(request, LensRequest):
        job = await asyncio.to_thread(request.submit_job, jobs, datasets, lenses)
    else:
        display = await displays.get(request.display)
        job = await asyncio.to_thread(request.submit_job, jobs, display, displays.calibrations)
    supervisor.notify_change()
    return job


@router.get("/jobs")
def list_jobs(supervisor: JobSupervisorDep) -> list[Job]:
    """List the jobs, oldest first, without their curves."""
    return supervisor.repository.list_jobs()


@router.get("/jobs/{id}")
def get_job(id: str, supervisor: JobSupervisorDep) -> Job:
    """Return one job, with its curve."""
    return supervisor.repository.get(id)


@router.get(
    "/jobs/{id}/events",
    response_class=StreamingResponse,
    responses={200: {"content": {"text/event-stream": {}}}},
)
def watch_job(id: str, supervisor: JobSupervisorDep) -> StreamingResponse:
    """Stream the job as a server-sent event on each change, until it ends.

    Each event's `curve` holds only the new points.
    """
    events = _stream_job_events(supervisor.repository, supervisor.repository.get(id))
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(events, media_type="text/event-stream", headers=headers)


async def _stream_job_events(jobs: JobRepository, job: Job) -> AsyncIterator[str]:
    previous: Job | None = None
    idle_poll_count = 0
    with suppress(PhasecastError):  # The job has been deleted.
        while True:
            if job != previous:
                sent_steps = {point["step"] for point in previous.curve} if previous else set()
                new_points = [point for point in job.curve if point["step"] not in sent_steps]
                yield f"data: {json.dumps(asdict(replace(job, curve=new_points)))}\n\n"
            else:
                idle_poll_count += 1
                if idle_poll_count % _HEARTBEAT_POLLS == 0:
                    yield ":\n\n"
            if job.state not in UNFINISHED_STATES:
                return
            await asyncio.sleep(_POLL_INTERVAL_S)
            previous = job
            job = await asyncio.to_thread(jobs.get, job.id)


@router.post("/jobs/{id}/cancel")
async def cancel_job(id: str, supervisor: JobSupervisorDep) -> Job:
    """Cancel a job, and keep its last checkpoint."""
    return await supervisor.cancel(id)


@router.post("/jobs/{id}/resume")
async def resume_job(id: str, supervisor: JobSupervisorDep) -> Job:
    """Resume a cancelled or failed job from its last checkpoint."""
    return await supervisor.resume(id)


@router.delete("/jobs/{id}", status_code=204)
def delete_job(id: str, supervisor: JobSupervisorDep) -> None:
    """Delete a job with its checkpoint or holograms. Its model, calibration or lens is kept."""
    if (job := supervisor.repository.get(id)).state in UNFINISHED_STATES:
        raise ConflictError(f"The job is {job.state}. Cancel it first.")
    supervisor.repository.delete(job)
