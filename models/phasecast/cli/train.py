"""The `train` command."""

from collections import deque
from pathlib import Path
from statistics import fmean
from typing import Annotated

import typer

from phasecast.cli.options import DeviceOption, require_unused_path
from phasecast.cli.stderr import suppress_decoder_warnings
from phasecast.networks.registry import DESIGNS, SIZE_SCALES, find_network_spec
from phasecast.optics.bench import Bench

_REPORT_COUNT = 40

commands = typer.Typer()

NetworkArgument = Annotated[
    str, typer.Argument(help=", ".join(spec.name for spec in DESIGNS) + ".")
]


@commands.command("train")
def train_network(
    name: NetworkArgument,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", help="Weights, or an .onnx model.", show_default="NAME.safetensors"
        ),
    ] = None,
    bench: Annotated[
        Path | None,
        typer.Option(help="The bench to train for.", show_default="the pretrained network's"),
    ] = None,
    image_directory: Annotated[
        Path | None,
        typer.Option("--pictures", help="A directory of images, added to the synthetic scenes."),
    ] = None,
    scenes: Annotated[
        Path | None, typer.Option(help="A directory of pairs such as room.png and room-depth.png.")
    ] = None,
    initial_weights: Annotated[
        Path | None, typer.Option("--polish", help="Fine-tune these weights.")
    ] = None,
    mask: Annotated[Path | None, typer.Option(help="The mask of a ghost-imaging decoder.")] = None,
    learn_mask: Annotated[
        bool, typer.Option("--learn-mask", help="Also optimise the mask.")
    ] = False,
    size: Annotated[str | None, typer.Option(help=" or ".join(SIZE_SCALES) + ".")] = None,
    steps: Annotated[int | None, typer.Option(min=1, show_default="set by the network")] = None,
    seed: Annotated[int, typer.Option(min=0, max=2**32)] = 0,
    perceptual: Annotated[
        bool, typer.Option(help="Add holo-encoder's perceptual loss, which downloads a model.")
    ] = False,
    checkpoint_every: Annotated[int, typer.Option(min=1, help="Steps between checkpoints.")] = 200,
    resume: Annotated[bool, typer.Option("--resume", help="Resume from the checkpoint.")] = False,
    device: DeviceOption = "auto",
) -> None:
    """Train a network."""
    from rich.progress import Progress

    spec = find_network_spec(name)
    output = output or require_unused_path(f"{spec.name}.safetensors")
    bench_config = Bench.load(bench) if bench else None
    from phasecast.ghost.readers.recordings import read_mask
    from phasecast.training.run import Training

    with suppress_decoder_warnings():
        training = Training(
            name,
            output,
            bench_config,
            pictures=image_directory,
            scenes=scenes,
            polish=initial_weights,
            mask=read_mask(mask) if mask else None,
            learn_mask=learn_mask,
            size=size,
            steps=steps,
            seed=seed,
            perceptual=perceptual,
            resume=resume,
            device=device,
        )
    config = training.config
    step_count = training.steps
    data_summary = f"{len(config.images)} photographs and {len(config.pairs)} RGB-D pairs"
    typer.echo(f"Training {spec.name} on {config.device} with {data_summary}.")
    recent_psnrs_db: deque[float] = deque(maxlen=max(step_count // _REPORT_COUNT, 1))
    with Progress(transient=True) as progress:
        task_id = progress.add_task(spec.name, total=step_count, completed=training.first_step)

        def report_progress(step: int, psnr_db: float) -> None:
            recent_psnrs_db.append(psnr_db)
            progress.update(task_id, completed=step)
            if step % (recent_psnrs_db.maxlen or 1) == 0:
                print(f"step {step} of {step_count}: {fmean(recent_psnrs_db):.2f} dB", flush=True)

        try:
            training.run(report_progress, checkpoint_every)
        except KeyboardInterrupt:
            if training.checkpoint.exists():
                print(f"Stopped. Add --resume to continue from {training.checkpoint}.")
            raise
    typer.echo(f"Wrote {output}.")
