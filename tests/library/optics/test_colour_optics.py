"""Benches with a distance and an iris for each wavelength."""

import tomllib
from dataclasses import replace

import numpy as np
import pytest
import torch

import phasecast
from phasecast import Alignment, Bench, Cloud, Hologram, Mesh, Renderer, Stack, Training, Views
from phasecast.errors import BenchError, ModelError
from phasecast.optics.stray_light import is_near_bench
from support import reference_optics as reference
from support.calibration import make_ground_truth_calibration, make_virtual_benches
from support.sample_data import COLOUR_BENCH, make_sample_scene

RGB_NM = 638.0, 520.0, 450.0
BENCH = Bench(96, 80, 8.0, RGB_NM, (-4.0, 1.0, 7.0), 72, 56, (0.5, 0.6, 0.7), 4.0)
# The stop is wider than the band of green and blue, whose orders reach the image.
NEAR_BENCH = replace(BENCH, distance_mm=(8.0, 10.0, 12.0), iris=(0.9, 1.0, 1.0))
IMAGE, NEARNESS = make_sample_scene(BENCH)
STOP_KEYS = {key: value for key, value in COLOUR_BENCH.to_dict().items() if key != "iris"}


def make_reference_benches(bench):
    """Return each colour's bench, without `split_by_colour`."""
    colours = np.broadcast_arrays(bench.wavelengths_nm, bench.distance_mm, bench.iris)
    return [
        replace(bench, wavelengths_nm=(nm,), distance_mm=distance_mm, iris=iris)
        for nm, distance_mm, iris in np.transpose(colours).tolist()
    ]


def score_colours(levels, bench, nearness=0.5):
    """Return each colour's PSNR in the reference optics."""
    return np.array(
        [
            reference.score_hologram(
                Hologram(levels[index, None], colour), IMAGE[..., index], nearness
            ).psnr_db
            for index, colour in enumerate(make_reference_benches(bench))
        ]
    )


def test_lists_round_trip_and_equal_values_are_the_scalar_bench():
    assert Bench.parse(tomllib.loads(BENCH.to_toml())) == BENCH
    assert BENCH.to_dict()["distance_mm"] == [-4, 1, 7]
    assert replace(BENCH, iris=np.array([0.5, 0.6, 0.7])) == BENCH
    listed = Bench.parse({**COLOUR_BENCH.to_dict(), "distance_mm": [30] * 3, "iris": [1] * 3})
    assert (listed, hash(listed)) == (COLOUR_BENCH, hash(COLOUR_BENCH))
    assert listed.to_toml() == COLOUR_BENCH.to_toml()
    assert Alignment(focus_mm=2).focused(BENCH).distance_mm == (-2, 3, 9)
    with pytest.raises(BenchError, match="one distance_mm for all colours"):
        BENCH.get_plane_distance_mm(0)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"iris": [0.5, 0.6]}, "iris has 2 values, and wavelengths_nm has 3"),
        ({"distance_mm": []}, "distance_mm has 0 values"),
        ({"iris": [0.5, 0.6, 7]}, "iris is 7.0, but must be from"),
        ({"iris": [0.5, True, 0.7]}, "not true or false"),
        ({"distance_mm": [1, "far", 3]}, "distance_mm: Input should be a valid number"),
        ({"distance_mm": [1, 2, 3], "wavelengths_nm": [520] * 3}, "must be equal where"),
        ({"iris": [0.5, 0.6, 1], "modulation": "binary"}, "for every colour, or for none"),
        ({"stop_diameter_mm": 9}, "lacks the key stop_focal_length_mm"),
        ({"stop_diameter_mm": 9, "iris": 0.5}, "both iris and stop_diameter_mm"),
        ({"stop_diameter_mm": 9, "stop_focal_length_mm": 0}, "must be over 0"),
        ({"stop_diameter_mm": 9, "stop_focal_length_mm": [1, 2]}, "has 2 values"),
    ],
)
def test_invalid_colour_values_are_rejected(keys, message):
    with pytest.raises(BenchError, match=message):
        Bench.parse({**STOP_KEYS, **keys})


