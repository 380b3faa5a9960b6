"""The `phasecast jobs` and `phasecast datasets` commands."""

from pathlib import Path
from typing import Annotated

import typer

from phasecast.cli.train import NetworkArgument
from phasecast.optics.bench import Bench
from phasecast_server.cli.connection import UrlOption, open_client
from phasecast_server.cli.progress import DetachOption, follow_job

job_commands = typer.Typer(
    name="jobs", help="Train, render and design on a server.", no_args_is_help=True
)
dataset_commands = typer.Typer(
    name="datasets", help="Manage training datasets.", no_args_is_help=True
)


@job_commands.command(name="train")
def submit_training_job(
    network: NetworkArgument,
    name: Annotated[
        str | None, typer.Option(help="The model's name.", show_default="NETWORK")
    ] = None,
    dataset: str | None = None,
    display: Annotated[str | None, typer.Option(help="Train for this display's bench.")] = None,
    bench: Annotated[Path | None, typer.Option(help="Train for this bench file instead.")] = None,
    start_from: Annotated[
        str | None, typer.Option(help="The initial weights: shipped, or model:NAME.")
    ] = None,
    mask: Annotated[Path | None, typer.Option(help="The mask of a ghost-imaging decoder.")] = None,
    learn_mask: bool = False,
    size: str | None = None,
    steps: int | None = None,
    seed: int = 0,
    perceptual: bool = False,
    checkpoint_every: int | None = None,
    detach: DetachOption = False,
    url: UrlOption = None,
) -> None:
    """Train or fine-tune a network, and register it as a model."""
    from phasecast.ghost.readers.recordings import read_mask

    with open_client(url) as client:
        job = client.jobs.train(
            network,
            bench=Bench.load(bench).to_dict() if bench else None,
            name=name,
            dataset=dataset,
            display=display,
            start_from=start_from,
            mask=read_mask(mask) if mask else None,
            learn_mask=learn_mask,
            size=size,
            steps=steps,
            seed=seed,
            perceptual=perceptual,
            checkpoint_every=checkpoint_every,
        )
        follow_job(client, job, detach)


@job_commands.command(name="list")
def list_jobs(url: UrlOption = None) -> None:
    """List jobs, oldest first."""
    with open_client(url) as client:
        for job in client.jobs.all():
            description = job.options.get("network") or job.options.get("task")
            description = description or job.options["display"] or "a bench"
            outcome = job.error or job.result.get("method") or f"{job.step}/{job.steps}"
            typer.echo(f"{job.id}  {job.kind} {description}  {job.state}  {outcome}")


@job_commands.command(name="watch")
def watch_job(job_id: str, url: UrlOption = None) -> None:
    """Show a job's progress until it ends. Ctrl+C leaves it running."""
    with open_client(url) as client:
        follow_job(client, client.jobs.get(job_id), detach=False)


@job_commands.command(name="cancel")
def cancel_job(job_id: str, url: UrlOption = None) -> None:
    """Cancel a job, and keep its last checkpoint."""
    with open_client(url) as client:
        typer.echo(f"Cancelled {client.jobs.cancel(job_id).id}.")


@job_commands.command(name="resume")
def resume_job(job_id: str, detach: DetachOption = False, url: UrlOption = None) -> None:
    """Resume a job from its last checkpoint."""
    with open_client(url) as client:
        follow_job(client, client.jobs.resume(job_id), detach)


@job_commands.command(name="delete")
def delete_job(job_id: str, url: UrlOption = None) -> None:
    """Delete a job that has ended, with its checkpoint or its holograms."""
    with open_client(url) as client:
        client.jobs.delete(job_id)
    typer.echo(f"Deleted {job_id}.")


@dataset_commands.command(name="upload")
def upload_dataset(
    name: str,
    sources: Annotated[
        list[Path], typer.Argument(help="Images, depth maps, zip files or directories.")
    ],
    url: UrlOption = None,
) -> None:
    """Upload a dataset of images, or of RGB-D pairs such as room.png and room-depth.png."""
    with open_client(url) as client:
        dataset = client.datasets.upload(name, *sources)
    for file_name, reason in dataset.skipped.items():
        typer.echo(f"Skipped {file_name}. {reason}")
    typer.echo(f"Stored {name}: {dataset.pictures} pictures, {dataset.pairs} of them with depth.")


@dataset_commands.command(name="list")
def list_datasets(url: UrlOption = None) -> None:
    """List datasets."""
    with open_client(url) as client:
        for dataset in client.datasets.all():
            typer.echo(f"{dataset.name}  {dataset.pictures} pictures  {dataset.pairs} with depth")


@dataset_commands.command(name="delete")
def delete_dataset(name: str, url: UrlOption = None) -> None:
    """Delete a dataset that no unfinished job uses."""
    with open_client(url) as client:
        client.datasets.delete(name)
    typer.echo(f"Deleted {name}.")
