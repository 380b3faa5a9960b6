"""An ONNX model as a method for images. The network runs in ONNX Runtime, the optics in torch."""

from collections.abc import Callable, Sequence
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from phasecast.errors import ModelError
from phasecast.methods import phasenet
from phasecast.onnx_models.bench_compatibility import ChannelMapping, match_colours, reject_bench
from phasecast.onnx_models.half_precision import select_precision
from phasecast.onnx_models.model import Model, resolve_model
from phasecast.onnx_models.phasenet_stages import StagedNetwork, load_staged_network
from phasecast.onnx_models.tensor_adapter import TensorAdapter, combine_output_field
from phasecast.optics.aberration import compute_local_coefficients, make_position_axes
from phasecast.optics.bench import WHITE_LEVEL, Bench
from phasecast.optics.complex_fields import compute_magnitude, split_complex
from phasecast.optics.encoding import apply_anti_aliasing
from phasecast.optics.modulation import Modulator
from phasecast.optics.propagation import Propagation
from phasecast.optics.volume import Volume, compute_centre_padding
from phasecast.runtime.device import Device
from phasecast.scenes import srgb
from phasecast.scenes.target import Target


def build(bench: Bench, device: Device, model: Model | str) -> Callable[[Target], Tensor]:
    """Build a solver from `model`, a Model or the name of a pretrained one.

    The solver returns phase in radians or a complex field, (colours, height, width).
    """
    model = resolve_model(model)
    if model.card.takes_aberration:
        raise ModelError(
            f"{model.name} corrects the aberration that a calibration measured, and there is no "
            "calibration. Give one (--calibration, or calibrate the display), or use fast."
        )
    if model.card.is_staged:
        # The exported stages are float32.
        return phasenet.build_network_solver(
            load_phasenet(model, bench, device), bench, Device(device.torch, torch.float32)
        )
    build_solver = partial(build_model_solver, bench=bench, device=device)
    if device.has_tensor_cores and bench.modulation == "phase":
        return select_precision(model, bench, device.torch, build_solver)
    return build_solver(model)


def build_model_solver(model: Model, bench: Bench, device: Device) -> Callable[[Target], Tensor]:
    """Build a solver that runs the graph of `model` as it is, for all colours."""
    solvers = _build_solvers(model, bench, device)
    if len(solvers) == 1:
        return solvers[0]
    return lambda target: torch.cat(
        [
            solver(colour_target)
            for solver, colour_target in zip(solvers, target.split_by_colour(), strict=True)
        ]
    )


def build_aberration_compensator(
    bench: Bench, device: Device, model: Model, variations: Sequence[Tensor]
) -> Callable[[Target], list[Tensor]]:
    """Build a function that returns each colour's field, pre-compensated for its aberration.

    `variations` has each colour's `Imperfections.variation`.
    """
    solvers = _build_solvers(model, bench, device)
    if len(solvers) != bench.colour_count:
        raise ModelError(f"{model.name} takes aberration, and so must take one colour at a time.")
    for solver, variation in zip(solvers, variations, strict=True):
        solver.aberration = compute_local_coefficients(
            variation, *make_position_axes(solver.shape, bench.roi_shape, device.torch)
        )
    return lambda target: [
        solver.compute_field(solver.run_network(colour_target), colour_target)
        for solver, colour_target in zip(solvers, target.split_by_colour(), strict=True)
    ]


def load_phasenet(model: Model, bench: Bench, device: Device) -> StagedNetwork:
    """Load a staged ONNX export, after checking that it is valid for `bench`."""
    match_colours(model, bench, is_three_colour=False)
    return load_staged_network(model, device)


def _build_solvers(model: Model, bench: Bench, device: Device) -> list[_OnnxSolver]:
    """Return one solver for an RGB model, or else one for each colour."""
    network = TensorAdapter(model, device)
    mappings = match_colours(model, bench, is_three_colour=network.colours == 3)
    if network.colours == 3:
        return [_OnnxSolver(model, network, bench, device, mappings)]
    return [
        _OnnxSolver(model, network, colour_bench, device, [mapping._replace(channel=0)])
        for colour_bench, mapping in zip(bench.split_by_colour(), mappings, strict=True)
    ]


