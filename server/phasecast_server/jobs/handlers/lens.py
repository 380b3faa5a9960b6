"""The `lens` job: designing a lens, or fine-tuning a stored one, and storing the result."""

from contextlib import nullcontext
from pathlib import Path
from typing import Any

from phasecast.io.files import write_atomically
from phasecast.lenses.design import LensDesign
from phasecast.lenses.exports import LENS_FILE_NAME
from phasecast.lenses.lens import Lens
from phasecast.lenses.stages import CHECKPOINT_EVERY
from phasecast.lenses.tuning import LensTuning
from phasecast_server.jobs.context import JobContext
from phasecast_server.jobs.options import LensOptions
from phasecast_server.jobs.progress import ProgressReporter
from phasecast_server.storage.repositories.datasets import DatasetRepository
from phasecast_server.storage.repositories.jobs import Job
from phasecast_server.storage.repositories.lenses import LensRepository, serialise_lens

# The inputs of a fine-tuning job, in its directory.
START_LENS_FILE = "start.safetensors"
PSF_FILE = "psf"


def run(job: Job, context: JobContext) -> None:
    """Train the lens, resuming from checkpoints. One transaction stores it and ends the job."""
    with context.open_local_copy(job.prefix) as job_directory:
        if not (lens_path := job_directory / LENS_FILE_NAME).exists():
            lens_run = _create_lens_run(job, context, job_directory)
            progress = ProgressReporter(
                context.board, job, lens_run.steps, CHECKPOINT_EVERY, job_directory
            )
            write_atomically(lens_path, lens_run.run(progress, job_directory).to_bytes())
            context.board.file_store.upload_file(job.prefix, lens_path)
        lens = Lens.load(lens_path)
    name = LensOptions.from_job(job).name
    files = serialise_lens(lens)
    with context.store.begin_exclusive() as connection:
        LensRepository(context.store).add(name, lens, files, connection)
        context.board.advance(job, connection, state="done", result={"lens": name}, bytes=0)
    context.board.delete_files(job)


def _create_lens_run(job: Job, context: JobContext, job_directory: Path) -> LensDesign | LensTuning:
    options = LensOptions.from_job(job)
    dataset = DatasetRepository(context.store).get(options.dataset) if options.dataset else None
    with context.open_local_copy(dataset.prefix) if dataset else nullcontext() as dataset_directory:
        common_arguments: dict[str, Any] = {
            "steps": options.steps,
            "seed": options.seed,
            "device": context.device,
            "pictures": dataset_directory and dataset_directory / "pictures",
        }
        if options.start_from is not None:
            return LensTuning(
                Lens.load(job_directory / START_LENS_FILE),
                job_directory / PSF_FILE,
                **common_arguments,
            )
        return LensDesign(options.task, options.camera, surface=options.surface, **common_arguments)
