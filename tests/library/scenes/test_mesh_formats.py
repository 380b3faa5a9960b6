"""STL, glTF, OpenHolo's PLY, textures and axis conventions."""

import base64
import json

import numpy as np
import pytest
import trimesh

from phasecast import Bench, Cloud, PhasecastError, Renderer, read_subject, simulate
from phasecast.scenes.readers import textures
from support.geometry_files import (
    QUADRANT_COLOURS,
    QUADRANT_PNG,
    SQUARE_POSITIONS,
    build_square_gltf,
    encode_glb,
)
from support.sample_data import VOLUME_BENCH, encode_image_bytes

BOX = trimesh.creation.box((1, 2, 3))
BINARY_STL = BOX.export(file_type="stl")
ASCII_STL = BOX.export(file_type="stl_ascii").encode()
TEXTURED_OBJ = (
    "mtllib my tile.mtl\nv -1 -1 0\nv 1 -1 0\nv 1 1 0\nv -1 1 0\n"
    "vt 1 1\nvt 0 1\nvt 0 0\nvt 1 0\nusemtl a\nf 1/3 2/4 3/-4 4/2\n"
)
PLY_HEADER = (
    "ply\nformat ascii 1.0\ncomment TextureFile tile.png\nelement vertex 4\n"
    "property float x\nproperty float y\nproperty float z\n{}element face 1\n"
    "property list uchar int vertex_indices\n{}end_header\n"
)
TEXTURED_PLYS = [
    PLY_HEADER.format("property float s\nproperty float t\n", "")
    + "-1 -1 0 0 0\n1 -1 0 1 0\n1 1 0 1 1\n-1 1 0 0 1\n4 0 1 2 3\n",
    PLY_HEADER.format("", "property list uchar float texcoord\n")
    + "-1 -1 0\n1 -1 0\n1 1 0\n-1 1 0\n4 0 1 2 3 8 0 0 1 0 1 1 0 1\n",
]


def sample_quadrants(mesh):
    """Return the 8-bit colours at the centres of a square's quadrants."""
    pixels = mesh.to_rgbd(VOLUME_BENCH).pixels[np.ix_([33, 87], [65, 119])]
    return np.rint(pixels / 257)


@pytest.mark.parametrize(
    "data",
    [
        BINARY_STL,
        b"solid part".ljust(80) + BINARY_STL[80:],
        b"solid part".ljust(80) + BINARY_STL[80:] + b"\r\n",
        b"ply \xff".ljust(80) + BINARY_STL[80:],
        ASCII_STL,
        b"\xef\xbb\xbf" + ASCII_STL.upper().replace(b"\n", b"\r\n"),
        ASCII_STL.replace(b"endfacet", b"endfacet\nendsolid a\nsolid W\xfcrfel vertex", 1),
    ],
    ids=range(7),
)
def test_stl_preserves_triangles(data):
    mesh = read_subject(data)
    assert np.array_equal(mesh.positions[mesh.faces], BOX.triangles)


@pytest.mark.parametrize(
    "data", [ASCII_STL[:400], b"solid".ljust(80) + BINARY_STL[80:-9]], ids=range(2)
)
def test_truncated_stl_is_rejected(data):
    with pytest.raises(PhasecastError, match="STL file is damaged"):
        read_subject(data)


def test_openholo_ply_groups_vertices_by_face_index():
    header = "ply\nformat ascii 1.0\nelement color 1\nproperty int channel\nelement vertex 6\n"
    header += "".join(f"property float {name}\n" for name in ("face_idx", "x", "y", "z", "red"))
    rows = "1\n7 0 0 0 1\n2 5 0 0 .2\n7 1 0 0 1\n7 0 1 0 1\n2 6 0 0 .2\n2 5 1 0 .2\n"
    mesh = read_subject(f"{header}end_header\n{rows}".encode())
    assert mesh.faces.tolist() == [[1, 4, 5], [0, 2, 3]]
    assert np.rint(mesh.colours[:, 0, 0] / 257).tolist() == [51, 255]
    with pytest.raises(PhasecastError, match="face_idx"):
        read_subject(f"{header}end_header\n{rows.replace('7', '2', 1)}".encode())


@pytest.mark.parametrize(
    ("axes", "point"),
    [
        ("opengl", "1 2 3"),
        ("opencv", "1 -2 -3"),
        ("z-up", "1 -3 2"),
        ("ros", "-3 -1 2"),
        ("unity", "1 2 -3"),
        ("unreal", "-3 1 2"),
    ],
)
def test_axes_convert_to_right_up_and_near(axes, point):
    assert read_subject(f"v {point}".encode(), axes=axes).positions.tolist() == [[1, 2, 3]]


def test_invalid_axes_are_rejected():
    with pytest.raises(PhasecastError, match=r"axes must be one of opengl.*'up'"):
        read_subject(BINARY_STL, axes="up")
    with pytest.raises(PhasecastError, match="axes applies only"):
        read_subject(QUADRANT_PNG, axes="opencv")


def test_glb_applies_nested_transforms_to_each_instance():
    tree, buffer = build_square_gltf()
    tree["nodes"] = [
        {"children": [1], "translation": [10, 0, 0], "rotation": [0, 0, 0.5**0.5, 0.5**0.5]},
        {"mesh": 0, "scale": [2, 1, 1], "translation": [0, 0, 5]},
        {"mesh": 0},
        {"mesh": 0, "translation": [99, 0, 0]},  # not in the scene
    ]
    tree["scenes"] = [{"nodes": [0, 2]}]
    actual = read_subject(encode_glb(tree, buffer)).positions.round(6).tolist()
    expected = [[10 - y, 2 * x, 5] for x, y, _ in SQUARE_POSITIONS] + SQUARE_POSITIONS.tolist()
    assert sorted(actual) == sorted(expected)


