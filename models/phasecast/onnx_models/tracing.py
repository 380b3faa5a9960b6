"""Tracing of a torch module to an ONNX graph with dynamic sizes."""

import logging
import warnings
from collections.abc import Mapping

import onnx
import torch
from torch import Tensor, nn


def trace_to_onnx(
    module: nn.Module, inputs: Mapping[str, tuple[int, ...]], outputs: list[str]
) -> onnx.ModelProto:
    """Trace `module` to ONNX, with the given input and output names.

    `inputs` maps each name to an example shape, NCHW or NC. With several inputs, the module takes
    one list. The batch, row and column axes are dynamic wherever the example's size exceeds 1.
    """
    axes = {0: "batch", 2: "rows", 3: "columns"}
    examples: list[Tensor] = [torch.zeros(shape) for shape in inputs.values()]
    dynamic_shapes = [
        {i: torch.export.Dim.AUTO for i in axes if i < x.ndim and x.shape[i] > 1} for x in examples
    ]
    logging.disable(logging.WARNING)  # The exporter logs each missing optional package.
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                module.eval(),
                (examples,) if len(inputs) > 1 else (examples[0],),
                input_names=list(inputs),
                output_names=outputs,
                dynamic_shapes=[dynamic_shapes] if len(inputs) > 1 else dynamic_shapes,
                opset_version=18,
                verbose=False,
            )
    finally:
        logging.disable(logging.NOTSET)
    assert program
    model = program.model_proto
    graph = model.graph
    # The metadata contains stack traces with the exporting machine's paths.
    for message in (
        graph,
        *graph.node,
        *graph.input,
        *graph.output,
        *graph.value_info,
        *graph.initializer,
    ):
        message.ClearField("metadata_props")
        message.ClearField("doc_string")
    return model
