"""The optimisations of `multiplex`: for a focal stack, for a grid of views, and of their start."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

import torch
from torch import Tensor
from torch.nn import functional

from phasecast.methods.exposure import ExposureMeter
from phasecast.methods.plane_targets import make_random_phase
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.forward_model import ForwardModel
from phasecast.optics.incoherent_stack import IncoherentStack
from phasecast.optics.plane_subsets import PlaneSubsets
from phasecast.optics.pupil_equaliser import compute_passband, equalise_pupil
from phasecast.optics.quantisation import Quantiser
from phasecast.optics.solver import LossFunction, minimise_loss, minimise_subset_losses
from phasecast.optics.spectrum_models import Spectrum, build_periodic_spectrum
from phasecast.optics.transfer_function import compute_free_space_phase
from phasecast.optics.view_samples import ViewSamples
from phasecast.optics.volume import compute_max_frequency
from phasecast.scenes.image_sets import Views
from phasecast.scenes.resize import fit_image
from phasecast.scenes.target import Target, TargetBuilder

# The planes' rate over the Nyquist rate, with which the image holds between them.
STILL_OVERSAMPLING = 1.25

# A frame that starts from the previous one visits each plane once for this many of the steps.
_STEPS_PER_VIDEO_SWEEP = 120
# Motion causes most of its error, so it has fewer planes and a coarser focal stack.
_VIDEO_OVERSAMPLING = 0.9
_VIDEO_DOWNSAMPLING = 2
# Smooth errors are alike on all planes, and limit the step. Fine ones differ and allow a longer
# step, which falls towards the end so that the subsets agree.
_SMOOTH_STEP = 2.6
_FINE_STEPS = 10.0, 1.0
_DARK_STEP = 1.1
_FINE_STEP_FREQUENCY = 0.35  # in cycles per pixel. Finer speckle needs a shorter step.
_TILE_PX = 96
_TILE_STEPS = 40
_MIN_INTENSITY = 1e-5


@dataclass(frozen=True)
class Panel:
    """An ideal or a calibrated panel: its model, and the phases that it can show."""

    bench: Bench
    device: torch.device
    spectrum: Spectrum
    quantiser: Quantiser
    max_phase: float = math.inf

    def get_coarse_quantiser(self, offset: Tensor | None = None) -> Quantiser | None:
        """Return the quantiser for a solver, which is None if rounding is negligible."""
        return self.quantiser.with_offset(offset) if self.bench.has_coarse_levels else None

    def make_initial_phase(self) -> Tensor:
        """Return (subframes, colours, height, width) of phase that lights the volume evenly."""
        bench = self.bench
        colours = replace(bench, white_level=0, phase_levels_turns=()).split_by_colour()
        tile = torch.cat([_compute_diffuser_tile(colour) for colour in colours], 1).to(self.device)
        phase = tile.tile([math.ceil(side / _TILE_PX) for side in bench.shape])
        return phase[..., : bench.height, : bench.width].clamp(-self.max_phase, self.max_phase)


class _StackProblem:
    """The supervised planes, their models and their targets, at one level of accuracy."""

    def __init__(self, panel: Panel, oversampling: float, downsampling: int) -> None:
        bench = panel.bench
        self._planes = PlaneSubsets(bench, panel.device, oversampling)
        self.models = self._planes.build_models(equalise_pupil(panel.spectrum, bench, panel.device))
        self._render_stack = None
        if bench.depth_range_mm:
            self._render_stack = IncoherentStack(bench, panel.device, downsampling)

    def compute_amplitudes(self, target: Target) -> Sequence[Tensor]:
        """Return the target amplitude for each of `models`."""
        intensity = WHITE_LEVEL * target.amplitude.square()
        if self._render_stack and target.nearness is not None:
            intensity = self._render_stack(intensity, target.nearness, self._planes.focus_indices)
        return self._planes.compute_amplitudes(intensity)


class StackSolver:
    """Optimises the subframes for an image's focal stack, a few planes in each step."""

    def __init__(self, panel: Panel, step_count: int) -> None:
        self._panel = panel
        self._step_count = step_count
        self._initial_phase = panel.make_initial_phase()
        self._still_problem = _StackProblem(panel, STILL_OVERSAMPLING, 1)
        self._video_problem = _StackProblem(panel, _VIDEO_OVERSAMPLING, _VIDEO_DOWNSAMPLING)

    def __call__(self, target: Target) -> Tensor:
        """Return the phase for `target`, after far fewer steps if it has a `previous_phase`."""
        panel = self._panel
        phase = self._initial_phase
        problem = self._still_problem
        step_count = self._step_count
        if target.previous_phase is not None:
            phase = target.previous_phase.reshape(phase.shape)
            problem = self._video_problem
            step_count = len(problem.models) * math.ceil(step_count / _STEPS_PER_VIDEO_SWEEP)
        steps = _schedule_steps(
            panel.bench, problem.models, problem.compute_amplitudes(target), step_count
        )
        quantiser = panel.get_coarse_quantiser(target.phase_offset)
        phase = minimise_subset_losses(phase, steps, panel.max_phase, quantiser)
        return phase.reshape(panel.bench.levels_shape)


