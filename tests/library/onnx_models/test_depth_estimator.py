"""Depth from a plain image, with small networks that have the real ones' signatures."""

from functools import partial

import numpy as np
import onnx
import pytest
from typer.testing import CliRunner

from phasecast import DepthEstimator, Hologram, Model, PhasecastError, Renderer
from phasecast.cli import build_application
from phasecast.errors import DepthError, MethodError, ModelError, TooLargeError
from phasecast.networks.weight_files import get_pretrained_path
from phasecast.scenes.readers.dispatch import read_render_input
from support.depth_networks import build_depth_network, draw_approaching_object, draw_room
from support.onnx_graphs import build_onnx_graph
from support.sample_data import VOLUME_BENCH, encode_image_bytes, format_flat_toml

PLAIN_NAMES = "image", "depth"
DPT = {"mean": (0.5,) * 3, "std": (0.5,) * 3, "has_attention": True}


def load_estimator(data=None, **card_fields):
    return DepthEstimator(Model.load(data or build_depth_network(), **card_fields), "cpu")


@pytest.mark.parametrize(
    ("network", "inputs", "expected_convention", "expected_shape"),
    [
        ({}, None, "depth-anything", (518, 686)),
        ({"names": PLAIN_NAMES, "patch_px": 14}, None, "depth-anything", (37, 49)),
        ({"names": PLAIN_NAMES, "size": "518, 518"}, None, "depth-anything", (518, 518)),
        (
            {"size": "224, 224", "patch_px": 14, "has_attention": True},
            None,
            "depth-anything",
            (16, 16),
        ),
        (DPT, None, "midas-dpt", (384, 384)),
        (DPT | {"size": "224, 224"}, None, "midas-dpt", (224, 224)),
        ({"names": PLAIN_NAMES, "size": "256, 256"}, None, "midas", (256, 256)),
        ({"names": PLAIN_NAMES, "size": "384, 384", "white": 1}, None, "midas", (384, 384)),
        ({"names": PLAIN_NAMES, "size": "256, 256", "white": 255}, None, "midas", (256, 256)),
        ({"names": PLAIN_NAMES}, "midas", "midas", (288, 384)),
        ({"names": PLAIN_NAMES}, " MiDaS-Small", "midas-small", (192, 256)),
    ],
)
def test_network_receives_its_own_size_and_normalisation(
    network, inputs, expected_convention, expected_shape
):
    estimator = load_estimator(build_depth_network(**network), inputs=inputs)
    assert estimator.card.inputs + estimator.card.outputs == (expected_convention, "disparity")
    disparity = estimator.estimate_depth(
        np.full((96, 128, 3), (51, 0, 102), np.uint8)
    ).source.disparity
    assert disparity.shape == expected_shape
    np.testing.assert_allclose(disparity, (1 + 40 * 0.4) * 0.2 + 9 * 0.4, rtol=2e-3)


@pytest.mark.parametrize(
    "convert",
    [
        lambda grey: np.dstack([grey] * 3),
        lambda grey: grey,
        lambda grey: 257 * grey.astype(np.uint16),
        lambda grey: grey / 255,
    ],
)
def test_relative_depth_is_normalised_inverse_depth(convert):
    ramp = np.linspace(20, 230, 64).round().astype(np.uint8)[:, None].repeat(64, 1)
    nearness = load_estimator().estimate_depth(convert(ramp)).nearness
    assert nearness.dtype == np.float32
    np.testing.assert_allclose(nearness[:, 100], np.linspace(0, 1, 518), atol=0.015)


@pytest.mark.parametrize(("shape", "expected"), [((100, 2000), (84, 1554)), ((1, 1), (518, 518))])
def test_input_size_is_bounded_for_any_aspect_ratio(shape, expected):
    nearness = load_estimator().estimate_depth(np.zeros(shape, np.uint8)).nearness
    assert nearness.shape == expected
    assert (nearness == 0.5).all()


def test_metric_depth_is_inverted_and_takes_limits_in_metres():
    estimator = load_estimator(build_depth_network(head="metric"))
    assert estimator.card.outputs == ("distance",)
    depth = estimator.estimate_depth(draw_room(0.8), near=0.5, far=10)
    distance_m = 20 / (1 + np.exp(4 * 0.8))
    assert depth.nearness[259, 343] == pytest.approx((1 / distance_m - 0.1) / 1.9, abs=1e-3)
    assert depth.reading.endswith("from 10 m (far) to 0.5 m (near)")
    nearness = estimator.estimate_depth(draw_room(0.8, shape=(520, 688))).nearness
    assert nearness[259, 343] == pytest.approx(1)


def test_background_keeps_its_depth_while_an_object_approaches():
    estimator = load_estimator(build_depth_network(size="70, 70"))
    frames = draw_approaching_object(12)
    separate_depths = [estimator.estimate_depth(frame) for frame in frames]
    assert np.ptp([depth.nearness[60, 5] for depth in separate_depths]) > 0.3
    depths = list(estimator.estimate_each(frames))
    assert np.ptp([depth.nearness[60, 5] for depth in depths]) < 0.005
    assert [depth.nearness[35, 35] for depth in depths] == pytest.approx(
        ((np.linspace(0.4, 1, 12) - 0.1) / 0.5).clip(0, 1), abs=0.02
    )
    renderer = Renderer(VOLUME_BENCH)
    *_, hologram = renderer.render_each(frames[::11], separate_depths[::11])
    expected_depth = list(estimator.estimate_each(frames[::11]))[-1]
    assert np.array_equal(hologram.levels, renderer.render(frames[-1], expected_depth).levels)


