"""Stability of estimated depth, for scenes of known disparity under a random scale and shift."""

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasecast.scenes.depth.options import DepthOptions
from phasecast.scenes.depth.prediction import DepthPrediction
from phasecast.scenes.depth.stream_limits import DepthStream

SIDE_PX = 96


def draw_texture(seed, width=SIDE_PX, cell_px=8):
    cells = np.random.default_rng(seed).random((SIDE_PX // cell_px, width // cell_px), np.float32)
    return cv2.resize(cells, (width, SIDE_PX), interpolation=cv2.INTER_CUBIC).clip(0, 1)


def draw_scene(seed, width=SIDE_PX):
    """Return a grey image, and the disparity of a ground plane with hills."""
    ground = np.linspace(0, 1, SIDE_PX)[:, None]
    return draw_texture(seed, width), ground + 0.5 * draw_texture(seed + 100, width, 24)


def stabilise_frames(frames, noise=0.0):
    """Return the nearness of each (grey, disparity), after a network's ambiguity and `noise`."""
    generator = np.random.default_rng(0)
    stream = DepthStream()
    results = []
    for grey, disparity in frames:
        errors = draw_texture(generator.integers(2**31)) - generator.random(grey.shape)
        values = generator.uniform(1, 50) * (disparity + 2 * noise * errors) + generator.uniform(
            0, 99
        )
        image = (grey + generator.normal(0, 0.01, grey.shape))[..., None]
        prediction = DepthPrediction.from_output(
            values.astype("f4"), image.astype("f4"), "disparity", "midas", DepthOptions()
        )
        results.append(stream.stabilise(prediction).nearness)
    return np.array(results)


def add_object(scene, columns, disparity):
    grey, depth = (plane.copy() for plane in scene)
    grey[20:, columns] = draw_texture(7)[20:, : columns.stop - columns.start]
    depth[20:, columns] = disparity
    return grey, depth


@pytest.mark.parametrize("width", [10, 28])
def test_near_object_that_crosses_the_frame_does_not_move_the_background(width):
    scene = draw_scene(0)
    frames = [add_object(scene, slice(left, left + width), 4) for left in range(10, 66, 5)]
    nearness = stabilise_frames([scene, *frames, scene])
    assert np.ptp(nearness[:, :, :8], axis=0).max() < 0.02
    assert nearness[3, 50, 24] == 1


def test_noisy_predictions_do_not_drift():
    nearness = stabilise_frames([draw_scene(0)] * 150, noise=0.02)
    assert np.ptp(nearness.mean((1, 2))) < 0.03
    assert nearness[-10:].std() == pytest.approx(nearness[:10].std(), rel=0.04)


@pytest.mark.parametrize("step_px", [1, 7])
def test_point_keeps_its_depth_during_a_pan(step_px):
    grey, disparity = draw_scene(1, 2 * SIDE_PX)
    disparity[60:80, 130:150] = 3  # A near object comes into view.
    offsets = range(0, 64, step_px)
    nearness = stabilise_frames(
        (grey[:, left : left + SIDE_PX], disparity[:, left : left + SIDE_PX]) for left in offsets
    )
    tracked = [frame[:, 80 - left] for frame, left in zip(nearness, offsets, strict=True)]
    assert np.ptp(tracked, axis=0).max() < 0.04


def test_exposure_change_is_not_a_scene_cut():
    scene = draw_scene(0)
    grey, disparity = add_object(scene, slice(40, 50), 4)
    nearness = stabilise_frames([scene, (0.5 * grey, disparity)])
    assert np.ptp(nearness[:, :, :8], axis=0).max() < 0.02


def test_object_before_a_black_wall_keeps_its_depth():
    wall = np.zeros((SIDE_PX, SIDE_PX)), np.zeros((SIDE_PX, SIDE_PX))
    frames = [add_object(wall, slice(left, left + 20), 1) for left in range(10, 50, 4)]
    nearness = stabilise_frames(frames, noise=0.005)
    assert np.ptp(nearness.mean((1, 2))) < 0.02
    assert nearness[-1, 50, 55] > 0.9


@pytest.mark.parametrize("seed", range(1, 6))
def test_scene_cut_restores_the_full_range_at_once(seed):
    # The depth agrees in most of the frame, so only the image reveals the cut.
    first = draw_scene(0)
    second = add_object((draw_texture(seed), first[1]), slice(40, 50), 4)
    nearness = stabilise_frames([first, first, second])
    np.testing.assert_allclose(nearness[-1], stabilise_frames([second])[0], atol=1e-4)


@pytest.mark.large
def test_limits_adapt_gradually_once_most_of_the_range_is_unused():
    scene = draw_scene(0)
    nearness = stabilise_frames([add_object(scene, slice(40, 50), 6)] + [scene] * 110)
    assert abs(np.diff(nearness[:, :, :8], axis=0)).max() < 0.02
    np.testing.assert_allclose(nearness[-1], stabilise_frames([scene])[0], atol=0.02)


@pytest.mark.large
def test_limits_adapt_gradually_once_much_of_the_scene_is_clipped():
    scene = draw_scene(0)
    occluded = add_object(scene, slice(40, 80), 3 + np.linspace(0, 1, 40))
    nearness = stabilise_frames([scene] + [occluded] * 110)
    assert abs(np.diff(nearness[:, :, :8], axis=0)).max() < 0.02
    np.testing.assert_allclose(nearness[-1], stabilise_frames([occluded])[0], atol=0.03)


@settings(max_examples=25)
@given(st.lists(st.tuples(st.integers(0, 2), st.sampled_from([0, 1e-30, 1, -1, 1e30])), max_size=4))
def test_any_sequence_gives_nearness_from_0_to_1(frames):
    scenes = [draw_scene(0), draw_scene(1), np.zeros((2, SIDE_PX, SIDE_PX))]
    nearness = stabilise_frames(
        (scenes[index][0], gain * scenes[index][1]) for index, gain in frames
    )
    assert ((nearness >= 0) & (nearness <= 1)).all()
