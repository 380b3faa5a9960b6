"""The `phasecast ghost` commands."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from phasecast.cli.options import DeviceOption, check_output_is_not_input, require_unused_path
from phasecast.errors import GhostError
from phasecast.ghost.constants import (
    CLASSICAL_METHODS,
    MASK_KINDS,
    NETWORK_METHODS,
    PATTERN_SET_KINDS,
)
from phasecast.io.files import require_writable, write_atomically

commands = typer.Typer(
    name="ghost", help="Ghost imaging with a single-pixel detector.", no_args_is_help=True
)

MaskOption = Annotated[Path, typer.Option(help="A file from `ghost mask`, or custom patterns.")]
MethodOption = Annotated[
    str | None,
    typer.Option(
        help=f"{', '.join((*NETWORK_METHODS, *CLASSICAL_METHODS))} or a model.",
        show_default="tv, or a learned mask's decoder where verified",
    ),
]
SignalsArgument = Annotated[Path, typer.Argument(help="Signals or a raw trace: NPY, MAT or text.")]
VariableOption = Annotated[
    str | None, typer.Option(help="A table's columns; or a MAT file's ARRAY or ARRAY:COLUMNS.")
]
DetectorsOption = Annotated[
    int | None, typer.Option(help="The number of channels, if every one is a detector.")
]
NoiseOption = Annotated[
    float, typer.Option(help="Standard deviation of a sample, as a fraction of the mean signal.")
]
MarksOption = Annotated[bool, typer.Option(help="Include the timing marks (two slits).")]
ObjectsOption = Annotated[
    Path | None,
    typer.Option(
        help="An image, a directory, NPY, NPZ or MNIST IDX.", show_default="synthetic digits"
    ),
]
_MAX_PRINTED_ROWS = 20


def _validate_output_suffix(output: Path, *allowed_suffixes: str) -> str:
    if output.suffix.lower() not in allowed_suffixes:
        raise GhostError(
            f"The name of the output {output} must end in {' or '.join(allowed_suffixes)}."
        )
    return require_writable(output).suffix.lower()


@commands.command("mask")
def write_mask(
    output: Annotated[Path, typer.Option("--output", "-o", help=".npy, or .png to print.")],
    kind: Annotated[
        str | None, typer.Option(help=", ".join((*MASK_KINDS, *PATTERN_SET_KINDS)) + ".")
    ] = None,
    size: Annotated[int, typer.Option(help="P: the image's side, in pixels.")] = 32,
    measurements: Annotated[int, typer.Option(help="M: the number of measurements.")] = 128,
    seed: int = 0,
    patterns: Annotated[Path | None, typer.Option(help="Use custom patterns: NPY or MAT.")] = None,
    model: Annotated[Path | None, typer.Option(help="Use the mask of this ONNX decoder.")] = None,
    paired: Annotated[
        bool, typer.Option("--paired", help="Make positive and negative pairs of a set.")
    ] = False,
    scale: Annotated[int, typer.Option(help="PNG pixels per mask pixel.")] = 1,
    marks: MarksOption = True,
) -> None:
    """Generate a sliding mask, or a pattern set for a static object."""
    from phasecast.ghost.masks.generation import resolve_mask
    from phasecast.ghost.readers.recordings import read_mask
    from phasecast.io.arrays import encode_npy

    suffix = _validate_output_suffix(output, ".npy", ".png")
    check_output_is_not_input(output, patterns, model)
    custom_mask = read_mask(patterns) if patterns else None
    loaded_model = None
    if model:
        from phasecast.onnx_models.model import Model

        loaded_model = Model.load(model)
    mask = resolve_mask(kind, size, measurements, seed, paired, custom_mask, loaded_model)
    if suffix == ".npy":
        write_atomically(output, encode_npy(mask))
        typer.echo(f"Wrote {output}, of shape {mask.shape}.")
        return
    from phasecast.ghost.plots import render_mask_images
    from phasecast.io.png import encode_image_png

    images = render_mask_images(mask, scale, marks)
    if mask.ndim == 3:
        paths = [output.with_stem(f"{output.stem}-{index:05}") for index in range(len(images))]
        message = f"Wrote {paths[0]} to {paths[-1]}."
    else:
        paths = [output]
        message = f"Wrote {output}. White is transparent."
    for path, image in zip(paths, images, strict=True):
        write_atomically(path, encode_image_png(image))
    typer.echo(message)


@commands.command("simulate")
def simulate_recording(
    mask: MaskOption,
    output: Annotated[Path, typer.Option("--output", "-o", help=".npy or .csv.")],
    objects: ObjectsOption = None,
    count: Annotated[int, typer.Option(help="The maximum number of objects.")] = 1,
    binary: Annotated[bool, typer.Option("--binary/--grey")] = True,
    detectors: Annotated[
        int, typer.Option(min=1, max=16, help="The number of adjacent detectors.")
    ] = 1,
    noise: NoiseOption = 0.01,
    seed: Annotated[int, typer.Option(min=0)] = 0,
    samples_per_column: Annotated[
        float | None, typer.Option(help="Simulate a raw trace at this rate.")
    ] = None,
    backward: bool = False,
    marks: MarksOption = True,
) -> None:
    """Simulate the signals or the raw trace that a detector would record."""
    from phasecast.ghost.readers.recordings import read_mask, serialise_recording
    from phasecast.ghost.simulation import simulate_from_source

    suffix = _validate_output_suffix(output, ".npy", ".csv")
    check_output_is_not_input(output, mask, objects)
    samples = simulate_from_source(
        read_mask(mask),
        objects,
        count,
        binary,
        detectors,
        noise,
        seed,
        samples_per_column,
        backward,
        marks,
    )
    write_atomically(output, serialise_recording(samples, suffix[1:]))
    typer.echo(f"Wrote {output}, of shape {samples.shape}.")


@commands.command("reconstruct")
def reconstruct_images(
    signals: SignalsArgument,
    mask: MaskOption,
    output: Annotated[Path, typer.Option("--output", "-o", help=".npy or .png.")],
    method: MethodOption = None,
    variable: VariableOption = None,
    detectors: DetectorsOption = None,
    gain: Annotated[
        float | None,
        typer.Option(help="Signal of one transparent pixel.", show_default="estimated"),
    ] = None,
    offset: Annotated[
        float, typer.Option(help="Signal with no light. Estimated for a raw trace.")
    ] = 0,
    noise: NoiseOption = 0.01,
    sample_rate_hz: Annotated[
        float | None, typer.Option(help="For a trace with no time column.")
    ] = None,
    pixel_um: Annotated[
        float | None, typer.Option(help="The mask's pixel pitch, for a speed in m/s.")
    ] = None,
    as_json: Annotated[
        bool, typer.Option("--json", help="Print each image's metadata as JSON.")
    ] = False,
    device: DeviceOption = "auto",
) -> None:
    """Reconstruct each object's image and, from a raw trace, its start, speed and direction."""
    from phasecast.ghost.plots import tile_images
    from phasecast.ghost.readers.recordings import read_mask, read_recording
    from phasecast.io.arrays import encode_npy
    from phasecast.io.png import encode_image_png

    suffix = _validate_output_suffix(output, ".npy", ".png")
    check_output_is_not_input(output, signals, mask)
    patterns = read_mask(mask)
    recording = read_recording(signals, variable, sample_rate_hz, detectors)
    # Imported last, so that invalid input fails before torch loads.
    from phasecast.ghost.reconstructor import Reconstructor

    result = Reconstructor(patterns, method, noise=noise, device=device)(recording, gain, offset)
    findings = result.findings(pixel_um)
    data = (
        encode_npy(result.pictures)
        if suffix == ".npy"
        else encode_image_png(tile_images(result.pictures))
    )
    write_atomically(output, data)
    for problem in result.problems[:_MAX_PRINTED_ROWS]:
        typer.echo(f"Left out: {problem}", err=True)
    if as_json:
        typer.echo(json.dumps(findings, indent=2))
        return
    print_findings(findings if result.transits else [])
    typer.echo(f"Wrote {output}: {result.format_summary()}.")


