"""Partition of an ONNX graph into its top-level DFT nodes and the segments between them."""

from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import chain
from typing import NamedTuple

import onnx
from onnx.numpy_helper import to_array

from phasecast.onnx_models.model import MAX_MODEL_BYTES

MAX_SEGMENTS = 64  # Each one has its own session and thread pool.
_MAX_TOTAL_BYTES = 2 * MAX_MODEL_BYTES  # Each segment has a copy of the weights that it reads.
_DEFAULT_DOMAINS = ("", "ai.onnx")
_RANDOM_OPERATOR_PREFIXES = ("Random", "Bernoulli", "Multinomial", "Dropout")


class PartitionError(Exception):
    """The graph cannot be partitioned, and must run as one session."""


class Segment(NamedTuple):
    """A serialised model of the nodes between two DFT nodes."""

    data: bytes
    input_names: list[str]
    output_names: list[str]


class DftNode(NamedTuple):
    """One DFT node, or a chain of them. A string operand names a value computed in a run."""

    signal_name: str
    output_name: str
    lengths: tuple[int | str | None, ...]
    axes: tuple[int | str, ...]
    is_inverse: bool
    is_onesided: bool

    @property
    def input_names(self) -> list[str]:
        """The names of the values that the node reads in a run."""
        operands = self.signal_name, *self.lengths, *self.axes
        return [operand for operand in operands if isinstance(operand, str)]


def partition_at_dft_nodes(data: bytes) -> list[Segment | DftNode]:
    """Return the steps, in order, that compute the outputs of a model that ONNX Runtime accepts.

    Raises PartitionError if no output depends on a top-level DFT of a variable, if a value that
    crosses a split has no inferred tensor type, or if the segments would exceed their limits.
    """
    model = onnx.load_from_string(data)
    index = _GraphIndex(model)
    schedule = _schedule_nodes(index)
    if not any(isinstance(step, DftNode) for step in schedule):
        raise PartitionError("No output depends on a top-level DFT node.")
    if sum(isinstance(step, list) for step in schedule) > MAX_SEGMENTS:
        raise PartitionError(f"The graph has more than {MAX_SEGMENTS} segments.")
    value_infos = _infer_value_infos(model)
    steps: list[Segment | DftNode] = []
    total_bytes = 0
    # In reverse order, so that each segment's outputs are known: the values that are read later.
    live_names = set(index.output_names)
    for scheduled in reversed(schedule):
        if isinstance(scheduled, DftNode):
            step: Segment | DftNode = scheduled
            live_names.discard(scheduled.output_name)
        else:
            step = segment = _build_segment(index, scheduled, live_names, value_infos)
            live_names.difference_update(segment.output_names)
            total_bytes += len(segment.data)
            if total_bytes > _MAX_TOTAL_BYTES:
                raise PartitionError(f"The segments exceed {_MAX_TOTAL_BYTES >> 20} MiB in total.")
        live_names.update(step.input_names)
        steps.append(step)
    return steps[::-1]


class _GraphIndex:
    """The data dependencies of a model's top-level nodes, which are identified by index."""

    def __init__(self, model: onnx.ModelProto) -> None:
        graph = model.graph
        self.model = model
        self.nodes = graph.node
        self.initialisers = {tensor.name: tensor for tensor in graph.initializer}
        self.input_names = {value.name for value in graph.input} - self.initialisers.keys()
        self.output_names = [value.name for value in graph.output]
        self.producers: dict[str, int] = {}
        self.node_inputs = [set(_find_node_inputs(node)) for node in self.nodes]
        self.reader_counts = Counter(chain(self.output_names, *self.node_inputs))
        self.constant_names = set(self.initialisers)
        defined_names = self.input_names | self.constant_names
        for node_index, node in enumerate(self.nodes):
            if not self.node_inputs[node_index] <= defined_names:
                raise PartitionError("The nodes are unsorted, or read a sparse initialiser.")
            output_names = list(filter(None, node.output))
            defined_names.update(output_names)
            self.producers |= dict.fromkeys(output_names, node_index)
            if self.node_inputs[node_index] <= self.constant_names and _is_deterministic(node):
                self.constant_names.update(output_names)
        if not self.producers.keys() >= set(self.output_names):
            raise PartitionError("An output is an input or an initialiser.")

    def find_ancestors(self, names: Iterable[str], available_names: set[str]) -> list[int]:
        """Return the sorted indices of the nodes that compute `names` from `available_names`."""
        node_indices: set[int] = set()
        pending = list(names)
        while pending:
            name = pending.pop()
            node_index = None if name in available_names else self.producers.get(name)
            if node_index is not None and node_index not in node_indices:
                node_indices.add(node_index)
                pending.extend(self.node_inputs[node_index])
        return sorted(node_indices)

    def resolve_scalar(self, name: str) -> int | str:
        """Return the integer in the initialiser or Constant node `name`, or else `name`."""
        if name in self.initialisers:
            return int(to_array(self.initialisers[name]).item())
        if name in self.producers and _is_operator(self.nodes[self.producers[name]], "Constant"):
            attribute = self.nodes[self.producers[name]].attribute[0]
            if attribute.name == "value":
                return int(to_array(attribute.t).item())
            if attribute.name == "value_int":
                return attribute.i
        return name


