"""Conversion between image planes and the tensor layouts of an ONNX graph."""

import re
from collections.abc import Sequence

import torch
from torch import Tensor

from phasecast.errors import ModelError
from phasecast.networks.model_card import ModelCard
from phasecast.onnx_models.graph_runner import TensorSpec
from phasecast.onnx_models.model import Model
from phasecast.onnx_models.session import Session
from phasecast.optics.complex_fields import make_phasor
from phasecast.runtime.device import Device

_MAX_CHANNELS = 7
_SIZE_HINT = "If its sizes must divide evenly, state its multiple."
_SYNONYMS = {"depth": "nearness", "amp": "amplitude", "imag": "imaginary"}


class TensorAdapter:
    """Runs a model on (planes, rows, columns) tensors, for any supported graph layout.

    Each channel name in the card is one plane per colour, except nearness, which is a single plane.
    The graph has one input per channel name, or one for all. Its tensors are NCHW, NHWC, NHW or HW.
    """

    def __init__(self, model: Model, device: Device) -> None:
        self._model = model
        self._session = Session(model.data, device, model.name, model.limit_s, _SIZE_HINT)
        card = model.card
        specs = self._session.inputs
        self._layouts = [_infer_layout(spec) for spec in specs]
        axis_sizes = [
            dict(zip(axes, spec.shape, strict=False))
            for axes, spec in zip(self._layouts, specs, strict=True)
        ]
        name_count = card.planes or len(card.inputs)
        depth_count = int(card.takes_depth)
        default_channel_count = name_count if len(specs) == 1 else 1
        channel_count = sum(sizes.get("c") or default_channel_count for sizes in axis_sizes)
        colours_by_channel_count = {name_count: 1, 3 * (name_count - depth_count) + depth_count: 3}
        self.colours = colours_by_channel_count.get(channel_count, 0)
        if not self.colours or len(specs) not in (1, name_count) or not all(self._layouts):
            raise ModelError(
                f"The graph of {model.name} takes {_describe_shapes(specs)}, which is not "
                f"{' and '.join(card.inputs)} for one colour or three. Check its stated inputs."
            )
        if any((sizes.get("n") or 1) > 1 for sizes in axis_sizes):
            raise ModelError(
                f"The graph of {model.name} takes {_describe_shapes(specs)}. Export it with a "
                "batch of 1."
            )
        self.fixed_shape = axis_sizes[0]["h"], axis_sizes[0]["w"]
        self._input_indices = _match_channel_names(specs, card.inputs)
        self._output_indices = _match_channel_names(self._session.outputs, card.outputs)

    def __call__(self, channels: Sequence[Tensor]) -> tuple[Tensor, ...]:
        """Map the card's inputs to its outputs, each one (planes, rows, columns) tensor."""
        card = self._model.card
        name = self._model.name
        shape = channels[0].shape[-2:]
        has_separate_inputs = len(self._layouts) == len(channels)
        if has_separate_inputs:
            inputs = [channels[index] for index in self._input_indices]
        else:
            inputs = [torch.cat(list(channels))]
        outputs = self._session(*map(_to_layout, inputs, self._layouts, strict=True))
        outputs = [outputs[self._output_indices.index(index)] for index in range(len(outputs))]
        planes = [_to_planes(tensor, shape) for tensor in outputs]
        plane_count = len(card.outputs) * self.colours
        if (
            any(part is None for part in planes)
            or sum(len(part) for part in planes if part is not None) != plane_count
        ):
            output_shapes = " and ".join(str(tuple(tensor.shape)) for tensor in outputs)
            raise ModelError(
                f"The output of {name} is {output_shapes}, but "
                f"{' and '.join(card.outputs)} needs {plane_count} planes of {tuple(shape)}. "
                "Check its stated outputs."
            )
        all_planes = planes[0] if len(planes) == 1 else torch.cat(planes)  # type: ignore[arg-type]
        assert all_planes is not None
        if not all_planes.sum().isfinite():
            raise ModelError(f"The output of {name} contains NaN or infinity for this image.")
        return all_planes.split(self.colours)


def _match_channel_names(specs: list[TensorSpec], channel_names: Sequence[str]) -> list[int]:
    """Return each tensor's index in `channel_names`: by its name, or else the next unassigned."""
    if len(specs) != len(channel_names):
        return list(range(len(specs)))
    name_matches = []
    for spec in specs:
        tokens = re.split("[^a-z]", spec.name.lower())
        name_matches.append({_SYNONYMS.get(token, token) for token in tokens} & {*channel_names})
    indices = []
    for matches in name_matches:
        is_unambiguous = len(matches) == 1 and name_matches.count(matches) == 1
        indices.append(channel_names.index(min(matches)) if is_unambiguous else None)
    unassigned = (index for index in range(len(channel_names)) if index not in indices)
    return [next(unassigned) if index is None else index for index in indices]


def _infer_layout(spec: TensorSpec) -> str:
    if len(spec.shape) != 4:
        return {2: "hw", 3: "nhw"}.get(len(spec.shape), "")
    fits_channels_first, fits_channels_last = (
        (size or 99) <= _MAX_CHANNELS for size in spec.shape[1::2]
    )
    return "nhwc" if fits_channels_last and not fits_channels_first else "nchw"


def _to_layout(planes: Tensor, layout: str) -> Tensor:
    if layout == "nhwc":
        return planes.permute(1, 2, 0)[None]
    return {"hw": planes[0], "nhw": planes, "nchw": planes[None]}[layout]


def _to_planes(tensor: Tensor, shape: torch.Size) -> Tensor | None:
    if tensor.shape[-2:] == shape:
        return tensor.reshape(-1, *shape)
    if tensor.shape[-3:-1] == shape:
        return tensor.movedim(-1, 0).reshape(-1, *shape)
    return None


def _describe_shapes(specs: list[TensorSpec]) -> str:
    return " and ".join(
        f"({', '.join(str(size or 'any') for size in spec.shape)})" for spec in specs[:4]
    )


def combine_output_field(card: ModelCard, first: Tensor, second: Tensor) -> Tensor:
    """Combine a model's two outputs, real and imaginary or amplitude and phase, as a field."""
    return (
        torch.complex(first, second) if card.outputs[0] == "real" else first * make_phasor(second)
    )