@pytest.mark.parametrize(
    ("network", "card_fields", "expected_message"),
    [
        ({"names": PLAIN_NAMES}, {}, "--inputs are one of depth-anything, midas"),
        ({"head": "linear"}, {}, "--outputs are disparity"),
        ({}, {"inputs": "midas", "outputs": "phase"}, "needs both"),
        ({}, {"inputs": "amplitude", "outputs": "phase"}, "not a depth model"),
        ({"size": "14000, 14000"}, {}, "limit is 4096"),
    ],
)
def test_ambiguous_or_unsuitable_model_is_rejected(network, card_fields, expected_message):
    with pytest.raises(ModelError, match=expected_message):
        load_estimator(build_depth_network(**network), **card_fields)


@pytest.mark.parametrize(
    ("lines", "expected_message"),
    [
        (["Relu(x)"], r"returned \(1, 3, 288, 384\)"),
        (["top = ReduceMin(x)", "Sqrt(top)"], "NaN"),
    ],
)
def test_invalid_output_is_rejected(lines, expected_message):
    data = build_onnx_graph(
        *lines, input_signature="float[1, 3, H, W] x", output_signature="float[1, C, h, w] y"
    )
    with pytest.raises(ModelError, match=expected_message):
        load_estimator(data, inputs="midas", outputs="disparity").estimate_depth(draw_room())


def test_inapplicable_options_are_rejected():
    model = Model.load(build_depth_network())
    estimator = DepthEstimator(model, "cpu")
    for options, expected_message in (
        ({"near": 1}, "need a metric depth model"),
        ({"bright": "far"}, "bright is far"),
        ({"values": "distance", "near": -1}, "over 0 metres"),
    ):
        with pytest.raises(DepthError, match=expected_message):
            estimator.estimate_depth(draw_room(), **options)
    predictor = estimator.predict_disparity
    with pytest.raises(DepthError, match="Give only one"):
        read_render_input(draw_room(), side_by_side=True, depth_predictor=predictor)
    with pytest.raises(PhasecastError, match="Only an image"):
        read_render_input(b"x,y\n1,2\n", depth_predictor=predictor)
    with pytest.raises(MethodError, match="makes no hologram"):
        Renderer(VOLUME_BENCH, model)
    with pytest.raises(ModelError, match="not a depth model"):
        DepthEstimator(get_pretrained_path("holo-encoder", ".onnx"))


def test_weights_that_an_old_exporter_lists_as_inputs_are_ignored():
    graph = onnx.load_from_string(build_depth_network())
    graph.graph.input.append(onnx.helper.make_tensor_value_info("three", 1, []))
    assert load_estimator(graph.SerializeToString()).estimate_depth(draw_room()).nearness.any()


def test_depth_file_has_its_own_size_limit(tmp_path, monkeypatch):
    monkeypatch.setattr("phasecast.onnx_models.model.MAX_MODEL_BYTES", 100)
    path = tmp_path / "depth.onnx"
    path.write_bytes(build_depth_network())
    assert DepthEstimator(path, "cpu").card == Model.load(path, outputs="disparity").card
    with open(path, "r+b") as file:
        file.truncate(2**31)
    with pytest.raises(TooLargeError, match="2047 MiB"):
        DepthEstimator(path)


@pytest.mark.large
def test_commands_render_with_a_depth_model(tmp_path, monkeypatch):
    (tmp_path / "bench.toml").write_text(format_flat_toml(VOLUME_BENCH.to_dict()))
    (tmp_path / "room.png").write_bytes(encode_image_bytes(draw_room()))
    (tmp_path / "raw.onnx").write_bytes(build_depth_network(names=PLAIN_NAMES))
    monkeypatch.chdir(tmp_path)
    invoke_cli = partial(CliRunner().invoke, build_application(), catch_exceptions=False)
    arguments = "room.png", "--bench", "bench.toml", "-o", "out.png", "--depth-model"
    with pytest.raises(ModelError, match="--inputs"):
        invoke_cli(["render", *arguments, "raw.onnx"])
    invoke_cli(["export", "raw.onnx", "--inputs", "midas", "-o", "midas.onnx"])
    result = invoke_cli(["render", *arguments, "midas.onnx"])
    assert "disparity estimated by a midas model" in result.stdout
    depth = DepthEstimator(tmp_path / "midas.onnx").estimate_depth(draw_room())
    expected_levels = Renderer(VOLUME_BENCH).render(draw_room(), depth).levels
    assert np.array_equal(Hologram.load(tmp_path / "out.png", VOLUME_BENCH).levels, expected_levels)
    result = invoke_cli(["compare", *arguments, "midas.onnx", "--method", "fast"])
    assert depth.reading in result.stdout
