"""Rendering on a calibrated bench: predict the image field, encode it, and optionally refine it."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from phasecast.methods.registry import Method
from phasecast.networks.phasenet.axis_features import AxisGeometry, compute_overhang
from phasecast.networks.phasenet.depth_stage import DepthStage
from phasecast.networks.phasenet.network import PhaseNet
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.calibrated.calibration import WavelengthCalibration
from phasecast.optics.calibrated.drive_encoding import DriveEncoder
from phasecast.optics.calibrated.forward_model import CalibratedModel
from phasecast.optics.calibrated.imperfections import Imperfections
from phasecast.optics.complex_fields import make_phasor
from phasecast.optics.forward_model import ForwardModel
from phasecast.optics.modulation import Modulator
from phasecast.optics.propagation import Propagation
from phasecast.optics.solver import make_amplitude_loss, minimise_on_panel
from phasecast.optics.subpixel_models import ShiftedSamples, compute_shift_region
from phasecast.optics.volume import Volume, compute_centre_padding
from phasecast.runtime.device import Device
from phasecast.scenes.target import Target

# The refiners were trained on an ideal panel, so `fine` takes gradient steps through the calibrated
# model instead.
_FINE_STEPS = 8
_FINE_STEPS_WITH_DEPTH = 4


def build(
    bench: Bench, device: Device, method: Method, fits: Sequence[WavelengthCalibration], kind: str
) -> Callable[[Target, Tensor | None], Tensor]:
    """Build a solver from an input of `kind`, and any previous drive levels, to drive levels.

    Levels have the bench's `levels_shape`. `fits` has one calibration for each colour.
    """
    colour_benches = bench.split_by_colour()
    imperfections = [fit.imperfections.to(device.torch) for fit in fits]
    if network_and_steps := _select_network(method, bench, device):
        network, steps = network_and_steps
        if method.is_onnx:  # The exported stages are float32.
            device = Device(device.torch, torch.float32)
        predictors = [
            CalibratedFieldPredictor(colour_bench, colour_imperfections, device, network)
            for colour_bench, colour_imperfections in zip(
                colour_benches, imperfections, strict=True
            )
        ]
        encoders = [predictor.calibrated_model.drive_encoder for predictor in predictors]

        def solve_with_network(target: Target, previous_levels: Tensor | None) -> Tensor:
            targets = split_target(target, previous_levels, encoders)
            levels = [
                encoder.to_levels(predictor.compute_phase(colour, steps))
                for encoder, predictor, colour in zip(encoders, predictors, targets, strict=True)
            ]
            return torch.cat(levels, -3)

        return solve_with_network

    card = method.card
    if card and card.takes_aberration:
        compute_fields = _build_aberration_network_fields(bench, device, method, imperfections)
        imperfections = [
            colour_imperfections.drop_variation() for colour_imperfections in imperfections
        ]
    else:
        compute_fields = _build_ideal_fields(bench, device, method, kind)
    models = [
        CalibratedModel(colour_bench, colour_imperfections, compute_overhang(colour_bench))
        for colour_bench, colour_imperfections in zip(colour_benches, imperfections, strict=True)
    ]

    def solve_by_reencoding(target: Target, _: Tensor | None) -> Tensor:
        levels = [
            model.drive_encoder.to_levels(
                model.drive_encoder.encode(
                    model.back(model.to_field_grid(field) * model.beam_phasor)
                )
            )
            for model, field in zip(models, compute_fields(target), strict=True)
        ]
        return torch.cat(levels, -3)

    return solve_by_reencoding


def split_target(
    target: Target, previous_levels: Tensor | None, encoders: Sequence[DriveEncoder]
) -> list[Target]:
    """Return each colour's Target, with the phase of its `previous_levels`, if any."""
    targets = target.split_by_colour()
    if previous_levels is None:
        return targets
    return [
        replace(colour, previous_phase=encoder.quantiser.to_phase(levels))
        for colour, encoder, levels in zip(
            targets, encoders, previous_levels.split(1, -3), strict=True
        )
    ]


