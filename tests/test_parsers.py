"""Every parser accepts or rejects its input in time and memory proportional to its size.

Inputs are valid files with a few mutations. `--hypothesis-profile long` tries many more.
"""

import gzip
import io
import json
import re
import struct
import time
import tracemalloc
import zipfile
from contextlib import suppress
from dataclasses import replace
from pathlib import Path, PurePosixPath
from unittest.mock import Mock, patch

import numpy as np
import onnx
import OpenEXR
import pytest
import safetensors.numpy
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from pydantic import TypeAdapter, ValidationError
from scipy.io import savemat

from phasecast import (
    Alignment,
    Bench,
    Calibration,
    Cloud,
    Hologram,
    Mesh,
    Model,
    PhasecastError,
    VirtualBench,
    read_depth,
    read_picture,
    read_side_by_side,
    read_subject,
)
from phasecast.calibration.captures import match_names, read_capture
from phasecast.evaluation.focus import parse_focus_distances_mm
from phasecast.evaluation.simulation_output import SimulationOutput
from phasecast.ghost.readers.objects import read_objects
from phasecast.ghost.readers.recordings import read_mask, read_recording
from phasecast.io.arrays import encode_npy, list_mat_arrays
from phasecast.lenses import captures
from phasecast.lenses.camera import Camera
from phasecast.methods.registry import find_method
from phasecast.networks.model_card import CARD_METADATA_KEY, ModelCard
from phasecast.scenes.readers.dispatch import SceneOptions, read_render_input
from phasecast_client.cameras import open_camera
from phasecast_client.errors import ClientError
from phasecast_client.lookup_table import apply_lookup_table
from phasecast_client.panels.options import PanelOptions
from phasecast_client.panels.output import PanelPipeline
from phasecast_client.protocol import messages
from phasecast_client.screens import open_screen
from phasecast_client.screens.interface import Traits
from phasecast_server.api.live_messages import decode_live_message
from phasecast_server.storage.archives import expand_uploads
from support import image_files, portrait_files
from support.calibration import make_ground_truth_calibration
from support.depth_networks import build_depth_network
from support.geometry_files import build_square_gltf, encode_glb, encode_splat_ply
from support.onnx_graphs import build_onnx_graph
from support.sample_data import encode_image_bytes, encode_tiff_stack, format_flat_toml

# Mutation strategies

BOUNDARY_NUMBERS = [0, 1, -1, 2, 3, 9, 17, 40, 255, 2**15, 2**31 - 1, 2**32 - 1, 2**64, 10**400]
BOUNDARY_NUMBERS += [0.5, 1.0, 1e-320, 1e39, 1e308, -1e308, np.inf, np.nan]
BOUNDARY_STRINGS = [
    "",
    " ",
    "\n",
    "\0",
    "é",
    "²",
    "٣",
    "\udcff",
    "9" * 5000,
    "[" * 5000,
    "-" * 5000,
]
BOUNDARY_STRINGS += [*",;\t\"'#=:.-~(", *map(str, BOUNDARY_NUMBERS)]
JSON = st.recursive(
    st.sampled_from([None, True, "uint16", "float32", *BOUNDARY_NUMBERS, *BOUNDARY_STRINGS[:9]])
    | st.floats(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.sampled_from("4x"), inner),
    max_leaves=4,
)
ENCODED_INTEGERS = [
    (n % 256**size).to_bytes(size, order)
    for n in BOUNDARY_NUMBERS[:12]
    for size in (1, 2, 4)
    for order in ("big", "little")
]
BYTE_OPERATIONS = ["overwrite"] * 4 + ["insert", "truncate"]
PATCHES = st.sampled_from(ENCODED_INTEGERS) | st.binary(min_size=1, max_size=4)


def build_argument_strategy(*tokens):
    """Concatenate `tokens` and boundary strings, without NUL, which argv cannot contain."""
    boundary_strings = st.sampled_from([text for text in BOUNDARY_STRINGS if text != "\0"])
    return st.lists(st.sampled_from(tokens) | boundary_strings, max_size=5).map("".join)


@st.composite
def mutate_text(draw, *texts):
    """Replace or repeat some tokens in one of `texts`."""
    parts = re.split(r"([\w.]+)", draw(st.sampled_from(texts)))
    for _ in range(draw(st.integers(1, 3))):
        index = draw(st.sampled_from(range(len(parts))))
        parts[index] = draw(
            st.sampled_from([*BOUNDARY_STRINGS, parts[index][:9] * 3000]) | st.sampled_from(parts)
        )
    return "".join(parts)


