"""The `phasecast models` commands, which manage a server's models."""

from pathlib import Path
from typing import Annotated

import typer

from phasecast.cli.export import (
    InputsOption,
    MultipleOption,
    OutputsOption,
    PlaneOption,
    TrainedForOption,
    print_trial_psnr,
)
from phasecast.cli.options import OutputOption
from phasecast.errors import PhasecastError
from phasecast.io.files import require_suffix, write_atomically
from phasecast.networks.depth_conventions import DEPTH_CONVENTIONS
from phasecast.optics.bench import Bench
from phasecast_server.cli.connection import UrlOption, open_client

commands = typer.Typer(name="models", help="Manage a server's ONNX models.", no_args_is_help=True)

ModelArgument = Annotated[str, typer.Argument(help="NAME, or NAME@VERSION.")]


@commands.command(name="upload")
def upload_model(
    file: Path,
    name: Annotated[str | None, typer.Option(show_default="the file's stem")] = None,
    display: Annotated[str | None, typer.Option(help="Switch this display to the model.")] = None,
    url: UrlOption = None,
    inputs: InputsOption = None,
    outputs: OutputsOption = None,
    bench: TrainedForOption = None,
    plane: PlaneOption = None,
    multiple: MultipleOption = None,
) -> None:
    """Upload an ONNX file as a model's next version."""
    bench_fields = Bench.load(bench).to_dict() if bench else None
    with open_client(url) as client:
        stored_model = client.upload_model(
            name or file.stem,
            file,
            inputs=inputs,
            outputs=outputs,
            bench=bench_fields,
            plane=plane,
            multiple=multiple,
        )
    convention = stored_model.card["inputs"][0]
    if convention in DEPTH_CONVENTIONS:
        typer.echo(
            f"Stored as the depth model {stored_model.name}@{stored_model.version}: "
            f"{convention} to {stored_model.card['outputs'][0]}."
        )
    else:
        typer.echo(f"Stored as the method {stored_model.method}.")
    print_trial_psnr(stored_model.psnr_db)
    if display:
        use_model(f"{stored_model.name}@{stored_model.version}", display, url)


@commands.command(name="use")
def use_model(
    model: ModelArgument, display: Annotated[str, typer.Option()], url: UrlOption = None
) -> None:
    """Switch a display to a model, starting with its next frame."""
    with open_client(url) as client:
        display_state = client.set_method(display, f"model:{model.removeprefix('model:')}")
    typer.echo(f"{display_state.name} renders with {display_state.method}.")


@commands.command(name="list")
def list_models(url: UrlOption = None) -> None:
    """List every version of every model."""
    with open_client(url) as client:
        for model in client.models():
            inputs = ",".join(model.card["inputs"])
            outputs = ",".join(model.card["outputs"])
            typer.echo(
                f"{model.name}@{model.version}  {inputs} to {outputs}  {model.bytes:,} bytes"
            )


@commands.command(name="download")
def download_model(model: ModelArgument, output: OutputOption, url: UrlOption = None) -> None:
    """Download a model version as it was uploaded. Defaults to the latest version."""
    require_suffix(output, ".onnx", "an ONNX model")
    with open_client(url) as client:
        write_atomically(output, client.download_model(*_parse_model_reference(model)))
    typer.echo(f"Wrote {output}.")


@commands.command(name="delete")
def delete_model(model: ModelArgument, url: UrlOption = None) -> None:
    """Delete a model version, or all versions if none is specified."""
    with open_client(url) as client:
        client.delete_model(*_parse_model_reference(model))
    typer.echo(f"Deleted {model}.")


def _parse_model_reference(model: str) -> tuple[str, int | None]:
    name, separator, version = model.removeprefix("model:").partition("@")
    if separator and not version.isdecimal():
        raise PhasecastError(f"The version in NAME@VERSION must be a number, not {version[:40]!r}.")
    return name, int(version) if separator else None
