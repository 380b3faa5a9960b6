import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import phasecast
from phasecast import Model, PhasecastError, Renderer, export
from phasecast.methods.registry import find_method
from phasecast.model_validation import validate_model
from phasecast.onnx_models.model import resolve_model
from phasecast.rendering.pipeline import build_frame
from phasecast.runtime.device import Device
from support import reference_optics
from support.onnx_graphs import (
    DYNAMIC_TENSOR_TYPE,
    NAN_OUTPUT_GRAPH,
    build_external_tensor_graph,
    build_onnx_graph,
)
from support.processes import assert_cli_error, run_cli
from support.sample_data import (
    COLOUR_BENCH,
    GREY_BENCH,
    VOLUME_BENCH,
    format_flat_toml,
    make_sample_image,
    make_sample_scene,
    read_doc_example,
)

IMAGE = make_sample_image(COLOUR_BENCH)
TRIPLING_GRAPH = build_onnx_graph("Mul(x, three)")


def load_model(file, inputs="amplitude", outputs="phase", **options):
    return Model.load(file, inputs=inputs, outputs=outputs, **options)


def compute_level_distance(first, second):
    """Return the absolute difference of 8-bit phase levels, with wrap-around."""
    return abs((first.astype(np.uint8) - second.astype(np.uint8)).view(np.int8).astype(int))


@pytest.mark.parametrize(
    "shape",
    ["N, 1, H, W", "N, 3, H, W", "1, H, W, 3", "1, 96, 160, 1", "N, H, W", "H, W", "N, C, H, W"],
)
def test_model_receives_padded_image_in_any_tensor_layout(shape):
    file = build_onnx_graph(
        "Mul(x, three)", input_signature=f"float[{shape}] x", output_signature=f"float[{shape}] y"
    )
    phase = np.pad(3 * reference_optics.convert_to_amplitude(IMAGE), ((0, 0), (12, 12), (16, 16)))
    renderer = Renderer(COLOUR_BENCH, load_model(file, multiple=1 if "96" in shape else 64))
    for _ in range(2):  # The second frame uses I/O binding.
        assert (
            compute_level_distance(
                renderer.render(IMAGE).levels, np.rint(phase * 128 / np.pi)
            ).max()
            <= 1
        )


@pytest.mark.parametrize(("inputs", "level"), [("srgb", 102), ("Intensity", 34), ("amplitude", 93)])
def test_model_receives_image_in_declared_encoding(inputs, level):
    float16_graph = build_onnx_graph(
        "Identity(x)",
        input_signature="float16[N, 1, H, W] x",
        output_signature="float16[N, 1, H, W] y",
    )
    renderer = Renderer(GREY_BENCH, load_model(float16_graph, inputs, "turns"))
    assert renderer.render(np.full((72, 128), 102, np.uint8)).levels[0, 48, 80] == level


@pytest.mark.parametrize("channel_names", ["real, imaginary", "amplitude phase"])
def test_identity_field_model_matches_double_phase(channel_names):
    file = build_onnx_graph(
        "c = Identity(a)",
        "d = Identity(b)",
        input_signature=f"{DYNAMIC_TENSOR_TYPE} a, {DYNAMIC_TENSOR_TYPE} b",
        output_signature=f"{DYNAMIC_TENSOR_TYPE} c, {DYNAMIC_TENSOR_TYPE} d",
    )
    onnx_result = Renderer(COLOUR_BENCH, load_model(file, channel_names, channel_names)).render(
        IMAGE
    )
    reference = Renderer(COLOUR_BENCH, "double-phase").render(IMAGE)
    assert compute_level_distance(onnx_result.levels, reference.levels).max() <= 1


def test_image_plane_phase_is_propagated_and_encoded():
    flat = load_model(build_onnx_graph("Sub(x, x)"), plane="picture")
    image = make_sample_scene(VOLUME_BENCH)[0]
    assert (
        reference_optics.score_hologram(Renderer(VOLUME_BENCH, flat).render(image), image).psnr_db
        > 27
    )


