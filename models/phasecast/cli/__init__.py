"""The `phasecast` command. Commands import their dependencies lazily, so that help is fast."""

import sys
from importlib.metadata import entry_points, version
from typing import Annotated

import typer

from phasecast.cli import calibrate, compare, export, ghost, lens, render, simulate, train
from phasecast.errors import PhasecastError
from phasecast.runtime.process_tuning import defer_garbage_collection


def build_application() -> typer.Typer:
    """Build the Typer application, including the commands of installed entry points."""
    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
    app.callback()(_handle_global_options)
    app.add_typer(render.commands)
    app.add_typer(simulate.commands)
    app.add_typer(compare.commands)
    app.add_typer(calibrate.commands)
    app.add_typer(ghost.commands)
    app.add_typer(lens.commands)
    # The server package adds its commands this way, since the library must not import it.
    for entry_point in entry_points(group="phasecast.commands"):
        app.add_typer(entry_point.load())
    app.add_typer(train.commands)
    app.add_typer(export.commands)
    return app


def main() -> None:
    """Run the command line. A PhasecastError prints one line and exits with status 2."""
    defer_garbage_collection()
    try:
        build_application()()
    except PhasecastError as error:
        typer.echo(f"Error: {' '.join(str(error).splitlines())}", err=True)
        sys.exit(2)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(version("phasecast"))
        raise typer.Exit


def _handle_global_options(
    _: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version and exit.")
    ] = False,
) -> None:
    """Phase-only holograms for spatial light modulators."""
