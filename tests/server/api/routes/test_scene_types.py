"""Every method and input type gives the same result in the library, the CLI and the server."""

import io
import json
import tomllib
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from phasecast import Bench, Hologram, Renderer, read_subject
from phasecast.methods.registry import METHODS
from phasecast_client import ClientError
from support.geometry_files import encode_splat_ply
from support.processes import assert_cli_error, run_cli
from support.sample_data import (
    VOLUME_BENCH,
    draw_digit_image,
    encode_image_bytes,
    encode_tiff_stack,
    format_flat_toml,
)

BENCH = Bench(96, 80, 8.0, (520.0,), 0.0, 64, 48, iris=0.5, depth_range_mm=6.0)
FOURIER = Bench(96, 80, 8.0, (520.0,), 0.0, focal_length_mm=50.0)
IMAGE = encode_image_bytes(draw_digit_image(7))
STACK = encode_tiff_stack([draw_digit_image(n) for n in range(3)])
CLOUD = b"v -0.1 -0.1 0\nv 0.1 -0.1 0\nv 0 0.1 2\n"
MESH = CLOUD + b"f 1 2 3\n"
SPLATS = encode_splat_ply(np.eye(3), np.eye(3), 0.8, 0.2)
SPOTS = b"x,y\n100,50\n-300,0\n"
CASES = [
    (BENCH, "fast", MESH, {}),
    (BENCH, "fast", SPLATS, {"axes": "z-up"}),
    (BENCH, "novo-cgh", STACK, {}),
    (BENCH, "stereogram", IMAGE, {"views": "2x2"}),
    (FOURIER, "spots", SPOTS, {}),
    (replace(BENCH, modulation="complex"), "fast", CLOUD, {"true_size": True}),
    (replace(BENCH, modulation="binary", iris=1), "ping-pong", IMAGE, {}),
]


@pytest.mark.parametrize(("bench", "default_method", "file", "options"), CASES)
def test_each_input_type_gets_its_default_method(server, bench, default_method, file, options):
    expected = Renderer(bench, default_method).render(read_subject(file, **options))
    assert server.client.hologram(file, bench.to_dict(), **options) == expected.to_bytes()


@pytest.mark.large
@pytest.mark.parametrize(("bench", "default_method", "file", "options"), CASES)
def test_render_command_uses_default_method(tmp_path, bench, default_method, file, options):
    (tmp_path / "bench.toml").write_text(format_flat_toml(bench.to_dict()))
    (tmp_path / "input").write_bytes(file)
    flags = [
        "--true-size" if key == "true_size" else f"--{key}={value}"
        for key, value in options.items()
    ]
    output = "out.npy" if bench.modulation == "complex" else "out.png"
    result = run_cli("render", "input", "--bench", "bench.toml", "-o", output, *flags, cwd=tmp_path)
    assert f"with {default_method} on" in result.stdout, result.stderr
    assert ("2 spots: uniformity" in result.stdout) == (default_method == "spots")
    expected = Renderer(bench, default_method).render(read_subject(file, **options))
    assert (tmp_path / output).read_bytes() == expected.to_bytes()
    assert not run_cli(
        "simulate", output, "--bench", "bench.toml", "-o", "v.png", cwd=tmp_path
    ).stderr


@pytest.mark.parametrize(
    "method",
    [method for method in METHODS if method.takes[0] != "picture" or method.name.endswith("net")],
    ids=lambda method: method.name,
)
def test_display_shows_image_with_any_method(server, method):
    bench = BENCH
    if method.name == "spots":
        bench = FOURIER
    elif method.card and method.card.bench:
        bench = method.card.bench
    if method.card and method.card.takes_aberration:
        with pytest.raises(ClientError, match="no calibration"):
            server.client.put_display("any", bench.to_dict(), method.name)
        return
    server.client.put_display("any", bench.to_dict(), method.name)
    image = draw_digit_image(7, 24)[:, 6:]
    server.client.show("any", image)
    with server.client.stream("any") as stream:
        frame = stream.receive(10)
    assert np.array_equal(frame.levels, Renderer(bench, method.name).render(image).levels)
    assert (frame.kind == "ideal") == (bench.modulation == "phase")
    assert np.ptp(frame.levels)


