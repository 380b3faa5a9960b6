"""The `train` job: training a network on a dataset, and storing it as a model."""

from pathlib import Path

from phasecast.model_validation import validate_model
from phasecast.networks.model_card import ModelCard
from phasecast.onnx_models.model import Model
from phasecast.optics.bench import Bench
from phasecast.training.recipes.registry import find_recipe
from phasecast.training.run import Training
from phasecast_server.jobs.context import JobContext
from phasecast_server.jobs.options import TrainOptions
from phasecast_server.jobs.progress import ProgressReporter
from phasecast_server.processes.isolated_tasks import export_in_subprocess
from phasecast_server.storage.repositories.datasets import DatasetRepository
from phasecast_server.storage.repositories.jobs import Job

START_WEIGHTS_FILE = "start.safetensors"  # in the job's directory, when fine-tuning


def run(job: Job, context: JobContext) -> None:
    """Train, export and store the model. It can be interrupted at any point and run again.

    One transaction stores the model and ends the job.
    """
    options = TrainOptions.from_job(job)
    jobs = context.board
    checkpoint_interval = options.checkpoint_every
    with context.open_local_copy(job.prefix) as job_directory:
        if not (weights_path := job_directory / "weights.safetensors").exists():
            training = _prepare_training(options, context, job_directory)
            progress = ProgressReporter(
                jobs, job, training.steps, checkpoint_interval, job_directory
            )
            training.run(
                lambda step, psnr_db: progress(step, training.loss, psnr_db), checkpoint_interval
            )
            jobs.file_store.upload_file(job.prefix, weights_path)
        model = Model.load(export_in_subprocess(weights_path))
        weights = weights_path.read_bytes()
    validate_model(model, context.device)
    with context.store.begin_exclusive() as connection:
        model_version = context.models.add(options.name, model, weights, connection)
        jobs.advance(
            job, connection, state="done", result={"method": model_version.method}, bytes=0
        )
    jobs.delete_files(job)


def _prepare_training(options: TrainOptions, context: JobContext, job_directory: Path) -> Training:
    if not (dataset_name := options.dataset):
        return _create_training(options, job_directory, None, None, context.device)
    dataset = DatasetRepository(context.store).get(dataset_name)
    uses_depth = dataset.pairs and find_recipe(options.network).takes_scenes
    # Training loads all images in its constructor, so the local copy can be deleted afterwards.
    with context.open_local_copy(dataset.prefix) as dataset_directory:
        scene_directory = dataset_directory / "scenes" if uses_depth else None
        return _create_training(
            options, job_directory, dataset_directory / "pictures", scene_directory, context.device
        )


def _create_training(
    options: TrainOptions,
    job_directory: Path,
    image_directory: Path | None,
    scene_directory: Path | None,
    device: str,
) -> Training:
    return Training(
        options.network,
        job_directory / "weights.safetensors",
        Bench.parse(options.bench) if options.bench else None,
        pictures=image_directory,
        scenes=scene_directory,
        polish=job_directory / START_WEIGHTS_FILE if options.start_from else None,
        mask=ModelCard.parse_mask(options.mask) if options.mask else None,
        resume=(job_directory / "weights.safetensors.checkpoint").exists(),
        device=device,
        size=options.size,
        steps=options.steps,
        seed=options.seed,
        perceptual=options.perceptual,
        learn_mask=options.learn_mask,
    )
