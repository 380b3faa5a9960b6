"""Simulation and optimisation of a phase tensor, for use inside other torch code."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache

import torch
from torch import Tensor

from phasecast.errors import MethodError
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.forward_model import ForwardModel
from phasecast.optics.quantisation import Quantiser
from phasecast.optics.solver import minimise_loss
from phasecast.optics.subpixel_models import PropagatedSamples, SubframeSamples, average_intensity
from phasecast.runtime.device import Device
from phasecast.runtime.tensor_validation import validate_real_tensor

_INITIAL_RANGE = 1.0  # in radians. A wider random phase starts with speckle that stays.


@lru_cache(maxsize=2)  # A training loop calls it at every step.
@torch.inference_mode(False)
def _get_model(bench: Bench, device: torch.device) -> PropagatedSamples:
    return PropagatedSamples.from_bench(replace(bench, depth_range_mm=0), device)


@lru_cache(maxsize=2)
@torch.inference_mode(False)
def _get_quantiser(bench: Bench, device: torch.device) -> Quantiser:
    return Quantiser(bench, device)


def _has_subframe_axis(name: str, phase: Tensor, bench: Bench) -> bool:
    """Return whether `phase` has the bench's subframes. Raises ImageError for another count."""
    if has_axis := bench.subframe_count > 1 and phase.ndim > 3:
        validate_real_tensor(name, phase, bench.levels_shape)
    return has_axis


def simulate_intensity(phase: Tensor, bench: Bench) -> Tensor:
    """Return what a camera records at `distance_mm`, (..., colours, roi height, roi width).

    `phase` is (..., colours, height, width) in radians. The illumination has intensity 1. The
    result is on the device of `phase`, and is differentiable.

    If the bench has subframes, an axis before the colours holds them, and is averaged. The phase
    is rounded to any `phase_levels_turns`, and the gradient passes straight through the rounding.
    """
    bench.require_lensless_phase_panel("simulate_intensity")
    phase = validate_real_tensor("phase", phase, (bench.colour_count, *bench.shape))
    has_subframes = _has_subframe_axis("phase", phase, bench)
    if bench.phase_levels_turns:
        rounded = _get_quantiser(bench, phase.device).round_phase(phase.detach())
        phase = rounded + (phase - phase.detach())
    field = make_phasor(phase)
    propagations = _get_model(bench, phase.device).propagations
    intensity = average_intensity(propagate(field) for propagate in propagations)
    return intensity.mean(-4) if has_subframes else intensity


def optimise_phase(
    bench: Bench,
    compute_loss: Callable[[Tensor], Tensor],
    initial_phase: Tensor | None = None,
    steps: int = 100,
    seed: int = 0,
    device: torch.device | str = "cpu",
) -> Tensor:
    """Return the phase with the lowest `compute_loss(simulate_intensity(phase, bench))` in `steps`.

    The loss is a differentiable scalar of any scale. The search starts from `initial_phase` on its
    device, (..., colours, height, width), or else on `device` from a weak random phase of `seed`.
    The result has the bench's subframes before the colours, and is at its `phase_levels_turns`.
    """
    bench.require_lensless_phase_panel("optimise_phase")
    if not isinstance(steps, int) or steps < 0:
        raise MethodError(f"steps must be an integer of 0 or more, not {steps!r}.")
    shape = bench.colour_count, *bench.shape
    if initial_phase is None:
        noise = torch.rand(bench.levels_shape, generator=torch.Generator().manual_seed(seed))
        initial_phase = (_INITIAL_RANGE * (noise - 0.5)).to(Device.from_name(str(device)).torch)
    phase = validate_real_tensor("initial_phase", initial_phase, shape).detach().clone()
    quantiser = _get_quantiser(bench, phase.device)
    model: ForwardModel = _get_model(bench, phase.device)
    subframe_axis = 0
    if bench.subframe_count > 1:
        if _has_subframe_axis("initial_phase", phase, bench):
            subframe_axis = phase.ndim - 4
        else:
            phase = quantiser.round_subframes(phase)
        model = SubframeSamples(model)

    @torch.inference_mode(False)
    @torch.enable_grad()
    def differentiate_loss(intensity: Tensor) -> tuple[Tensor, Tensor]:
        intensity = intensity.clone().requires_grad_()
        loss = compute_loss(intensity)
        if not isinstance(loss, Tensor) or loss.numel() != 1 or not loss.requires_grad:
            result = tuple(loss.shape) if isinstance(loss, Tensor) else type(loss).__name__
            raise MethodError(
                f"compute_loss must return a scalar tensor that depends on its input, of shape "
                f"{tuple(intensity.shape)}. It returned {result}."
            )
        (derivative,) = torch.autograd.grad(loss, intensity)
        if not math.isfinite(loss.detach() + derivative.sum()):
            raise MethodError("compute_loss or its gradient is NaN or infinite.")
        return loss.detach().reshape(()), derivative

    return minimise_loss(
        phase.movedim(subframe_axis, 0),
        model,
        differentiate_loss,
        steps,
        quantiser=quantiser if bench.has_coarse_levels else None,
    ).movedim(0, subframe_axis)
