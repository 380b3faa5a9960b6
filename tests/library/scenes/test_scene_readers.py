"""PLY, OBJ, TIFF stacks and grids of views."""

import numpy as np
import pytest
import trimesh
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from phasecast import Cloud, Mesh, PhasecastError, Stack, read_subject
from support.sample_data import VOLUME_BENCH, encode_image_bytes, encode_tiff_stack

SQUARE = "v -1 -1 0\nv 1 -1 0\nv 1 1 2\nv -1 1 2\n"
PLY = (
    "ply\nformat ascii 1.0\nelement vertex 2\nproperty float x\nproperty float y\n"
    "property float z\nproperty uchar red\nproperty uchar green\nproperty uchar blue\n"
    "end_header\n0 1 2 255 0 0\n3 4 5 0 9 0\n"
)


@pytest.mark.parametrize(
    "text",
    [
        SQUARE + "f 1 2 3 4",
        "\ufeff" + (SQUARE + "f -4 -3 -2 -1\n").replace("\n", "\r\n"),
        "# Würfel\no a\n" + SQUARE + "vt 0 0\nvn 0 0 1\nusemtl a\n"
        "f 1/1/1 2/1/1 3/1/1\no b\nusemtl b\nf 1/1/1 3/1/1 4/1/1\n",
    ],
)
def test_mesh_front_view_is_upright_with_positive_z_near(text):
    pixels, depth = read_subject(text.encode()).to_rgbd(VOLUME_BENCH)
    assert (pixels > 0).sum() == pytest.approx((0.9 * 119) ** 2, rel=0.02)
    assert depth.nearness[[7, 60, 113], 92] == pytest.approx([1, 0.5, 0], abs=0.01)


@pytest.mark.parametrize(
    "text", [PLY, PLY.replace("\n", "\r\n"), "v 0 1 2 1 0 0\nv 3 4 5 0 .0353 0\n"]
)
def test_file_without_faces_is_a_coloured_cloud(text):
    cloud = read_subject(text.encode())
    assert isinstance(cloud, Cloud)
    assert cloud.positions.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert np.rint(cloud.colours[:, 0] / 257).tolist() == [[255, 0, 0], [0, 9, 0]]


def test_nan_points_are_dropped():
    cloud = read_subject(PLY.replace("0 1 2", "nan nan nan").encode())
    assert cloud.positions.tolist() == [[3, 4, 5]]


def test_obj_negative_indices_and_colours_resolve_per_object():
    first_object = (
        "v\t0 0 0 200 100 0\nv 1 0 0 200 100 0\nv 0 1 0 200 100 0\nvt 0 0\nf -3/1 -2/1 -1/1\n"
    )
    mesh = read_subject(f"o a\n{first_object}o b\nv 2 0 0\nv 3 0 0\nv 2 1 0\nf -3 -2 -1\n".encode())
    assert mesh.faces.tolist() == [[0, 1, 2], [3, 4, 5]]
    assert (mesh.colours[:, 0] // 257).tolist() == [[200, 100, 0], [255, 255, 255]]


@given(st.integers(4, 20), st.integers(0, 999))
def test_triangulation_preserves_concave_face_area_and_colour(vertex_count, seed):
    rng = np.random.default_rng(seed)
    star = rng.uniform(0.2, 1, vertex_count) * np.exp(
        2j * np.pi * rng.choice([-1, 1]) * np.arange(vertex_count) / vertex_count
    )
    header = PLY[: PLY.index("property uchar")].replace("vertex 2", f"vertex {vertex_count}")
    header += (
        "element face 2\nproperty list uchar int vertex_indices\n"
        + PLY[PLY.index("property uchar") : PLY.index("0 1 2")]
    )
    rows = [f"{z.real} {z.imag} 0" for z in star] + ["3 0 1 2 0 9 0"]
    rows += [f"{vertex_count} {' '.join(map(str, range(vertex_count)))} 255 0 0"]
    mesh = read_subject((header + "\n".join(rows)).encode())
    red_triangles = mesh.positions[mesh.faces[mesh.colours[:, 0, 0] > 0]]
    area = (
        abs(
            np.cross(
                red_triangles[:, 1] - red_triangles[:, 0], red_triangles[:, 2] - red_triangles[:, 0]
            )
        ).sum()
        / 2
    )
    assert area == pytest.approx(abs((star.conj() * np.roll(star, 1)).imag.sum()) / 2, rel=1e-4)


def test_binary_ply_preserves_face_colours():
    box = trimesh.creation.box()
    box.visual.face_colors = [10, 200, 30, 255]
    mesh = read_subject(box.export(file_type="ply"))
    assert isinstance(mesh, Mesh)
    assert (mesh.to_rgbd(VOLUME_BENCH).pixels[60, 92] // 257).tolist() == [10, 200, 30]


@pytest.mark.parametrize(
    "text",
    [
        PLY.replace("vertex 2", "vertex 3"),
        PLY.replace("0 1 2", "0 inf 2"),
        PLY.replace("ascii", "binary_little_endian").replace("vertex 2", "vertex 9999999999"),
        SQUARE + "f 1 2 9\n",
    ],
)
def test_corrupt_geometry_is_rejected(text):
    with pytest.raises(PhasecastError, match=r"damaged|finite|vertex"):
        read_subject(text.encode())


def test_tiff_pages_form_a_stack_and_thumbnails_do_not():
    pages = np.random.default_rng(0).integers(0, 65536, (3, 20, 30), "u2")
    stack = read_subject(encode_tiff_stack(pages))
    assert isinstance(stack, Stack)
    assert np.array_equal(stack.pages[..., 0], pages)
    thumbnail = Image.fromarray(pages[0, :5, :5])
    for file in (
        encode_image_bytes(pages[0], "TIFF"),
        encode_image_bytes(pages[0], "TIFF", save_all=True, append_images=[thumbnail]),
    ):
        assert np.array_equal(read_subject(file), pages[0])
    with pytest.raises(PhasecastError, match="Only an image"):
        read_subject(encode_tiff_stack(pages), views="2x2")
    with pytest.raises(PhasecastError, match="at most 64 planes"):
        read_subject(encode_tiff_stack(np.zeros((65, 2, 2), "u1")))


def test_tiled_image_splits_into_views_in_row_major_order():
    file = encode_image_bytes(np.arange(6, dtype="u1").reshape(2, 3).repeat(4, 0).repeat(5, 1))
    views = read_subject(file, views=" 3 X 2")
    assert (views.pages.shape, views.pages.mean((1, 2, 3)).tolist()) == ((6, 4, 5, 1), [*range(6)])
    with pytest.raises(PhasecastError, match="columns first"):
        read_subject(file, views="2x3")
