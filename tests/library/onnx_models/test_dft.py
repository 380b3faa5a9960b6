import itertools
import time
import warnings

import numpy as np
import onnx
import pytest
import torch

from phasecast import Model, Renderer
from phasecast.errors import ModelError
from phasecast.onnx_models import graph_partition, partitioned_runner
from phasecast.onnx_models.dft import compute_dft
from phasecast.onnx_models.session import Session, onnxruntime
from phasecast.runtime.device import Device
from support import reference_optics
from support.onnx_graphs import build_onnx_graph
from support.sample_data import GREY_BENCH, make_sample_image

CPU = Device.from_name("cpu")


@pytest.fixture
def dft_calls(monkeypatch):
    """The input shape of each call that has run a DFT in torch."""
    shapes = []

    def record_dft(signal, *args, **kwargs):
        shapes.append(signal.shape)
        return compute_dft(signal, *args, **kwargs)

    monkeypatch.setattr(partitioned_runner, "compute_dft", record_dft)
    return shapes


def make_signal(*shape, seed=0):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) - 0.5


def build_signal_graph(*lines, opset=18, shape="A, B, C, D", dtype="float"):
    return build_onnx_graph(
        *lines,
        input_signature=f"{dtype}[{shape}] x",
        output_signature=f"{dtype}[?, ?, ?, ?] y",
        opset=opset,
    )


def define_integer(name, value):
    return f"{name} = Constant <value = int64 {{{value}}}> ()"


def run_whole_graph(data, signal):
    session = onnxruntime.InferenceSession(data, providers=["CPUExecutionProvider"])
    return [torch.from_numpy(array) for array in session.run(None, {"x": signal.numpy()})]


def assert_matches_whole_graph(data, *signals, tolerance=1e-4):
    session = Session(data, CPU, "the model")
    for signal in signals:
        expected = [tensor.float() for tensor in run_whole_graph(data, signal)]
        for _ in range(2):  # The second call uses I/O binding.
            torch.testing.assert_close(session(signal), expected, atol=tolerance, rtol=tolerance)


@pytest.mark.parametrize("opset", [17, 20])
@pytest.mark.parametrize(
    ("inverse", "onesided", "part_count"),
    [(0, 0, 1), (0, 0, 2), (1, 0, 1), (1, 0, 2), (0, 1, 1), (1, 1, 2)],
)
def test_dft_matches_onnx_runtime(dft_calls, opset, inverse, onesided, part_count):
    # For other lengths of an inverse one-sided DFT, see the next test.
    lengths = [None, 10, 11] if inverse and onesided else [None, 4, 9]
    cases = list(itertools.product([None, 0, 2, -3], lengths))
    for axis, length in cases:
        attributes = f"inverse = {inverse}, onesided = {onesided}"
        operands = ["x", "length" if length else '""']
        if axis is not None and opset == 17:
            attributes += f", axis = {axis}"
        elif axis is not None:
            operands.append("axis")
        data = build_signal_graph(
            define_integer("length", length or 0),
            define_integer("axis", axis or 0),
            f"DFT <{attributes}> ({', '.join(operands)})",
            opset=opset,
        )
        assert_matches_whole_graph(data, make_signal(6, 6, 6, part_count))
    assert len(dft_calls) == 2 * len(cases)


