"""The `render`, `download` and `play` commands of `phasecast jobs`."""

from pathlib import Path
from typing import Annotated

import typer

from phasecast.cli.depth_options import BrightOption, LimitOption, SideBySideOption, ValuesOption
from phasecast.errors import PhasecastError
from phasecast.io.files import is_url, make_directory
from phasecast.io.frame_rate import DEFAULT_FPS
from phasecast.optics.bench import Bench
from phasecast_server.cli.connection import DisplayOption, UrlOption, open_client
from phasecast_server.cli.depth_models import StoredDepthModelOption, resolve_depth_model
from phasecast_server.cli.jobs import job_commands
from phasecast_server.cli.play import DepthMapsOption, FpsOption, LoopsOption, make_depth_fields
from phasecast_server.cli.progress import DetachOption, follow_job

_OUTPUT_DIRECTORY_OPTION = typer.Option(
    "--output", "-o", help="A new or empty directory for the holograms."
)


@job_commands.command(name="render")
def submit_render_job(
    source: Annotated[Path, typer.Argument(help="A video, or a directory or zip file of images.")],
    display: Annotated[str | None, typer.Option(help="Render for this display.")] = None,
    bench: Annotated[Path | None, typer.Option(help="Render for this bench file instead.")] = None,
    method: str | None = None,
    output_directory: Annotated[Path | None, _OUTPUT_DIRECTORY_OPTION] = None,
    depth: DepthMapsOption = None,
    depth_model: StoredDepthModelOption = None,
    side_by_side: SideBySideOption = False,
    depth_values: ValuesOption = None,
    depth_bright: BrightOption = None,
    depth_near: LimitOption = None,
    depth_far: LimitOption = None,
    detach: DetachOption = False,
    url: UrlOption = None,
) -> None:
    """Render every frame of a video, on all workers."""
    if any(path and is_url(str(path)) for path in (source, depth)):
        raise PhasecastError("A job renders files, not URLs. Use `phasecast play` for a stream.")
    if output_directory and detach:
        raise PhasecastError(
            "--detach does not wait for the output. Remove -o, and use `phasecast jobs download`."
        )
    if output_directory:
        _require_empty_directory(output_directory)
    options = make_depth_fields(side_by_side, depth_values, depth_bright, depth_near, depth_far)
    bench_fields = Bench.load(bench).to_dict() if bench else None
    with open_client(url) as client:
        if depth_model:
            options["depth_model"] = resolve_depth_model(client, depth_model, depth_values)
        job = client.jobs.render(
            source, bench_fields, display=display, method=method, depth=depth, **options
        )
        follow_job(client, job, detach)
    if output_directory:
        download_holograms(job.id, output_directory, url)


@job_commands.command(name="download")
def download_holograms(
    job_id: str, output_directory: Annotated[Path, _OUTPUT_DIRECTORY_OPTION], url: UrlOption = None
) -> None:
    """Download a render job's holograms."""
    _require_empty_directory(output_directory)
    with open_client(url) as client:
        hologram_count = len(client.jobs.download(job_id, output_directory))
        typer.echo(f"Wrote {hologram_count} holograms to {output_directory}.")


@job_commands.command(name="play")
def play_render_job(
    job_id: str,
    display: DisplayOption,
    fps: FpsOption = None,
    loops: LoopsOption = 1,
    url: UrlOption = None,
) -> None:
    """Load a render job's holograms as a display's sequence, and play it."""
    from phasecast_server.cli.player import play_sequence

    with open_client(url) as client:
        client.load_sequence(display, job_id)
        result = client.jobs.get(job_id).result
        frame_rate = fps or (None if result.get("variable_rate") else result["fps"] or DEFAULT_FPS)
        for line in play_sequence(client, display, frame_rate, loops):
            typer.echo(line)


def _require_empty_directory(directory: Path) -> None:
    make_directory(directory)
    if any(directory.iterdir()):
        raise PhasecastError(
            f"The output directory {directory} is not empty, and outputs would mix. "
            "Pass a new or empty directory to --output."
        )
