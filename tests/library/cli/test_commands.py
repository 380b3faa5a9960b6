import json
import platform
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from safetensors.torch import load_file

from phasecast import Eye, Hologram, Renderer, simulate
from phasecast.networks.phasenet.network import PhaseNet
from support.processes import assert_cli_error, run_cli
from support.sample_data import (
    COLOUR_BENCH,
    encode_image_bytes,
    format_flat_toml,
    make_sample_image,
)


@pytest.fixture
def work_directory(tmp_path):
    (tmp_path / "picture.png").write_bytes(encode_image_bytes(make_sample_image(COLOUR_BENCH)))
    (tmp_path / "half.png").write_bytes(encode_image_bytes(make_sample_image(COLOUR_BENCH))[:3000])
    tiff = encode_image_bytes(
        make_sample_image(COLOUR_BENCH), "TIFF", compression="tiff_adobe_deflate"
    )
    (tmp_path / "bad.tif").write_bytes(tiff[:8] + bytes(992) + tiff[1000:])
    for name, overrides in {
        "bench": {},
        "metres": {"pitch_um": 8e-6},
        "near": {"distance_mm": 5},
    }.items():
        (tmp_path / f"{name}.toml").write_text(
            format_flat_toml({**COLOUR_BENCH.to_dict(), **overrides})
        )
    return tmp_path


@pytest.mark.large
def test_render_and_simulate_commands_match_library(work_directory):
    run_cli(
        "render",
        "picture.png",
        "--bench",
        "bench.toml",
        "--method",
        "fine",
        "-o",
        "h.png",
        cwd=work_directory,
    )
    run_cli("simulate", "h.png", "--bench", "bench.toml", "-o", "view.png", cwd=work_directory)
    expected = Renderer(COLOUR_BENCH, "fine").render(make_sample_image(COLOUR_BENCH))
    assert np.array_equal(
        Hologram.load(work_directory / "h.png", COLOUR_BENCH).levels, expected.levels
    )
    assert np.array_equal(Image.open(work_directory / "view.png"), simulate(expected))


@pytest.mark.large
def test_commands_steer_subframes_to_an_eye_as_the_library_does(work_directory):
    bench = replace(COLOUR_BENCH, subframe_count=2, eyepiece_focal_length_mm=50.0)
    (work_directory / "eye.toml").write_text(bench.to_toml())
    options = "--bench", "eye.toml", "--pupil-mm", "-0.1,0.05", "-o"
    run_cli("render", "picture.png", *options, "h.png", cwd=work_directory)
    eye_options = "--pupil-diameter-mm", "1", "--focus", "0.2D"
    run_cli("simulate", "h.png", *eye_options, *options, "view.png", cwd=work_directory)
    hologram = Renderer(bench).render(make_sample_image(bench), pupil_mm=(-0.1, 0.05))
    expected = simulate(hologram, "0.2D", eye=Eye(1, (-0.1, 0.05)))
    assert np.array_equal(Image.open(work_directory / "view.png"), expected)


@pytest.mark.parametrize(
    ("command_line", "expected_message"),
    [
        ("render half.png --bench bench.toml -o h.png", "half.png: it is damaged"),
        ("render bad.tif --bench bench.toml -o h.png", "bad.tif: it is damaged"),
        ("render absent.png --bench bench.toml -o h.png", "No such file"),
        ("render picture.png --bench metres.toml -o h.png", "micrometres"),
        ("render picture.png --bench near.toml --method layers -o h.png", "Set distance_mm to 27"),
        ("render picture.png --bench bench.toml -o h.jpg", ".png"),
        ("render picture.png --bench bench.toml -o picture.png", "would be lost"),
        ("render picture.png --bench bench.toml -o absent/h.png", "Cannot write"),
        ("render picture.png --bench bench.toml --device cuda:99 -o h.png", "CUDA"),
        ("simulate picture.png --bench bench.toml -o v.png", "(3, 72, 128)"),
        ("simulate half.png --bench bench.toml -o v.png", "damaged"),
        ("train fast --pictures absent -o w.safetensors", "no PNG"),
    ],
)
def test_invalid_input_prints_one_line_and_modifies_no_file(
    work_directory, command_line, expected_message
):
    before = {file: file.read_bytes() for file in work_directory.iterdir()}
    assert_cli_error(run_cli(*command_line.split(), cwd=work_directory), expected_message)
    assert {file: file.read_bytes() for file in work_directory.iterdir()} == before


def test_methods_are_listed_as_json():
    names = [method["name"] for method in json.loads(run_cli("methods", "--json").stdout)]
    assert names[:3] == ["fast", "fine", "double-phase"]
    assert {"layers", "gradient", "gerchberg-saxton", "tensor-holography", "gan-holo"} < set(names)


def test_help_imports_no_heavy_library():
    script = (
        "import atexit, sys; from phasecast.cli import main\n"
        "atexit.register(lambda: print({'torch', 'cv2', 'fastapi'} & set(sys.modules)))\n"
        "main()"
    )
    text = subprocess.check_output([sys.executable, "-c", script, "--help"], text=True)
    assert text.endswith("set()\n")
    assert all(name in text for name in ("render", "simulate", "methods", "serve", "demo"))


@pytest.mark.large
def test_train_writes_same_tensor_names_as_pretrained_weights(work_directory):
    for name in ("half.png", "bad.tif"):
        (work_directory / name).unlink()
    result = run_cli(
        "train", "fast", "--steps", 3, "--pictures", ".", "-o", "w.safetensors", cwd=work_directory
    )
    assert "1 photographs" in result.stdout
    assert (
        load_file(work_directory / "w.safetensors").keys()
        == PhaseNet.load("fast").state_dict().keys()
    )


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="requires glibc's malloc_stats")
def test_command_threads_use_single_malloc_arena():
    script = (
        "import ctypes; from phasecast.runtime.process_tuning import defer_garbage_collection\n"
        "defer_garbage_collection(); ctypes.CDLL(None).malloc_stats()"
    )
    malloc_stats = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True
    ).stderr
    assert malloc_stats.count("Arena") == 1