@pytest.mark.parametrize("length", [4, 5, 9, 12, 13])
def test_inverse_onesided_dft_crops_or_pads_spectrum_like_numpy(length):
    """ONNX's reference evaluator does too. ONNX Runtime 1.32 differs for most of these lengths."""
    data = build_signal_graph(
        define_integer("length", length), "DFT <inverse = 1, onesided = 1> (x, length)"
    )
    spectrum = make_signal(2, 6, 3, 2)
    expected = np.fft.irfft(torch.view_as_complex(spectrum).numpy(), length, axis=1)
    (result,) = Session(data, CPU, "the model")(spectrum)
    np.testing.assert_allclose(result, expected[..., None], atol=1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float16", 4e-3), ("double", 1e-6)])
def test_dft_preserves_dtype_for_next_segment(dft_calls, dtype, tolerance):
    data = build_signal_graph("a = DFT(x)", "Neg(a)", dtype=dtype)
    signal = make_signal(2, 6, 3, 2).to(getattr(torch, dtype))
    assert_matches_whole_graph(data, signal, tolerance=tolerance)
    assert len(dft_calls) == 2


@pytest.mark.parametrize(
    ("second_axis", "last_line", "call_count"),
    [(1, "Neg(b)", 1), (-2, "Neg(b)", 1), (1, "Add(a, b)", 2)],
    ids=["two axes", "repeated axis", "intermediate is read"],
)
def test_consecutive_dft_nodes_run_as_one_call(dft_calls, second_axis, last_line, call_count):
    data = build_signal_graph(
        define_integer("length", 9),
        "a = DFT <axis = 2> (x, length)",
        f"b = DFT <axis = {second_axis}> (a)",
        last_line,
    )
    assert_matches_whole_graph(data, make_signal(2, 5, 6, 1))
    assert len(dft_calls) == 2 * call_count


def test_length_and_axis_can_depend_on_input_shape(dft_calls):
    data = build_signal_graph(
        "sizes = Shape(x)",
        define_integer("first", 0),
        define_integer("third", 2),
        "axis = Gather(sizes, first)",
        "length = Gather(sizes, third)",
        "DFT(x, length, axis)",
        opset=20,
    )
    assert_matches_whole_graph(data, make_signal(1, 5, 8, 2), make_signal(2, 4, 3, 1))
    assert len(dft_calls) == 4


@pytest.mark.parametrize("shape", ["A, B, C, D", "1, 3, 8, 1"])
def test_onesided_round_trip_with_computed_length_restores_signal(dft_calls, shape):
    data = build_signal_graph(
        "sizes = Shape <start = 2, end = 3> (x)",
        "length = Squeeze(sizes)",
        "a = DFT <axis = 2, onesided = 1> (x, length)",
        "b = DFT <axis = 2, onesided = 1, inverse = 1> (a, length)",
        "Neg(b)",
        shape=shape,
    )
    signal = make_signal(1, 3, 8, 1)
    torch.testing.assert_close(Session(data, CPU, "the model")(signal), [-signal])
    assert len(dft_calls) == 2


def test_integer_boolean_and_float_values_cross_splits(dft_calls):
    data = build_signal_graph(
        "sizes = Shape(x)",
        "mask = Less(x, half)",
        "scaled = Mul(x, three)",
        "masked = Where(mask, scaled, x)",
        "a = Reshape(masked, sizes)",
        "b = DFT(a)",
        "c = Mul(b, three)",
        "d = DFT <axis = 2> (c)",
        "e = Reshape(d, sizes)",
        "Where(mask, e, scaled)",
    )
    assert_matches_whole_graph(data, 2 * make_signal(1, 4, 6, 2), 2 * make_signal(2, 5, 3, 2))
    assert len(dft_calls) == 8


def test_value_dependent_shape_crosses_split(dft_calls):
    data = build_signal_graph(
        "mask = Greater(x, half)",
        "indices = NonZero(mask)",
        "floats = Cast <to = 1> (indices)",
        "axes = Constant <value = int64[2] {0, 3}> ()",
        "a = Unsqueeze(floats, axes)",
        "b = DFT(a)",
        "ReduceMax(b)",
    )
    signal = make_signal(2, 4, 6, 2)
    assert_matches_whole_graph(data, 2 * signal, 9 * signal, 1.5 * signal)
    assert len(dft_calls) == 6


def test_subgraph_reads_values_from_earlier_steps(dft_calls):
    data = build_signal_graph(
        "a = Neg(x)",
        "b = DFT(a)",
        "top = ReduceMax <keepdims = 0> (x)",
        "is_large = Greater(top, half)",
        """y = If (is_large) <
            then_branch = large () => (float[?, ?, ?, ?] c) { c = Mul(b, three) },
            else_branch = small () => (float[?, ?, ?, ?] d) { d = DFT(a) }>""",
    )
    assert_matches_whole_graph(data, make_signal(1, 4, 6, 2), 9 * make_signal(1, 4, 6, 2))
    assert len(dft_calls) == 4


def test_outputs_from_different_steps_keep_their_order(dft_calls):
    data = build_onnx_graph(
        "a = Neg(x)",
        "b = DFT(a)",
        "c = Mul(b, half)",
        "d = Constant <value = float[1] {2}> ()",
        input_signature="float[A, B, 2] x",
        output_signature="float[A, B, 2] c, float[1] d, float[A, B, 2] a, float[A, B, 2] b",
    )
    assert_matches_whole_graph(data, make_signal(2, 5, 2))
    assert len(dft_calls) == 2


def test_random_value_is_shared_by_segments(dft_calls):
    data = build_signal_graph(
        "noise = RandomNormal <shape = [1, 4, 6, 2]> ()",
        "a = Add(x, noise)",
        "b = DFT(a)",
        "c = DFT <inverse = 1> (b)",
        "Sub(c, noise)",
    )
    signal = make_signal(1, 4, 6, 2)
    torch.testing.assert_close(Session(data, CPU, "the model")(signal), [signal])
    assert len(dft_calls) == 2


UNSPLIT_GRAPH_LINES = {
    "no DFT": ["Mul(x, three)"],
    "DFT of a constant": [
        "kernel = Constant <value = float[1, 3, 1, 1] {1, 2, 4}> ()",
        "spectrum = DFT(kernel)",
        "Mul(x, spectrum)",
    ],
    "sequence crosses the split": [
        "items = SequenceConstruct(x, x)",
        define_integer("first", 0),
        "a = SequenceAt(items, first)",
        "b = DFT(a)",
        "more = SequenceInsert(items, b)",
        "y = ConcatFromSequence <axis = 0> (more)",
    ],
    "string crosses the split": [
        "text = Cast <to = 8> (x)",
        "a = Cast <to = 1> (text)",
        "b = DFT(a)",
        "c = Cast <to = 1> (text)",
        "Add(b, c)",
    ],
}


@pytest.mark.parametrize("case", UNSPLIT_GRAPH_LINES)
def test_unsplit_model_is_bit_identical_to_onnx_runtime(dft_calls, case):
    data = build_signal_graph(*UNSPLIT_GRAPH_LINES[case])
    assert_matches_whole_graph(data, make_signal(1, 3, 6, 2), tolerance=0)
    assert not dft_calls


@pytest.mark.parametrize("limit_name", ["MAX_SEGMENTS", "_MAX_TOTAL_BYTES"])
def test_model_over_partition_limit_runs_as_one_graph(monkeypatch, dft_calls, limit_name):
    monkeypatch.setattr(graph_partition, limit_name, 1)
    data = build_signal_graph("a = Neg(x)", "b = DFT(a)", "Neg(b)")
    assert_matches_whole_graph(data, make_signal(1, 3, 6, 2), tolerance=0)
    assert not dft_calls


def test_wrong_declared_shape_at_split_is_ignored(dft_calls):
    model = onnx.load_from_string(build_signal_graph("a = DFT(x)", "Neg(a)"))
    model.graph.value_info.append(onnx.helper.make_tensor_value_info("a", 1, [7, None, None, 2]))
    signal = make_signal(1, 3, 6, 2)
    (result,) = Session(model.SerializeToString(), CPU, "the model")(signal)
    expected = -torch.fft.fft(torch.view_as_complex(signal), dim=1)
    torch.testing.assert_close(torch.view_as_complex(result), expected)
    assert len(dft_calls) == 1


@pytest.mark.parametrize(
    ("shape", "length", "axis", "is_onesided", "expected_message"),
    [
        ((2, 4, 3), None, 1, False, "size 1 or 2"),
        ((2, 4, 2), None, 2, False, "axis of a DFT is 2"),
        ((2, 4, 2), None, -1, False, "axis of a DFT is -1"),
        ((2, 4, 2), 0, 1, False, "dft_length of a DFT is 0"),
        ((2, 4, 2), None, 1, True, "needs a real input"),
    ],
)
def test_invalid_dft_operand_is_rejected(shape, length, axis, is_onesided, expected_message):
    with pytest.raises(ValueError, match=expected_message):
        compute_dft(
            make_signal(*shape), [length], [axis], is_inverse=False, is_onesided=is_onesided
        )


def test_dft_failure_raises_model_error():
    session = Session(build_signal_graph("DFT(x)"), CPU, "the model")
    with pytest.raises(ModelError, match=r"Cannot run the model on \(1, 4, 4, 3\).*size 1 or 2"):
        session(make_signal(1, 4, 4, 3))


def test_timeout_covers_the_sum_of_all_steps(monkeypatch):
    def compute_slow_dft(signal, *args, **kwargs):
        time.sleep(0.02)
        return signal

    monkeypatch.setattr(partitioned_runner, "compute_dft", compute_slow_dft)
    lines = [f"v{index + 1} = DFT <inverse = {index % 2}> (v{index})" for index in range(50)]
    data = build_signal_graph("v0 = Neg(x)", *lines, "DFT(v50)")
    with pytest.raises(ModelError, match=r"stopped after 0\.1 s"):
        Session(data, CPU, "the model", timeout_s=0.1)(make_signal(1, 4, 4, 2))


def test_timeout_stops_infinite_loop_after_dft(dft_calls):
    data = build_signal_graph(
        "a = DFT(x)",
        "top = ReduceMax <keepdims = 0> (a)",
        "go = Greater(top, half)",
        """y = Loop ("", go, a) <body = step (int64 i, bool on, float[?, ?, ?, ?] b)
            => (bool again, float[?, ?, ?, ?] c) { again = Identity(on) c = Neg(b) }>""",
    )
    session = Session(data, CPU, "the model", timeout_s=0.2)
    session(torch.zeros(1, 4, 4, 2))
    with pytest.raises(ModelError, match="stopped after"):
        session(torch.ones(1, 4, 4, 2))
    assert len(dft_calls) == 2


def test_renderer_runs_model_with_dft(dft_calls):
    data = build_onnx_graph(
        "last = Constant <value = int64[1] {4}> ()",
        define_integer("real", 0),
        "a = Unsqueeze(x, last)",
        "b = DFT <axis = 3> (a)",
        "c = DFT <axis = 2> (b)",
        "d = Mul(c, three)",
        "e = DFT <axis = 3, inverse = 1> (d)",
        "f = DFT <axis = 2, inverse = 1> (e)",
        "Gather <axis = 4> (f, real)",
    )
    image = make_sample_image(GREY_BENCH)
    renderer, reference_renderer = (
        Renderer(GREY_BENCH, Model.load(file, inputs="amplitude", outputs="phase"), "cpu")
        for file in (data, build_onnx_graph("Mul(x, three)"))
    )
    expected = reference_renderer.render(image).levels
    for _ in range(2):
        assert abs((renderer.render(image).levels - expected).view(np.int8)).max() <= 1
    assert len(dft_calls) == 4


class FourierFilter(torch.nn.Module):
    def forward(self, image):
        spectrum = torch.fft.fft2(torch.complex(image, image.square()))
        field = torch.fft.ifft2(spectrum * torch.complex(image.cos(), image.sin()))
        half_spectrum = torch.fft.rfft2(field.real, norm="ortho")
        return torch.fft.irfft2(half_spectrum, s=image.shape[-2:], norm="ortho") + field.imag


@pytest.mark.large
@pytest.mark.parametrize("opset", [17, 20])
def test_exported_fft_model_matches_torch_at_any_size(dft_calls, opset):
    module = FourierFilter().eval()
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            module,
            (make_signal(1, 1, 24, 40),),
            dynamic_shapes=[dict.fromkeys((2, 3), torch.export.Dim.AUTO)],
            opset_version=opset,
            verbose=False,
        )
    data = program.model_proto.SerializeToString()
    session = Session(data, CPU, "the model")
    for shape in [(24, 40), (15, 21), (15, 21), (1080, 1920)]:
        signal = make_signal(1, 1, *shape)
        torch.testing.assert_close(session(signal), [module(signal)])
    assert len(dft_calls) == 4 * 6  # fft2 and ifft2 are one call each.
    image = make_sample_image(GREY_BENCH)
    model = Model.load(data, inputs="amplitude", outputs="turns")
    amplitude = np.pad(reference_optics.convert_to_amplitude(image), ((0, 0), (12, 12), (16, 16)))
    turns = module(torch.tensor(amplitude).float()[None])[0]
    expected = (256 * turns).round().long().numpy().astype(np.uint8)
    levels = Renderer(GREY_BENCH, model, "cpu").render(image).levels
    assert abs((levels - expected).view(np.int8)).max() <= 1
