"""Execution of a model as ONNX Runtime sessions joined by torch's FFT."""

from collections.abc import Hashable
from typing import NamedTuple

from torch import Tensor

from phasecast.onnx_models.dft import compute_dft
from phasecast.onnx_models.graph_partition import (
    DftNode,
    PartitionError,
    Segment,
    partition_at_dft_nodes,
)
from phasecast.onnx_models.graph_runner import BINDABLE_DTYPES, GraphRunner, onnxruntime
from phasecast.runtime.device import Device


class _LoadedSegment(NamedTuple):
    runner: GraphRunner
    input_names: list[str]
    output_names: list[str]


class PartitionedRunner:
    """Runs a model's top-level DFT nodes in torch, and the other nodes in ONNX Runtime."""

    def __init__(
        self, data: bytes, device: Device, input_names: list[str], output_names: list[str]
    ) -> None:
        """Partition and load the model in `data`. The names give the order of `run`'s tensors."""
        self._input_names = input_names
        self._output_names = output_names
        self._steps = [
            step if isinstance(step, DftNode) else _load_segment(step, device)
            for step in partition_at_dft_nodes(data)
        ]
        self._last_reader_indices = {
            name: step_index
            for step_index, step in enumerate(self._steps)
            for name in step.input_names
            if name not in output_names
        }

    def run(
        self, inputs: list[Tensor], shape_key: Hashable, run_options: onnxruntime.RunOptions
    ) -> list[Tensor]:
        """Run the model as `GraphRunner.run` does. `run_options.terminate` stops every step."""
        values = dict(zip(self._input_names, inputs, strict=True))
        for step_index, step in enumerate(self._steps):
            if run_options.terminate:
                raise TimeoutError(f"The run was terminated before step {step_index}.")
            if isinstance(step, DftNode):
                values[step.output_name] = _run_dft_node(step, values)
            else:
                values.update(_run_segment(step, values, shape_key, run_options))
            for name in step.input_names:
                if self._last_reader_indices.get(name) == step_index:
                    values.pop(name, None)
        return [values[name].contiguous() for name in self._output_names]


def _load_segment(segment: Segment, device: Device) -> _LoadedSegment:
    runner = GraphRunner(segment.data, device, is_segment=True)
    if device.is_cuda and "CUDAExecutionProvider" not in runner.providers:
        raise PartitionError("ONNX Runtime loaded a segment without its CUDA provider.")
    for spec in (*runner.inputs, *runner.outputs):
        if spec.type not in BINDABLE_DTYPES:
            raise PartitionError(f"{spec.name[:40]!r} is a {spec.type}, which cannot be bound.")
    return _LoadedSegment(runner, segment.input_names, segment.output_names)


def _run_segment(
    segment: _LoadedSegment,
    values: dict[str, Tensor],
    shape_key: Hashable,
    run_options: onnxruntime.RunOptions,
) -> dict[str, Tensor]:
    inputs = [values[name] for name in segment.input_names]
    outputs = segment.runner.run(inputs, shape_key, run_options)
    return dict(zip(segment.output_names, outputs, strict=True))


def _run_dft_node(node: DftNode, values: dict[str, Tensor]) -> Tensor:
    return compute_dft(
        values[node.signal_name],
        [int(values[length]) if isinstance(length, str) else length for length in node.lengths],
        [int(values[axis]) if isinstance(axis, str) else axis for axis in node.axes],
        is_inverse=node.is_inverse,
        is_onesided=node.is_onesided,
    )
