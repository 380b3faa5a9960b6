"""Reconstruction of images from detector signals or raw traces."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor

from phasecast.errors import GhostError, TooLargeError
from phasecast.ghost.constants import MAX_ENTRIES
from phasecast.ghost.masks.validation import validate_mask
from phasecast.ghost.readers.recordings import Recording
from phasecast.ghost.result import Reconstruction
from phasecast.ghost.sensing_matrix import SensingMatrix, compute_signal_std
from phasecast.ghost.signal_layout import arrange_signal_axes
from phasecast.ghost.simulation import validate_noise
from phasecast.ghost.solvers import classical
from phasecast.ghost.solvers.linear import solve_linear
from phasecast.ghost.solvers.selection import resolve_method, select_default_method
from phasecast.ghost.solvers.total_variation import solve_total_variation
from phasecast.ghost.traces.marked_timing import ObjectTransit
from phasecast.ghost.traces.offline_segmentation import segment_trace
from phasecast.ghost.traces.segmentation import TraceSegmenter
from phasecast.ghost.verification import (
    RESIDUAL_TOLERANCE,
    has_fewer_grey_pixels,
    is_at_noise_floor,
)
from phasecast.runtime.device import Device
from phasecast.runtime.process_tuning import configure_malloc

if TYPE_CHECKING:
    from phasecast.onnx_models.model import Model

_SOLVERS: dict[str, Callable[[SensingMatrix, Tensor, float], Tensor]] = {
    "correlation": classical.solve_correlation,
    "omp": classical.solve_omp,
    "linear": solve_linear,
    "tv": solve_total_variation,
}
# Apart from noise, `tv` leaves a larger relative residual only on another mask's signal.
_MAX_RESIDUAL = 0.2
# As a relative residual. Without this cap, a nearly constant signal would accept any image.
_MAX_RELATIVE_NOISE = 0.25
# Cap on the noise estimated from a trace. Only the `noise` option can relax the check further.
_MAX_ESTIMATED_NOISE = 0.05
# A detector below this fraction of the brightest detector's level is treated as dark.
_DARK_FRACTION = 0.02
# An estimated gain in this range means that the samples are plain sums of pixels, with gain 1.
_UNIT_GAIN_RANGE = 0.2, 1.6


class Reconstructor:
    """Reconstructs images for one mask or pattern set. Create it once and call it repeatedly.

    `method` is a name, the path of an .onnx file, or a Model. The default is `tv`. For a learned
    mask, or the mask of one of `models`, that decoder's image replaces the `tv` image only if it
    passes verification. A signal that is consistent with no image is rejected. `noise` is the
    standard deviation of a sample, as a fraction of the mean signal.
    """

    def __init__(
        self,
        mask: ArrayLike,
        method: str | Path | Model | None = None,
        *,
        noise: float = 0.01,
        device: str = "auto",
        models: Sequence[Model] = (),
    ) -> None:
        validate_noise(noise)
        self.mask = validate_mask(mask)
        self.device = Device.from_name(device)
        self._noise = noise
        configure_malloc()
        with torch.inference_mode():
            self._sensing = SensingMatrix(self.mask, self.device.torch)
        self.matrix_entry_count = self._sensing.matrix.numel()
        self._has_fallback = not method
        if method:
            selected = resolve_method(method, self.mask, self.device)
        else:
            selected = select_default_method(models, self.mask, self.device)
        self._decoder = None if isinstance(selected, str) else selected
        self.method = selected if isinstance(selected, str) else selected.name

    def __call__(
        self, signals: ArrayLike | Recording, gain: float | None = None, offset: float = 0
    ) -> Reconstruction:
        """Reconstruct an image for each object in `signals`.

        `signals` is (M,), (objects, M) or (objects, detectors, M); or a raw trace, (samples,
        detectors). `gain` is the contribution of one transparent pixel to a sample. If it is None,
        it is 1 for a signal that fits that gain, and otherwise the gain that makes the brightest
        region transparent.
        """
        recording = signals if isinstance(signals, Recording) else Recording(np.asarray(signals))
        values = arrange_signal_axes(
            recording, self._sensing.signal_lengths, may_be_raw=self.mask.ndim == 2
        )
        if (gain is not None and not 1e-20 < abs(gain) < 1e15) or not abs(offset) < 1e15:
            raise GhostError(
                "gain must have a magnitude between 1e-20 and 1e15, and offset one below 1e15; "
                f"received {gain} and {offset}."
            )
        if values.ndim == 3:
            if offset:
                values = values - np.float64(offset)
            result = self._reconstruct_images(
                values, gain, may_have_unit_gain=True, noise=self._noise
            )
            if self._has_fallback and not result.is_consistent.any():
                raise _make_inconsistency_error(result)
            return result
        result = self.reconstruct_transits(
            segment_trace(values, self.create_segmenter), gain, recording.sample_rate_hz
        )
        if not len(result.pictures):
            raise GhostError(
                f"{result.problems[0]} The trace has {len(values)} samples, and the mask takes "
                f"{self._sensing.pattern_count} measurements."
            )
        return result

    def create_segmenter(self) -> TraceSegmenter:
        """Create a segmenter for a streamed trace. Pass its output to `reconstruct_transits`."""
        if self.mask.ndim == 3:
            raise GhostError("A raw trace requires a sliding mask, not a pattern set.")

        @torch.inference_mode()
        def compute_residuals(signals: np.ndarray) -> np.ndarray:
            normalised = torch.tensor(signals / abs(signals).max(), device=self.device.torch)
            return self._run_decoder(normalised.float())[1].cpu().numpy()

        return TraceSegmenter(self.mask, compute_residuals if self._decoder else None)

    def reconstruct_transits(
        self,
        segments: Sequence[ObjectTransit | GhostError],
        gain: float | None = None,
        sample_rate_hz: float | None = None,
    ) -> Reconstruction:
        """Reconstruct an image for each transit in `segments`.

        Segmentation errors, and transits that are consistent with no image, are listed in the
        result's `problems`.
        """
        transits = [segment for segment in segments if isinstance(segment, ObjectTransit)]
        problems = [str(segment) for segment in segments if isinstance(segment, GhostError)]
        if not transits:
            return Reconstruction(np.empty((0, 0, 0)), [], np.empty(0), np.empty(0), (), problems)
        estimated_noise = max(transit.noise for transit in transits)
        noise = max(self._noise, min(estimated_noise, _MAX_ESTIMATED_NOISE))
        signals = np.stack([transit.signal for transit in transits])
        result = self._reconstruct_images(
            signals, gain and abs(gain), may_have_unit_gain=False, noise=noise
        )
        result = replace(result, transits=transits, sample_rate_hz=sample_rate_hz)
        # An inconsistent image implies wrong timing, or a segment that is not one object.
        is_accepted = result.is_consistent | (not self._has_fallback)
        for index in np.flatnonzero(~is_accepted):
            rejected = result.select_objects(np.arange(len(is_accepted)) == index)
            problems.append(str(_make_inconsistency_error(rejected)))
        return replace(result.select_objects(is_accepted), problems=problems)

    @torch.inference_mode()
    def _reconstruct_images(
        self, samples: np.ndarray, gain: float | None, may_have_unit_gain: bool, noise: float
    ) -> Reconstruction:
        """Reconstruct from `samples` of shape (objects, detectors, M)."""
        sensing = self._sensing
        object_count, detector_count, _ = samples.shape
        if object_count * detector_count * math.prod(sensing.image_shape) > MAX_ENTRIES // 2:
            raise TooLargeError(
                f"The images of {object_count} objects exceed the limit of {MAX_ENTRIES // 2:,} "
                "pixels per call. Split the signals into batches."
            )
        # Normalise each object's peak to 1, since squared picoampere values would underflow.
        sample_tensor = torch.tensor(samples, dtype=torch.float64, device=self.device.torch)
        peaks = sample_tensor.abs().amax((1, 2)).clamp_min(1e-300).repeat_interleave(detector_count)
        signals = sensing.to_measurements(sample_tensor.flatten(0, 1) / peaks[:, None]).float()
        if gain is None and sensing.is_unsigned:  # The amplifier may invert the signal.
            signals = signals * signals.sum(1, keepdim=True).sign()
        mean_levels = signals.abs().mean(1).view(object_count, detector_count)
        is_lit = (mean_levels > _DARK_FRACTION * mean_levels.amax(1, keepdim=True)).flatten()
        images = signals.new_zeros(len(signals), *sensing.image_shape)
        residuals = 0 * mean_levels.flatten()
        needs_solver = is_lit
        solver_name = self.method
        is_rejected = torch.zeros_like(is_lit)
        relative_noise = noise * mean_levels.flatten() / compute_signal_std(signals)
        relative_noise = relative_noise.clamp(max=_MAX_RELATIVE_NOISE)
        is_unverified = torch.zeros_like(is_lit)
        if self._decoder and is_lit.any():
            images[is_lit], residuals[is_lit] = self._run_decoder(
                signals[is_lit] * math.copysign(1, gain or 1)
            )
            tolerance = RESIDUAL_TOLERANCE if self._has_fallback else 1
            is_outlier = self._decoder.is_out_of_distribution(
                images, residuals / tolerance, relative_noise, sensing.sampling_rate
            )
            solver_name = "tv"
            is_exact = is_at_noise_floor(residuals, relative_noise)
            needs_solver = is_lit & (is_outlier | ~is_exact) & self._has_fallback
            is_unverified = needs_solver & ~is_outlier
            is_rejected = is_lit & is_outlier & ~needs_solver
        if needs_solver.any():
            if gain:
                gains = torch.full_like(peaks, gain)
            else:
                gains = peaks * self._estimate_gains(signals, needs_solver, detector_count)
            if may_have_unit_gain and not gain:
                gains.masked_fill_((gains > _UNIT_GAIN_RANGE[0]) & (gains < _UNIT_GAIN_RANGE[1]), 1)
            scales = (peaks / gains).float().clamp(-1e12, 1e12)
            estimates = _SOLVERS[solver_name](
                sensing, (signals * scales[:, None])[needs_solver], noise
            )
            if solver_name == "correlation":  # Its output has an arbitrary scale.
                estimates = estimates / estimates.amax((1, 2), keepdim=True).clamp_min(1e-20)
            solver_images = torch.zeros_like(images)
            solver_images[needs_solver] = estimates.nan_to_num(0).clamp(0, 1)
            if is_unverified.any():
                is_verified = is_unverified & has_fewer_grey_pixels(images, solver_images)
                needs_solver = needs_solver & ~is_verified
            images[needs_solver] = solver_images[needs_solver]
            solver_residuals = sensing.compute_relative_residuals(images, signals)
            residuals = solver_residuals.where(needs_solver, residuals)
        uses_solver = needs_solver.view(object_count, -1).any(1).cpu()
        method_names = np.where(uses_solver, solver_name, self.method).tolist()
        max_residuals = (4 * relative_noise**2 + _MAX_RESIDUAL**2) ** 0.5
        is_consistent = ~is_rejected & (~needs_solver | (residuals < max_residuals))
        return Reconstruction(
            images.view(object_count, -1, sensing.image_shape[1]).cpu().numpy(),
            method_names,
            residuals.view(object_count, -1).amax(1).cpu().numpy(),
            is_consistent.view(object_count, -1).all(1).cpu().numpy(),
        )

    def _run_decoder(self, signals: Tensor) -> tuple[Tensor, Tensor]:
        """Return the decoder's images and their relative residuals.

        The residual is that of the binarised image, since uncertain grey values could fit any
        signal.
        """
        assert self._decoder
        images = self._decoder(signals)
        return images, self._sensing.compute_relative_residuals((images > 0.5).float(), signals)

    def _estimate_gains(self, signals: Tensor, is_selected: Tensor, detector_count: int) -> Tensor:
        """Estimate one gain for all detectors of an object, from a coarse unbounded image."""
        matrix = self._sensing.matrix
        peaks = torch.zeros_like(signals[:, 0])
        typical_norm = (0.04 * matrix.sum(1).square().sum() + 0.1 * matrix.square().sum()).sqrt()
        scales = signals[is_selected].norm(dim=1, keepdim=True) / typical_norm
        coarse_images = solve_total_variation(
            self._sensing, signals[is_selected] / scales, self._noise, math.inf, 60
        ).flatten(1)
        # The brightest pixels overshoot, so use an upper quantile of the bright pixels.
        sorted_pixels = coarse_images.sort(descending=True).values
        thresholds = sorted_pixels[:, sorted_pixels.shape[1] // 100, None] / 2
        bright_count = (sorted_pixels > thresholds).sum(1, keepdim=True)
        peaks[is_selected] = (scales * sorted_pixels.gather(1, bright_count // 6))[:, 0]
        object_peaks = peaks.view(-1, detector_count).amax(1)
        return object_peaks.repeat_interleave(detector_count).clamp_min(1e-20)


def _make_inconsistency_error(result: Reconstruction) -> GhostError:
    location = f" near sample {result.transits[0].start_sample:.0f}" if result.transits else ""
    return GhostError(
        f"No image is consistent with the signal{location}: its misfit (relative residual) is "
        f"{result.residuals.min():.2f}. Check the mask, the offset, that the detector is "
        "DC-coupled and free of mains hum, and that one whole object passes at a time. If the "
        "signal is noisy, increase the option noise."
    )
