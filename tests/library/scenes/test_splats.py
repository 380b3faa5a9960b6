"""Gaussian splats, against a direct evaluation of every splat at every pixel."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from phasecast import Alignment, Bench, PhasecastError, Renderer, Splats, read_subject, simulate
from phasecast.scenes import splat_rasteriser
from support.geometry_files import encode_splat_ply

BENCH = Bench(96, 80, 10.0, (520.0,), 0.0, 61, 45, iris=0.5, depth_range_mm=10.0)
GRID = np.stack(np.meshgrid(np.linspace(-1.3, 1.3, 20), np.linspace(-1, 1, 16), 0), -1).reshape(
    -1, 3
)


def composite_directly(positions, colours, opacities, scales, rotations):
    """Return the colour, nearness and opacity on BENCH of splats in millimetres, with y up."""
    rows, columns = np.indices(BENCH.roi_shape)
    pixels = np.stack([columns - 30, 22 - rows], -1)
    vectors = Rotation.from_quat(rotations, scalar_first=True).as_matrix() * scales[:, None] * 100
    sums = np.zeros((*BENCH.roi_shape, 5))
    for index in positions[:, 2].argsort():
        inverse = np.linalg.inv((vectors[index] @ vectors[index].T)[:2, :2] + 0.3 * np.eye(2))
        offsets = pixels - 100 * positions[index, :2]
        alpha = opacities[index] * np.exp(
            -0.5 * (offsets @ inverse * offsets).sum(2, keepdims=True)
        )
        sums += alpha * ([*colours[index], positions[index, 2] / 10 + 0.5, 1] - sums)
    return sums[..., :3], sums[..., 3] / sums[..., 4].clip(1e-9), sums[..., 4]


def sample_splats(splat_count, max_scale):
    rng = np.random.default_rng(splat_count)
    return (
        rng.uniform(-1, 1, (splat_count, 3)) * (0.29, 0.21, 4),
        rng.random((splat_count, 3)),
        rng.uniform(0.01, 0.99, splat_count),
        max_scale * 0.03 ** rng.random((splat_count, 3)),
        rng.normal(size=(splat_count, 4)),
    )


@pytest.mark.parametrize(
    ("splat_count", "max_scale", "batch_pairs"),
    [(3, 0.2, 2**21), (300, 0.04, 2**21), (400, 0.2, 300)],
)
def test_front_view_matches_direct_compositing(monkeypatch, splat_count, max_scale, batch_pairs):
    monkeypatch.setattr(splat_rasteriser, "_BATCH_PAIRS", batch_pairs)
    arrays = sample_splats(splat_count, max_scale)
    colours, nearness, opacity = composite_directly(*arrays)
    splats = read_subject(encode_splat_ply(*arrays), true_size=True, axes="opengl")
    pixels, depth = splats.to_rgbd(BENCH)
    assert abs(pixels / 65535 - colours).max() < 3 / 255
    assert abs(depth.nearness - nearness)[opacity > 0.5].max() < 0.02


def test_default_axes_are_those_of_the_training_program():
    data = encode_splat_ply([[1, 2, 3]], 1, 0.5, [[1, 2, 3]])
    assert read_subject(data).positions.tolist() == [[1, -2, -3]]
    splats = read_subject(data.replace(b"element", b"comment Vertical Axis: z\nelement"))
    assert splats.positions.tolist() == [[1, 3, -2]]
    assert splats.covariances[0] == pytest.approx(np.diag([1, 9, 4]), abs=1e-5)


@pytest.mark.parametrize(
    ("axes", "weights"),
    [  # The basis of the reference implementation, along +z, -z, +y and +x.
        ("opencv", {1: 0.48860, 5: 0.63078, 11: 0.74635}),
        ("opengl", {1: -0.48860, 5: 0.63078, 11: -0.74635}),
        ("z-up", {0: -0.48860, 5: -0.31539, 7: -0.54627, 8: 0.59004, 10: 0.45705}),
        ("ros", {2: -0.48860, 5: -0.31539, 7: 0.54627, 12: 0.45705, 14: -0.59004}),
    ],
)
def test_harmonics_are_evaluated_for_the_viewing_direction(axes, weights):
    harmonics = np.random.default_rng(0).uniform(-0.1, 0.1, (3, 15))
    data = encode_splat_ply([[0, 0, 0]], 0.5, 0.5, 1, harmonics=harmonics.ravel())
    expected = 0.5 + sum(weight * harmonics[:, index] for index, weight in weights.items())
    assert read_subject(data, axes=axes).colours[0, 0] / 65535 == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(("outlier_count", "opacity"), [(200, 1e-5), (200, 0.02), (3, 0.99)])
def test_outliers_do_not_set_the_framing(outlier_count, opacity):
    outliers = np.random.default_rng(0).choice([-30, 30], (outlier_count, 3)) * (1, 1, 0)
    opacities = [0.99] * len(GRID) + [opacity] * outlier_count
    actual = read_subject(encode_splat_ply(np.vstack([GRID, outliers]), 1, opacities, 0.08))
    expected = read_subject(encode_splat_ply(GRID, 1, 0.99, 0.08)).to_rgbd(BENCH).pixels
    assert np.array_equal(actual.to_rgbd(BENCH).pixels, expected)
    assert (expected > 40_000).mean() > 0.6


def test_orientation_rotates_the_footprints():
    bench = Bench(64, 64, 10.0, (520.0,), 0.0, 41, 41, iris=0.5, depth_range_mm=10.0)
    splats = read_subject(encode_splat_ply(*sample_splats(20, 0.1)))
    for alignment in (Alignment(rotation_deg=90), Alignment(rotation_deg=270, flip_x=True)):
        expected = alignment.oriented(splats.to_rgbd(bench).pixels) / 65535
        assert abs(splats.oriented(alignment).to_rgbd(bench).pixels / 65535 - expected).max() < 0.01


def test_points_method_shows_only_the_visible_splats():
    positions = [[-1, 0, 0], [1, 0, 0]] + [[1, 0, -0.1]] * 9
    colours = np.array([1, 1] + [0] * 9)[:, None]
    splats = read_subject(encode_splat_ply(positions, colours, 0.99, 0.3))
    left, right = np.array_split(simulate(Renderer(BENCH, "points").render(splats), "far"), 2, 1)
    assert (left > 100).sum() > 30 > 10 * (right > 100).sum()


def test_non_finite_splats_are_dropped_and_infinite_logits_are_kept():
    data = encode_splat_ply([[0, 0, 0], [np.nan, 0, 0], [1, 0, 0]], 1, [1.0, 0.5, 0.0], 1)
    assert read_subject(data).opacities.tolist() == [1, 0]


def test_invalid_splats_are_rejected(monkeypatch):
    data = encode_splat_ply(GRID, 1, 0.01, 3)
    for file, message in (
        (data.replace(b"rot_3", b"other"), "rot_3"),
        (data.replace(b"rot_3", b"packed_rotation"), "compressed PLY"),
        (data[:-1], "damaged"),
    ):
        with pytest.raises(PhasecastError, match=message):
            read_subject(file)
    with pytest.raises(PhasecastError, match="opacities"):
        Splats(np.zeros((1, 3)), covariances=np.eye(3)[None], opacities=[2])
    monkeypatch.setattr(splat_rasteriser, "MAX_OVERDRAW", 0)
    with pytest.raises(PhasecastError, match="cover the image"):
        read_subject(data).to_rgbd(BENCH)
