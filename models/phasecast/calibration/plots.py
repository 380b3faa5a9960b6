"""Plots of a calibration's results."""

import math
from textwrap import wrap

import numpy as np
from PIL import Image, ImageDraw

from phasecast.io.contact_sheet import (
    ACCENT_COLOUR,
    MUTED_COLOUR,
    apply_colour_map,
    draw_text_panel,
    make_contact_sheet,
    quantise_to_uint8,
)
from phasecast.optics.aberration import compute_pupil_phase, make_frequency_axes
from phasecast.optics.calibrated.camera_geometry import CameraGeometry, bin_pixels
from phasecast.optics.calibrated.imperfections import Imperfections
from phasecast.optics.calibrated.report import CalibrationReport

_PANEL_SIZE_PX = 800, 600


def plot_report(
    report: CalibrationReport,
    imperfections: Imperfections,
    geometry: CameraGeometry,
    full_capture: np.ndarray,
    captured: np.ndarray,
    predicted: np.ndarray,
) -> np.ndarray:
    """Draw the report as an RGB contact sheet.

    `full_capture` is a whole sensor image. `captured` and `predicted` are intensities in the
    region of interest for a held-out frame.
    """
    captured, predicted = (np.nan_to_num(x / np.nanmean(x)) ** 0.5 for x in (captured, predicted))
    waves = imperfections.wavefront.numpy() / math.tau
    band = (f.sort().values for f in make_frequency_axes((192, 192), imperfections.pupil.device))
    pupil = compute_pupil_phase(imperfections.pupil, *band).numpy()
    lines = [part for line in report.format_lines() for part in wrap(line, 56, max_lines=5)]
    status = "accepted" if report.is_accepted else "NOT ACCEPTED"
    panels = {
        f"{report.wavelength_nm:g} nm: {status}": draw_text_panel(lines, _PANEL_SIZE_PX),
        "The picture on the sensor; a dot at its top left": _draw_image_outline(
            full_capture, geometry
        ),
        "Phase against level; lines at each pi": _plot_response(imperfections.response.numpy()),
        "Beam, from 0 to 1": apply_colour_map(imperfections.beam.numpy() ** 2),
        f"Wavefront, over {np.ptp(waves):.2f} waves": apply_colour_map(
            (waves - waves.min()) / (np.ptp(waves) + 1e-9)
        ),
        "Pupil, from -1 to 1 wave": apply_colour_map(pupil / math.tau / 2 + 0.5),
        "A held-out capture": quantise_to_uint8(captured / 2),
        "Its prediction": quantise_to_uint8(predicted / 2),
        "Their difference, 4 times": quantise_to_uint8(2 * abs(captured - predicted)),
    }
    return make_contact_sheet(panels, column_count=3)


def _draw_image_outline(capture: np.ndarray, geometry: CameraGeometry) -> np.ndarray:
    binning = -(-max(capture.shape) // _PANEL_SIZE_PX[0])
    intensity = (bin_pixels(capture, binning) - geometry.dark).clip(0)
    image = Image.fromarray(
        quantise_to_uint8((intensity / (intensity.max() + 1e-9)) ** 0.5)
    ).convert("RGB")
    corners = np.nan_to_num(geometry.pixel_map[:, [0, 0, -1, -1, 0], [0, -1, -1, 0, 0]].T) / binning
    draw = ImageDraw.Draw(image)
    draw.line(corners.ravel().tolist(), ACCENT_COLOUR, 2)
    draw.circle(corners[0].tolist(), 8, ACCENT_COLOUR)
    return np.asarray(image)


def _plot_response(response: np.ndarray) -> np.ndarray:
    response_pi = np.nan_to_num(response - response.min()) / math.pi
    max_pi = min(math.ceil(response_pi.max() + 0.01), 32)
    image = Image.new("RGB", _PANEL_SIZE_PX)
    draw = ImageDraw.Draw(image)
    for height in np.linspace(570, 30, max_pi + 1):
        draw.line([(30, height), (770, height)], MUTED_COLOUR)
    points = np.stack([np.linspace(30, 770, len(response_pi)), 570 - 540 * response_pi / max_pi], 1)
    draw.line(points.ravel().tolist(), ACCENT_COLOUR, 4)
    return np.asarray(image)
