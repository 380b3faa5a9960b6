"""The `phasecast lens` commands."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from phasecast.cli.options import BenchOption, DeviceOption, OutputOption, check_output_is_not_input
from phasecast.cli.stderr import suppress_decoder_warnings
from phasecast.io.files import make_directory, require_writable, write_atomically
from phasecast.lenses.tasks import SURFACE_NAMES, TASKS
from phasecast.optics.bench import Bench

if TYPE_CHECKING:
    from phasecast.lenses.design import LensDesign
    from phasecast.lenses.tuning import LensTuning

commands = typer.Typer(
    name="lens", help="Design an optical element jointly with its decoder.", no_args_is_help=True
)

TaskOption = Annotated[str, typer.Option(help=", ".join(TASKS) + ".")]
CameraOption = Annotated[
    Path | None, typer.Option(help="Overrides of the task's camera.", metavar="CAMERA.toml")
]
SurfaceOption = Annotated[
    str | None, typer.Option(help=", ".join(SURFACE_NAMES) + ".", show_default="set by the task")
]
StepsOption = Annotated[
    int | None,
    typer.Option(min=1, help="Training steps for each network.", show_default="set by the task"),
]
SeedOption = Annotated[int, typer.Option(min=0, max=2**32)]
LensArgument = Annotated[Path, typer.Argument(help="The directory that `design` wrote.")]
_OutputDirectoryOption = Annotated[
    Path, typer.Option("--output", "-o", help="The output directory.")
]
_ImageDirectoryOption = Annotated[
    Path | None,
    typer.Option(
        "--pictures", help="A directory of training images.", show_default="generated scenes"
    ),
]


@commands.command("design")
def design_lens(
    task: TaskOption,
    output: _OutputDirectoryOption,
    camera: CameraOption = None,
    surface: SurfaceOption = None,
    image_directory: _ImageDirectoryOption = None,
    steps: StepsOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
) -> None:
    """Train a diffractive optical element and its decoder, and compare with classical optics."""
    from phasecast.lenses.design import LensDesign

    check_output_is_not_input(output / "camera.toml", camera)
    with suppress_decoder_warnings():
        lens_run = LensDesign(
            task,
            camera,
            surface=surface,
            pictures=image_directory,
            steps=steps,
            seed=seed,
            device=device,
        )
    _run_and_save(lens_run, output)


@commands.command("tune")
def tune_lens(
    lens: LensArgument,
    psf: Annotated[Path, typer.Option(help="Images of a point source: TIFF, PNG or NPY.")],
    output: _OutputDirectoryOption,
    image_directory: _ImageDirectoryOption = None,
    steps: StepsOption = None,
    seed: SeedOption = 0,
    device: DeviceOption = "auto",
) -> None:
    """Fine-tune a lens's decoder on its measured PSF."""
    from phasecast.lenses.lens import Lens
    from phasecast.lenses.tuning import LensTuning

    check_output_is_not_input(output, lens, lens.parent if lens.is_file() else None)
    check_output_is_not_input(output / "psf.npy", psf)
    with suppress_decoder_warnings():
        lens_run = LensTuning(
            Lens.load(lens), psf, pictures=image_directory, steps=steps, seed=seed, device=device
        )
    _run_and_save(lens_run, output)


def _run_and_save(lens_run: LensDesign | LensTuning, output: Path) -> None:
    from rich.progress import Progress

    make_directory(output)
    require_writable(output / "report.json")
    with Progress(transient=True) as progress:
        task_id = progress.add_task(lens_run.task.name, total=lens_run.steps)
        lens = lens_run.run(lambda step, *_: progress.update(task_id, completed=step))
    lens.save(output)
    print_scores(lens.report)
    typer.echo(f"Wrote {output}. See {output / 'report.png'}.")


def print_scores(report: dict[str, Any]) -> None:
    """Print the scores of a lens report."""
    direction = "higher" if report["higher_is_better"] else "lower"
    typer.echo(f"{report['metric']} on unseen scenes, simulated; {direction} is better:")
    for name, score in report["scores"].items():
        typer.echo(f"  {name:<16}{score:8.3f}")


@commands.command("decode")
def decode_capture(
    lens: LensArgument,
    capture: Annotated[Path, typer.Argument(help="Linear colour: 16-bit PNG or TIFF, or NPY.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="A .png, or an .npy.")],
    white_level: Annotated[
        int | None, typer.Option(help="A saturated pixel's value in 16 bits.", show_default="65535")
    ] = None,
    device: DeviceOption = "auto",
) -> None:
    """Decode a capture to an image, a depth map or a spectrum."""
    from phasecast.lenses.decoder import Decoder
    from phasecast.lenses.lens import Lens

    check_output_is_not_input(output, capture, lens)
    is_onnx = lens.suffix.lower() == ".onnx"
    decoder = Decoder.load(lens, device) if is_onnx else Lens.load(lens).decoder(device)
    with suppress_decoder_warnings():
        data, _ = decoder.to_file(capture, output.suffix[1:] or output.name, white_level)
    write_atomically(output, data)
    typer.echo(f"Wrote {output}.")


@commands.command("phase")
def write_phase_hologram(lens: LensArgument, bench: BenchOption, output: OutputOption) -> None:
    """Write the optical element's phase as a hologram, to test it on a panel."""
    from phasecast.lenses.lens import Lens

    Lens.load(lens).hologram(Bench.load(bench)).save(output)
    typer.echo(f"Wrote {output}.")
