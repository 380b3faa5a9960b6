"""Gradient descent from the ideal bench to the model that best predicts the captures."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import nn

from phasecast.calibration import patterns
from phasecast.calibration.observations import Observations
from phasecast.calibration.parameters import BenchParameters
from phasecast.optics.calibrated.imperfections import Imperfections
from phasecast.optics.calibrated.phase_sign import is_sign_measurable
from phasecast.training import checkpoints

STEPS = 1200
_LEARNING_RATE = 0.03
_ALL_FRAMES_PROGRESS = 0.5  # the fraction of the run from which all frames are in use
# The aberration may vary across the image between these two fractions of the run. It continues to
# vary only if that lowers the error by both minimums below: variation slows every frame, and if
# unchecked it would mimic other imperfections.
_VARIATION_START_PROGRESS = 0.35
_VARIATION_TEST_PROGRESS = 0.55
_MIN_RELATIVE_IMPROVEMENT = 0.1
_MIN_ABSOLUTE_IMPROVEMENT = 0.015


class CalibrationFitter:
    """Fits coarse to fine, in frames and maps, since speckle has a narrow basin of convergence."""

    def __init__(self, observations: Observations, steps: int = STEPS, sign: int = 1) -> None:
        """Use the phase `sign` unless the captures contradict it. At distance 0 they cannot."""
        self._observations = observations
        self.steps = steps
        self.completed_steps = 0
        self._training_indices = [
            i for i in observations.captures.usable_indices if i not in patterns.HELD_OUT_INDICES
        ]
        self.parameters = BenchParameters(
            observations.bench, sign * observations.phase_range_turns
        ).to(observations.frames.device)
        with torch.no_grad():
            imperfections = self.parameters()
            # Shading frames look the same under either sign, but the frames after them do not.
            rippled = [
                index for index in self._training_indices if index >= patterns.SHADING_FRAME_COUNT
            ][:8]
            negated = replace(imperfections, response=-imperfections.response)
            margin = 0.95 if is_sign_measurable(observations.bench) else 0.8
            if self._compute_mean_error(negated, rippled) < margin * self._compute_mean_error(
                imperfections, rippled
            ):
                self.parameters.turns *= -1
        self._modules = nn.ModuleList([self.parameters, observations.camera_model])
        self._optimiser = torch.optim.Adam(self._modules.parameters(), _LEARNING_RATE, (0.8, 0.97))
        self._metadata = {"steps": str(steps), "bench": str(observations.bench)}

    def _compute_mean_error(self, imperfections: Imperfections, indices: list[int]) -> float:
        errors = [
            self._observations.compute_error(imperfections, self.parameters.compute_stretch(), i)
            for i in indices
        ]
        return float(torch.stack(errors).log().mean().exp())

    def __iter__(self) -> Iterator[float]:
        """Run the remaining steps, and yield each one's error."""
        parameters = self.parameters
        while self.completed_steps < self.steps:
            progress = self.completed_steps / self.steps
            rng = np.random.default_rng(self.completed_steps)
            self._update_schedule()
            error = self._observations.compute_error(
                parameters(),
                parameters.compute_stretch(),
                self._sample_frame_index(rng),
                self.completed_steps,
            )
            self._optimiser.zero_grad()
            # The logarithm limits the influence of a capture that the model cannot predict.
            error.log().backward()
            nn.utils.clip_grad_norm_(self._modules.parameters(), 3)
            schedule_factor = min(
                (self.completed_steps + 1) / 10, 1, 0.02 ** ((progress - 0.25) / 0.75)
            )
            self._optimiser.param_groups[0]["lr"] = _LEARNING_RATE * schedule_factor
            self._optimiser.step()
            self.completed_steps += 1
            yield float(error.detach())
        self._update_schedule()

    @torch.no_grad()
    def _update_schedule(self) -> None:
        parameters = self.parameters
        progress = self.completed_steps / self.steps
        parameters.max_order = 6 * 40 ** max((progress - 0.3) / 0.55, 0)
        is_trial_period = _VARIATION_START_PROGRESS <= progress <= _VARIATION_TEST_PROGRESS
        parameters.has_variation = is_trial_period or bool(parameters.variation.any())
        if self.completed_steps == int(_VARIATION_TEST_PROGRESS * self.steps):
            imperfections = parameters()
            finest_indices = self._training_indices[-12::3]
            varying_error = self._compute_mean_error(imperfections, finest_indices)
            uniform_error = self._compute_mean_error(imperfections.drop_variation(), finest_indices)
            if uniform_error - varying_error < max(
                _MIN_RELATIVE_IMPROVEMENT * uniform_error, _MIN_ABSOLUTE_IMPROVEMENT
            ):
                parameters.variation.zero_()
                parameters.has_variation = False

    def _sample_frame_index(self, rng: np.random.Generator) -> int:
        """Sample a frame's index, favouring the finest frames that are in use."""
        unlocked_fraction = max(self.completed_steps / self.steps - 0.05, 0) / (
            _ALL_FRAMES_PROGRESS - 0.05
        )
        end = (
            patterns.SHADING_FRAME_COUNT
            + 2
            + (patterns.FRAME_COUNT - patterns.SHADING_FRAME_COUNT) * unlocked_fraction
        )
        candidates = [index for index in self._training_indices if index < end]
        if rng.random() >= 0.3:
            finest_count = 8 if unlocked_fraction < 1 else 36
            candidates = candidates[-finest_count:]
        return int(rng.choice(candidates))

    def serialise_checkpoint(self) -> bytes:
        """Serialise everything that `resume` needs."""
        return checkpoints.serialise_checkpoint(
            self._modules, [self._optimiser], self._metadata, self.completed_steps
        )

    def resume(self, file: Path) -> None:
        """Restore the state from the checkpoint `file`."""
        self.completed_steps = checkpoints.restore_checkpoint(
            file, self._modules, [self._optimiser], self._metadata
        )