class ViewSolver:
    """Optimises the subframes for a grid of views that span ±`max_angle_mrad`, colour by colour."""

    def __init__(
        self, bench: Bench, panels: Sequence[Panel], max_angle_mrad: float, step_count: int
    ) -> None:
        self._bench = bench
        self._panels = panels
        self._max_angle_mrad = max_angle_mrad
        self._step_count = step_count
        self._target_builder = TargetBuilder(bench.colour_count, panels[0].device)
        self._meter = ExposureMeter(bench)

    def __call__(self, views: Views) -> Tensor:
        """Return the phase for `views`, in the bench's `levels_shape`."""
        bench = self._bench
        images = (fit_image(page, bench.roi_shape).copy() for page in views.pages)
        targets = (
            self._target_builder(torch.from_numpy(x).to(self._panels[0].device)) for x in images
        )
        intensities = torch.stack([target.amplitude.square() for target in targets], 1)
        intensities *= self._meter.measure_frame(views.to_rgbd(bench)).white_level
        phases = [
            self._solve_colour(panel, intensity.unflatten(0, (-1, views.columns)))
            for panel, intensity in zip(self._panels, intensities, strict=True)
        ]
        return torch.cat(phases, 1).reshape(bench.levels_shape)

    def _solve_colour(self, panel: Panel, intensity: Tensor) -> Tensor:
        bench = panel.bench
        max_frequency = self._max_angle_mrad * bench.pitch_um / bench.wavelengths_nm[0]
        grid = intensity.shape[0], intensity.shape[1]
        model = ViewSamples(panel.spectrum, bench, grid, max_frequency, panel.device)
        intensity, weight = model.resample_views(intensity)
        amplitude = intensity.sqrt()

        def compute_loss(simulated: Tensor) -> tuple[Tensor, Tensor]:
            actual = (simulated + _MIN_INTENSITY).sqrt()
            weighted = (actual - amplitude) * weight
            return (weighted * (actual - amplitude)).sum(), weighted / actual

        return minimise_loss(
            panel.make_initial_phase(),
            model,
            compute_loss,
            self._step_count,
            panel.max_phase,
            quantiser=panel.get_coarse_quantiser(),
        )


def _schedule_steps(
    bench: Bench, models: Sequence[ForwardModel], amplitudes: Sequence[Tensor], step_count: int
) -> list[tuple[ForwardModel, LossFunction]]:
    """Return the model and the loss of each step, from those of each subset."""
    first, last = _FINE_STEPS
    corner_factor = 1.15 if max(bench.irises) == 1 else 1
    first /= max(corner_factor * compute_max_frequency(bench) / _FINE_STEP_FREQUENCY, 1) ** 2
    steps = []
    for step in range(step_count):
        fine_step = first + (last - first) * (step / step_count) ** 2
        subset = step % len(models)
        steps.append((models[subset], _make_step_loss(amplitudes[subset], fine_step)))
    return steps


def _make_step_loss(amplitude: Tensor, fine_step: float) -> LossFunction:
    """Return the squared error from `amplitude`, weighted by the step size of each frequency."""

    def compute_loss(intensity: Tensor) -> tuple[Tensor, Tensor]:
        actual = (intensity + _MIN_INTENSITY).sqrt()
        error = actual - amplitude
        smooth_error = functional.avg_pool2d(error, 3, 1, 1)
        weighted = fine_step * error + (_SMOOTH_STEP - fine_step) * smooth_error
        # Where the target is far darker than the light, the curvature is 1 in every direction.
        darkness = (smooth_error / actual).clamp(0, 1).square()
        weighted = torch.lerp(weighted, _DARK_STEP * error, darkness)
        return (weighted * error).sum(), weighted / actual

    return compute_loss


@lru_cache(maxsize=12)
def _compute_diffuser_tile(bench: Bench) -> Tensor:
    """Return one colour's random-phase subframes for a periodic panel, with little speckle.

    An image that starts from them needs about half the steps that it needs from white noise.
    """
    host = torch.device("cpu")
    frequencies = torch.fft.fftfreq(_TILE_PX, dtype=torch.float64)
    transfer_phase = compute_free_space_phase(
        bench.wavelengths_nm[0],
        bench.pitch_um,
        bench.common_distance_mm,
        frequencies[:, None] ** 2 + frequencies**2,
    )
    passband = compute_passband(bench, frequencies[:, None], frequencies).float()
    spectrum = build_periodic_spectrum(make_phasor(transfer_phase[None]) * passband)
    planes = PlaneSubsets(bench, host, STILL_OVERSAMPLING)
    models = planes.build_models(equalise_pupil(spectrum, bench, host))
    amplitudes = [passband.square().mean().sqrt()] * len(models)
    phase = make_random_phase((bench.subframe_count, 1, _TILE_PX, _TILE_PX), host)
    phase = minimise_subset_losses(phase, _schedule_steps(bench, models, amplitudes, _TILE_STEPS))
    return phase.remainder(math.tau) - math.pi
