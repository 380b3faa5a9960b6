"""The commands of `phasecast lens` that need a server, and `phasecast jobs lens`."""

from pathlib import Path
from typing import Annotated

import typer

from phasecast.cli.lens import (
    CameraOption,
    LensArgument,
    SeedOption,
    StepsOption,
    SurfaceOption,
    TaskOption,
    commands,
)
from phasecast.errors import LensError
from phasecast.io.files import make_directory, read_toml, write_atomically
from phasecast_server.cli.connection import DisplayOption, UrlOption, open_client
from phasecast_server.cli.jobs import job_commands
from phasecast_server.cli.progress import DetachOption, follow_job


@job_commands.command(name="lens")
def submit_lens_job(
    task: TaskOption,
    name: Annotated[str | None, typer.Option(help="The lens's name.", show_default="TASK")] = None,
    camera: CameraOption = None,
    surface: SurfaceOption = None,
    dataset: str | None = None,
    steps: StepsOption = None,
    seed: SeedOption = 0,
    detach: DetachOption = False,
    url: UrlOption = None,
) -> None:
    """Design a lens on a server, and store it there."""
    camera_fields = read_toml(camera, "camera", LensError) if camera else None
    with open_client(url) as client:
        job = client.lenses.design(
            task, camera_fields, name=name, surface=surface, dataset=dataset, steps=steps, seed=seed
        )
        follow_job(client, job, detach)


@commands.command(name="upload")
def upload_lens(
    lens: LensArgument,
    name: Annotated[str | None, typer.Option(show_default="the directory's name")] = None,
    url: UrlOption = None,
) -> None:
    """Upload a lens to a server, which can then decode its captures."""
    with open_client(url) as client:
        typer.echo(f"Stored {client.lenses.upload(name or lens.resolve().stem, lens).name}.")


@commands.command(name="download")
def download_lens(
    name: str,
    output_directory: Annotated[Path, typer.Option("--output", "-o", help="The output directory.")],
    url: UrlOption = None,
) -> None:
    """Download a stored lens's files."""
    with open_client(url) as client:
        files = client.lenses.files(name)
    make_directory(output_directory)
    for file_name, content in files.items():
        write_atomically(output_directory / Path(file_name).name, content)
    typer.echo(f"Wrote {output_directory}.")


@commands.command(name="list")
def list_lenses(url: UrlOption = None) -> None:
    """List a server's lenses."""
    with open_client(url) as client:
        for lens in client.lenses.all():
            scores = ", ".join(
                f"{name} {score:.3g}" for name, score in lens.report["scores"].items()
            )
            typer.echo(f"{lens.name}  {lens.report.get('metric')}: {scores}")


@commands.command(name="show")
def show_lens(name: str, display: DisplayOption, url: UrlOption = None) -> None:
    """Send a stored lens's phase to a display."""
    with open_client(url) as client:
        typer.echo(f"{display} shows it, as frame {client.lenses.show(name, display)}.")


@commands.command(name="delete")
def delete_lens(name: str, url: UrlOption = None) -> None:
    """Delete a stored lens."""
    with open_client(url) as client:
        client.lenses.delete(name)
    typer.echo(f"Deleted {name}.")
