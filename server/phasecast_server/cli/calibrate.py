"""The commands of `phasecast calibrate` that need a server."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from phasecast.cli.calibrate import SignOption, commands
from phasecast.cli.options import ImageArgument, OutputOption
from phasecast.io.files import write_atomically
from phasecast.optics.bench import Bench
from phasecast_server.cli.connection import DisplayOption, UrlOption, open_client
from phasecast_server.cli.progress import DetachOption, follow_job

if TYPE_CHECKING:
    from phasecast_client import Calibration

WavelengthOption = Annotated[
    float | None, typer.Option(help="The wavelength, if the display has three.")
]


@commands.command(name="live")
def calibrate_display(
    display: DisplayOption,
    wavelength_nm: WavelengthOption = None,
    sign: SignOption = None,
    detach: DetachOption = False,
    url: UrlOption = None,
) -> None:
    """Calibrate a display with its driver's camera: show patterns, capture, fit and activate."""
    with open_client(url) as client:
        follow_job(client, client.jobs.calibrate(display, wavelength_nm, sign), detach)


@commands.command(name="look")
def save_capture(display: DisplayOption, output: OutputOption, url: UrlOption = None) -> None:
    """Capture an image with the camera of the display's driver, and save it as a PNG."""
    from phasecast.io.files import require_suffix

    with open_client(url) as client:
        write_atomically(
            require_suffix(output, ".png", "a PNG"), client.calibrations.capture(display)
        )
    typer.echo(f"Wrote {output}.")


@commands.command(name="refine")
def refine_hologram(
    image: ImageArgument, display: DisplayOption, captures: int = 20, url: UrlOption = None
) -> None:
    """Show an image on a calibrated display, and optimise it with the camera in the loop."""
    with open_client(url) as client:
        psnr_history_db = client.calibrations.refine(display, image, captures)
    typer.echo(
        f"The camera saw {psnr_history_db[0]:.1f} dB at first, "
        f"and sees {max(psnr_history_db):.1f} dB now."
    )


@commands.command(name="list")
def list_calibrations(display: DisplayOption, url: UrlOption = None) -> None:
    """List a display's calibrations."""
    with open_client(url) as client:
        _print_calibrations(client.calibrations.all(display))


@commands.command(name="upload")
def upload_calibration(file: Path, display: DisplayOption, url: UrlOption = None) -> None:
    """Upload the output of `fit` as a display's next calibration version, and activate it."""
    with open_client(url) as client:
        _print_calibrations(client.calibrations.upload(display, file))


@commands.command(name="use")
def activate_calibration(version: int, display: DisplayOption, url: UrlOption = None) -> None:
    """Activate a stored calibration version."""
    with open_client(url) as client:
        _print_calibrations(client.calibrations.activate(display, version))


@commands.command(name="rollback")
def roll_back_calibration(
    display: DisplayOption, wavelength_nm: WavelengthOption = None, url: UrlOption = None
) -> None:
    """Activate the calibration version that precedes the active one."""
    with open_client(url) as client:
        _print_calibrations(client.calibrations.roll_back(display, wavelength_nm))


@commands.command(name="off")
def deactivate_calibration(display: DisplayOption, url: UrlOption = None) -> None:
    """Deactivate calibration and render for the ideal bench. All versions remain stored."""
    with open_client(url) as client:
        _print_calibrations(client.calibrations.deactivate(display))


@commands.command(name="download")
def download_calibration(
    version: int, display: DisplayOption, output: OutputOption, url: UrlOption = None
) -> None:
    """Download a calibration version, or its report's plots if --output ends in .png."""
    with open_client(url) as client:
        calibrations = client.calibrations
        fetch_bytes = (
            calibrations.report if output.suffix.lower() == ".png" else calibrations.download
        )
        write_atomically(output, fetch_bytes(display, version))
    typer.echo(f"Wrote {output}.")


@commands.command(name="delete")
def delete_calibration(version: int, display: DisplayOption, url: UrlOption = None) -> None:
    """Delete an inactive calibration version."""
    with open_client(url) as client:
        client.calibrations.delete(display, version)
    typer.echo(f"Deleted {version}.")


@commands.command(name="virtual")
def run_virtual_driver(
    display: DisplayOption,
    seed: Annotated[int, typer.Option(min=0, help="The random seed for the imperfections.")] = 0,
    variation_rad: Annotated[
        float, typer.Option(min=0, max=8, help="The aberration's variation across the field.")
    ] = 0,
    url: UrlOption = None,
) -> None:
    """Run a driver and camera for a display, on a simulated bench with imperfections."""
    from phasecast_client.driver import drive
    from phasecast_client.panels.options import PanelOptions
    from phasecast_server.cli.virtual_devices import VirtualDevices

    with open_client(url) as client:
        devices = VirtualDevices(Bench.parse(client.display(display).bench), seed, variation_rad)
        typer.echo(f"Driving {display}. Ctrl+C stops.")
        options = PanelOptions(settle_ms=0)
        with closing(
            drive(client.url, display, devices, options=options, camera=devices)
        ) as frames:
            for _ in frames:
                pass


def _print_calibrations(calibrations: list[Calibration]) -> None:
    for calibration in calibrations:
        if calibration.active:
            state = "active"
        elif calibration.accepted:
            state = "stored"
        else:
            state = "not accepted"
        error = calibration.report["held_out_error"]
        typer.echo(
            f"{calibration.version}  {calibration.wavelength_nm:g} nm  error {error:.1%}  {state}"
        )
