"""The `compare` command."""

from pathlib import Path
from typing import Annotated

import typer

from phasecast.cli.depth_options import (
    BrightOption,
    DepthModelOption,
    DepthOption,
    LimitOption,
    SideBySideOption,
    ValuesOption,
    make_depth_predictor,
)
from phasecast.cli.options import (
    BenchOption,
    DeviceOption,
    ImageArgument,
    OutputOption,
    check_output_is_not_input,
)
from phasecast.cli.stderr import suppress_decoder_warnings
from phasecast.optics.bench import Bench
from phasecast.scenes.depth.options import DepthOptions

commands = typer.Typer()


@commands.command("compare")
def compare_methods(
    image_path: ImageArgument,
    bench: BenchOption,
    output: OutputOption = Path("comparison.png"),
    method: Annotated[
        list[str] | None,
        typer.Option(help="Repeat for each method.", show_default="all that apply"),
    ] = None,
    device: DeviceOption = "auto",
    depth: DepthOption = None,
    depth_model: DepthModelOption = None,
    side_by_side: SideBySideOption = False,
    depth_values: ValuesOption = None,
    depth_bright: BrightOption = None,
    depth_near: LimitOption = None,
    depth_far: LimitOption = None,
) -> None:
    """Print each method's simulated quality and its time, and make a contact sheet."""
    from rich.console import Console

    from phasecast.io.files import require_suffix, write_atomically
    from phasecast.io.png import encode_image_png
    from phasecast.scenes.readers.dispatch import read_render_input

    check_output_is_not_input(require_suffix(output, ".png", "a PNG"), image_path, depth)
    options = DepthOptions(depth_values, depth_bright, depth_near, depth_far)
    with suppress_decoder_warnings():
        bench_config = Bench.load(bench)
        pixels, depth_map = read_render_input(
            image_path,
            depth,
            side_by_side,
            options,
            depth_predictor=make_depth_predictor(depth_model, device),
        )
    from phasecast.evaluation import comparison

    # A low refresh rate keeps the spinner from affecting the timings.
    with Console(stderr=True, markup=False).status("Comparing", refresh_per_second=1) as status:
        result = comparison.compare(
            pixels,
            bench_config,
            depth_map,
            method,
            device,
            lambda entry: status.update(f"Finished {entry.method}"),
        )
    if depth_map:
        typer.echo(f"Read the depth as: {depth_map.reading}.\n")
    typer.echo(result.table() + "\n")
    for reason in result.skipped.values():
        typer.echo(f"Left out: {reason}")
    write_atomically(output, encode_image_png(result.sheet))
    typer.echo(f"Wrote {output}.")
