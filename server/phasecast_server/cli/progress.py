"""A job's progress bar and result, for the commands that submit jobs."""

from typing import TYPE_CHECKING, Annotated

import typer

from phasecast.cli.lens import print_scores
from phasecast.errors import PhasecastError

if TYPE_CHECKING:
    from phasecast_client import Client, Job

_COMPLETION_MESSAGES = {
    "train": "Registered the method {method}.",
    "calibrate": "Activated it.",
    "render": "Rendered {frames} frames.",
    "lens": "Stored the lens {lens}.",
}

DetachOption = Annotated[
    bool, typer.Option("--detach", help="Print the job's id, and do not wait.")
]


def follow_job(client: Client, job: Job, detach: bool) -> None:
    """Show a job's progress and print its result, or print only its id if `detach` is set.

    Raises PhasecastError if the job fails or is cancelled.
    """
    from rich.progress import Progress

    if detach:
        typer.echo(job.id)
        return
    typer.echo(f"Following the job {job.id}. Ctrl+C leaves it running.")
    with Progress(transient=True) as progress:
        task_id = progress.add_task(job.state)
        for job in client.jobs.watch(job.id):  # noqa: B020
            psnr_suffix = f", {job.curve[-1]['db']:.1f} dB" if job.curve else ""
            is_estimating = "depth_frames" in job.result and not job.step
            progress.update(
                task_id,
                description="estimating depth" if is_estimating else job.state + psnr_suffix,
                completed=job.step or job.result.get("depth_frames", 0),
                total=job.steps or None,
            )
    if "version" in job.result:
        for calibration in client.calibrations.all(job.options["display"]):
            if calibration.version == job.result["version"]:
                heading = f"Calibration {calibration.version}:"
                typer.echo("\n  ".join([heading, *calibration.summary]))
    if job.state != "done":
        raise PhasecastError(f"The job is {job.state}. {job.error or ''}".strip())
    if reading := job.result.get("depth_reading"):
        typer.echo(f"Read the depth as: {reading}.")
    if lens_name := job.result.get("lens"):
        print_scores(client.lenses.get(lens_name).report)
    typer.echo(_COMPLETION_MESSAGES[job.kind].format_map(job.result))
