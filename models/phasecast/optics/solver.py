"""The iterative solver: limited-memory BFGS on the panel's phase, for any forward model and loss.

On a panel with few levels it is accelerated descent that draws the phase ever closer to them.
It has no line search and no branch on a tensor's value, so a GPU runs it without the host.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from phasecast.optics.black_level import compute_stroke_weight
from phasecast.optics.forward_model import ForwardModel
from phasecast.optics.quantisation import Quantiser
from phasecast.optics.subpixel_models import SubframeSamples, average_intensity

# Maps the intensity to the loss and its derivative, up to a constant factor. A loss of shape
# (colours, 1, 1) makes each colour a separate problem.
type LossFunction = Callable[[Tensor], tuple[Tensor, Tensor]]

_HISTORY_SIZE = 3
# Root mean square steps in radians. They make the solver independent of the loss's scale.
_FIRST_STEP = 0.06
_MAX_STEP = 0.5
_VARIANCE_DECAY = 0.8
_VARIANCE_FLOOR = 0.2  # of its mean
# A start from the previous frame is kept, for a steady video, unless its loss is this much higher.
_MAX_PREVIOUS_LOSS_RATIO = 4
# With a quantiser, the step falls and the attraction of the levels rises linearly to these values.
_LEVEL_STEPS = 0.1, 0.025
_LEVEL_MOMENTUM = 0.85
_MAX_ATTRACTION = 0.6
# With ordered subsets, the momentum rises between these values, by 1 in this many steps.
_SUBSET_MOMENTA = 0.7, 0.95
_MOMENTUM_RAMP_STEPS = 200
_TINY = 1e-30


def make_amplitude_loss(amplitude: Tensor, white_level: float) -> LossFunction:
    """Return each colour's squared error from `amplitude`, for which 1 is `white_level`."""
    target = amplitude * white_level**0.5
    weight = compute_stroke_weight(amplitude)

    def compute_loss(intensity: Tensor) -> tuple[Tensor, Tensor]:
        actual = (intensity + 1e-5).sqrt()
        error = actual - target
        weighted = error * weight
        return (weighted * error).sum((-2, -1), keepdim=True), weighted / actual

    return compute_loss


class _Evaluation(NamedTuple):
    loss: Tensor
    compute_descent: Callable[[], Tensor]


@torch.no_grad()
def minimise_loss(
    phase: Tensor,
    model: ForwardModel,
    compute_loss: LossFunction,
    step_count: int,
    max_phase: float = math.inf,
    previous_phase: Tensor | None = None,
    quantiser: Quantiser | None = None,
) -> Tensor:
    """Return the phase with the lowest loss in `step_count` steps, which may be `phase` itself.

    `model` returns sub-pixel samples. Phase is in radians, and is clamped to ±`max_phase`.
    `previous_phase` is the result for the previous frame of a video. With the `quantiser` of a
    bench that has coarse levels, the result is at those levels.
    """
    evaluate = partial(_evaluate, model, compute_loss)
    if quantiser:
        phase = quantiser.round_phase(phase)
    best_phase = phase
    best_loss, compute_descent = evaluate(phase)
    if previous_phase is not None:
        is_similar = evaluate(previous_phase).loss < _MAX_PREVIOUS_LOSS_RATIO * best_loss
        phase = torch.where(is_similar, previous_phase, phase)
        loss, compute_descent = evaluate(phase)
        best_phase, best_loss = _select_best(phase, loss, best_phase, best_loss)
    step_rule = (
        _LevelSearch(best_loss.shape, quantiser, phase, step_count)
        if quantiser
        else _InverseHessian(best_loss.shape)
    )
    for steps_left in reversed(range(step_count)):
        phase = step_rule.take_step(phase, compute_descent(), max_phase)
        del compute_descent  # It holds the samples.
        loss, compute_descent = evaluate(phase)  # noqa: RUF059
        if not (quantiser and steps_left):  # Only the last step ends at the levels.
            best_phase, best_loss = _select_best(phase, loss, best_phase, best_loss)
    return best_phase


def minimise_on_panel(
    phase: Tensor,
    model: ForwardModel,
    compute_loss: LossFunction,
    step_count: int,
    quantiser: Quantiser,
    max_phase: float = math.inf,
    previous_phase: Tensor | None = None,
) -> Tensor:
    """Call `minimise_loss` from the smooth `phase` of one subframe, for the panel of `quantiser`.

    If its levels are coarse, all subframes are optimised together, and the result has the bench's
    `levels_shape`. Otherwise one subframe serves for all. `model` is of one subframe.
    """
    bench = quantiser.bench
    if not bench.has_coarse_levels:
        if previous_phase is not None and bench.subframe_count > 1:
            previous_phase = previous_phase[0]
        return minimise_loss(phase, model, compute_loss, step_count, max_phase, previous_phase)
    phase = quantiser.round_subframes(phase)
    model = SubframeSamples(model) if bench.subframe_count > 1 else model
    return minimise_loss(
        phase, model, compute_loss, step_count, max_phase, previous_phase, quantiser
    )