@st.composite
def mutate_bytes(draw, *files):
    """Overwrite, insert or truncate bytes in one of `files`."""
    data = bytearray(draw(st.sampled_from(files)))
    for operation in draw(st.lists(st.sampled_from(BYTE_OPERATIONS), min_size=1, max_size=3)):
        index = draw(st.sampled_from(range(len(data) + 1)))
        replacement = draw(PATCHES)
        end = {"overwrite": index + len(replacement), "insert": index, "truncate": None}[operation]
        data[index:end] = replacement
    return bytes(data)


@st.composite
def mutate_json(draw, value):
    """Replace or remove one field of `value`, at any depth."""
    if not (value and isinstance(value, dict | list)) or draw(st.integers(0, 9)) == 9:
        return draw(JSON)
    value = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    value[key] = draw(mutate_json(value[key]))
    if draw(st.integers(0, 9)) == 9:
        del value[key]
    return value


def encode_text(text):
    return text.encode(errors="surrogateescape")


# Valid inputs

BENCH = Bench(16, 16, 8, (520,), 0, iris=0.7, depth_range_mm=1)
RAMP = np.arange(256, dtype=np.uint8).reshape(16, 16)
MASK = np.uint8([[1, 0, 1, 1], [0, 1, 1, 0]])


def collect_output(write):
    file = io.BytesIO()
    write(file)
    return file.getvalue()


def encode_zip(method, **files):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", method) as archive:
        for name, data in files.items():
            archive.writestr(zipfile.ZipInfo(f"{name}.npy"), data, method)
    return file.getvalue()


def make_npy_file(shape="(2, 4)", descr="'<f4'"):
    header = encode_text(f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}\n")
    return b"\x93NUMPY\1\0" + struct.pack("<H", len(header) % 2**16) + header + bytes(range(64))


def encode_mat(values, **options):
    # Its first line holds the time of day.
    return (
        b"MATLAB 5.0".ljust(116)
        + collect_output(lambda f: savemat(f, {"a": values}, **options))[116:]
    )


def encode_model_with_card(card):
    model = onnx.load_from_string(build_onnx_graph("Mul(x, three)"))
    onnx.helper.set_model_props(model, {CARD_METADATA_KEY: json.dumps(card)})
    return model.SerializeToString()


def encode_calibration_with_metadata(metadata):
    text = metadata if isinstance(metadata, bytes) else json.dumps(metadata).encode()
    return safetensors.numpy.save(TENSORS | {"calibration": np.frombuffer(text, np.uint8)})


def build_message_strategy(header, data):
    mutated_headers = mutate_json(header).map(lambda header: messages.encode_message(header, data))
    return mutated_headers | mutate_bytes(messages.encode_message(header, data))


