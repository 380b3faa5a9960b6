"""Options and output-path checks that several commands use."""

import os
from pathlib import Path
from typing import Annotated

import typer

from phasecast.errors import PhasecastError

BenchOption = Annotated[Path, typer.Option(help="The bench's TOML file.", metavar="BENCH.toml")]
CalibrationOption = Annotated[
    Path | None, typer.Option(help="From `phasecast calibrate fit`.", metavar="FILE")
]
DeviceOption = Annotated[
    str, typer.Option(envvar="PHASECAST_DEVICE", help="auto, cpu, cuda or cuda:N.")
]
METHOD_HELP = "See `phasecast methods`; or an .onnx file."
MethodOption = Annotated[str, typer.Option(help=METHOD_HELP)]
ImageArgument = Annotated[
    Path, typer.Argument(metavar="picture", help="PNG, JPEG, HEIC, BMP, TIFF or WebP.")
]
OutputOption = Annotated[Path, typer.Option("--output", "-o", help="The file to write.")]


def check_output_is_not_input(output: Path, *inputs: Path | None) -> None:
    """Raise PhasecastError if `output` resolves to one of `inputs`."""
    if any(os.path.realpath(output) == os.path.realpath(file) for file in inputs if file):
        raise PhasecastError(
            f"The output {output} is also an input, which would be lost. Give -o another path."
        )


def require_unused_path(name: str) -> Path:
    """Return the default output path `name`, or raise PhasecastError if it exists."""
    if os.path.lexists(name):
        raise PhasecastError(f"{name} exists and would be lost. Name the output with -o.")
    return Path(name)
