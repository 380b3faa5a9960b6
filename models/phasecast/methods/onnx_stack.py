"""An ONNX model as a method for stacks of planes."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from phasecast.errors import ModelError
from phasecast.methods.plane_targets import PlaneTargets, compute_white_gain
from phasecast.onnx_models.bench_compatibility import match_colours
from phasecast.onnx_models.model import Model, resolve_model
from phasecast.onnx_models.tensor_adapter import TensorAdapter, combine_output_field
from phasecast.optics.bench import Bench
from phasecast.optics.complex_fields import make_phasor, to_unit_phasor
from phasecast.optics.fourier_lens import FourierLens
from phasecast.optics.modulation import Modulator
from phasecast.optics.propagation import Propagation
from phasecast.optics.volume import Volume, compute_centre_padding
from phasecast.runtime.device import Device
from phasecast.scenes.image_sets import Stack


def build_stack(bench: Bench, device: Device, model: Model | str) -> Callable[[Stack], Tensor]:
    """Build a solver that runs `model` once for each colour, with the planes as its channels."""
    model = resolve_model(model)
    card = model.card
    network = TensorAdapter(model, device)
    modulator = Modulator(bench, device.torch)
    match_colours(model, bench, is_three_colour=False)
    shape = bench.shape
    propagate_to_panel = None
    if card.plane == "picture" and bench.is_fourier:
        shape = bench.roi_shape
        propagate_to_panel = FourierLens(bench, device.torch).adjoint
    elif card.plane == "picture":
        shape = Volume(bench, device.torch).shape
        propagation = Propagation(bench, device.torch, square_pixels=False, region=shape)
        propagate_to_panel = propagation.adjoint
    padding_to_multiple = [0, -shape[1] % card.multiple, 0, -shape[0] % card.multiple]

    def run_network(planes: Tensor) -> Tensor:
        """Map one colour's (planes, rows, columns) to phase in radians or a complex field."""
        padding = compute_centre_padding(bench.roi_shape, shape)
        planes = functional.pad(functional.pad(planes, padding), padding_to_multiple)
        outputs = [tensor[:, : shape[0], : shape[1]] for tensor in network(planes.split(1))]
        if len(outputs) == 1:
            return outputs[0] * card.radians_per_unit
        return combine_output_field(card, *outputs)

    def solve_stack(stack: Stack) -> Tensor:
        if len(stack.pages) not in (1, card.planes):
            raise ModelError(f"{model.name} takes {card.planes} planes, not {len(stack.pages)}.")
        planes = PlaneTargets.from_stack(stack, bench, device.torch, card.planes).amplitude
        peak = planes.max()
        field = torch.cat([run_network(colour) for colour in (planes / (peak + 1e-9)).unbind(1)])
        if not field.is_complex():
            return modulator.finalise_field(make_phasor(field), planes) if card.speckled else field
        if propagate_to_panel:
            field = propagate_to_panel(field)
        if card.speckled:
            return modulator.finalise_field(to_unit_phasor(field), planes)
        gain = peak * compute_white_gain(planes)  # The model's input was normalised to a peak of 1.
        return field * gain * planes.any((0, 2, 3))[:, None, None]

    return solve_stack