def test_glb_points_are_a_cloud_with_linear_colours():
    points = trimesh.PointCloud(np.eye(3), [[55, 0, 255, 255]] * 3)
    cloud = read_subject(points.export(file_type="glb"))
    assert isinstance(cloud, Cloud)
    assert np.rint(cloud.colours[0, 0] / 257).tolist() == [128, 0, 255]


def test_gltf_texture_is_upright(tmp_path):
    tree, buffer = build_square_gltf()
    assert np.array_equal(
        sample_quadrants(read_subject(encode_glb(tree, buffer))), QUADRANT_COLOURS
    )
    (tmp_path / "my tile.png").write_bytes(QUADRANT_PNG)
    tree["images"] = [{"uri": "my%20tile.png"}]
    tree["buffers"][0]["uri"] = f"data:;base64,{base64.b64encode(buffer).decode()}"
    path = tmp_path / "tile.gltf"
    path.write_text(json.dumps(tree))
    assert np.array_equal(sample_quadrants(read_subject(path)), QUADRANT_COLOURS)


@pytest.mark.parametrize(
    ("wrap_mode", "columns"), [(10497, [0, 1]), (33648, [1, 0]), (33071, [1, 1])]
)
def test_gltf_texture_transform_and_wrap_mode(wrap_mode, columns):
    tree, buffer = build_square_gltf()
    reference = tree["materials"][0]["pbrMetallicRoughness"]["baseColorTexture"]
    reference["extensions"] = {"KHR_texture_transform": {"offset": [1, 0]}}
    tree["samplers"] = [{"wrapS": wrap_mode}]
    tree["textures"][0]["sampler"] = 0
    actual = sample_quadrants(read_subject(encode_glb(tree, buffer)))
    assert np.array_equal(actual, QUADRANT_COLOURS[:, columns])


def test_minified_texture_does_not_alias_and_opaque_material_ignores_alpha():
    image = np.zeros((600, 600, 4), "u1")
    image[::2, :, :3] = 200
    mesh = read_subject(encode_glb(*build_square_gltf(encode_image_bytes(image))))
    assert abs(mesh.to_rgbd(VOLUME_BENCH).pixels[20:100, 50:130] / 257 - 100).max() < 2


@pytest.mark.parametrize(
    "text", [TEXTURED_OBJ, *TEXTURED_PLYS], ids=["obj", "ply-st", "ply-texcoord"]
)
def test_adjacent_texture_is_read_only_for_a_path(tmp_path, monkeypatch, text):
    (tmp_path / "my tile.mtl").write_text("newmtl a\nKd 0 0 0\nmap_Kd -s 1 1 1 C:\\art\\tile.png\n")
    path = tmp_path / "mesh"
    path.write_text(text)
    with pytest.raises(PhasecastError, match=r"needs the file .*tile\.png"):
        read_subject(path)
    (tmp_path / "tile.png").write_bytes(QUADRANT_PNG)
    assert np.array_equal(sample_quadrants(read_subject(path)), QUADRANT_COLOURS)
    monkeypatch.chdir(tmp_path)
    with pytest.raises(PhasecastError, match="never for an upload"):
        read_subject(path.read_bytes())


def test_material_colour_is_shaded(tmp_path):
    (tmp_path / "my tile.mtl").write_text("newmtl b\nKd 0 1 0\nnewmtl a\nKd 1 0 0\n")
    (tmp_path / "tile.obj").write_text(TEXTURED_OBJ)
    white = read_subject(TEXTURED_OBJ.replace("mtllib", "#").encode()).colours[0, 0, 0]
    assert read_subject(tmp_path / "tile.obj").colours[0, 0].tolist() == [white, 0, 0]


def test_polygons_method_shows_the_texture():
    bench = Bench(96, 80, 8.0, (638.0, 520.0, 450.0), 0.0, 64, 48, iris=0.5, depth_range_mm=2.0)
    hologram = Renderer(bench, "polygons").render(read_subject(encode_glb(*build_square_gltf())))
    view = simulate(hologram)[4:44, 12:52].reshape(2, 20, 2, 20, 3)[:, 5:15, :, 5:15]
    assert abs(view.mean((1, 3)) - QUADRANT_COLOURS).max() < 25


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"extensionsRequired": ["KHR_draco_mesh_compression"]}, "draco.* is not supported"),
        ({"images": [{"uri": "tile.png"}]}, "never for an upload"),
        ({"buffers": [{"uri": "tile.bin"}]}, "never for an upload"),
        ({"nodes": [{"mesh": 0, "children": [0]}]}, "tree"),
        ({"nodes": [{}]}, "no triangles"),
        ({"nodes": [{}] * 50_001}, "at most 50,000 nodes"),
        ({"accessors": [{"count": 10**9}] * 3}, "sparse or compressed"),
        ({"accessors": [{"count": 10**9, "bufferView": 0}] * 3}, "at most"),
    ],
)
def test_unsupported_glb_is_rejected_by_name(changes, message):
    tree, buffer = build_square_gltf()
    with pytest.raises(PhasecastError, match=message):
        read_subject(encode_glb(tree | changes, buffer))


def test_texture_pixel_limit(monkeypatch):
    monkeypatch.setattr(textures, "MAX_TEXTURE_PIXELS", 1000)
    with pytest.raises(PhasecastError, match="textures exceed 1,000 pixels"):
        read_subject(encode_glb(*build_square_gltf()))
