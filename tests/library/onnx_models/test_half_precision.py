import sys

import onnx
import pytest
import torch

from phasecast import Bench, Model
from phasecast.methods.onnx_image import build_model_solver
from phasecast.onnx_models.half_precision import select_precision
from phasecast.runtime.device import Device
from support.onnx_graphs import build_onnx_graph

BENCH = Bench(96, 64, 8.0, (520.0,), 25.0, 72, 48)


def select_weight_types(graph):
    """Return the element types of the constants in the graph that is selected."""
    model = Model.load(graph, inputs="amplitude", outputs="phase", plane="picture", bench=BENCH)
    graphs_by_solver = {}

    def build_solver(candidate):
        solver = build_model_solver(candidate, BENCH, Device.from_name("cpu"))
        graphs_by_solver[solver] = onnx.load_from_string(candidate.data).graph
        return solver

    selected = graphs_by_solver[select_precision(model, BENCH, torch.device("cpu"), build_solver)]
    return {tensor.data_type for tensor in selected.initializer}


def test_well_scaled_model_runs_in_half_precision():
    search_path = sys.path.copy()
    assert select_weight_types(build_onnx_graph("a = Mul(x, half)", "Div(a, three)")) == {
        onnx.TensorProto.FLOAT16
    }
    assert sys.path == search_path


@pytest.mark.parametrize(
    "last_lines", [["Sub(c, b)"], ["d = Sub(c, b)", "Sqrt(d)"]], ids=["wrong phase", "NaN"]
)
def test_model_beyond_the_range_of_half_precision_keeps_float32(last_lines):
    graph = build_onnx_graph(
        "large = Constant <value = float {131072}> ()",
        "twice = Constant <value = float {262144}> ()",
        "a = Mul(x, twice)",
        "b = Mul(x, large)",
        "c = Sub(a, b)",
        *last_lines,
    )
    assert select_weight_types(graph) == {onnx.TensorProto.FLOAT}
