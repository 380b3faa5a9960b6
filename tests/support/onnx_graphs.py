"""Small ONNX files without metadata, like those of a third party."""

import onnx

DYNAMIC_TENSOR_TYPE = "float[N, 1, H, W]"


def build_onnx_graph(
    *lines,
    input_signature=f"{DYNAMIC_TENSOR_TYPE} x",
    output_signature=f"{DYNAMIC_TENSOR_TYPE} y",
    opset=18,
):
    """Serialise a graph from ONNX text. The last line is assigned to y, unless it has a target."""
    is_assignment = "=" in lines[-1].partition("<")[0].partition("(")[0]
    last_line = lines[-1] if is_assignment else f"y = {lines[-1]}"
    text = f"""<ir_version: 9, opset_import: ["": {opset}]>
        theirs ({input_signature}) => ({output_signature})
        <float three = {{3}}, float half = {{0.5}}> {{ {" ".join([*lines[:-1], last_line])} }}"""
    return onnx.parser.parse_model(text).SerializeToString()


# Outputs NaN wherever the amplitude is strictly between 0 and 0.5.
NAN_OUTPUT_GRAPH = build_onnx_graph("a = Sub(x, half)", "b = Mul(a, x)", "Sqrt(b)")


def build_external_tensor_graph(location):
    """Serialise a graph whose first initialiser refers to the external file `location`."""
    model = onnx.load_from_string(build_onnx_graph("Mul(x, three)"))
    tensor = model.graph.initializer[0]
    tensor.ClearField("float_data")
    tensor.data_location = onnx.TensorProto.EXTERNAL
    tensor.external_data.add(key="location", value=str(location))
    return model.SerializeToString()


# Loops indefinitely if and only if the image has a white pixel.
INFINITE_LOOP_GRAPH = build_onnx_graph(
    "top = ReduceMax <keepdims = 0> (x)",
    "white = Constant <value = float {0.999}> ()",
    "go = Greater(top, white)",
    """y = Loop ("", go, x) <body = turn (int64 i, bool on, float[N, 1, H, W] a)
        => (bool again, float[N, 1, H, W] b) { again = Identity(on) b = Neg(a) }>""",
)