@torch.no_grad()
def minimise_subset_losses(
    phase: Tensor,
    subsets: Sequence[tuple[ForwardModel, LossFunction]],
    max_phase: float = math.inf,
    quantiser: Quantiser | None = None,
) -> Tensor:
    """Take one step of Nesterov's method on each of `subsets`: the parts of one loss, in turn.

    Such ordered subsets (Kim and others, 2015) converge several times sooner than `minimise_loss`
    where the parts are similar, but give no curvature. Each derivative therefore includes its step
    size. The other arguments are those of `minimise_loss`.
    """
    estimate = phase
    for step, (model, compute_loss) in enumerate(subsets, 1):
        previous_estimate = estimate
        estimate = phase + _evaluate(model, compute_loss, phase).compute_descent()
        if max_phase < math.inf:
            estimate = estimate.clamp_(-max_phase, max_phase)
        if quantiser:
            estimate = quantiser.attract_to_levels(estimate, _MAX_ATTRACTION * step / len(subsets))
        momentum = min(_SUBSET_MOMENTA[0] + step / _MOMENTUM_RAMP_STEPS, _SUBSET_MOMENTA[1])
        phase = torch.lerp(previous_estimate, estimate, 1 + momentum)
    return estimate


def _select_best(
    phase: Tensor, loss: Tensor, best_phase: Tensor, best_loss: Tensor
) -> tuple[Tensor, Tensor]:
    """Return each problem's phase and loss: `phase` where `loss` is below `best_loss`."""
    is_better = loss < best_loss
    return torch.where(is_better, phase, best_phase), torch.where(is_better, loss, best_loss)


def _evaluate(model: ForwardModel, compute_loss: LossFunction, phase: Tensor) -> _Evaluation:
    samples, pull_back = model.linearise(phase)
    loss, derivative = compute_loss(average_intensity(samples))
    return _Evaluation(loss, lambda: pull_back(samples * -derivative))


class _StepRule:
    """The statistics of the descent that both step rules use."""

    def __init__(self, problem_shape: torch.Size) -> None:
        self._problem_shape = problem_shape
        self._variance: Tensor | float = 0

    def _update_diagonal(self, descent: Tensor) -> tuple[Tensor, Tensor]:
        """Return the factors that normalise each pixel's `descent`, and its mean variance."""
        self._variance = descent * descent + _VARIANCE_DECAY * self._variance
        mean_variance = self._average(self._variance) + _TINY
        return (self._variance / mean_variance + _VARIANCE_FLOOR).rsqrt(), mean_variance

    def _average(self, values: Tensor) -> Tensor:
        """Return the mean of each separate problem's `values`."""
        total = values.sum_to_size(self._problem_shape)
        return total * (total.numel() / values.numel())


class _LevelSearch(_StepRule):
    """Nesterov's method, with a penalty on phases between the levels that grows at each step.

    Pixels near a level settle first, and the others compensate for them. That moves the rounding
    noise to the light that misses the image.
    """

    def __init__(
        self, problem_shape: torch.Size, quantiser: Quantiser, phase: Tensor, step_count: int
    ) -> None:
        super().__init__(problem_shape)
        self._quantiser = quantiser
        self._estimate = phase
        self._progress = (step / step_count for step in range(1, step_count + 1))

    def take_step(self, phase: Tensor, descent: Tensor, max_phase: float) -> Tensor:
        """Return the next phase, as `_InverseHessian` does. The last one is at the levels."""
        progress = next(self._progress)
        step = descent * self._update_diagonal(descent)[0]
        step_size = _LEVEL_STEPS[0] + (_LEVEL_STEPS[1] - _LEVEL_STEPS[0]) * progress
        phase = phase + step * (step_size * (self._average(step * step) + _TINY).rsqrt())
        phase = phase.clamp_(-max_phase, max_phase)
        if progress == 1:
            return self._quantiser.round_phase(phase)
        previous_estimate = self._estimate
        self._estimate = self._quantiser.attract_to_levels(phase, _MAX_ATTRACTION * progress)
        return torch.lerp(previous_estimate, self._estimate, 1 + _LEVEL_MOMENTUM)


class _InverseHessian(_StepRule):
    """The L-BFGS estimate (Nocedal, 1980), from a diagonal that normalises each pixel's descent."""

    def __init__(self, problem_shape: torch.Size) -> None:
        super().__init__(problem_shape)
        self._history = deque[tuple[Tensor, Tensor, Tensor]](maxlen=_HISTORY_SIZE)
        self._last: tuple[Tensor, Tensor] | None = None  # the step, and the descent before it
        self._scale: Tensor | float = 0

    def take_step(self, phase: Tensor, descent: Tensor, max_phase: float) -> Tensor:
        """Return the next phase, given the negative gradient `descent` at `phase`."""
        diagonal, mean_variance = self._update_diagonal(descent)
        if self._last:
            self._record_step(self._last[0], self._last[1] - descent, diagonal)
        else:
            self._scale = _FIRST_STEP * mean_variance.rsqrt()
        step = descent
        coefficients = []
        for old_step, change, inverse in reversed(self._history):
            coefficients.append(inverse * self._average(old_step * step))
            step = torch.addcmul(step, change, -coefficients[-1])
        step = step * diagonal * self._scale
        for old_step, change, inverse in self._history:
            coefficient = coefficients.pop() - inverse * self._average(change * step)
            step = torch.addcmul(step, old_step, coefficient)
        step = step * (_MAX_STEP * (self._average(step * step) + _TINY).rsqrt()).clamp(max=1)
        if max_phase < math.inf:
            step = (phase + step).clamp(-max_phase, max_phase) - phase
        self._last = step, descent
        return phase + step

    def _record_step(self, step: Tensor, change: Tensor, diagonal: Tensor) -> None:
        """Add a step and its change of gradient. One with negative curvature has no effect."""
        product = self._average(step * change)
        is_convex = product > _TINY
        self._history.append((step, change, torch.where(is_convex, 1 / product, 0)))
        scale = product / (self._average(change * change * diagonal) + _TINY)
        self._scale = torch.where(is_convex, scale, self._scale)
