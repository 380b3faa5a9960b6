"""The calibration demo: a real server calibrates a virtual bench."""

import tempfile
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import typer
from PIL import Image

from phasecast.evaluation.simulation import expose_intensity
from phasecast.io.contact_sheet import make_contact_sheet
from phasecast.io.files import make_directory, write_atomically
from phasecast.io.images import read_picture
from phasecast.io.pixel_formats import convert_to_uint8
from phasecast.io.png import encode_image_png
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.scenes.resize import fit_image
from phasecast_client import Client
from phasecast_client.driver import drive
from phasecast_client.panels.options import PanelOptions
from phasecast_server.cli.demo.render_demo import start_temporary_server
from phasecast_server.cli.demo.sample_chart import draw_sample_chart
from phasecast_server.cli.progress import follow_job
from phasecast_server.cli.virtual_devices import VirtualDevices

BENCH = Bench(512, 320, 8.0, (520.0,), 85.0, 420, 236)


def run_calibration_demo(
    image_path: Path | None, output_directory: Path, method: str, device: str
) -> None:
    """Calibrate a virtual bench, and save the report and the image before and after."""
    source_image = read_picture(image_path) if image_path else draw_sample_chart(*BENCH.roi_shape)
    resized_image = Image.fromarray(
        convert_to_uint8(fit_image(source_image, BENCH.roi_shape)).squeeze()
    )
    image = np.asarray(resized_image.convert("L"))
    devices = VirtualDevices(BENCH)
    stop_requested = threading.Event()
    driver_connected = threading.Event()
    make_directory(output_directory)

    def run_driver() -> None:
        options = PanelOptions(settle_ms=0)
        with closing(
            drive(server.url, "demo", devices, server.token, options, camera=devices)
        ) as frames:
            for _ in frames:
                driver_connected.set()
                if stop_requested.is_set():
                    return

    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        start_temporary_server(Path(temporary_directory), device) as server,
        Client(server.url, server.token) as client,
    ):
        client.put_display("demo", BENCH.to_dict(), method)
        client.show("demo", image)
        driver_thread = threading.Thread(target=run_driver, daemon=True)
        driver_thread.start()
        driver_connected.wait(30)
        intensity_before = devices.bench.compute_intensity(devices.levels)
        typer.echo("Calibrating a simulated bench with 64 captures. This takes about a minute.")
        follow_job(client, client.jobs.calibrate("demo"), detach=False)
        (calibration,) = client.calibrations.all("demo")
        report_png = client.calibrations.report("demo", 1)
        stop_requested.set()
        client.show("demo", image)
        driver_thread.join()
        intensity_after = devices.bench.compute_intensity(devices.levels)
    images_by_caption = {"Picture": image}
    for caption, intensity in (("Before", intensity_before), ("After", intensity_after)):
        # Both use the same exposure, which maps the calibrated white level to full scale.
        images_by_caption[f"{caption} calibration (simulated bench)"] = expose_intensity(
            np.float32(WHITE_LEVEL / calibration.report["white"]) * intensity[None]
        )
    comparison_path = output_directory / "before-and-after.png"
    report_path = output_directory / "calibration-report.png"
    write_atomically(
        comparison_path, encode_image_png(make_contact_sheet(images_by_caption, column_count=3))
    )
    write_atomically(report_path, report_png)
    typer.echo(f"Open {comparison_path} and {report_path}.")
