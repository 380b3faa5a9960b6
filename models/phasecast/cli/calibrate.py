"""The `calibrate patterns` and `calibrate fit` commands."""

from pathlib import Path
from typing import Annotated

import typer

from phasecast.cli.options import BenchOption, DeviceOption, OutputOption, check_output_is_not_input
from phasecast.cli.stderr import suppress_decoder_warnings
from phasecast.io.files import require_writable, write_atomically
from phasecast.optics.bench import Bench

commands = typer.Typer(
    name="calibrate", help="Measure a real bench with a camera.", no_args_is_help=True
)

SignOption = Annotated[
    int | None,
    typer.Option(help="Phase sign, 1 or -1, if the distance is too short to determine it."),
]


@commands.command("patterns")
def write_calibration_patterns(
    bench: BenchOption,
    output: Annotated[Path, typer.Option("--output", "-o", help="The output directory.")],
) -> None:
    """Write the calibration frames to display and capture."""
    from phasecast.calibration.patterns import write_patterns

    bench_config = Bench.load(bench)
    files = write_patterns(bench_config, output)
    laser_hint = " with only its own laser on" if bench_config.colour_count > 1 else ""
    typer.echo(
        f"Wrote {len(files)} frames to {output}. Show each unmodified{laser_hint}, and save the "
        "camera image under the same name in another directory. Set the exposure so that "
        f"{files[-1].name} is just below saturation."
    )


@commands.command("fit")
def fit_calibration(
    frames: Annotated[Path, typer.Argument(help="The directory that `patterns` wrote.")],
    captures: Annotated[Path, typer.Argument(help="The captures, named like the frames.")],
    bench: BenchOption,
    output: OutputOption,
    sign: SignOption = None,
    device: DeviceOption = "auto",
) -> None:
    """Fit a model of the bench to the captures, for `render --calibration`."""
    from rich.progress import Progress

    from phasecast.calibration.fitter import STEPS
    from phasecast.calibration.procedure import calibrate

    bench_config = Bench.load(bench)
    check_output_is_not_input(require_writable(output), bench)
    with Progress(transient=True) as progress, suppress_decoder_warnings():
        task_id = progress.add_task("Fitting", total=STEPS * len(set(bench_config.wavelengths_nm)))
        calibration = calibrate(
            bench_config,
            frames,
            captures,
            sign=sign,
            device=device,
            report=lambda step, _: progress.update(task_id, completed=step),
        )
    for wavelength_fit in calibration.fits:
        report = wavelength_fit.report
        sheet_path = output.with_name(f"{output.stem}-{report.wavelength_nm:g}nm.png")
        write_atomically(sheet_path, wavelength_fit.contact_sheet)
        typer.echo(
            "\n  ".join(
                [
                    f"At {report.wavelength_nm:g} nm, plotted in {sheet_path}:",
                    *report.format_lines(),
                ]
            )
        )
    calibration.save(output)
    typer.echo(f"Wrote {output}.")