@pytest.mark.large
def test_display_continues_a_multiplexed_video_as_the_library_does(server):
    bench = replace(BENCH, distance_mm=6.0, subframe_count=4)
    images = [np.full(bench.roi_shape, grey, np.uint8) for grey in (150, 156)]
    server.client.put_display("eye", bench.to_dict(), "multiplex:8")
    expected_holograms = Renderer(bench, "multiplex:8").render_each(images)
    for image, expected in zip(images, expected_holograms, strict=True):
        server.client.show("eye", image)
        with server.client.stream("eye") as stream:
            assert np.array_equal(stream.receive(10).levels, expected.levels)
    view = Image.open(io.BytesIO(server.client.simulate(display="eye")))
    assert np.median(view) == pytest.approx(156, abs=5)


def test_display_orients_mesh_and_previews_its_target(server):
    server.client.put_display("solid", VOLUME_BENCH.to_dict(), "polygons")
    server.client.show("solid", MESH)
    server.client.align("solid", flip_y=True)
    flipped = read_subject(MESH.replace(b" -0.1 0", b" 0.1 0").replace(b" 0.1 2", b" -0.1 2"))
    expected = Renderer(VOLUME_BENCH, "polygons").render(
        replace(flipped, colours=read_subject(MESH).colours)
    )
    shown = Hologram.load(server.http.get("/v1/displays/solid/hologram").content, VOLUME_BENCH)
    assert np.array_equal(shown.levels, expected.levels)
    target = read_subject(server.http.get("/v1/displays/solid/target").content)
    assert (target[15] > 50).sum() > 5 * (target[105] > 50).sum() > 0
    with pytest.raises(ClientError, match="polygons takes no stack"):
        server.client.show("solid", STACK)
    with pytest.raises(ClientError, match="only an NPY file"):
        server.client.put_display("solid", replace(VOLUME_BENCH, modulation="complex").to_dict())


def test_live_input_accepts_gaze_and_spots(server):
    for bench, method, payload, options, render_options in (
        (BENCH, "foveated", draw_digit_image(7, 48), {"gaze": "0.2,0.9"}, {"gaze": (0.2, 0.9)}),
        (FOURIER, "spots", SPOTS, {}, {}),
    ):
        server.client.put_display("eye", bench.to_dict(), method)
        with server.client.feed("eye") as feed:
            feed.send(payload, **options)
            feed.finish()
        expected = Renderer(bench, method).render(
            payload if options else read_subject(payload), **render_options
        )
        assert server.http.get("/v1/displays/eye/hologram").content == expected.to_png()


def test_live_input_accepts_axes(server):
    server.client.put_display("scan", BENCH.to_dict())
    with server.client.feed("scan") as feed:
        feed.send(MESH, axes="opencv")
        feed.finish()
    expected = Renderer(BENCH).render(read_subject(MESH, axes="opencv"))
    actual = Hologram.load(server.http.get("/v1/displays/scan/hologram").content, BENCH)
    assert np.array_equal(actual.levels, expected.levels)


def test_uploaded_mesh_cannot_read_a_file_on_the_server(server, tmp_path):
    library_path = tmp_path / "tile.mtl"
    library_path.write_text("newmtl a\nKd 1 0 0\n")
    mesh = f"mtllib {library_path}\nvt 0 0\nusemtl a\n".encode() + CLOUD + b"f 1/1 2/1 3/1\n"
    with pytest.raises(ClientError, match="never for an upload"):
        server.client.hologram(mesh, BENCH.to_dict())


@pytest.mark.large
def test_methods_command_lists_networks_and_prints_training_bench():
    names = {entry["name"] for entry in json.loads(run_cli("methods", "--json").stdout)}
    assert names >= {
        "deepcgh",
        "mdhgn",
        "speckle-resnet",
        "volume-unet",
        "binary-unet",
        "fringe-gan",
    }
    bench_values = tomllib.loads(run_cli("methods", "--bench-of", "binary-unet").stdout)
    assert Bench.parse(bench_values).modulation == "binary"
    assert_cli_error(run_cli("methods", "--bench-of", "points"), "not trained for one bench")
