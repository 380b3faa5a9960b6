"""Routes for training datasets of images and RGB-D pairs."""

from typing import Annotated

from fastapi import APIRouter, Form

from phasecast_server.api.dependencies import (
    DatasetRepositoryDep,
    EngineDep,
    FileLoaderDep,
    JobSupervisorDep,
    restrict_form_fields,
    validate_name,
)
from phasecast_server.errors import ConflictError
from phasecast_server.storage.repositories.datasets import Dataset
from phasecast_server.storage.repositories.jobs import STOPPED_STATES, UNFINISHED_STATES

router = APIRouter(prefix="/datasets", tags=["jobs"])


@router.post("", status_code=201, dependencies=[restrict_form_fields("name", "files")])
async def upload_dataset(
    name: Annotated[str, Form()],
    load_files: FileLoaderDep,
    datasets: DatasetRepositoryDep,
    engine: EngineDep,
) -> Dataset:
    """Create a dataset from images and, optionally, their depth maps.

    NAME-depth.png, depth_NAME.exr or depth/NAME.pfm is the depth map of NAME.png.
    """
    validate_name(name)
    return await engine.run_in_background(lambda: datasets.add(name, load_files()))


@router.get("")
def list_datasets(datasets: DatasetRepositoryDep) -> list[Dataset]:
    """List the datasets."""
    return datasets.list_datasets()


@router.get("/{name}")
def get_dataset(name: str, datasets: DatasetRepositoryDep) -> Dataset:
    """Return one dataset's metadata."""
    return datasets.get(name)


@router.delete("/{name}", status_code=204)
def delete_dataset(name: str, datasets: DatasetRepositoryDep, supervisor: JobSupervisorDep) -> None:
    """Delete a dataset, unless an unfinished or resumable job uses it."""
    for job in supervisor.repository.list_jobs((*UNFINISHED_STATES, *STOPPED_STATES)):
        if job.options.get("dataset") == name:
            raise ConflictError(f"The job {job.id} uses {name}. Let it finish, or delete it.")
    datasets.delete(datasets.get(name))