def print_findings(findings: list[dict[str, object]]) -> None:
    """Print one line of metadata for each of the first images."""
    for row in findings[:_MAX_PRINTED_ROWS]:
        fields = [
            f"{key} {value:.5g}" if isinstance(value, float) else f"{key} {value}"
            for key, value in row.items()
        ]
        typer.echo(", ".join(fields))


@commands.command("evaluate")
def evaluate_methods(
    objects: ObjectsOption = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The chart.", show_default="cnr.png")
    ] = None,
    count: int = 2000,
    size: Annotated[int, typer.Option(min=2, max=128)] = 32,
    kind: Annotated[list[str] | None, typer.Option(show_default="every mask")] = None,
    method: Annotated[list[str] | None, typer.Option(show_default="all")] = None,
    rate: Annotated[list[float] | None, typer.Option(show_default="0.0625 to 1")] = None,
    noise: NoiseOption = 0.01,
    device: DeviceOption = "auto",
) -> None:
    """Tabulate and plot CNR against the sampling rate, for each mask and method."""
    from rich.progress import track

    from phasecast.ghost.evaluation import (
        DEFAULT_SAMPLING_RATES,
        evaluate_ghost,
        format_score_table,
    )
    from phasecast.ghost.plots import plot_scores
    from phasecast.ghost.readers.objects import read_objects
    from phasecast.io.png import encode_image_png

    output = output or require_unused_path("cnr.png")
    _validate_output_suffix(output, ".png")
    check_output_is_not_input(output, objects)
    test_objects = read_objects(objects, (size, size), count)
    score_iterator = evaluate_ghost(
        test_objects,
        kind or MASK_KINDS,
        method or (*CLASSICAL_METHODS, *NETWORK_METHODS),
        rate or DEFAULT_SAMPLING_RATES,
        noise=noise,
        device=device,
    )
    scores = list(track(score_iterator, transient=True))
    write_atomically(output, encode_image_png(plot_scores(scores)))
    typer.echo(f"Median CNR and wrong pixels, {len(test_objects)} objects:\n")
    typer.echo(f"{format_score_table(scores)}\n\nWrote {output}.")


@commands.command("limits")
def print_speed_limits(
    wavelength_nm: Annotated[float, typer.Option()],
    distance_mm: Annotated[float, typer.Option(help="From the mask to the object.")],
    sample_rate_hz: Annotated[float, typer.Option()],
    pixel_um: Annotated[float, typer.Option(help="The mask's pixel pitch.")],
    size: int = 32,
    measurements: int = 128,
    detail_um: Annotated[float | None, typer.Option(show_default="one pixel")] = None,
    exposures: Annotated[int | None, typer.Option(show_default="the measurements")] = None,
    speed_m_s: Annotated[float | None, typer.Option(show_default="the limit")] = None,
) -> None:
    """Compute the speed limit and the imaging time."""
    parameters = dict(locals())
    from phasecast.ghost.speed_limit import speed_limits

    for key, value in asdict(speed_limits(**parameters)).items():
        typer.echo(f"{key} = {value:.4g}")
