"""The classical methods, each tested by propagating its hologram with the reference optics."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import ndimage

from phasecast import (
    Alignment,
    Bench,
    Cloud,
    Hologram,
    Mesh,
    PhasecastError,
    Renderer,
    Stack,
    Views,
    VirtualBench,
    simulate,
)
from phasecast.optics.multiplane_propagation import MultiplanePropagation
from phasecast.scenes.rasteriser import rasterise_faces
from support import reference_optics
from support.calibration import make_ground_truth_calibration
from support.sample_data import VOLUME_BENCH, make_sample_image, make_sample_scene

BENCH = Bench(192, 160, 8.0, (520.0,), 0.0, 160, 128, iris=0.7, depth_range_mm=8.0)
IDEAL = replace(BENCH, iris=1, modulation="complex", distance_mm=45)
FOURIER = Bench(128, 96, 8.0, (520.0,), 0.0, depth_range_mm=30.0, focal_length_mm=50.0)


def convert_to_millimetres(bench, points):
    """Convert (count, 3) rows, columns and nearness to x, y and z in millimetres."""
    rows, columns, nearness = np.transpose(points)
    xy_px = [columns - bench.roi_width // 2, bench.roi_height // 2 - rows]
    return np.transpose([*np.multiply(xy_px, 0.008), (nearness - 0.5) * bench.depth_range_mm])


def simulate_intensity(hologram, nearness):
    return reference_optics.compute_plane_intensity(
        hologram.bench, reference_optics.compute_phasors(hologram)[0], nearness
    )


@pytest.mark.parametrize("method", ["points", "fringe-gan"])
def test_points_focus_at_their_positions(method):
    bench = replace(BENCH, depth_range_mm=7.0, distance_mm=15)
    points = [(20.3, 30.6, 0), (100, 41.25, 0.31), (60.5, 80, 0.5), (31, 130.8, 0.77), (99, 120, 1)]
    hologram = Renderer(bench, method).render(
        Cloud(convert_to_millimetres(bench, points), true_size=True)
    )
    depths = np.linspace(-0.2, 1.2, 29)
    volume = np.array([simulate_intensity(hologram, depth) for depth in depths])
    for row, column, nearness in points:
        top, left = round(row) - 4, round(column) - 4
        window = volume[:, top : top + 9, left : left + 9]
        sharpest = (window**2).sum((1, 2)).argmax()
        assert depths[sharpest] == pytest.approx(nearness, abs=0.05)
        centroid = np.add(ndimage.center_of_mass(window[sharpest]), (top, left))
        assert centroid == pytest.approx((row, column), abs=0.15)


@settings(max_examples=5)
@given(st.integers(0, 99))
def test_lookup_tables_match_sum_of_spherical_waves(seed):
    """Compare near each point's axis, where its wave is not tapered."""
    rng = np.random.default_rng(seed)
    bench = replace(IDEAL, distance_mm=250, depth_range_mm=30)
    positions = rng.uniform(-1, 1, (20, 3)) * (0.2, 0.2, 15)
    actual = Renderer(bench, "points").render(Cloud(positions, true_size=True)).levels[0]
    rows, columns = ((np.arange(side) - side // 2) * 0.008 for side in bench.shape)
    x, y, z = np.add(positions, (0, 0, 250)).T[..., None, None]
    r = np.sqrt((columns - x) ** 2 + (rows[:, None] + y) ** 2 + z**2)
    expected = (np.exp(-2j * np.pi * (r - z) / 520e-6) / r).sum(0)
    inner = slice(50, -50), slice(66, -66)
    expected = expected[inner]
    actual = actual[inner]
    assert abs(np.vdot(expected, actual)) / np.linalg.norm(expected) / np.linalg.norm(actual) > 0.99


def test_tilted_polygon_is_in_focus_along_its_tilt():
    corners = [(40, 10, 0), (40, 150, 1), (90, 150, 1), (90, 10, 0)]
    rectangle = Mesh(
        convert_to_millimetres(BENCH, corners), [(0, 1, 2), (0, 2, 3)], np.ones(2), True
    )
    hologram = Renderer(BENCH, "polygons").render(rectangle)
    depths = np.linspace(0, 1, 11)
    views = np.array([simulate_intensity(hologram, depth) for depth in depths]) ** 0.5
    step = (np.arange(25, 55) - 40).clip(-0.5, 0.5) + 0.5
    for column in (24, 52, 80, 108, 136):
        edges = views[:, 25:55, column] / views[5, 65, column]
        assert depths[((edges - step) ** 2).sum(1).argmin()] == pytest.approx(
            (column - 10) / 140, abs=0.051
        )
    inside = views[5, 55:75, 30:130]  # It spans the seams between faces and between facets.
    assert inside.std() < 0.04 * inside.mean()


def test_near_polygon_occludes_far_one_with_correct_brightness():
    far = [(5, 5, 0.4), (5, 155, 0.4), (125, 80, 0.4)]
    near = [(20, 40, 0.6), (20, 120, 0.6), (80, 80, 0.6)]
    mesh = Mesh(
        convert_to_millimetres(BENCH, far + near),
        [(0, 1, 2), (3, 4, 5)],
        np.uint8([255, 128]),
        True,
    )
    view = simulate_intensity(Renderer(BENCH, "polygons").render(mesh), 0.5)
    assert view[35:45, 75:85].mean() / view[92:100, 77:83].mean() == pytest.approx(0.216, rel=0.1)


def test_later_coplanar_polygon_occludes_earlier_one():
    base = [(5, 5, 0.5), (5, 155, 0.5), (125, 80, 0.5)]
    decal = [(20, 40, 0.5), (20, 120, 0.5), (80, 80, 0.5)]
    mesh = Mesh(
        convert_to_millimetres(BENCH, base + decal),
        [(0, 1, 2), (3, 4, 5)],
        np.uint8([255, 128]),
        True,
    )
    view = simulate_intensity(Renderer(BENCH, "polygons").render(mesh), 0.5)
    assert view[35:45, 75:85].mean() / view[92:100, 77:83].mean() == pytest.approx(0.216, rel=0.1)


def test_two_sided_face_is_as_bright_as_one_sided_face():
    corners = convert_to_millimetres(
        BENCH, [(20, 20, 0.4), (20, 140, 0.5), (100, 140, 0.6), (100, 20, 0.5)]
    )
    front_faces = [(0, 1, 2), (0, 2, 3)]
    renderer = Renderer(BENCH, "polygons")

    def simulate_faces(faces):
        hologram = renderer.render(Mesh(corners, faces, np.ones(len(faces)), True))
        return simulate_intensity(hologram, 0.5)[30:90, 30:130]

    one_sided = simulate_faces(front_faces)
    two_sided = simulate_faces([*front_faces, (3, 2, 0)])
    assert abs(one_sided - two_sided).max() < 0.02 * one_sided.mean()


@given(st.integers(0, 999))
def test_rasteriser_finds_nearest_face_at_each_pixel(seed):
    corners = np.random.default_rng(seed).uniform((-4, -4, 0), (20, 24, 1), (6, 3, 3))
    pixels = np.dstack([*np.indices((16, 20)), np.ones((16, 20))])
    barycentric = pixels @ np.linalg.inv(np.dstack([corners[..., :2], np.ones((6, 3))]))[:, None]
    is_inside = (barycentric > 0).all(-1)
    depths = np.where(is_inside, (barycentric * corners[:, None, None, :, 2]).sum(-1), -1)
    face_indices, nearness = rasterise_faces(corners, (16, 20))
    assert np.array_equal(face_indices, np.where(depths.max(0) < 0, -1, depths.argmax(0)))
    assert nearness[face_indices >= 0] == pytest.approx(depths.max(0)[face_indices >= 0], abs=1e-6)


def simulate_pupil_view(hologram, centre_fy, centre_fx):
    """Return the intensity through a small pupil at that frequency, in cycles per pixel."""
    bench = hologram.bench
    spectrum = reference_optics.propagate_spectrum(
        bench, reference_optics.compute_phasors(hologram)[0], 520
    )
    fy, fx = (np.fft.fftfreq(count) for count in spectrum.shape)
    pupil = np.hypot(fy[:, None] - centre_fy, fx - centre_fx) < 0.06
    return abs(reference_optics.sample_roi(bench, spectrum * pupil, (0, 0))) ** 2


def test_stereogram_view_is_visible_from_its_direction():
    tiled_image = np.zeros((256, 480), np.uint8)
    points = {(0, 0): (30, 30), (0, 2): (40, 120), (1, 1): (90, 80), (1, 2): (80, 30)}
    for (row, column), (top, left) in points.items():
        tiled_image[128 * row + top - 12 :][:24, 160 * column + left - 12 :][:, :24] = 255
    hologram = Renderer(BENCH, "stereogram").render(Views.of_sheet(tiled_image, 3, 2))
    for (row, column), centre in points.items():
        view = simulate_pupil_view(hologram, 0.245 * (row - 0.5), 0.163 * (column - 1))
        assert ndimage.center_of_mass(view**2) == pytest.approx(centre, abs=5)


@pytest.mark.parametrize(("nearness", "sign"), [(1, -1), (0, 1)])
def test_stereogram_of_rgbd_image_has_parallax(nearness, sign):
    bench = replace(BENCH, depth_range_mm=24.0)
    image = np.zeros(BENCH.roi_shape, np.uint8)
    image[20:110, 68:92] = 255
    hologram = Renderer(bench, "stereogram").render(image, np.full(image.shape, float(nearness)))
    left, right = (
        ndimage.center_of_mass(simulate_pupil_view(hologram, 0, fx) ** 2)[1]
        for fx in (-0.163, 0.163)
    )
    assert right - left == pytest.approx(sign * 2 * 0.163 * 520 * 12 / 64, rel=0.2)


def test_foveated_matches_layers_only_at_gaze():
    bench = replace(VOLUME_BENCH, wavelengths_nm=(520.0,))
    image = np.random.default_rng(0).integers(90, 200, (60, 92), "u1")
    nearness = np.ones((1, 1))
    image = image.repeat(2, 0).repeat(2, 1)
    expected = simulate_intensity(Renderer(bench, "layers").render(image, nearness), 1)
    patches = {(0.2, 0.3): np.s_[26:46, 27:47], (0.9, 0.8): np.s_[86:106, 156:176]}
    for gaze in patches:
        view = simulate_intensity(Renderer(bench, "foveated").render(image, nearness, gaze), 1)
        for patch_centre, patch in patches.items():
            correlation = np.corrcoef(view[patch].ravel(), expected[patch].ravel())[0, 1]
            if patch_centre == gaze:
                assert correlation > 0.98
            else:
                assert correlation < 0.7


def make_dot_stack(shape):
    stack = np.zeros((3, *shape), np.uint8)
    for plane, image in enumerate(stack):
        image[30:60:10, 15 + 35 * plane : 40 + 35 * plane : 8] = 255
    return ndimage.maximum_filter(stack, (1, 3, 3))


def compute_accuracy(hologram, stack):
    views = np.array(
        [simulate_intensity(hologram, depth) for depth in np.linspace(0, 1, len(stack))]
    )
    return reference_optics.compute_cosine_similarity(views, stack / 255)


@pytest.mark.parametrize(
    "bench", [replace(BENCH, iris=1, distance_mm=25), FOURIER], ids=["free space", "lens"]
)
def test_iterative_methods_reproduce_stack_and_novo_cgh_scores_highest(bench):
    stack = make_dot_stack(bench.roi_shape)
    scores = {}
    for name in ("gerchberg-saxton", "ping-pong", "novo-cgh"):
        initial, converged = (
            Renderer(bench, f"{name}:{steps}").render(Stack(stack)) for steps in (1, 20)
        )
        scores[name] = compute_accuracy(converged, stack)
        assert scores[name] > max(
            0.7, compute_accuracy(initial, stack), compute_accuracy(converged, stack[::-1]) + 0.2
        )
    assert max(scores, key=scores.get) == "novo-cgh"


@pytest.mark.parametrize(
    "bench", [BENCH, replace(FOURIER, roi_width=99, distance_mm=3)], ids=["free space", "lens"]
)
def test_multiplane_propagation_matches_reference_and_adjoint(bench):
    propagation = MultiplanePropagation.from_bench(bench, torch.device("cpu"))
    rng = torch.Generator().manual_seed(0)
    field = torch.randn(1, *bench.shape, dtype=torch.cfloat, generator=rng)
    planes = propagation(field, 3)
    expected = reference_optics.compute_plane_intensity(bench, field[0].numpy(), 1)
    assert (
        reference_optics.compute_cosine_similarity(planes[2, 0].abs().square().numpy(), expected)
        > 0.995
    )
    assert float(planes[2].abs().square().sum()) == pytest.approx(expected.sum(), rel=0.01)
    probe = torch.randn(planes.shape, dtype=torch.cfloat, generator=rng)
    forward_product = (planes * probe.conj()).sum()
    adjoint_product = (field * propagation.adjoint(probe).conj()).sum()
    assert complex(forward_product) == pytest.approx(complex(adjoint_product), rel=1e-3)


@pytest.mark.parametrize(
    ("modulation", "iris", "min_psnr_db"),
    [("complex", 0.5, 24), ("amplitude", 0.5, 24), ("binary", 0.3, 18)],
)
@pytest.mark.parametrize("method", ["fast", "layers"])
def test_each_modulation_reproduces_image(tmp_path, method, modulation, iris, min_psnr_db):
    bench = replace(BENCH, iris=iris, modulation=modulation, distance_mm=10)
    image = make_sample_image(bench)
    hologram = Renderer(bench, method).render(image)
    file = tmp_path / ("h.npy" if modulation == "complex" else "h.png")
    hologram.save(file)
    field = Hologram.load(file, bench).levels[0]
    if modulation != "complex":
        assert (len(np.unique(field)) == 2) == (modulation == "binary")
        field = field / 255 * 4 * np.exp(-0.5j * np.pi * np.indices(bench.shape).sum(0))
    view = (reference_optics.compute_plane_intensity(bench, field, 0.5) / 0.84) ** 0.5
    assert (
        -10 * np.log10(np.mean((view - reference_optics.convert_to_amplitude(image)[0]) ** 2))
        > min_psnr_db
    )
    assert simulate(hologram).mean() == pytest.approx(image.mean(), rel=0.05)


def test_unsupported_input_is_rejected_with_alternatives():
    stack = Stack(make_dot_stack(BENCH.roi_shape))
    flat_bench = replace(BENCH, depth_range_mm=0)
    amplitude_bench = replace(BENCH, iris=1, modulation="amplitude")
    for bench, method, scene, message in (
        (BENCH, "fast", stack, "takes no stack. Use one of layers, .*novo-cgh"),
        (BENCH, "double-phase", Cloud(np.eye(3)), "takes no point cloud"),
        (flat_bench, "points", Cloud(np.eye(3)), "depth_range_mm"),
        (flat_bench, "ping-pong", stack, "depth_range_mm"),
        (BENCH, "points", Cloud(np.eye(3), true_size=True), "does not fit in 1.28 x 1.024 x 8 mm"),
        (BENCH, "spots", stack, "focal_length_mm"),
        (BENCH, "mdhgn", stack, "depth_range_mm = 6"),
        (FOURIER, "fast", stack, "Fourier bench. Use one of .*spots"),
        (amplitude_bench, "fast", stack, "twin image"),
    ):
        with pytest.raises(PhasecastError, match=message):
            Renderer(bench, method).render(scene)
    with pytest.raises(PhasecastError, match="phase panel"):
        Alignment(carrier_x_mrad=1).build_overlay(amplitude_bench)


@pytest.mark.parametrize(
    "alignment", [Alignment(rotation_deg=90), Alignment(flip_x=True, rotation_deg=270)]
)
def test_orienting_geometry_matches_orienting_its_image(alignment):
    bench = replace(BENCH, roi_width=127, roi_height=127)
    cloud = Cloud(
        convert_to_millimetres(bench, [(10, 20, 0), (50, 100, 1), (70, 70, 0.3)]), true_size=True
    )
    rotated = cloud.oriented(alignment).to_rgbd(bench)
    assert np.array_equal(rotated.pixels, alignment.oriented(cloud.to_rgbd(bench).pixels))


@pytest.mark.parametrize("method", ["points", "polygons", "novo-cgh:10", "ping-pong:10"])
def test_3d_methods_accept_rgbd_image(method):
    bench = replace(BENCH, roi_width=96, roi_height=64)
    image, nearness = make_sample_scene(bench)
    nearness = np.rint(nearness)
    hologram = Renderer(bench, method).render(image, nearness)
    psnr_db = reference_optics.score_hologram(hologram, image, nearness).psnr_db
    inverted_psnr_db = reference_optics.score_hologram(hologram, image, 1 - nearness).psnr_db
    assert psnr_db > max(14, inverted_psnr_db + 1)


@pytest.mark.parametrize("method", ["gerchberg-saxton:5", "ping-pong:5", "novo-cgh:5", "layers"])
def test_stack_preserves_colour_balance_and_black(method):
    bench = replace(BENCH, wavelengths_nm=(540.0, 520.0, 500.0), iris=0.5, distance_mm=20)
    stack = (make_dot_stack(bench.roi_shape)[..., None] > 0) * np.uint8([255, 188, 0])
    renderer = Renderer(bench, method)
    far_plane_bench = replace(bench, distance_mm=16)
    intensity = reference_optics.compute_intensity(
        far_plane_bench, renderer.render(Stack(stack)).levels
    )
    red, green, blue = intensity[:, stack[0, ..., 0] > 0].mean(1)
    assert (green / red, blue / red) == pytest.approx((0.5, 0), abs=0.1)
    assert (
        reference_optics.compute_intensity(bench, renderer.render(0 * stack[0]).levels).mean()
        < 0.01
    )


def test_cloud_is_in_focus_on_calibrated_bench():
    bench = replace(BENCH, distance_mm=15)
    calibration = make_ground_truth_calibration(VirtualBench(bench))
    points = [(30, 40, 0), (90, 110, 1)]
    cloud = Cloud(convert_to_millimetres(bench, points), true_size=True)
    hologram = Renderer(bench, "points", calibration=calibration).render(cloud)
    assert hologram.drive
    for *pixel, nearness in points:
        view = simulate(hologram, nearness)
        assert ndimage.center_of_mass(view == view.max()) == pytest.approx(pixel, abs=1)
