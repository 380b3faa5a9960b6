"""The `bench`, `pattern` and `align` commands."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer

from phasecast.cli.options import require_unused_path
from phasecast.errors import PhasecastError
from phasecast.io.files import write_atomically
from phasecast.optics.bench import Bench
from phasecast_client import Display
from phasecast_server.cli.connection import DisplayOption, UrlOption, open_client

commands = typer.Typer()

FloatOption = Annotated[float | None, typer.Option()]


@commands.command(name="bench")
def configure_bench(
    panel: Annotated[
        str,
        typer.Argument(
            help="A name from `phasecast-slm panels`, or a bench .toml file for --display."
        ),
    ],
    wavelength_nm: Annotated[
        list[float] | None, typer.Option(help="Pass once, or three times in RGB order.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", show_default="bench.toml")
    ] = None,
    display: Annotated[
        str | None, typer.Option(help="Also apply the bench to this display.")
    ] = None,
    url: UrlOption = None,
) -> None:
    """Write a bench file for a panel preset, or apply an existing bench file to a display."""
    from phasecast_server.displays.bench_presets import make_panel_bench

    if panel.lower().endswith(".toml"):
        if wavelength_nm or output or not display:
            raise PhasecastError(
                "A bench file requires --display NAME, and accepts no --wavelength-nm or -o."
            )
        bench = Bench.load(panel)
    elif not wavelength_nm:
        raise PhasecastError(
            "A panel preset requires the laser's wavelength, such as --wavelength-nm 532."
        )
    else:
        bench = make_panel_bench(panel, wavelength_nm)
        output = output or require_unused_path("bench.toml")
    if display:
        with open_client(url) as client:
            display_state = client.put_display(display, bench.to_dict())
        typer.echo(
            f"The display {display} has this bench, and renders with {display_state.method}."
        )
        _print_notice(display_state)
    if output:
        write_atomically(output, bench.to_toml().encode())
        typer.echo(
            f"Wrote {output}. The picture forms {bench.common_distance_mm:g} mm from the panel."
        )


@commands.command(name="pattern")
def show_pattern(
    kind: Annotated[str, typer.Argument(help="flat, grating, lens, checkerboard, vortex or f.")],
    display: Annotated[str | None, typer.Option(help="The display to show the pattern on.")] = None,
    bench: Annotated[
        Path | None, typer.Option(help="The bench file, for use with --output.")
    ] = None,
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The PNG file to write, for use with --bench."),
    ] = None,
    turns: FloatOption = None,
    period_px: FloatOption = None,
    angle_deg: FloatOption = None,
    focal_mm: FloatOption = None,
    charge: Annotated[int | None, typer.Option()] = None,
    url: UrlOption = None,
) -> None:
    """Show a test pattern on a display, or save it as a hologram."""
    from phasecast.rendering.alignment_patterns import Pattern

    pattern = Pattern(kind, turns, period_px, angle_deg, focal_mm, charge)
    if display and not (bench or output):
        with open_client(url) as client:
            typer.echo(f"Sent as frame {client.show_pattern(display, **vars(pattern))}.")
    elif bench and output and not display:
        pattern.hologram(Bench.load(bench)).save(output)
        typer.echo(f"Wrote {output}.")
    else:
        raise PhasecastError("Pass either --display, or --bench and -o.")


@commands.command(name="align")
def align_display(
    display: DisplayOption,
    sign: Annotated[int | None, typer.Option(help="The phase sign: 1 or -1.")] = None,
    flip_x: Annotated[bool | None, typer.Option()] = None,
    flip_y: Annotated[bool | None, typer.Option()] = None,
    rotation_deg: Annotated[int | None, typer.Option(help="Clockwise: 0, 90, 180 or 270.")] = None,
    focus_mm: FloatOption = None,
    carrier_x_mrad: FloatOption = None,
    carrier_y_mrad: FloatOption = None,
    zernike_nm: Annotated[list[str] | None, typer.Option(metavar="NOLL=RMS")] = None,
    reset: Annotated[
        bool, typer.Option("--reset", help="Reset the alignment before applying other options.")
    ] = False,
    url: UrlOption = None,
) -> None:
    """Update a display's alignment immediately, and print it as JSON."""
    zernike_terms = dict(term.partition("=")[::2] for term in zernike_nm) if zernike_nm else None
    option_values: dict[str, Any] = {
        "sign": sign,
        "flip_x": flip_x,
        "flip_y": flip_y,
        "rotation_deg": rotation_deg,
        "focus_mm": focus_mm,
        "carrier_x_mrad": carrier_x_mrad,
        "carrier_y_mrad": carrier_y_mrad,
        "zernike_nm": zernike_terms,
    }
    changes = {key: value for key, value in option_values.items() if value is not None}
    with open_client(url) as client:
        display_state = client.reset_alignment(display) if reset else client.display(display)
        if changes:
            display_state = client.align(display, **changes)
    typer.echo(json.dumps(display_state.alignment, indent=2))
    _print_notice(display_state)


def _print_notice(display_state: Display) -> None:
    for message in filter(None, (display_state.notice, display_state.warning)):
        typer.echo(message, err=True)
