"""The render demo: send one frame through a real server and driver."""

import os
import secrets
import shlex
import shutil
import sys
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

import typer
from pydantic import SecretStr

from phasecast.cli.stderr import suppress_decoder_warnings
from phasecast.errors import PhasecastError
from phasecast.hologram import Hologram
from phasecast.io.files import write_atomically
from phasecast.io.pixel_formats import convert_to_uint8
from phasecast.methods.registry import find_method
from phasecast.optics.bench import Bench
from phasecast.scenes.depth.normalisation import Depth
from phasecast.scenes.depth.options import DepthOptions
from phasecast.scenes.readers.rgbd import read_rgbd
from phasecast.scenes.rgbd_image import fit_rgbd
from phasecast_client import Client
from phasecast_client.driver import drive
from phasecast_client.screens import open_screen
from phasecast_server.cli.demo.output_files import save_demo_outputs
from phasecast_server.cli.demo.sample_scene import draw_sample_scene
from phasecast_server.server import ServerProcess
from phasecast_server.settings import Settings

BENCH_FILE = Path(__file__).with_name("bench.toml")


def run_render_demo(
    image_path: Path | None,
    depth_path: Path | None,
    output_directory: Path,
    method_name: str,
    device: str,
) -> None:
    """Render an image, or the sample scene if `image_path` is None, and save the results."""
    bench = Bench.load(BENCH_FILE)
    method = find_method(method_name)
    if image_path:
        with suppress_decoder_warnings():
            scene = read_rgbd(image_path, depth_path, False, DepthOptions())
    elif depth_path:
        raise PhasecastError(
            "--depth requires an image. Pass the image that the depth map belongs to."
        )
    else:
        sample_image, sample_nearness = draw_sample_scene(*bench.roi_shape)
        sample_depth = Depth.from_nearness(sample_nearness) if method.takes_depth else None
        scene = sample_image, sample_depth
    pixels, depth = fit_rgbd(*scene, bench.roi_shape)
    image = convert_to_uint8(pixels).squeeze()
    nearness = depth.nearness if depth else None
    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        start_temporary_server(Path(temporary_directory), device) as server,
    ):
        typer.echo(f"Started a server on {server.url} with {server.devices[0]}.")
        frame_directory = Path(temporary_directory) / "frames"
        driver = drive(server.url, "demo", open_screen(f"folder:{frame_directory}"), server.token)
        with Client(server.url, server.token) as client, closing(driver):
            client.put_display("demo", bench.to_dict(), method.name)
            start_time = time.perf_counter()
            if nearness is None:
                client.show("demo", image)
            else:
                client.show("demo", image, nearness, depth_values="disparity")
            next(driver)
            elapsed_ms = 1000 * (time.perf_counter() - start_time)
        hologram = Hologram.load(next(frame_directory.glob("*.png")), bench)
    if depth and depth_path:
        typer.echo(f"Read the depth as: {depth.reading}.")
    typer.echo(
        f"POSTed a picture; the driver saved its 1080p colour hologram {elapsed_ms:.0f} ms later."
    )
    save_demo_outputs(output_directory, image, nearness, hologram, method.name)
    bench_path = output_directory / "bench.toml"
    if not bench_path.exists():  # An existing file may contain the user's edits.
        write_atomically(bench_path, BENCH_FILE.read_bytes())
    typer.echo(_format_next_steps(output_directory))


@contextmanager
def start_temporary_server(data_directory: Path, device: str) -> Iterator[ServerProcess]:
    """Run a server in a thread, on a free port with a random token, until the context exits."""
    token = SecretStr(secrets.token_urlsafe())
    server = ServerProcess.open(
        # model_construct ignores environment variables, which could point to a real store.
        Settings.model_construct(port=0, data=data_directory, device=device, token=token)
    )
    thread = threading.Thread(target=server.run)
    thread.start()
    try:
        yield server
    finally:
        server.stop()
        thread.join()


def _format_next_steps(output_directory: Path) -> str:
    bench = shlex.quote(str(output_directory / "bench.toml"))
    hologram = shlex.quote(str(output_directory / "hologram.png"))
    is_on_path = shutil.which("phasecast") is not None
    command = "phasecast" if is_on_path else shlex.quote(os.path.relpath(sys.argv[0]))
    return f"""
Open {output_directory / "side-by-side.png"}; the full-size images are in the same directory.

Try next:
  {command} simulate {hologram} --bench {bench} --sweep -o sweep.gif
  {command} demo YOUR-PHOTO.jpg --method fine
  {command} demo --calibrate    # a bench with imperfections, before and after
  {command} serve    # then open the console at the link that it prints

For your own SLM, enter its parameters in {bench}, then:
  {command} render YOUR-PHOTO.jpg --bench {bench} -o hologram.png
  {command} simulate hologram.png --bench {bench} -o view.png"""