class CalibratedFieldPredictor:
    """PhaseNet's field predictor, applied to one colour of a calibrated bench."""

    def __init__(
        self, bench: Bench, imperfections: Imperfections, device: Device, network: PhaseNet
    ) -> None:
        self._field_predictor = network.composer.to(device.torch)
        self._is_portrait = bench.is_portrait
        self._is_behind_panel = bench.common_distance_mm < 0
        axes = AxisGeometry.from_bench(bench.to_canonical(), device.torch)
        grid = self._field_predictor.make_grid(axes, device.dtype, None, has_ripple=False)
        # The grid's lens phase would wrap the panel's phase.
        self._grid = replace(grid, phase=torch.zeros_like(grid.phase))
        volume = Volume(bench, device.torch) if bench.depth_range_mm else None
        self.calibrated_model = CalibratedModel(
            bench, imperfections, compute_overhang(bench), compute_shift_region(bench)
        )
        self._sampled_model = ShiftedSamples.from_model(self.calibrated_model, bench, device.torch)
        rows, columns = self.calibrated_model.beam_phasor.shape
        padding = compute_centre_padding(bench.roi_shape, (rows, columns))
        self._depth_stage = (
            DepthStage.from_volume(volume, padding, has_refinement=True) if volume else None
        )

    def compute_phase(self, target: Target, steps: int) -> Tensor:
        """Return the drive phase in radians, after `steps` steps of `minimise_on_panel`."""
        calibrated_model = self.calibrated_model
        amplitude = target.amplitude * WHITE_LEVEL**0.5
        field = self._field_predictor(
            amplitude.mT.contiguous() if self._is_portrait else amplitude, self._grid, None
        )
        if self._is_portrait:
            field = field.mT
        if self._is_behind_panel:
            field = field.conj()
        field = field * calibrated_model.beam_phasor
        model: ForwardModel = self._sampled_model
        if self._depth_stage and target.nearness is not None:
            field = self._depth_stage.composite_layers(field, target.nearness)
            if steps:
                model = self._depth_stage.make_focused_model(model, target.nearness)
        phase = calibrated_model.drive_encoder.encode(calibrated_model.back(field))
        if not steps:
            return phase
        compute_loss = make_amplitude_loss(target.amplitude, WHITE_LEVEL)
        encoder = calibrated_model.drive_encoder
        return minimise_on_panel(
            phase,
            model,
            compute_loss,
            steps,
            encoder.quantiser,
            encoder.phase_limit,
            target.previous_phase,
        )


def _select_network(method: Method, bench: Bench, device: Device) -> tuple[PhaseNet, int] | None:
    """Return the PhaseNet and the gradient step count for `method`, or None if it is re-encoded."""
    fine_steps = _FINE_STEPS_WITH_DEPTH if bench.depth_range_mm else _FINE_STEPS
    if method.calibration_mode == "predict":
        return PhaseNet.load("fast"), 0
    if method.calibration_mode == "refine":
        return PhaseNet.load("fast"), method.steps or fine_steps
    if (card := method.card) and card.is_staged:
        from phasecast.methods import onnx_image

        network = onnx_image.load_phasenet(onnx_image.resolve_model(method.model), bench, device)
        if isinstance(network, PhaseNet):
            return network, fine_steps if network.refiners else 0
    return None


def _build_ideal_fields(
    bench: Bench, device: Device, method: Method, kind: str
) -> Callable[[Target], list[Tensor]]:
    """Build a function that returns each colour's field from `method` on the ideal bench."""
    bench = replace(bench, subframe_count=1, phase_levels_turns=())  # Only drive levels round.
    solve = method.build(bench, device, kind)
    modulator = Modulator(bench, device.torch)
    region = Volume(bench, device.torch).shape if bench.depth_range_mm else None
    propagation = Propagation(bench, device.torch, region=region)

    def compute_fields(target: Target) -> list[Tensor]:
        field = propagation(make_phasor(modulator.to_phase(solve(target))))
        return [*(field * field.mean((-2, -1), keepdim=True).sgn().conj()).split(1)]

    return compute_fields


def _build_aberration_network_fields(
    bench: Bench, device: Device, method: Method, imperfections: Sequence[Imperfections]
) -> Callable[[Target], list[Tensor]]:
    """Build that function for a network that itself compensates the varying aberration."""
    from phasecast.methods import onnx_image

    model = onnx_image.resolve_model(method.model)
    variations = [colour_imperfections.variation for colour_imperfections in imperfections]
    return onnx_image.build_aberration_compensator(bench, device, model, variations)