def test_stop_passes_the_frequency_whose_ray_meets_its_edge():
    bench = Bench.parse({**STOP_KEYS, "stop_diameter_mm": 12, "stop_focal_length_mm": 200})
    assert bench == COLOUR_BENCH.apply_stop(12, 200)
    angles = np.arcsin(np.array(RGB_NM) * 1e-9 * np.array(bench.iris) / 2 / 8e-6)
    assert 200 * np.tan(angles[:2]) == pytest.approx(6, rel=1e-3)
    assert (bench.iris[2], bench.distance_mm) == (1, 30)


def test_focal_lengths_shift_the_distances_as_in_a_ray_traced_relay():
    focal_lengths_mm = 200.4, 200, 199.7
    bench = COLOUR_BENCH.apply_stop(8, focal_lengths_mm)
    for focal_mm, distance_mm in zip(focal_lengths_mm, bench.distance_mm, strict=True):
        lens = np.array([[1, 0], [-1 / focal_mm, 1]])
        first, middle, last = (np.array([[1, mm], [0, 1]]) for mm in (200, 400, 230))
        matrix = last @ lens @ middle @ lens @ first
        assert distance_mm == pytest.approx(matrix[0, 1] / matrix[0, 0], abs=0.02)


def test_propagation_and_simulation_match_the_reference_for_each_colour():
    hologram = Renderer(BENCH).render(IMAGE)
    colours = make_reference_benches(BENCH)
    fields = reference.compute_phasors(hologram)
    propagated = phasecast.Propagation(BENCH)(torch.tensor(fields)).numpy()
    intensity = phasecast.simulate_intensity(torch.tensor(np.angle(fields)), BENCH).numpy()
    views = phasecast.focal_stack(hologram, ["near", "3mm"])
    for index, colour in enumerate(colours):
        levels = hologram.levels[index, None]
        expected_field = reference.propagate_field(colour, fields[index], RGB_NM[index])
        assert np.mean(abs(propagated[index] - expected_field) ** 2) < 1e-4
        assert abs(intensity[index] - reference.compute_intensity(colour, levels)).mean() < 3e-3
        expected_views = phasecast.focal_stack(Hologram(levels, colour), ["near", "3mm"])
        assert np.array_equal(views[..., index], expected_views)


@pytest.mark.parametrize("has_depth", [False, pytest.param(True, marks=pytest.mark.large)])
@pytest.mark.parametrize("method", ["fast", "gradient:3", "layers"])
def test_each_colour_equals_its_one_colour_render(method, has_depth):
    depth = NEARNESS if has_depth else None
    renderer = Renderer(BENCH, method, "cpu")
    levels = renderer.render(IMAGE, depth).levels
    for index, colour in enumerate(make_reference_benches(BENCH)):
        expected = Renderer(colour, method, "cpu").render(IMAGE[..., index], depth).levels
        assert np.array_equal(levels[index], expected[0])
    # render_phase solves all colours in one call, as a GPU does.
    amplitude = torch.tensor(reference.convert_to_amplitude(IMAGE))
    phase = renderer.render_phase(amplitude, torch.tensor(NEARNESS)[None] if has_depth else None)
    batched_levels = Hologram.from_phase(phase, BENCH).levels
    nearness = NEARNESS if has_depth else 0.5
    scores_db = score_colours(levels, BENCH, nearness)
    assert score_colours(batched_levels, BENCH, nearness) == pytest.approx(scores_db, abs=0.5)
    assert scores_db.min() > 20


@pytest.mark.parametrize("has_calibration", [False, True])
def test_each_colour_is_in_focus_only_at_its_own_distance(has_calibration):
    if has_calibration:
        calibration = make_ground_truth_calibration(*make_virtual_benches(BENCH))
        hologram = Renderer(BENCH, calibration=calibration).render(IMAGE)
        views = phasecast.focal_stack(hologram, ["-4mm", "1mm", "7mm"])
        errors = abs(views.astype(int) - IMAGE).mean((1, 2))
        assert errors.argmin(0).tolist() == [0, 1, 2]
        in_focus = views.diagonal(axis1=0, axis2=3).astype(int)
        assert abs(phasecast.simulate(hologram) - in_focus).mean() < 0.1
        return
    levels = Renderer(BENCH).render(IMAGE).levels
    shifted_bench = replace(BENCH, distance_mm=np.roll(BENCH.distance_mm, 1))
    assert (score_colours(levels, BENCH) > score_colours(levels, shifted_bench) + 4).all()