PNG = encode_image_bytes(RAMP)
IMAGES = [
    PNG,
    encode_image_bytes(RAMP * np.uint16(257)),
    encode_image_bytes(RAMP[:4, :4] / np.float32(255), "TIFF"),
]
IMAGES += [
    encode_image_bytes(np.dstack([RAMP[:4, :4]] * 3), kind) for kind in ("JPEG", "BMP", "WEBP")
]
TAGGED_IMAGES = image_files.encode_tagged_images()
PORTRAITS = [
    encode(np.dstack([RAMP] * 3), RAMP / 255, 6)
    for encode in (
        portrait_files.encode_heic,
        portrait_files.encode_apple_jpeg,
        portrait_files.encode_dynamic_depth_jpeg,
        portrait_files.encode_gdepth_jpeg,
    )
]
BOX = trimesh.creation.box()
GEOMETRY_FILES = [b"v 0 0 0 1 1 1\nv 1 0 0 1 1 1\nv 0 1 1 1 1 1\nf 1 2 3\n"]
GEOMETRY_FILES += [BOX.export(file_type="ply", encoding=kind) for kind in ("ascii", "binary")]
STL_FILES = [BOX.export(file_type="stl_ascii").encode(), BOX.export(file_type="stl")]
GLTF_TREE, GLTF_BUFFER = build_square_gltf()
SPLAT_PLY = encode_splat_ply(np.eye(3), np.eye(3), 0.5, 0.1, harmonics=np.zeros(9))
EXR = collect_output(OpenEXR.File({}, {"Z": RAMP[:4, :4] + np.float32(1)}).write)
PFMS = mutate_text("Pf\n4 4\n-1.0\n", "PF\n2 2\n1.0\n").map(
    lambda text: encode_text(text) + bytes(range(64))
)
DTYPES = st.sampled_from(["?", "i1", "u1", ">u2", "i8", "u8", "f2", "f8", "f16", "c8", "O", "V0"])
NPYS = st.builds(
    make_npy_file, mutate_text("(2, 4)", "(2, 2, 2)") | st.just("(2, 2)"), DTYPES.map(repr)
)
NPYS |= mutate_bytes(make_npy_file(), encode_npy(MASK))
ARRAYS = NPYS | mutate_bytes(encode_mat(MASK), encode_mat(MASK / 1, do_compression=True))
ARRAYS |= mutate_bytes(collect_output(lambda f: savemat(f, {"T": [0, 1], "A": [5, 3]}, format="4")))
IDX = struct.pack(">4I", 0x803, 2, 2, 2) + bytes(range(8))
ROWS = "".join(f"{level},{level / 2}\n" for level in range(18))
TABLES = "level,phase_rad\n" + ROWS, "Time (ms);CH1\n0;1,5\n1;2,5\n2;9\n", "0 0\n255 6.3\n"
TABLES = mutate_text(
    *TABLES, "Y/X,0,1\n0,5,6\n1,7,8\n", "X,CH1,Increment\ns,V,1e-3\n0,1\n1,0\n2,1\n"
)
TABLES |= mutate_text("LabVIEW Measurement\nX_Columns,No\nDelta_X,0.1\nX_Value,a\n,1\n,2 mV\n")
TABLES = TABLES.map(encode_text)
FRAME = {"seq": 1, "shape": [1, 2, 2], "dtype": "uint8", "levels": "ideal", "bits": 8}
FRAME |= {"wavelengths_nm": [520], "pitch_um": 8}
SCENE = {"picture": {"bytes": len(PNG)}, "depth": {"shape": [16, 16], "dtype": "uint8"}}
SCENE |= {"depth_values": "distance", "depth_near": 1, "depth_far": 200, "side_by_side": False}
PLM = {"shape": [2, 2], "pitch": [8e-6, 8e-6], "electrode_layout": [[0, 1], [2, 3]]}
PLM |= {"displacement_ratios": [n / 15 for n in range(16)], "memory_lut": list(range(16))}
PLM |= {"data_flip": [1, 0]}
CARD, DECODER_CARD = (
    json.loads(json.dumps(card.to_dict()))
    for card in (ModelCard.from_phasenet_preset("fast", BENCH), ModelCard.from_mask(MASK))
)
TENSORS = safetensors.numpy.load(make_ground_truth_calibration(VirtualBench(BENCH)).to_bytes())
CALIBRATION_METADATA = json.loads(TENSORS["calibration"].tobytes())


# Parsers, each followed by the first use of its result


def write_file(data, name="file"):
    Path(name).write_bytes(data)
    return name


def convert_frame(message=None, **options):
    frame = messages.Frame.unpack(
        messages.encode_message(FRAME, bytes(4)) if message is None else message
    )
    PanelPipeline(PanelOptions(**options), Traits("directory", live=False)).make_pages(frame)


def open_mock_camera(text):
    """Mock VideoCapture, which accepts an int32 or UTF-8 name, and float64 properties."""

    def make_mock_device(name):
        np.int32(name) if isinstance(name, int) else name.encode()
        return Mock(set=lambda _, value: [float(value)])

    with patch("cv2.VideoCapture", make_mock_device):
        open_camera(text)


def apply_alignment(values):
    with suppress(ValidationError):
        TypeAdapter(Alignment).validate_python(values).build_overlay(BENCH)(RAMP[None])


def rasterise_geometry(data):
    if isinstance(scene := read_subject(data), Cloud | Mesh):
        scene.to_rgbd(replace(BENCH, depth_range_mm=1.0))


def use_calibration(data):
    for fit in Calibration.load(data).select_fits(BENCH):
        assert fit.report.format_lines()
        assert 1 / fit.camera_geometry.gamma > 0


