"""A DepthStream applies its first frame's depth limits to later frames."""

import numpy as np
import pytest

from phasecast import PhasecastError, Renderer, read_depth
from phasecast.scenes.depth.options import DepthOptions
from phasecast.scenes.depth.stream_limits import DepthStream
from phasecast.scenes.readers.dispatch import read_render_input
from support.sample_data import VOLUME_BENCH, make_sample_scene

IMAGE, NEARNESS = make_sample_scene(VOLUME_BENCH)
SCENE_MM = np.rint(1000 / (0.25 + NEARNESS)).astype(np.uint16)
SCENE_WITH_HAND_MM = SCENE_MM.copy()
SCENE_WITH_HAND_MM[:40, :40] = 300


def read_frame(stream, depth, **options):
    _, result = read_render_input(IMAGE, depth, False, DepthOptions(**options), depth_stream=stream)
    return result.nearness


def test_object_keeps_its_nearness_when_a_near_object_enters():
    stream = DepthStream()
    first, second = (read_frame(stream, depth) for depth in (SCENE_MM, SCENE_WITH_HAND_MM))
    assert np.array_equal(first[40:], second[40:])
    assert (second[:40, :40] == 1).all()


def test_separately_read_maps_get_first_maps_limits():
    stream = DepthStream()
    buffer = SCENE_MM.copy()
    depths = [read_depth(buffer)]
    buffer[:] = SCENE_WITH_HAND_MM
    depths.append(read_depth(buffer))
    first, second = map(stream.apply_limits, depths)
    assert np.array_equal(first.nearness, depths[0].nearness)
    assert np.array_equal(first.nearness[40:], second.nearness[40:])
    assert stream.apply_limits(NEARNESS) is NEARNESS


@pytest.mark.parametrize(
    ("idle_timeout_s", "depth", "options"),
    [
        (0, SCENE_WITH_HAND_MM, {}),
        (60, SCENE_WITH_HAND_MM[::2, ::2], {}),
        (60, SCENE_WITH_HAND_MM, {"far": 9000}),
    ],
    ids=["idle timeout", "shape", "options"],
)
def test_idle_timeout_or_changed_source_starts_new_stream(idle_timeout_s, depth, options):
    stream = DepthStream(idle_timeout_s)
    read_frame(stream, SCENE_MM)
    expected = read_depth(depth, **options).nearness
    assert np.array_equal(read_frame(stream, depth, **options), expected)


def test_flat_first_frame_sets_no_limits():
    stream = DepthStream()
    read_frame(stream, np.full_like(SCENE_MM, 900))
    assert np.array_equal(read_frame(stream, SCENE_MM), read_depth(SCENE_MM).nearness)


def test_only_accepted_frame_sets_direction():
    stream = DepthStream()
    levels = np.rint(255 * NEARNESS).astype(np.uint8)
    for _ in range(2):
        with pytest.raises(PhasecastError, match="inverted"):
            read_frame(stream, 255 - levels)
    read_frame(stream, levels)
    assert read_frame(stream, 255 - levels) == pytest.approx(1 - NEARNESS, abs=2e-3)


def test_render_each_applies_first_maps_limits():
    renderer = Renderer(VOLUME_BENCH, "layers")
    depths = [read_depth(depth) for depth in (SCENE_MM, SCENE_WITH_HAND_MM)]
    _, second = renderer.render_each([IMAGE, IMAGE], depths)
    expected = renderer.render(IMAGE, read_depth(SCENE_WITH_HAND_MM, near=800, far=4000))
    assert np.array_equal(second.levels, expected.levels)