def _schedule_nodes(index: _GraphIndex) -> list[list[int] | DftNode]:
    """Order the DFT nodes and the node indices of each segment, every node as late as possible.

    Constant nodes are repeated in each segment that reads them, so that ONNX Runtime folds them.
    That includes the DFT of a constant.
    """
    schedule: list[list[int] | DftNode] = []
    available_names: set[str] = set()

    def schedule_segment(names: list[str]) -> None:
        if node_indices := index.find_ancestors(names, available_names):
            schedule.append(node_indices)
            for node_index in node_indices:
                available_names.update(set(index.nodes[node_index].output) - index.constant_names)

    for node_index in index.find_ancestors(index.output_names, set()):
        node = index.nodes[node_index]
        if _is_operator(node, "DFT") and node.input[0] not in index.constant_names:
            dft_node = _parse_dft_node(node, index)
            schedule_segment(dft_node.input_names)
            previous = schedule[-1] if schedule else None
            if isinstance(previous, DftNode) and _can_merge(previous, dft_node, index):
                schedule[-1] = previous._replace(
                    output_name=dft_node.output_name,
                    lengths=previous.lengths + dft_node.lengths,
                    axes=previous.axes + dft_node.axes,
                )
            else:
                schedule.append(dft_node)
            available_names.add(dft_node.output_name)
    schedule_segment(index.output_names)
    return schedule


def _can_merge(first: DftNode, second: DftNode, index: _GraphIndex) -> bool:
    """Return whether both are axes of one transform, which is several times faster as one FFT."""
    return (
        first.output_name == second.signal_name
        and index.reader_counts[first.output_name] == 1
        and first.is_inverse == second.is_inverse
        and not (first.is_onesided or second.is_onesided)
    )


def _parse_dft_node(node: onnx.NodeProto, index: _GraphIndex) -> DftNode:
    attributes = {attribute.name: attribute.i for attribute in node.attribute}
    signal_name, length_name, axis_name = [*node.input, "", ""][:3]
    opset = max(
        entry.version for entry in index.model.opset_import if entry.domain in _DEFAULT_DOMAINS
    )
    # Opset 20 made the axis an input, and changed its default.
    default_axis = -2 if opset >= 20 else attributes.get("axis", 1)
    return DftNode(
        signal_name=signal_name,
        output_name=node.output[0],
        lengths=(index.resolve_scalar(length_name) if length_name else None,),
        axes=(index.resolve_scalar(axis_name) if axis_name else default_axis,),
        is_inverse=bool(attributes.get("inverse")),
        is_onesided=bool(attributes.get("onesided")),
    )


def _infer_value_infos(model: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    """Return the type of each tensor. This clears the declared shapes of all but the inputs."""
    # ONNX Runtime tolerates a wrong declared shape inside a graph, but not on a segment's input.
    for value in (*model.graph.value_info, *model.graph.output):
        if value.type.HasField("tensor_type"):
            value.type.tensor_type.ClearField("shape")
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = *graph.value_info, *graph.output, *graph.input
    return {value.name: value for value in values if value.type.tensor_type.elem_type}


def _build_segment(
    index: _GraphIndex,
    node_indices: list[int],
    live_names: set[str],
    value_infos: dict[str, onnx.ValueInfoProto],
) -> Segment:
    nodes = [index.nodes[node_index] for node_index in node_indices]
    produced_names = {name for node in nodes for name in node.output}
    read_names = {name for node_index in node_indices for name in index.node_inputs[node_index]}
    input_names = sorted(read_names - produced_names - index.initialisers.keys())
    output_names = sorted(produced_names & live_names)
    if untyped_names := {*input_names, *output_names} - value_infos.keys():
        raise PartitionError(f"{min(untyped_names)[:40]!r} has no inferred tensor type.")
    graph = onnx.helper.make_graph(
        nodes,
        "segment",
        [value_infos[name] for name in input_names],
        [value_infos[name] for name in output_names],
        [index.initialisers[name] for name in sorted(read_names & index.initialisers.keys())],
    )
    model = onnx.helper.make_model(
        graph,
        ir_version=index.model.ir_version,
        opset_imports=index.model.opset_import,
        functions=index.model.functions,
    )
    return Segment(model.SerializeToString(), input_names, output_names)


def _find_node_inputs(node: onnx.NodeProto) -> Iterator[str]:
    """Yield the names that `node` reads, with those that its subgraphs read from outer scopes."""
    yield from filter(None, node.input)
    for graph in _get_subgraphs(node):
        local_names = {value.name for value in graph.input}
        local_names.update(tensor.name for tensor in graph.initializer)
        local_names.update(name for child in graph.node for name in child.output)
        read_names = {name for child in graph.node for name in _find_node_inputs(child)}
        read_names.update(value.name for value in graph.output)
        yield from read_names - local_names


def _get_subgraphs(node: onnx.NodeProto) -> list[onnx.GraphProto]:
    return [attribute.g for attribute in node.attribute if attribute.HasField("g")]


def _is_operator(node: onnx.NodeProto, op_type: str) -> bool:
    return node.op_type == op_type and node.domain in _DEFAULT_DOMAINS


def _is_deterministic(node: onnx.NodeProto) -> bool:
    """Return whether `node` is certain to contain no random operator."""
    return (
        node.domain in _DEFAULT_DOMAINS
        and not node.op_type.startswith(_RANDOM_OPERATOR_PREFIXES)
        and not _get_subgraphs(node)
    )
