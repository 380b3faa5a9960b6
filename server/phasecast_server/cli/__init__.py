"""The server commands of `phasecast`. Heavy imports are lazy, so that `--help` is fast."""

from pathlib import Path
from typing import Annotated

import typer

from phasecast.cli.options import DeviceOption
from phasecast.errors import PhasecastError
from phasecast.methods.registry import DEFAULT_METHOD
from phasecast_server.cli import (  # noqa: F401
    align,
    benchmark,
    calibrate,
    ghost,
    jobs,
    lens,
    models,
    play,
    render_jobs,
    serve,
    tokens,
)

commands = typer.Typer()
for command_module in (serve, play, align, benchmark, models, tokens):
    commands.add_typer(command_module.commands)
# `calibrate`, `ghost`, `lens` and `render_jobs` register their commands in existing groups.
commands.add_typer(jobs.job_commands)
commands.add_typer(jobs.dataset_commands)


@commands.command(name="demo")
def start_demo(
    image: Annotated[
        Path | None, typer.Argument(help="The input image. Defaults to a synthetic 3D scene.")
    ] = None,
    depth: Annotated[Path | None, typer.Option(help="The image's depth map.")] = None,
    output_directory: Annotated[
        Path, typer.Option("--output", "-o", help="The output directory.")
    ] = Path("phasecast-demo"),
    method: Annotated[str, typer.Option(help="See `phasecast methods`.")] = DEFAULT_METHOD,
    should_calibrate: Annotated[
        bool, typer.Option("--calibrate", help="Calibrate a simulated bench instead.")
    ] = False,
    device: DeviceOption = "auto",
) -> None:
    """Send an image through a server and a driver, and save the simulated reconstruction."""
    from phasecast_server.cli.demo.calibration_demo import run_calibration_demo
    from phasecast_server.cli.demo.render_demo import run_render_demo

    if should_calibrate and depth:
        raise PhasecastError(
            "--calibrate uses a 2D image and accepts no depth map. Remove --depth."
        )
    if should_calibrate:
        run_calibration_demo(image, output_directory, method, device)
    else:
        run_render_demo(image, depth, output_directory, method, device)
