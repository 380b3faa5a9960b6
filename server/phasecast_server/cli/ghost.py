"""The commands of `phasecast ghost` that need a server."""

from pathlib import Path

import typer

from phasecast.cli.ghost import (
    DetectorsOption,
    MarksOption,
    MaskOption,
    MethodOption,
    SignalsArgument,
    VariableOption,
    commands,
    print_findings,
)
from phasecast_server.cli.connection import DisplayOption, UrlOption, open_client


@commands.command(name="show")
def show_mask(
    mask: Path, display: DisplayOption, marks: MarksOption = True, url: UrlOption = None
) -> None:
    """Show a mask on a display, or load a pattern set as the display's sequence."""
    with open_client(url) as client:
        mask_array = client.ghost.mask(mask, display=display, marks=marks)
    typer.echo(
        f"{display} shows the mask."
        if mask_array.ndim == 2
        else f"The sequence of {display} has {len(mask_array)} frames."
    )


@commands.command(name="send")
def send_signals(
    signals: SignalsArgument,
    mask: MaskOption,
    display: DisplayOption,
    method: MethodOption = None,
    variable: VariableOption = None,
    detectors: DetectorsOption = None,
    url: UrlOption = None,
) -> None:
    """Reconstruct on the server, and show the last image as a hologram."""
    with open_client(url) as client:
        result = client.ghost.reconstruct(
            signals, mask, method=method, variable=variable, detectors=detectors, display=display
        )
    print_findings(result.findings)
    for problem in result.problems:
        typer.echo(f"Left out: {problem}", err=True)