CLIENT_PARSERS = {
    "frame": (
        lambda data: convert_frame(data, two_pi=["520=200"]),
        build_message_strategy(FRAME, MASK[:, :2]),
    ),
    "flatness table": (lambda data: convert_frame(flatness=[write_file(data, "a.csv")]), TABLES),
    "flatness array": (lambda data: convert_frame(flatness=[write_file(data, "a.npy")]), NPYS),
    "flatness image": (
        lambda data: convert_frame(flatness=[write_file(data)]),
        mutate_bytes(*IMAGES),
    ),
    "phase table": (lambda data: convert_frame(phase_table=[write_file(data)]), TABLES),
    "plm file": (
        lambda config: convert_frame(panel=write_file(encode_text(json.dumps(config)), "a.json")),
        mutate_json(PLM),
    ),
    "wavelength setting": (
        lambda text: convert_frame(phase_range=[text]),
        mutate_text("520 nm = 2.1pi", "2"),
    ),
    "panel file": (
        lambda text: convert_frame(flatness=[text]),
        build_argument_strategy("520=", "~", "a_520nm", ".csv"),
    ),
    "screen": (
        open_screen,
        build_argument_strategy("a", "~").map("folder:{}".format)
        | build_argument_strategy("folder"),
    ),
    "camera": (
        open_mock_camera,
        mutate_text("opencv:0?stale=2&gain={1: [2.5]}", "opencv:0?gain=1"),
    ),
}
LIBRARY_PARSERS = {
    "live": (
        lambda data: decode_live_message(data, BENCH),
        build_message_strategy(SCENE, PNG + RAMP.tobytes())
        | build_message_strategy(FRAME | {"shape": [1, 16, 16]}, RAMP),
    ),
    "zip": (
        lambda data: [member.read() for member in expand_uploads([("a.zip", io.BytesIO(data))])],
        mutate_bytes(
            encode_zip(zipfile.ZIP_STORED, a="1"),
            encode_zip(zipfile.ZIP_DEFLATED, a="1" * 99, é=""),
        ),
    ),
    "bench file": (
        lambda text: Bench.load(write_file(encode_text(text))),
        mutate_text(format_flat_toml(BENCH.to_dict())),
    ),
    "bench": (Bench.parse, mutate_json(BENCH.to_dict())),
    "alignment": (apply_alignment, mutate_json(Alignment(zernike_nm={4: 1, 5: 1e6}).to_dict())),
    "card": (
        lambda card: ModelCard.from_json(json.dumps(card)),
        mutate_json(CARD) | mutate_json(DECODER_CARD),
    ),
    "card options": (
        lambda text: ModelCard.from_json(
            "{}",
            bench=BENCH,
            **dict(zip(("inputs", "outputs", "plane"), text.split("|"), strict=False)),
        ),
        mutate_text("amplitude, nearness|real;imaginary|picture"),
    ),
    "mask rows": (
        ModelCard.parse_mask,
        st.lists(build_argument_strategy("0", "1", "011"), max_size=3),
    ),
    "model": (
        Model.load,
        mutate_bytes(encode_model_with_card(CARD), build_onnx_graph("Mul(x, three)")),
    ),
    "depth model": (
        Model.load,
        mutate_bytes(build_depth_network(), build_depth_network(head="metric", white=1)),
    ),
    "calibration": (
        use_calibration,
        mutate_json(CALIBRATION_METADATA).map(encode_calibration_with_metadata)
        | mutate_bytes(encode_calibration_with_metadata(CALIBRATION_METADATA)[:900]).map(
            lambda head: head + encode_calibration_with_metadata(CALIBRATION_METADATA)[900:]
        ),
    ),
    "hologram": (lambda data: Hologram.load(data, BENCH), mutate_bytes(*IMAGES)),
    "image": (read_picture, mutate_bytes(*IMAGES)),
    "capture": (lambda data: read_capture(Path(write_file(data))), mutate_bytes(*IMAGES)),
    "tagged image": (read_subject, mutate_bytes(*TAGGED_IMAGES) | PFMS | NPYS),
    "tagged depth": (
        read_depth,
        mutate_bytes(*TAGGED_IMAGES, image_files.encode_npz(depth=RAMP[:4, :4] / 9)),
    ),
    "depth": (read_depth, NPYS | PFMS | mutate_bytes(EXR) | mutate_bytes(*IMAGES)),
    "portrait": (lambda data: read_render_input(data, data), mutate_bytes(*PORTRAITS)),
    "side by side": (read_side_by_side, mutate_bytes(*IMAGES)),
    "geometry": (
        read_subject,
        mutate_bytes(*GEOMETRY_FILES)
        | mutate_text(*(file.decode() for file in GEOMETRY_FILES[:2])).map(encode_text),
    ),
    "stl": (
        read_subject,
        mutate_bytes(*STL_FILES) | mutate_text(STL_FILES[0].decode()).map(encode_text),
    ),
    "glb": (
        rasterise_geometry,
        mutate_bytes(encode_glb(GLTF_TREE, GLTF_BUFFER))
        | mutate_json(GLTF_TREE).map(lambda tree: encode_glb(tree, GLTF_BUFFER)),
    ),
    "splats": (rasterise_geometry, mutate_bytes(SPLAT_PLY)),
    "spots": (
        read_subject,
        mutate_text(
            "x_mm;y;weight\n1,5;2;1\n3;4;1",
            "1 2 3\n4 5 6",
            "id,x,y,unit,on\na,1,2,mm,1\nb,3,5,mm,1\nSum,4,7,mm,",
            ",0,1\n0,1.5,2\n1,3,4",
            '[{"x": 1, "y": 2}]',
        ).map(encode_text),
    ),
    "stack": (read_subject, mutate_bytes(encode_tiff_stack(np.ones((3, 4, 4), "u1")))),
    "views and gaze": (
        lambda pair: read_render_input(IMAGES[0], options=SceneOptions(*pair)),
        st.tuples(st.none() | mutate_text("2 x 2"), st.none() | mutate_text("0.5,0.5")),
    ),
    "complex hologram": (
        lambda data: Hologram.load(data, replace(BENCH, modulation="complex")),
        mutate_bytes(encode_npy(np.ones((1, *BENCH.shape), "c8"))[:300]) | ARRAYS,
    ),
    "lens camera": (Camera.parse, mutate_json(Camera.parse({}).model_dump(mode="json"))),
    "lens capture": (
        lambda data: captures.read_capture(data, 12),
        ARRAYS
        | mutate_bytes(encode_image_bytes(np.dstack([RAMP] * 3)), encode_npy(np.ones((2, 2, 3)))),
    ),
    "psf": (
        lambda data: captures.read_psfs(data, Camera()),
        ARRAYS | mutate_bytes(*IMAGES, encode_tiff_stack([RAMP] * 2), encode_npy(np.eye(5))),
    ),
    "method": (find_method, mutate_text("gradient:50", "fast")),
    "focus": (
        lambda text: parse_focus_distances_mm(BENCH, [text]),
        build_argument_strategy("near", "0.5", "mm", "e"),
    ),
    "view": (
        lambda text: SimulationOutput.from_options(*text.partition(".")[::2], None, None),
        mutate_text("sweep . gif", "focus . png"),
    ),
    "capture names": (
        lambda names: match_names(map(PurePosixPath, names), ["frame-00", "frame-01"]),
        st.lists(mutate_text("Frame_ 1 copy .tif", "frame-00 .png"), max_size=3),
    ),
    "signal array": (read_recording, ARRAYS),
    "signal table": (read_recording, TABLES),
    "columns": (lambda text: read_recording(encode_text("a,b\n" + ROWS), text), mutate_text("b,1")),
    "mask": (read_mask, ARRAYS | mutate_bytes(encode_image_bytes(255 * MASK))),
    "objects": (
        lambda data: read_objects(data, (4, 4)),
        ARRAYS
        | mutate_bytes(
            IDX, gzip.compress(IDX, mtime=0), encode_zip(zipfile.ZIP_DEFLATED, a=make_npy_file())
        ),
    ),
}