def test_model_receives_nearness_input():
    file = build_onnx_graph(
        "Identity(d)", input_signature=f"{DYNAMIC_TENSOR_TYPE} x, {DYNAMIC_TENSOR_TYPE} d"
    )
    renderer = Renderer(VOLUME_BENCH, load_model(file, "srgb,nearness", "turns"))
    assert (renderer.render(IMAGE, np.full((2, 2), 0.25)).levels == 64).all()
    assert (renderer.render(IMAGE).levels == 128).all()


@pytest.mark.parametrize(
    "overrides", [{"distance_mm": 31}, {"pitch_um": 7.9}, {"wavelengths_nm": (532,)}, {"iris": 0.8}]
)
def test_model_is_rejected_on_incompatible_bench(overrides):
    trained = load_model(TRIPLING_GRAPH, bench=COLOUR_BENCH)
    Renderer(replace(COLOUR_BENCH, wavelengths_nm=(520,), width=170, bits=10), trained)
    with pytest.raises(PhasecastError, match=f"trained for {next(iter(overrides))}"):
        Renderer(replace(COLOUR_BENCH, **overrides), trained)


@pytest.mark.parametrize(
    ("file", "options", "expected_message"),
    [
        (b"", {}, "not an ONNX file"),
        (TRIPLING_GRAPH[:60], {}, "damaged"),
        (build_external_tensor_graph("weights.bin"), {}, "external tensors"),
        (build_onnx_graph("Unheard(x)"), {}, "cannot load"),
        (
            build_onnx_graph(
                "Identity(x)", input_signature="int64[H, W] x", output_signature="int64[H, W] y"
            ),
            {},
            "Use floats",
        ),
        (
            build_onnx_graph("Identity(x)", input_signature="float[N, 2, H, W] x"),
            {},
            r"takes \(any, 2, any, any\)",
        ),
        (
            build_onnx_graph("GlobalMaxPool(x)", output_signature="float[N, 1, 1, 1] y"),
            {},
            r"is \(1, 1, 1, 1\)",
        ),
        (TRIPLING_GRAPH, {"outputs": "real,imaginary"}, "needs 2 planes"),
        (TRIPLING_GRAPH, {"outputs": "hologram"}, "Use one of: phase; turns"),
        (TRIPLING_GRAPH, {"inputs": None}, "State the inputs and outputs"),
        (build_onnx_graph("Identity(x)", input_signature="float[4, 1, H, W] x"), {}, "batch of 1"),
        (TRIPLING_GRAPH, {"multiple": 0}, "from 1 to 1024"),
        (
            build_onnx_graph("Identity(x)", input_signature="float[1, 1, 64, 64] x"),
            {"bench": GREY_BENCH},
            "64 x 64 pixels",
        ),
        (
            build_onnx_graph(
                "SpaceToDepth<blocksize=7>(x)", output_signature="float[N, C, A, B] y"
            ),
            {},
            "its multiple",
        ),
        (build_onnx_graph("a = Sub(x, three)", "Log(a)"), {}, "NaN"),
    ],
    ids=range(15),
)
def test_invalid_model_raises_specific_error(file, options, expected_message):
    with pytest.raises(PhasecastError, match=expected_message):
        validate_model(load_model(file, **options), "cpu")


@pytest.mark.parametrize("bench", [GREY_BENCH, None], ids=["own bench", "no bench"])
def test_trial_psnr_reveals_a_wrong_plane(bench):
    flat_phase = build_onnx_graph("Sub(x, x)")
    right_db, wrong_db = (
        validate_model(load_model(flat_phase, plane=plane, bench=bench), "cpu")
        for plane in ("picture", None)
    )
    assert right_db > max(25, wrong_db + 6)


def test_model_that_takes_aberration_needs_a_calibration_but_passes_its_trial():
    with pytest.raises(PhasecastError, match="--calibration"):
        Renderer(GREY_BENCH, "aberration-net")
    assert validate_model(resolve_model("aberration-net"), "cpu") is None