class _OnnxSolver:
    """One inference of the network, for the colours that it processes together."""

    def __init__(
        self,
        model: Model,
        network: TensorAdapter,
        bench: Bench,
        device: Device,
        mappings: list[ChannelMapping],
    ) -> None:
        card = model.card
        self._card = card
        self._network = network
        self._bench = bench
        self._is_panel_plane = card.plane == "panel"
        self._modulator = Modulator(bench, device.torch)
        self._channels = slice(mappings[0].channel, mappings[-1].channel + 1)
        self._depth_scale = sum(mapping.depth_scale for mapping in mappings) / len(mappings)
        min_shape = bench.shape if self._is_panel_plane else Volume(bench, device.torch).shape
        rows, columns = (
            fixed_size or -(-min_size // card.multiple) * card.multiple
            for fixed_size, min_size in zip(network.fixed_shape, min_shape, strict=True)
        )
        excess = rows - bench.height, columns - bench.width
        if self._is_panel_plane:
            is_size_valid = all(0 <= excess_px < card.multiple for excess_px in excess)
            self._padding = compute_centre_padding(bench.roi_shape, bench.shape)
        else:
            self._padding = compute_centre_padding(bench.roi_shape, (rows, columns))
            is_size_valid = min(self._padding) >= 0
        if not is_size_valid:
            reject_bench(model, f"{columns} x {rows} pixels, not {bench.width} x {bench.height}")
        self.shape = rows, columns
        self.aberration = torch.zeros((), device=device.torch).expand(3, rows, columns)
        self._padding_to_multiple = 0, excess[1], 0, excess[0]
        if card.takes_field or not self._is_panel_plane:
            region = None if self._is_panel_plane else (rows, columns)
            self._propagate_to_panel = Propagation(
                bench, device.torch, square_pixels=False, region=region
            ).adjoint

    def __call__(self, target: Target) -> Tensor:
        card = self._card
        outputs = self.run_network(target)
        if self._is_panel_plane and len(outputs) == 1:
            if card.outputs == ("binary",):
                return self._modulator.quantise_transmittance(outputs[0] > 0)
            return outputs[0]
        field = self.compute_field(outputs, target)
        if not self._is_panel_plane:
            field = self._propagate_to_panel(field)
        return apply_anti_aliasing(field, card.blur_px) if card.blur_px else field

    def run_network(self, target: Target) -> list[Tensor]:
        """Return the network's outputs, each (colours, rows, columns), with phase in radians."""
        inputs = self._make_inputs(target)
        if self._is_panel_plane and any(self._padding_to_multiple):
            inputs = [functional.pad(tensor, self._padding_to_multiple) for tensor in inputs]
        outputs = [tensor[self._channels] for tensor in self._network(inputs)]
        if self._is_panel_plane:
            outputs = [tensor[:, : self._bench.height, : self._bench.width] for tensor in outputs]
        return (
            outputs
            if self._card.radians_per_unit == 1
            else [outputs[0] * self._card.radians_per_unit]
        )

    def _make_inputs(self, target: Target) -> list[Tensor]:
        amplitude = target.amplitude
        first_channel = self._card.inputs[0]
        if self._card.takes_field:
            real, imag = split_complex(
                self._propagate_to_panel((amplitude * WHITE_LEVEL**0.5).to(torch.complex64))
            )
            if first_channel == "real":
                inputs = [real, imag]
            else:
                inputs = [compute_magnitude(real, imag), imag.atan2(real)]
        elif first_channel == "amplitude":
            inputs = [self._pad_image(amplitude)]
        elif first_channel == "intensity":
            inputs = [self._pad_image(amplitude.square())]
        else:
            inputs = [self._pad_image(srgb.from_linear(amplitude.square()))]
        if self._card.takes_aberration:
            inputs += self.aberration.split(1)
        inputs = [tensor.expand(self._network.colours, -1, -1) for tensor in inputs]
        if self._card.takes_depth:
            offset = amplitude[:1] * 0 if target.nearness is None else target.nearness - 0.5
            inputs.append(
                functional.pad(0.5 + self._depth_scale * offset, self._padding, "replicate")
            )
        return inputs

    def _pad_image(self, image: Tensor) -> Tensor:
        """Pad with black in the panel plane. In the image plane replicate, to avoid ringing."""
        mode = "constant" if self._is_panel_plane else "replicate"
        return functional.pad(image, self._padding, mode)

    def compute_field(self, outputs: list[Tensor], target: Target) -> Tensor:
        """Combine `outputs` into a complex field. A single output is the phase of `target`."""
        if len(outputs) == 1:
            outputs = [self._pad_image(target.amplitude), *outputs]
        field = combine_output_field(self._card, *outputs)
        return field if self._card.takes_field else field * WHITE_LEVEL**0.5
