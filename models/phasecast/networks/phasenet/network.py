"""PhaseNet: small learned stages around an exact propagation."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import cast

import torch
from torch import Tensor, nn

from phasecast.networks.phasenet.axis_features import AxisGeometry, compute_overhang
from phasecast.networks.phasenet.depth_stage import DepthStage
from phasecast.networks.phasenet.field_predictor import FieldGrid, FieldPredictor
from phasecast.networks.phasenet.light_redistribution import (
    compute_redistribution_phase,
    compute_redistribution_weight,
)
from phasecast.networks.phasenet.phase_encoder import EncoderPlan, PhaseEncoder
from phasecast.networks.phasenet.phase_refiner import PhaseRefiner
from phasecast.networks.phasenet.tile_net import Gates
from phasecast.networks.weight_files import get_pretrained_path, load_weights
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.black_level import compute_stroke_weight
from phasecast.optics.camera import sharpen_amplitude
from phasecast.optics.forward_model import ForwardModel, IdealModel, InvertibleModel
from phasecast.optics.propagation import Propagation
from phasecast.optics.volume import Volume

REFINER_COUNTS = {"fast": 0, "fast-video": 0, "fine": 3, "fine-depth": 2}
# A carrier's benefit is the stray light without it, over that with it.
_MIN_BENEFIT = 1
_HIGH_MIN_BENEFIT = 3


@dataclass(frozen=True)
class BenchPlan:
    """The precomputed values that depend on the bench, and not on the image."""

    model: InvertibleModel
    field_grid: FieldGrid
    encoder_plan: EncoderPlan
    refiner_gates: list[Gates]
    redistribution_phase: Tensor | None
    depth_stage: DepthStage | None
    has_stroke_weight: bool


def build_ideal_model(
    bench: Bench,
    device: torch.device,
    volume: Volume | None = None,
    separable_tolerance: float = 0,
    allows_half: bool = True,
) -> IdealModel:
    """Build the ideal forward model of `bench`, with the overhang that PhaseNet needs."""
    region = volume.shape if volume else None
    return IdealModel(
        Propagation(
            bench,
            device,
            compute_overhang(bench),
            region=region,
            separable_tolerance=separable_tolerance,
            allows_half=allows_half,
        )
    )


class PhaseNet(nn.Module):
    """Predicts a field, propagates it back, encodes it, and refines the phase zero or more times.

    It expects a non-negative distance and a landscape panel, because stray light clears the image
    soonest along the short side. `methods.phasenet` converts any bench to that form.
    """

    def __init__(self, preset: str, scale: int = 1) -> None:
        super().__init__()
        self.preset = preset
        self.is_depth_preset = preset == "fine-depth"
        self.composer = FieldPredictor(width=32 * scale, depth=2)
        self.encoder = PhaseEncoder()
        self.refiners = nn.ModuleList(
            PhaseRefiner(2, 16 * scale, 2) for _ in range(REFINER_COUNTS[preset])
        )
        if self.refiners:
            self.sharpening = nn.Parameter(torch.tensor(0.17))
        if self.is_depth_preset:
            # How much refinement discounts the error at occluded pixels.
            self.doubt = nn.Parameter(torch.tensor(0.7))
        self.to(memory_format=torch.channels_last)

    @classmethod
    def load(cls, preset: str) -> PhaseNet:
        """Load `preset` with its pretrained weights, in eval mode."""
        with torch.random.fork_rng(devices=[]):  # preserves the caller's random state
            network = cls(preset)
        load_weights(network, preset, get_pretrained_path(preset))
        return network.eval()

    def prepare(
        self,
        bench: Bench,
        model: InvertibleModel,
        dtype: torch.dtype = torch.float32,
        base_phase: Tensor | None = None,
        volume: Volume | None = None,
    ) -> BenchPlan:
        """Precompute the plan for `bench`. Convolutions will run in `dtype`, and phase in float32.

        `base_phase`, (colours, roi height, roi width) in radians, is added to the image's phase.
        With a `volume`, the plan is for scenes with depth, and the region of `model` must be the
        volume's padded grid.
        """
        axes = AxisGeometry.from_bench(bench, self.encoder.log_strength.device)
        has_ripple = not (volume or self.is_depth_preset)
        field_grid = self.composer.make_grid(axes, dtype, base_phase, has_ripple)
        # Refiners correct a dark field themselves. With an iris or depth, carriers cost quality.
        avoids_carrier = self.refiners or volume or axes[0].iris < 1
        min_benefit = _HIGH_MIN_BENEFIT if avoids_carrier else _MIN_BENEFIT
        encoder_plan = self.encoder.make_plan(
            axes, field_grid.panel_phases, None if self.preset == "fast-video" else min_benefit
        )
        gates = [refiner.make_gates(axes, dtype) for refiner in self._get_refiners()]
        # Only refiners can correct the ripple that this phase causes. Training omits it, and so do
        # scenes with depth, where it would be visible out of focus.
        redistribution_phase = None
        if self.refiners and not self.training and not volume:
            redistribution_phase = compute_redistribution_phase(*axes)
        depth_stage = (
            DepthStage.from_volume(volume, field_grid.padding, bool(gates)) if volume else None
        )
        return BenchPlan(
            model,
            field_grid,
            encoder_plan,
            gates,
            redistribution_phase,
            depth_stage,
            self.encoder.version > 1,
        )

    def forward(self, amplitude: Tensor, plan: BenchPlan, nearness: Tensor | None = None) -> Tensor:
        """Return the panel's phase in radians, (colours, height, width).

        `amplitude` is (colours, roi height, roi width), from 0 to 1. A plan with a volume also
        takes the scene's `nearness`, (1, roi height, roi width).
        """
        model: ForwardModel = plan.model
        target = amplitude * WHITE_LEVEL**0.5
        extra_phase = None
        if plan.redistribution_phase is not None:
            extra_phase = plan.redistribution_phase * compute_redistribution_weight(amplitude)
        field = self.composer(target, plan.field_grid, extra_phase)
        error_weight = None
        if plan.depth_stage and nearness is not None:
            field = plan.depth_stage.composite_layers(field, nearness)
            model = plan.depth_stage.make_focused_model(model, nearness)
            if plan.refiner_gates:
                # Light that corrects the far side of an edge would leak through the near side.
                error_weight = 1 - self.doubt * plan.depth_stage.compute_occlusion(nearness).relu()
        phase = self.encoder(plan.model.back(field), plan.encoder_plan)
        if not plan.refiner_gates:
            return phase
        if plan.has_stroke_weight:
            stroke_weight = compute_stroke_weight(amplitude)
            error_weight = stroke_weight if error_weight is None else stroke_weight * error_weight
        target = sharpen_amplitude(target, self.sharpening)
        step = torch.zeros_like(phase)
        for refiner, gates in zip(self._get_refiners(), plan.refiner_gates, strict=True):
            descent = refiner.compute_descent(
                phase, target, model, plan.field_grid.low_passes, error_weight
            )
            step = refiner(phase, descent, step, gates)
            phase = phase + step
        return phase

    def _get_refiners(self) -> Iterable[PhaseRefiner]:
        return cast(Iterable[PhaseRefiner], self.refiners)
