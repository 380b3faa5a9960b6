"""Loading and validation of ONNX files and their model cards."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import IO, Any

import onnx
from google.protobuf.message import DecodeError, Message

from phasecast.errors import ModelError, TooLargeError
from phasecast.io.files import write_atomically
from phasecast.networks.depth_conventions import DEPTH_CONVENTIONS, DEPTH_QUANTITIES
from phasecast.networks.model_card import CARD_METADATA_KEY, ModelCard, parse_channel_names
from phasecast.networks.weight_files import get_pretrained_path
from phasecast.onnx_models.depth_graphs import (
    detect_convention,
    detect_quantity,
    has_depth_signature,
)
from phasecast.optics.bench import Bench

MAX_MODEL_BYTES = 250 * 2**20
MAX_DEPTH_FILE_BYTES = 2047 * 2**20  # for a depth model that is read from a path; protobuf's limit

_DEPTH_CARD_HINT = (
    f"A depth model's --inputs are one of {', '.join(DEPTH_CONVENTIONS)}, and its --outputs are "
    "disparity (relative) or distance (metres)."
)


@dataclass(frozen=True, eq=False)
class Model:
    """A validated ONNX file and its model card."""

    name: str
    data: bytes = field(repr=False)
    card: ModelCard
    limit_s: float | None = None  # the timeout of one inference call

    @classmethod
    def load(
        cls,
        source: str | Path | bytes | IO[bytes],
        *,
        inputs: str | Sequence[str] | None = None,
        outputs: str | Sequence[str] | None = None,
        bench: Bench | Mapping[str, Any] | str | Path | None = None,
        plane: str | None = None,
        multiple: int | None = None,
    ) -> Model:
        """Read and validate an ONNX file. The options supply or override fields of its card.

        A depth model needs no card if its graph shows its conventions.
        """
        name = str(source) if isinstance(source, str | Path) else "the model"
        is_depth_file = isinstance(source, str | Path) and any(
            channel in (*DEPTH_CONVENTIONS, *DEPTH_QUANTITIES)
            for channels in (inputs, outputs)
            for channel in parse_channel_names(channels or "")
        )
        data = _read_model_bytes(
            source, name, MAX_DEPTH_FILE_BYTES if is_depth_file else MAX_MODEL_BYTES
        )
        bench = Bench.load(bench) if isinstance(bench, str | Path) else bench
        card = _read_card(data, name, inputs, outputs, bench=bench, plane=plane, multiple=multiple)
        return cls(name, data, card)

    def require_depth_card(self) -> None:
        """Raise ModelError unless this is a depth model."""
        if not self.card.estimates_depth:
            raise ModelError(
                f"{self.name} is not a depth model: its card maps {','.join(self.card.inputs)} to "
                f"{','.join(self.card.outputs)}."
            )

    def save(self, path: str | Path) -> None:
        """Write the model to `path`, with its card in the ONNX metadata."""
        graph = onnx.load_from_string(self.data)
        metadata = {entry.key: entry.value for entry in graph.metadata_props}
        onnx.helper.set_model_props(
            graph, metadata | {CARD_METADATA_KEY: json.dumps(self.card.to_dict())}
        )
        write_atomically(path, graph.SerializeToString())


def load_depth_model(
    path: str | Path, inputs: str | None = None, outputs: str | None = None
) -> Model:
    """Load the depth model at `path`, as `Model.load` does but up to MAX_DEPTH_FILE_BYTES."""
    data = _read_model_bytes(path, str(path), MAX_DEPTH_FILE_BYTES)
    model = Model(str(path), data, _read_card(data, str(path), inputs, outputs))
    model.require_depth_card()
    return model


def _read_card(
    data: bytes,
    name: str,
    inputs: str | Sequence[str] | None,
    outputs: str | Sequence[str] | None,
    **overrides: Any,
) -> ModelCard:
    """Return the card from the metadata, the arguments, or else the graph of a depth model."""
    model = parse_onnx_model(data, name)
    graph = model.graph
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    if CARD_METADATA_KEY not in metadata and not (inputs and outputs):
        convention = inputs
        quantity = outputs
        if may_estimate_depth := has_depth_signature(graph):
            convention = inputs or detect_convention(graph)
            quantity = outputs or detect_quantity(graph)
        if not (
            set(parse_channel_names(convention or "")).intersection(DEPTH_CONVENTIONS)
            and set(parse_channel_names(quantity or "")).intersection(DEPTH_QUANTITIES)
        ):
            input_summary, output_summary = (
                ", ".join(map(_describe_value_info, values[:4]))
                for values in (graph.input, graph.output)
            )
            raise ModelError(
                f"State the inputs and outputs of {name}, on upload or "
                f"with `phasecast export FILE --inputs amplitude --outputs phase`. Its graph takes "
                f"{input_summary} and returns {output_summary}."
                + (f" {_DEPTH_CARD_HINT}" if may_estimate_depth else "")
            )
        inputs = convention
        outputs = quantity
    card_text = metadata.get(CARD_METADATA_KEY) or "{}"
    return ModelCard.from_json(card_text, inputs=inputs, outputs=outputs, **overrides)


def resolve_model(model: object) -> Model:
    """Return `model` if it is a Model, or else load the pretrained model of that name."""
    return model if isinstance(model, Model) else _load_pretrained_model(str(model))


@cache
def _load_pretrained_model(name: str) -> Model:
    model = Model.load(get_pretrained_path(name, ".onnx"))
    return Model(name, model.data, model.card)


def _describe_value_info(value: onnx.ValueInfoProto) -> str:
    try:
        return " ".join(onnx.helper.printable_value_info(value)[:80].split())
    except ValueError:
        return "a value of an unknown type"


def _read_model_bytes(source: str | Path | bytes | IO[bytes], name: str, max_bytes: int) -> bytes:
    if isinstance(source, str | Path):
        try:
            with open(source, "rb") as file:
                size = os.fstat(file.fileno()).st_size  # 0 for a pipe
                _check_model_size(size, name, max_bytes)
                return _read_model_bytes(file, name, size or MAX_MODEL_BYTES)
        except OSError as error:
            raise ModelError(f"Cannot read {name}: {error.strerror}.") from error
    data = source if isinstance(source, bytes) else source.read(max_bytes + 1)
    _check_model_size(len(data), name, max_bytes)
    return data


def _check_model_size(size: int, name: str, max_bytes: int) -> None:
    if size > max_bytes:
        raise TooLargeError(f"Cannot read {name}: it exceeds the limit of {max_bytes >> 20} MiB.")


def parse_onnx_model(data: bytes, name: str) -> onnx.ModelProto:
    """Parse ONNX bytes, and reject a model that is damaged or that references other files."""
    damaged_message = f"Cannot read {name}: it is damaged, or not an ONNX file."
    try:
        graph = onnx.load_from_string(data)
    except DecodeError as error:
        raise ModelError(damaged_message) from error
    if not graph.graph.input or not graph.graph.output:
        raise ModelError(damaged_message)
    # External data and EPContext nodes can both reference any file on the host.
    for message in _walk_messages(graph):
        has_external_data = isinstance(message, onnx.TensorProto) and (
            message.data_location or message.external_data
        )
        is_ep_context = isinstance(message, onnx.NodeProto) and message.op_type == "EPContext"
        if has_external_data or is_ep_context:
            raise ModelError(
                f"Cannot use {name}: it stores external tensors in other files. Export it as "
                "one file; in torch.onnx.export, set external_data=False."
            )
    return graph


def _walk_messages(message: Message) -> Iterator[Message]:
    """Yield every nested message, since subgraphs, functions and attributes contain tensors too."""
    yield message
    if isinstance(message, onnx.TensorProto):
        return
    for descriptor, value in message.ListFields():
        if descriptor.message_type:
            for child in [value] if isinstance(value, Message) else value:
                yield from _walk_messages(child)
