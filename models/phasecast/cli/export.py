"""The `export` command, and the options that describe a third-party model."""

from pathlib import Path
from typing import Annotated

import typer

from phasecast.cli.options import check_output_is_not_input, require_unused_path
from phasecast.errors import PhasecastError
from phasecast.optics.bench import Bench

_PANEL = "For a third-party ONNX file"

InputsOption = Annotated[
    str | None,
    typer.Option(
        help="Input channels, such as amplitude or srgb,nearness.", rich_help_panel=_PANEL
    ),
]
OutputsOption = Annotated[
    str | None,
    typer.Option(help="Output channels, such as phase or real,imaginary.", rich_help_panel=_PANEL),
]
TrainedForOption = Annotated[
    Path | None, typer.Option(help="The bench it was trained for.", rich_help_panel=_PANEL)
]
PlaneOption = Annotated[
    str | None, typer.Option(help="Output plane: panel or picture.", rich_help_panel=_PANEL)
]
MultipleOption = Annotated[
    int | None, typer.Option(help="Input sizes must be multiples of this.", rich_help_panel=_PANEL)
]

commands = typer.Typer()


def print_trial_psnr(psnr_db: float | None) -> None:
    """Print the PSNR of a model's validation run, if it has one."""
    if psnr_db is not None:
        typer.echo(
            f"Simulated PSNR of a test image: {psnr_db:.1f} dB. If that is low for this network, "
            "check --plane, --inputs, --outputs and --bench."
        )


@commands.command("export")
def export_model(
    source: Annotated[
        str,
        typer.Argument(help="A pretrained network's name, weights from train, or an .onnx file."),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", help="The output file.", show_default="SOURCE.onnx"),
    ] = None,
    inputs: InputsOption = None,
    outputs: OutputsOption = None,
    bench: TrainedForOption = None,
    plane: PlaneOption = None,
    multiple: MultipleOption = None,
) -> None:
    """Export a network as one ONNX file, with its model card in the metadata."""
    from phasecast.io.files import require_suffix

    output = output or require_unused_path(f"{Path(source).stem}.onnx")
    check_output_is_not_input(require_suffix(output, ".onnx", "an ONNX model"), Path(source))
    if source.lower().endswith(".onnx"):
        from phasecast.model_validation import validate_model
        from phasecast.onnx_models.model import Model

        bench_config = Bench.load(bench) if bench else None
        model = Model.load(
            source,
            inputs=inputs,
            outputs=outputs,
            bench=bench_config,
            plane=plane,
            multiple=multiple,
        )
        psnr_db = validate_model(model, "cpu")
        model.save(output)
        print_trial_psnr(psnr_db)
    elif inputs or outputs or bench or plane or multiple:
        raise PhasecastError(
            "--inputs, --outputs, --bench, --plane and --multiple apply only to an .onnx source. "
            "Omit them: weights already include a model card."
        )
    else:
        from phasecast.onnx_models import export as onnx_export

        onnx_export.export(source, output)
    typer.echo(f"Wrote {output}.")