def test_optimised_phase_forms_the_image_in_the_reference_optics():
    target = 0.5 * torch.tensor(reference.convert_to_amplitude(IMAGE)).float()
    phase = phasecast.optimise_phase(
        BENCH, lambda intensity: ((intensity + 1e-6).sqrt() - target).square().mean(), steps=40
    )
    assert score_colours(Hologram.from_phase(phase, BENCH).levels, BENCH).min() > 20


def test_near_bench_with_an_iris_in_one_colour_has_one_white_level():
    assert is_near_bench(NEAR_BENCH)
    hologram = Renderer(NEAR_BENCH, "gradient").render(IMAGE)
    intensity = phasecast.simulate_intensity(
        torch.tensor(np.angle(reference.compute_phasors(hologram))), NEAR_BENCH
    ).numpy()
    red = make_reference_benches(NEAR_BENCH)[0]
    assert abs(intensity[0] - reference.compute_intensity(red, hologram.levels[:1])).mean() < 0.01
    white_levels = intensity.mean((1, 2)) / (reference.convert_to_amplitude(IMAGE) ** 2).mean(
        (1, 2)
    )
    assert white_levels == pytest.approx(white_levels.mean(), rel=0.1)
    with pytest.raises(BenchError, match=r"At 12 mm for 450 nm, .* stray light overlaps"):
        Renderer(NEAR_BENCH, "double-phase")


GREY = IMAGE[..., 1]
TRIANGLE = np.array([[0.0, 0, 0], [1, 0, 0.5], [0, 1, 1]])


@pytest.mark.parametrize(
    ("method", "depth_range_mm", "scene"),
    [
        ("layers", 4, Stack([GREY, GREY[::-1]])),
        ("points", 4, Cloud(TRIANGLE, np.ones((3, 3)))),
        ("polygons", 4, Mesh(TRIANGLE, np.array([[0, 1, 2]]))),
        ("foveated", 0, GREY),
        ("tensor-holography", 4, GREY),
        ("stereogram", 4, Views([GREY] * 4, columns=2)),
    ],
)
def test_scene_uses_each_colours_own_optics(method, depth_range_mm, scene):
    """Each colour must match the scalar bench that has its distance and iris."""
    bench = replace(
        BENCH, modulation="complex", depth_range_mm=depth_range_mm, iris=(0.75, 0.8, 0.9)
    )
    fields = Renderer(bench, method).render(scene).levels
    for index, colour in enumerate(make_reference_benches(bench)):
        scalar_bench = replace(colour, wavelengths_nm=RGB_NM)
        expected = Renderer(scalar_bench, method).render(scene).levels[index]
        assert np.linalg.norm(fields[index] - expected) < 0.05 * np.linalg.norm(expected)


@pytest.mark.large
def test_binary_panel_shapes_noise_outside_each_colours_iris():
    bench = replace(BENCH, modulation="binary", iris=(0.2, 0.3, 0.4))
    row = phasecast.compare(IMAGE, bench, methods=["double-phase"]).entries[0]
    scalar_bench = replace(bench, distance_mm=1, iris=0.3)
    assert (
        row.db > phasecast.compare(IMAGE, scalar_bench, methods=["double-phase"]).entries[0].db - 2
    )


@pytest.mark.large
@pytest.mark.parametrize("name", ["fast", "fine-depth", "near", "holo-encoder"])
def test_model_trained_on_the_bench_accepts_only_its_colour_values(name, tmp_path):
    bench = NEAR_BENCH if name == "near" else BENCH
    model_path = tmp_path / "model.onnx"
    Training(name, model_path, bench, steps=2).run()
    assert phasecast.Model.load(model_path).card.bench.distance_mm == bench.distance_mm
    assert Renderer(bench, model_path).render(IMAGE).levels.shape == (3, *bench.shape)
    if name != "near":
        Renderer(make_reference_benches(bench)[2], model_path)
    with pytest.raises(ModelError, match=r"distance_mm = .*, at 638 nm"):
        Renderer(replace(bench, distance_mm=bench.distance_mm[::-1]), model_path)