PARSERS = CLIENT_PARSERS | LIBRARY_PARSERS

# Each of these once crashed its parser, made it hang, or used excessive memory.
REGRESSION_INPUTS = [
    *(
        ("frame", messages.encode_message(FRAME | change, bytes(4)))
        for change in (
            {"bits": None},
            {"bits": -1},
            {"bits": 40},
            {"wavelengths_nm": [{}]},
            {"wavelengths_nm": [10**400]},
            {"shape": [2, 1, 2]},
        )
    ),
    ("frame", messages.encode_message(FRAME | {"shape": [3, 1, 1]}, bytes(3))),
    ("flatness array", encode_zip(zipfile.ZIP_STORED, a=make_npy_file())),
    ("flatness array", make_npy_file("(0, 2)", "'u1'")),
    ("phase table", b"0.2,0\n0.7,6.3\n"),
    ("plm file", PLM | {"pitch": [0]}),
    ("plm file", PLM | {"shape": [np.inf, 2]}),
    ("plm file", PLM | {"electrode_layout": [[0.0, 1], [2, 3]]}),
    ("plm file", PLM | {"displacement_ratios": [np.nan] * 16}),
    ("wavelength setting", "1" + " " * 60_000),
    ("panel file", "~~"),
    ("screen", "folder:~~"),
    ("camera", "opencv:" + "9" * 20),
    ("camera", "opencv:\udcff"),
    ("camera", f"opencv:0?gain={10**400}"),
    ("camera", "opencv:0?gain={[]: 1}"),
    ("camera", "opencv:0?gain=" + "-" * 9000 + "1"),
    ("zip", encode_zip(zipfile.ZIP_STORED, a="").replace(b"a.npy", b"\0.npy")),
    ("alignment", {"zernike_nm": {4: 1e-320, 5: 1e6}}),
    (
        "calibration",
        encode_calibration_with_metadata(
            CALIBRATION_METADATA | {"fits": [CALIBRATION_METADATA["fits"][0] | {"gamma": 0}]}
        ),
    ),
    ("depth", make_npy_file("(20000, 20000)")),
    ("signal array", encode_mat(MASK)[:176] + b"\xff" + encode_mat(MASK)[177:]),
    ("signal table", b"9" * 20_000 + b"x,1\n0,5\n1,7\n2,9\n"),
    ("signal table", b"a\n" * 3000 + (b"1," * 3000 + b"1\n") * 2),
    ("columns", "b," * 300_000 + "b"),
]
MESSAGE_ARRAYS = arrays(
    st.sampled_from(["u1", "<u2", ">u2", "<f4", ">f4"]), array_shapes(max_dims=3)
)


