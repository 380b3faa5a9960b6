"""Detection of a depth network's conventions from its ONNX graph."""

from typing import Any

import numpy as np
import onnx

_ATTENTION_OPERATORS = {"Softmax", "Attention", "MultiHeadAttention"}
_ARITHMETIC_OPERATORS = {"Add", "Sub", "Mul", "Div"}
_LAYOUT_OPERATORS = {"Cast", "Identity", "Reshape", "Unsqueeze"}
_DINO_PATCH_PX = 14


def has_depth_signature(graph: onnx.GraphProto) -> bool:
    """Return whether `graph` can map one (batch, 3, height, width) image to one channel."""
    inputs = _list_inputs(graph)
    input_shape = _get_shape(inputs[0]) if len(inputs) == 1 else ()
    output_shape = _get_shape(graph.output[0])
    has_one_channel = len(output_shape) < 4 or output_shape[1] <= 1
    return len(input_shape) == 4 and input_shape[1] in (0, 3) and has_one_channel


def detect_convention(graph: onnx.GraphProto) -> str | None:
    """Return the key in DEPTH_CONVENTIONS of a graph with a depth signature, or None."""
    (image,) = _list_inputs(graph)
    size = _get_shape(image)[2:]
    is_multiple_of_32 = not any(side % 32 for side in size)  # or dynamic
    has_dino_patches = any(
        attribute.name == "strides" and attribute.ints == [_DINO_PATCH_PX] * 2
        for node in graph.node
        for attribute in node.attribute
    )
    if has_dino_patches or not (is_multiple_of_32 or any(side % _DINO_PATCH_PX for side in size)):
        return "depth-anything"
    if any(node.op_type in _ATTENTION_OPERATORS for node in graph.node):
        return "midas-dpt" if is_multiple_of_32 else None
    if all(size):  # midas and midas-small differ only in the size that they choose.
        return "midas" if is_multiple_of_32 else None
    return "depth-anything" if image.name == "pixel_values" else None


def detect_quantity(graph: onnx.GraphProto) -> str | None:
    """Return "disparity" or "distance" from the activation after the last convolution, or None.

    Relative models end in a ReLU. Metric Depth Anything scales a sigmoid by its maximum distance.
    """
    operators: set[str] = set()
    for node in graph.node:
        operators = set() if "Conv" in node.op_type else operators | {node.op_type}
    if "Sigmoid" in operators:
        return "distance" if "Mul" in operators else None
    is_nonlinear = operators & {"Exp", "Softplus", "Softmax", "Reciprocal", "Div"}
    return "disparity" if "Relu" in operators and not is_nonlinear else None


def detect_input_range(graph: onnx.GraphProto) -> int | None:
    """Return 1 or 255, the input's white, if the graph normalises its own input; or else None.

    MiDaS's own ONNX releases do, by subtracting the mean first.
    """
    constants: dict[str, Any] = {tensor.name: tensor for tensor in graph.initializer}
    image_names = {value.name for value in _list_inputs(graph)}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name != "sparse_value":
            constants[node.output[0]] = onnx.helper.get_attribute_value(node.attribute[0])
        elif node.op_type in _LAYOUT_OPERATORS and node.input[0] in image_names:
            image_names.add(node.output[0])
        elif node.op_type in _LAYOUT_OPERATORS and node.input[0] in constants:
            constants[node.output[0]] = constants[node.input[0]]
        elif node.op_type in _ARITHMETIC_OPERATORS and image_names.intersection(node.input):
            operand = next((constants[name] for name in node.input if name in constants), 1)
            if isinstance(operand, onnx.TensorProto):
                operand = onnx.numpy_helper.to_array(operand)
            magnitude = np.abs(operand).max(initial=0)
            return 255 if magnitude > 20 or 0 < magnitude < 1 / 20 else 1
    return None


def _list_inputs(graph: onnx.GraphProto) -> list[onnx.ValueInfoProto]:
    """Return the inputs, without the weights that old exporters list among them."""
    weight_names = {tensor.name for tensor in graph.initializer}
    return [value for value in graph.input if value.name not in weight_names]


def _get_shape(value: onnx.ValueInfoProto) -> tuple[int, ...]:
    """Return the declared shape, with 0 for a dynamic size."""
    return tuple(max(dimension.dim_value, 0) for dimension in value.type.tensor_type.shape.dim)
