"""Validating and submitting `lens` jobs. Input that can be checked here is rejected at once."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from phasecast.lenses.design import create_task, resolve_surface_name
from phasecast.lenses.training_images import check_image_count
from phasecast.lenses.tuning import read_measured_psfs
from phasecast_client.api.connection import NAME_PATTERN
from phasecast_server.errors import ConflictError
from phasecast_server.jobs.handlers.lens import PSF_FILE, START_LENS_FILE
from phasecast_server.jobs.options import LensOptions
from phasecast_server.storage.repositories.datasets import DatasetRepository
from phasecast_server.storage.repositories.jobs import UNFINISHED_STATES, Job, JobRepository
from phasecast_server.storage.repositories.lenses import LensRepository


class LensTrainingOptions(BaseModel):
    """The request fields that lens design and fine-tuning share."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str | None = Field(
        None, pattern=f"^{NAME_PATTERN}$", description="The name of the resulting lens."
    )
    dataset: str | None = None
    steps: int | None = Field(None, ge=1, le=10**6, description="Training steps for each network.")
    seed: int = Field(0, ge=0, le=2**32)

    def _resolve_name(
        self,
        default_name: str,
        jobs: JobRepository,
        datasets: DatasetRepository,
        lenses: LensRepository,
    ) -> str:
        name = self.name or default_name
        lenses.require_capacity(name)
        for job in jobs.list_jobs(UNFINISHED_STATES):
            if job.kind == "lens" and LensOptions.from_job(job).name == name:
                raise ConflictError(
                    f"The job {job.id} is already creating a lens {name}. Use another name."
                )
        if self.dataset:
            check_image_count(datasets.get(self.dataset).pictures)
        return name

    def submit_tuning_job(
        self,
        start_from: str,
        psf: bytes,
        jobs: JobRepository,
        datasets: DatasetRepository,
        lenses: LensRepository,
    ) -> Job:
        """Submit a job that fine-tunes the lens `start_from` on the measured PSF file `psf`."""
        lens = lenses.load(start_from)
        read_measured_psfs(lens, psf)  # raises if the PSF is invalid for this lens
        options = LensOptions(
            name=self._resolve_name(f"{start_from[:58]}-tuned", jobs, datasets, lenses),
            dataset=self.dataset,
            steps=self.steps,
            seed=self.seed,
            task=lens.task.name,
            start_from=start_from,
        )
        return jobs.add(
            "lens", options.to_dict(), files=[(START_LENS_FILE, lens.to_bytes()), (PSF_FILE, psf)]
        )


class LensRequest(LensTrainingOptions):
    """A request to design a lens and its decoder."""

    kind: Literal["lens"]
    task: str = Field(examples=["edof"])
    camera: dict[str, Any] = Field({}, description="Overrides of the task's camera keys.")
    surface: str | None = None

    def submit_job(
        self, jobs: JobRepository, datasets: DatasetRepository, lenses: LensRepository
    ) -> Job:
        """Validate the request, and add its job."""
        task = create_task(self.task, self.camera)
        surface = resolve_surface_name(task, self.surface)
        options = LensOptions(
            name=self._resolve_name(task.name, jobs, datasets, lenses),
            dataset=self.dataset,
            steps=self.steps,
            seed=self.seed,
            task=task.name,
            camera=task.camera.model_dump(mode="json"),
            surface=surface,
        )
        return jobs.add("lens", options.to_dict())
