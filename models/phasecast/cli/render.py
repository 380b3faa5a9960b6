"""The `render` and `methods` commands."""

import json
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
    METHOD_HELP,
    BenchOption,
    CalibrationOption,
    DeviceOption,
    OutputOption,
    check_output_is_not_input,
)
from phasecast.cli.stderr import suppress_decoder_warnings
from phasecast.errors import MethodError
from phasecast.methods.registry import find_method, load_methods, select_default_method
from phasecast.optics.bench import Bench
from phasecast.scenes.depth.options import DepthOptions

commands = typer.Typer()


@commands.command("render")
def render_hologram(
    input_path: Annotated[
        Path,
        typer.Argument(
            metavar="picture",
            help="An image, a TIFF stack, PLY, OBJ, STL, GLB or glTF, or spots in CSV or JSON.",
        ),
    ],
    bench: BenchOption,
    output: OutputOption,
    method: Annotated[
        str | None, typer.Option(help=METHOD_HELP, show_default="fast, or the input type's default")
    ] = None,
    calibration: CalibrationOption = None,
    device: DeviceOption = "auto",
    depth: DepthOption = None,
    depth_model: DepthModelOption = None,
    side_by_side: SideBySideOption = False,
    depth_values: ValuesOption = None,
    depth_bright: BrightOption = None,
    depth_near: LimitOption = None,
    depth_far: LimitOption = None,
    views: Annotated[
        str | None, typer.Option(help="The image is a grid of views.", metavar="COLUMNSxROWS")
    ] = None,
    gaze: Annotated[
        str | None, typer.Option(help="The gaze position, from 0 to 1.", metavar="X,Y")
    ] = None,
    pupil_mm: Annotated[
        str | None, typer.Option(help="Steer the light to a pupil at this position.", metavar="X,Y")
    ] = None,
    true_size: Annotated[
        bool, typer.Option("--true-size", help="A 3D file is in millimetres; do not scale it.")
    ] = False,
    axes: Annotated[
        str | None,
        typer.Option(
            help="A 3D file's axes: opengl, opencv, z-up, ros, unity or unreal.",
            show_default="opengl; opencv for splats",
        ),
    ] = None,
) -> None:
    """Render the hologram of an image, a 3D scene or a list of spots."""
    from phasecast.hologram import validate_output_path
    from phasecast.scenes.readers.dispatch import SceneOptions, read_render_input
    from phasecast.scenes.readers.embedded_depth import has_embedded_depth
    from phasecast.scenes.spots import Spots

    bench_config = Bench.load(bench)
    check_output_is_not_input(
        validate_output_path(output, bench_config), input_path, depth, depth_model, calibration
    )
    options = DepthOptions(depth_values, depth_bright, depth_near, depth_far)
    with suppress_decoder_warnings():
        render_input, depth_map = read_render_input(
            input_path,
            depth,
            side_by_side,
            options,
            SceneOptions(views, gaze, true_size, axes, pupil_mm),
            depth_predictor=make_depth_predictor(depth_model, device),
        )
    # Imported last, so that invalid input fails before torch loads.
    from phasecast.rendering.renderer import Renderer

    renderer = Renderer(
        bench_config,
        method or select_default_method(render_input, bench_config),
        device,
        calibration,
    )
    hologram = renderer.render(render_input, depth_map)
    hologram.save(output)
    if hologram.depth_reading:
        typer.echo(f"Read the depth as: {hologram.depth_reading}.")
    elif has_embedded_depth(input_path):
        typer.echo(
            "Rendered in 2D, but the image has an embedded depth map. Give it as --depth too for "
            "3D."
        )
    if isinstance(render_input, Spots):
        from phasecast.evaluation.metrics import measure_spots

        uniformity, efficiency, powers = measure_spots(hologram, render_input)
        typer.echo(
            f"{len(powers)} spots: uniformity {uniformity:.3f}, efficiency {efficiency:.3f}."
        )
    typer.echo(f"Wrote {output} with {renderer.method.name} on {renderer.device}.")


@commands.command("methods")
def list_methods(
    as_json: Annotated[bool, typer.Option("--json", help="Print a JSON list.")] = False,
    bench_of: Annotated[
        str | None, typer.Option(help="Print the bench that it was trained for.", metavar="METHOD")
    ] = None,
) -> None:
    """List the rendering methods."""
    if bench_of:
        card = find_method(bench_of).card
        if not (card and card.bench):
            raise MethodError(f"{bench_of} was not trained for one bench. Use your own bench file.")
        typer.echo(json.dumps(card.bench.to_dict()) if as_json else card.bench.to_toml().strip())
    elif as_json:
        typer.echo(
            json.dumps(
                [{"name": method.name, "summary": method.summary} for method in load_methods()],
                indent=2,
            )
        )
    else:
        typer.echo("\n".join(f"{method.name:<19}{method.summary}" for method in load_methods()))
