"""Evaluation of a finished fit on the held-out captures."""

import math
from dataclasses import replace

import numpy as np
import torch

from phasecast.calibration import patterns
from phasecast.calibration.observations import Observations
from phasecast.calibration.parameters import BenchParameters
from phasecast.calibration.plots import plot_report
from phasecast.io.png import encode_image_png
from phasecast.optics.aberration import compute_local_coefficients
from phasecast.optics.calibrated.calibration import WavelengthCalibration
from phasecast.optics.calibrated.forward_model import compute_white_level, sample_footprint
from phasecast.optics.calibrated.imperfections import Imperfections
from phasecast.optics.calibrated.report import CalibrationReport

# A capture with a higher error does not match its frame, provided the median is under half of it.
_OUTLIER_ERROR = 0.4


@torch.no_grad()
def evaluate_fit(
    observations: Observations, parameters: BenchParameters, is_sign_assumed: bool = False
) -> WavelengthCalibration:
    """Score the fitted `parameters`, and return the calibration with its report."""
    bench = observations.bench
    captures = observations.captures
    stretch = parameters.compute_stretch()
    imperfections = parameters()
    imperfections = replace(
        imperfections,
        beam=imperfections.beam / sample_footprint(imperfections.beam, bench).quantile(0.995),
    )
    _mark_outliers(observations, imperfections, stretch)
    held_out = [index for index in captures.usable_indices if index in patterns.HELD_OUT_INDICES]
    ideal = BenchParameters(bench).to(stretch.device)()

    def compute_held_out_error(model: Imperfections) -> float:
        errors = [float(observations.compute_error(model, stretch, index)) for index in held_out]
        return float(np.mean(errors or [1]))

    error = compute_held_out_error(imperfections)
    ideal_error = compute_held_out_error(ideal)
    geometry = observations.get_fitted_geometry(stretch)
    grid = torch.linspace(-1, 1, 17, device=stretch.device)
    report = CalibrationReport(
        bench.wavelengths_nm[0],
        # If most held-out captures are excluded, a low error means little.
        error
        if 2 * len(held_out) >= len(patterns.HELD_OUT_INDICES) and math.isfinite(error)
        else 1,
        ideal_error,
        dict(sorted(captures.faults.items())),
        compute_white_level(imperfections, bench),
        float(imperfections.wavefront.std()) / math.tau,
        float(imperfections.response[-1] - imperfections.response[0]) / math.pi,
        1 - float(imperfections.crosstalk[0, 0]),
        float(sample_footprint(imperfections.undiffracted.abs(), bench).square().mean()),
        float(imperfections.distance_error_mm),
        float(
            compute_local_coefficients(imperfections.variation, grid, grid).square().mean().sqrt()
        )
        / math.tau,
        *geometry.compute_pose(bench.roi_shape),
        sign_assumed=is_sign_assumed,
    )
    example_index = held_out[min(3, len(held_out) - 1)] if held_out else captures.usable_indices[0]
    captured = geometry.rectify_capture(captures.read(example_index), bench.roi_shape)
    predicted = (
        observations.intensity_model.compute_roi_intensity(
            imperfections, observations.frames[example_index]
        )[0]
        .cpu()
        .numpy()
    )
    imperfections = imperfections.to(torch.device("cpu"))
    sheet = plot_report(
        report,
        imperfections,
        geometry,
        captures.read(0 if 0 in captures.usable_indices else example_index),
        captured,
        predicted,
    )
    return WavelengthCalibration(bench, imperfections, geometry, report, encode_image_png(sheet))


def _mark_outliers(
    observations: Observations, imperfections: Imperfections, stretch: torch.Tensor
) -> None:
    """Add the captures that do not match their frames to `faults`."""
    captures = observations.captures
    errors = {
        index: float(observations.compute_error(imperfections, stretch, index))
        for index in captures.usable_indices
    }
    outliers = [index for index, error in errors.items() if error > _OUTLIER_ERROR]
    if not outliers or np.median([*errors.values()]) > _OUTLIER_ERROR / 2:
        return
    error_matrix = torch.stack(
        [
            observations.compute_all_errors(imperfections, stretch, i)
            for i in range(patterns.FRAME_COUNT)
        ]
    )
    for index in outliers:
        error, frame = error_matrix[:, index].min(0)
        if error < _OUTLIER_ERROR / 2:
            captures.faults[captures.names[index]] = (
                f"shuffled, and really {captures.names[int(frame)]}"
            )
        # A wrong model also fails on neighbouring frames, which its error must include.
        elif all(errors.get(index + offset, 0) < _OUTLIER_ERROR / 2 for offset in (-1, 1)):
            captures.faults[captures.names[index]] = "unlike any frame"
    captures.check_fault_count()
