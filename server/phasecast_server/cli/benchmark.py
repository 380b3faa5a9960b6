"""The `benchmark` command."""

import json
from dataclasses import asdict
from typing import Annotated

import typer

from phasecast.cli.options import BenchOption, DeviceOption
from phasecast.methods.registry import DEFAULT_METHOD
from phasecast.optics.bench import Bench

commands = typer.Typer()


@commands.command("benchmark")
def run_benchmark(
    bench: BenchOption,
    method: Annotated[str, typer.Option(help="See `phasecast methods`.")] = DEFAULT_METHOD,
    has_depth: Annotated[bool, typer.Option("--with-depth", help="Send RGB-D frames.")] = False,
    fps: Annotated[
        float, typer.Option(min=0.1, help="The send rate at which frame age is measured.")
    ] = 60,
    duration_s: Annotated[
        float, typer.Option(min=0.1, max=3600, help="The duration of each of the two measurements.")
    ] = 5,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON.")] = False,
    device: DeviceOption = "auto",
) -> None:
    """Measure the frame rate and frame age from a sender to a driver, on a temporary server."""
    from phasecast.errors import PhasecastError
    from phasecast_client import ClientError
    from phasecast_server.cli.serving_benchmark.measurement import measure_serving

    try:
        result = measure_serving(Bench.load(bench), method, device, has_depth, duration_s, fps)
    except ClientError as error:
        raise PhasecastError(str(error)) from error
    if as_json:
        typer.echo(json.dumps(asdict(result)))
        return
    stage_summary = ", ".join(
        f"{stage} {mean_ms:.2f}" for stage, mean_ms in result.stage_ms.items()
    )
    compile_state = "compiled" if result.is_compiled else "not compiled"
    typer.echo(f"{method} on {result.device}, {compile_state}")
    typer.echo(f"Highest rate at the driver: {result.max_fps:.1f} frames/s")
    typer.echo(
        f"Frame age at {result.paced_fps:.1f} frames/s, over {result.frame_count} frames: "
        f"{result.age_p50_ms:.1f} ms at the median, {result.age_p99_ms:.1f} ms at the 99th "
        "percentile"
    )
    typer.echo(f"Mean ms for a frame in each stage: {stage_summary}")