@pytest.fixture(autouse=True)
def _use_empty_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))


def measure_parse_time_s(name, sample):
    start = time.thread_time()
    with suppress(ClientError if name in CLIENT_PARSERS else PhasecastError):
        PARSERS[name][0](sample)
    return time.thread_time() - start


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("name", PARSERS)
@given(data=st.data())
def test_mutated_input_is_parsed_or_rejected(name, data):
    # A small image file can declare a size up to the limit, which takes seconds.
    assert measure_parse_time_s(name, data.draw(PARSERS[name][1])) < 10


@pytest.mark.parametrize(
    ("name", "sample"), REGRESSION_INPUTS, ids=[name for name, _ in REGRESSION_INPUTS]
)
def test_regression_input_uses_bounded_time_and_memory(name, sample):
    tracemalloc.start()
    try:
        assert measure_parse_time_s(name, sample) < 2
        assert tracemalloc.get_traced_memory()[1] < 2**24
    finally:
        tracemalloc.stop()


@given(st.dictionaries(st.text(), st.text() | st.integers()), st.lists(MESSAGE_ARRAYS, max_size=3))
def test_message_header_and_arrays_round_trip(header, parts):
    decoded_header, data = messages.split_message(messages.encode_message(header, *parts))
    assert decoded_header == header
    for part in parts:
        array = messages.decode_array_view({"shape": part.shape, "dtype": part.dtype.name}, data)
        assert np.array_equal(array, part, equal_nan=True)
        data = data[array.nbytes :]
    assert not data


@given(arrays(st.sampled_from([*"bBhHiIqQfd"]), array_shapes(min_dims=2)), st.booleans())
def test_mat_reader_matches_scipy_writer(values, is_compressed):
    other_variables = {"text": "volts", "settings": {"gain": 2}}
    data = collect_output(
        lambda file: savemat(
            file, other_variables | {"trace": values}, do_compression=is_compressed
        )
    )
    ((name, array),) = list_mat_arrays(data).items()
    assert (name, array.read().dtype) == ("trace", values.dtype)
    assert np.array_equal(array.read(), values, equal_nan=True)


@given(st.sampled_from("BH"), st.sampled_from("BH"), st.integers(0, 40_000))
def test_lookup_table_matches_numpy_indexing(level_type, table_type, count):
    rng = np.random.default_rng(count)
    table = rng.integers(256, size=np.iinfo(level_type).max + 1, dtype=table_type)
    levels = rng.integers(len(table), size=(count, 2), dtype=level_type).T
    assert np.array_equal(apply_lookup_table(table, levels), table[levels])
