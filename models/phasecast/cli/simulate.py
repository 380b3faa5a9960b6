"""The `simulate` command."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from phasecast.cli.options import (
    BenchOption,
    CalibrationOption,
    DeviceOption,
    OutputOption,
    check_output_is_not_input,
)
from phasecast.cli.stderr import suppress_decoder_warnings
from phasecast.errors import PhasecastError
from phasecast.optics.bench import Bench
from phasecast.optics.eye import Eye

commands = typer.Typer()


@commands.command("simulate")
def simulate_hologram(
    hologram: Annotated[Path, typer.Argument(help="A PNG of levels, or a complex NPY.")],
    bench: BenchOption,
    output: OutputOption,
    focus: Annotated[
        str | None,
        typer.Option(help="near, far, 0 to 1, 203.5mm, or dioptres: 2.5D.", show_default="middle"),
    ] = None,
    stack: Annotated[bool, typer.Option("--stack", help="Far to near, as a TIFF.")] = False,
    sweep: Annotated[bool, typer.Option("--sweep", help="Animated: GIF, WebP or PNG.")] = False,
    planes: Annotated[
        int | None, typer.Option(help="Planes in a stack or a sweep.", show_default="16")
    ] = None,
    eyebox: Annotated[
        bool, typer.Option("--eyebox", help="Map the light at each position of the pupil.")
    ] = False,
    pupil_mm: Annotated[
        str | None,
        typer.Option(
            help="View with an eye whose pupil is here.", metavar="X,Y", show_default="0,0"
        ),
    ] = None,
    pupil_diameter_mm: Annotated[
        float | None, typer.Option(help="View with an eye of this pupil.", show_default="3")
    ] = None,
    eyepiece_focal_length_mm: Annotated[
        float | None,
        typer.Option(help="View with an eye through this eyepiece.", show_default="the bench's"),
    ] = None,
    calibration: CalibrationOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Simulate what a camera or an eye sees of a hologram, at one focus or several."""
    from phasecast.evaluation.simulation_output import SimulationOutput
    from phasecast.hologram import Hologram
    from phasecast.io.files import write_atomically

    flags = {"stack": stack, "sweep": sweep, "eyebox": eyebox}
    kind, *other_kinds = [name for name, is_set in flags.items() if is_set] or ["focus"]
    if other_kinds:
        raise PhasecastError(f"Give either --{kind} or --{other_kinds[0]}.")
    eye = Eye.from_options(
        pupil_diameter_mm=pupil_diameter_mm,
        pupil_mm=pupil_mm,
        eyepiece_focal_length_mm=eyepiece_focal_length_mm,
    )
    simulation_output = SimulationOutput.from_options(
        kind, output.suffix[1:] or output.name, focus, planes, eye
    )
    check_output_is_not_input(output, hologram, calibration)
    with suppress_decoder_warnings():
        loaded_hologram = Hologram.load(hologram, Bench.load(bench))
    if calibration:
        from phasecast.optics.calibrated.calibration import Calibration

        loaded_hologram = replace(loaded_hologram, calibration=Calibration.load(calibration))
    write_atomically(output, simulation_output.simulate_file(loaded_hologram, device))
    typer.echo(f"Wrote {output}.")
