"""Camera-in-the-loop refinement (Peng and others, 2020): measured errors, modelled gradients."""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor
from torch.nn import functional

from phasecast.calibration.captures import select_brightest_channel
from phasecast.errors import CalibrationError
from phasecast.hologram import Hologram
from phasecast.methods.calibrated import CalibratedFieldPredictor
from phasecast.networks.phasenet.network import PhaseNet
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.calibrated.calibration import Calibration
from phasecast.optics.camera import compute_curvature
from phasecast.optics.complex_fields import compute_magnitude, split_complex
from phasecast.optics.forward_model import ForwardModel
from phasecast.optics.subpixel_models import SubframeSamples
from phasecast.optics.volume import compute_centre_padding
from phasecast.optics.white_level import scale_to_white_level
from phasecast.runtime.device import Device
from phasecast.scenes.resize import fit_image
from phasecast.scenes.target import Target, TargetBuilder

MAX_CAPTURES = 200
_INITIAL_STEPS = 20
_LEARNING_RATE = 1.2
_MOMENTUM = 0.5
_MIN_SIMILARITY = 0.35
_MIN_DETAIL = 0.01


class RefinementResult(NamedTuple):
    """The result of `refine`."""

    hologram: Hologram  # the one whose capture scored best
    db: list[float]  # each capture's PSNR; the first is before any update


def refine(
    picture: ArrayLike,
    bench: Bench,
    calibration: Calibration,
    capture: Callable[[Hologram], np.ndarray],
    captures: int = 20,
    device: str = "auto",
) -> RefinementResult:
    """Optimise a hologram of `picture` with feedback from a number of camera `captures`.

    `capture` shows a hologram and returns the camera's image of it, once the panel has settled.
    The camera must not have moved since the calibration.
    """
    if bench.colour_count != 1:
        raise CalibrationError(
            f"Refinement needs a bench with one wavelength, and this one has {bench.colour_count}."
        )
    if not 2 <= captures <= MAX_CAPTURES:
        raise CalibrationError(f"captures must be from 2 to {MAX_CAPTURES}, not {captures}.")
    (fitted,) = calibration.select_fits(bench)
    compute_device = Device.from_name(device)
    flat_bench = replace(bench, depth_range_mm=0)
    if _get_geometry(bench) != _get_geometry(fitted.bench):
        raise CalibrationError(
            "The bench's distance, iris or region of interest has changed since the calibration. "
            "Calibrate again."
        )
    with torch.inference_mode():
        pixels = torch.tensor(
            fit_image(picture, bench.roi_shape).copy(), device=compute_device.torch
        )
        amplitude = TargetBuilder(1, compute_device.torch)(pixels).amplitude
        target = Target(scale_to_white_level(amplitude, bench, is_near=False))
        predictor = CalibratedFieldPredictor(
            flat_bench,
            fitted.imperfections.to(compute_device.torch),
            compute_device,
            PhaseNet.load("fast"),
        )
        drive = predictor.calibrated_model.drive_encoder
        target_amplitude = target.amplitude * WHITE_LEVEL**0.5
        phase = predictor.compute_phase(target, _INITIAL_STEPS)
        model: ForwardModel = predictor.calibrated_model
        if phase.ndim == 4:
            model = SubframeSamples(model)
        velocity = torch.zeros_like(phase)
        scores: list[float] = []
        for _ in range(captures):
            levels = drive.to_levels(phase).cpu().numpy()
            hologram = Hologram(levels, bench, drive=True, calibration=calibration)
            intensity = fitted.camera_geometry.rectify_capture(
                select_brightest_channel(capture(hologram)), bench.roi_shape
            )
            fields, backpropagate = model.linearise(
                drive.quantiser.round_phase(phase) if bench.has_coarse_levels else phase
            )
            margins = compute_centre_padding(bench.roi_shape, (fields.shape[-2], fields.shape[-1]))
            fields = functional.pad(fields, [-side for side in margins])
            magnitudes = compute_magnitude(*split_complex(fields))
            predicted = magnitudes.square().mean(0, keepdim=True).sqrt()
            observed = _scale_to_model(
                torch.from_numpy(intensity).to(compute_device.torch) ** 0.5, predicted, not scores
            )
            gain = (observed * target_amplitude).sum() / observed.square().sum()
            scores.append(
                -10
                * math.log10(
                    (gain * observed - target_amplitude).square().mean() / WHITE_LEVEL + 1e-12
                )
            )
            if scores[-1] == max(scores):
                best_hologram = hologram
            velocity.mul_(_MOMENTUM).add_(
                backpropagate(
                    functional.pad(fields * ((target_amplitude - observed) / predicted), margins)
                ),
                alpha=_LEARNING_RATE,
            )
            phase.add_(velocity).clamp_(-drive.phase_limit, drive.phase_limit)
    return RefinementResult(best_hologram, [round(score, 2) for score in scores])


def _get_geometry(bench: Bench) -> tuple[object, ...]:
    return bench.distance_mm, bench.iris, bench.roi_shape


def _scale_to_model(observed: Tensor, predicted: Tensor, is_first: bool) -> Tensor:
    """Scale `observed` to the model's units, and fill it from `predicted` outside the sensor."""
    is_visible = observed.isfinite()[None]
    visible_predicted = predicted[is_visible]
    visible_observed = observed[None][is_visible]
    gain = (visible_predicted * visible_observed).sum() / visible_observed.square().sum()
    observed = torch.where(is_visible, observed * gain, predicted)
    # Only detail reveals a shift, and an image without detail matches at any position. Later
    # frames compensate for the model's errors, and so resemble its prediction less.
    predicted_detail, observed_detail = (
        compute_curvature(functional.avg_pool2d(x, 2)).flatten() for x in (predicted, observed)
    )
    similarity = functional.cosine_similarity(predicted_detail, observed_detail, 0)
    if not observed.isfinite().all() or (
        is_first and similarity < _MIN_SIMILARITY and predicted_detail.std() > _MIN_DETAIL
    ):
        raise CalibrationError(
            "The capture does not match the calibrated image. Check the laser and the exposure; "
            "if anything has moved, calibrate again."
        )
    return observed