def test_failure_on_previously_valid_shape_omits_size_hint():
    # The index is out of range for an image that has any white.
    file = build_onnx_graph(
        "top = ReduceMax <keepdims = 1> (x)",
        "index = Cast <to = 7> (top)",
        "gain = GatherElements(top, index)",
        "Mul(x, gain)",
    )
    renderer = Renderer(GREY_BENCH, load_model(file, "intensity"))
    renderer.render(np.full((9, 16), 100, np.uint8))
    with pytest.raises(PhasecastError, match="ran on other values") as caught:
        renderer.render(np.full((9, 16), 255, np.uint8))
    assert "multiple" not in str(caught.value)


def test_external_tensor_in_subgraph_is_rejected():
    outer = onnx.load_from_string(TRIPLING_GRAPH)
    inner = onnx.load_from_string(build_external_tensor_graph("weights.bin")).graph
    outer.graph.node.append(onnx.helper.make_node("If", ["c"], ["z"], then_branch=inner))
    with pytest.raises(PhasecastError, match="external tensors"):
        load_model(outer.SerializeToString())


def test_nan_output_fails_only_its_frame():
    renderer, bright = (
        Renderer(GREY_BENCH, load_model(NAN_OUTPUT_GRAPH)),
        np.full((9, 16), 255, np.uint8),
    )
    before = renderer.render(bright).levels
    with pytest.raises(PhasecastError, match="NaN"):
        renderer.render(bright // 4)
    assert np.array_equal(renderer.render(bright).levels, before)


def test_dimension_name_that_is_not_utf8_is_rejected():
    graph = onnx.load_from_string(TRIPLING_GRAPH)
    graph.graph.input[0].type.tensor_type.shape.dim[-1].dim_param = "@@@@"
    corrupted = graph.SerializeToString().replace(b"@@@@", b"\x80" * 4)
    with pytest.raises(PhasecastError, match="cannot load"):
        Renderer(GREY_BENCH, load_model(corrupted))


@given(st.integers(0, len(TRIPLING_GRAPH)), st.binary(min_size=1, max_size=3))
def test_corrupted_file_runs_or_is_rejected(offset, corrupt_bytes):
    try:
        corrupted_model = load_model(
            TRIPLING_GRAPH[:offset] + corrupt_bytes + TRIPLING_GRAPH[offset + len(corrupt_bytes) :]
        )
        levels = Renderer(GREY_BENCH, corrupted_model).render(IMAGE).levels
    except PhasecastError:
        return
    assert levels.shape == (1, 96, 160)


@pytest.mark.parametrize(
    ("card", "expected_message"),
    [
        ("{", "damaged"),
        ('{"format": 2}', "later release"),
        ('{"format": 1, "bench": null}', "inputs: Field required"),
        ('{"inputs": "srgb", "outputs": "phase", "planee": "picture"}', "Did you mean plane"),
        ('{"inputs": "srgb", "outputs": "phase", "distance_mm": 9}', "inside its bench"),
    ],
)
def test_invalid_metadata_is_rejected(card, expected_message):
    with pytest.raises(PhasecastError, match=expected_message):
        Model.load(make_graph_with_card(card))


def make_graph_with_card(card):
    file = onnx.load_from_string(TRIPLING_GRAPH)
    onnx.helper.set_model_props(file, {"phasecast": card})
    return file.SerializeToString()


def test_card_parsing_is_lenient_and_options_override_only_their_keys():
    file = make_graph_with_card(
        '\ufeff{"Inputs": "sRGB", "outputs": ["phase"], "Plane": "Picture", "by": "me"}'
    )
    card = Model.load(file, outputs="turns", bench=GREY_BENCH.to_dict()).card
    assert (card.inputs, card.outputs, card.plane) == (("srgb",), ("turns",), "picture")
    assert card.bench == GREY_BENCH


def test_documented_card_renders_on_bench_too_short_for_double_phase():
    documented_model = Model.load(
        make_graph_with_card(read_doc_example("docs/guides/onnx-models.md", "json"))
    )
    assert Renderer(documented_model.card.bench, documented_model).render(IMAGE).levels.any()


def test_half_turns_output_is_scaled_by_pi():
    renderer = Renderer(GREY_BENCH, load_model(build_onnx_graph("Neg(x)"), "srgb", "half-turns"))
    assert renderer.render(np.full((72, 128), 102, np.uint8)).levels[0, 48, 80] == 256 - 51


def test_tensors_are_matched_to_channel_names_in_any_order():
    file = build_onnx_graph(
        "out_phase = Identity(phase)",
        "out_amp = Identity(x)",
        input_signature=f"{DYNAMIC_TENSOR_TYPE} phase, {DYNAMIC_TENSOR_TYPE} x",
        output_signature=f"{DYNAMIC_TENSOR_TYPE} out_phase, {DYNAMIC_TENSOR_TYPE} out_amp",
    )
    reference = Renderer(COLOUR_BENCH, "double-phase").render(IMAGE)
    onnx_result = Renderer(COLOUR_BENCH, load_model(file, *["amplitude,phase"] * 2)).render(IMAGE)
    assert compute_level_distance(onnx_result.levels, reference.levels).max() <= 1
    file = build_onnx_graph(
        "Identity(depth)",
        input_signature=f"{DYNAMIC_TENSOR_TYPE} depth, {DYNAMIC_TENSOR_TYPE} image",
    )
    renderer = Renderer(VOLUME_BENCH, load_model(file, "srgb,nearness", "turns"))
    assert (renderer.render(IMAGE, np.full((2, 2), 0.25)).levels == 64).all()


@pytest.mark.parametrize(("nm", "level"), [(660, 32), (532, 64), (473, 128)])
def test_single_wavelength_uses_nearest_channel_of_three_colour_model(nm, level):
    gains = "g = Constant <value = float[3, 1, 1] {0.125, 0.25, 0.5}> ()"
    file = build_onnx_graph(
        gains,
        "Mul(x, g)",
        input_signature="float[N, 3, H, W] x",
        output_signature="float[N, 3, H, W] y",
    )
    bench = replace(GREY_BENCH, wavelengths_nm=(nm,), distance_mm=40)
    hologram = Renderer(bench, load_model(file, outputs="turns")).render(
        np.full((9, 16), 255, "u1")
    )
    assert hologram.levels[0, 48, 80] == level


@pytest.mark.large
def test_phasenet_export_matches_torch_within_one_level_at_any_size(tmp_path):
    export("fine-depth", tmp_path / "ours.onnx")
    for bench in (
        VOLUME_BENCH,
        replace(VOLUME_BENCH, width=131, roi_width=99, wavelengths_nm=(600,)),
    ):
        image, nearness = make_sample_scene(bench)
        onnx_result = Renderer(bench, tmp_path / "ours.onnx", "cpu").render(image, nearness).levels
        frame = build_frame(
            bench, find_method("fine"), Device(torch.device("cpu"), torch.float32), True
        )
        with torch.inference_mode():
            native = frame(torch.tensor(np.atleast_3d(image)), torch.tensor(nearness)[None])
        assert compute_level_distance(onnx_result, native.numpy()).max() <= 1


@pytest.mark.large
def test_export_adds_card_to_third_party_file(tmp_path):
    (tmp_path / "theirs.onnx").write_bytes(TRIPLING_GRAPH)
    (tmp_path / "bench.toml").write_text(format_flat_toml(GREY_BENCH.to_dict()))
    argv = ["export", "theirs.onnx", "-o", "mine.onnx"]
    assert_cli_error(run_cli(*argv, cwd=tmp_path), "--inputs amplitude")
    options = "--inputs", "srgb", "--outputs", "phase", "--bench", "bench.toml"
    assert "PSNR of a test image" in run_cli(*argv, *options, cwd=tmp_path).stdout
    (entry,) = onnx.load(tmp_path / "mine.onnx").metadata_props
    assert json.loads(entry.value)["inputs"] == ["srgb"]
    assert Model.load(tmp_path / "mine.onnx").card.bench == GREY_BENCH


def test_pretrained_weights_total_under_25_mb():
    files = [
        path
        for path in Path(phasecast.__file__).parent.rglob("*")
        if path.suffix in (".onnx", ".safetensors")
    ]
    assert len(files) >= 9
    assert sum(file.stat().st_size for file in files) < 25e6
