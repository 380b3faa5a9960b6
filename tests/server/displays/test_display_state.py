"""After any change of settings, the panel shows what the API reports."""

from dataclasses import replace

import numpy as np
import pytest

from phasecast import Alignment, Pattern, Renderer, VirtualBench
from phasecast.methods.registry import find_method
from phasecast_client import RefusedError
from support.calibration import make_ground_truth_calibration
from support.processes import wait_until
from support.sample_data import (
    COLOUR_BENCH,
    GREY_BENCH,
    VOLUME_BENCH,
    make_sample_image,
    make_sample_scene,
)

NAME = "stateful"
IMAGE = make_sample_image(GREY_BENCH)


@pytest.fixture
def client(server):
    server.client.put_display(NAME, GREY_BENCH.to_dict(), "double-phase")
    yield server.client
    server.client.delete_display(NAME)


def receive_frame(stream):
    frame = stream.receive(30)
    stream.acknowledge(frame)
    return frame


def assert_blank(client, frame, bench, cause):
    state = client.display(NAME)
    assert (frame.kind, frame.levels.shape) == ("drive", (bench.colour_count, *bench.shape))
    assert not frame.levels.any()
    assert (state.seq, state.activity["content"]) == (frame.seq, "blank")
    assert cause in state.notice


def test_change_of_method_bench_or_calibration_renders_the_image_again(client):
    calibration = make_ground_truth_calibration(VirtualBench(GREY_BENCH))
    farther_bench = replace(GREY_BENCH, distance_mm=33)
    with client.stream(NAME) as stream:

        def assert_next_frame(renderer):
            frame = receive_frame(stream)
            assert np.array_equal(frame.levels, renderer.render(IMAGE).levels)
            assert client.display(NAME).seq == frame.seq

        client.show(NAME, IMAGE)
        receive_frame(stream)
        client.set_method(NAME, "fast")
        assert_next_frame(Renderer(GREY_BENCH))
        client.put_display(NAME, farther_bench.to_dict())
        assert_next_frame(Renderer(farther_bench))
        client.calibrations.upload(NAME, calibration.to_bytes())
        assert_next_frame(Renderer(farther_bench, calibration=calibration))
        assert client.put_display(NAME, farther_bench.to_dict()).seq == 4


def test_pattern_follows_the_bench_and_precomputed_levels_are_blanked(client):
    with client.stream(NAME) as stream:
        client.show_pattern(NAME, "lens", focal_mm=50)
        receive_frame(stream)
        state = client.put_display(NAME, COLOUR_BENCH.to_dict())
        assert state.pattern == {"kind": "lens", "focal_mm": 50}
        expected = Pattern("lens", focal_mm=50).hologram(COLOUR_BENCH).levels
        assert np.array_equal(receive_frame(stream).levels, expected)
        client.show_levels(NAME, expected)
        receive_frame(stream)
        client.put_display(NAME, GREY_BENCH.to_dict())
        assert_blank(client, receive_frame(stream), GREY_BENCH, "Precomputed")
    client.show(NAME, IMAGE)
    assert client.display(NAME).notice is None


def test_source_that_a_method_rejects_is_blanked_until_the_method_suits_it(client):
    client.put_display(NAME, VOLUME_BENCH.to_dict(), "fast")
    image, nearness = make_sample_scene(VOLUME_BENCH)
    depth = (255 * nearness).astype(np.uint8)
    client.show(NAME, image, depth)
    client.add_to_sequence(NAME, image, depth)
    with client.stream(NAME) as stream:
        original = receive_frame(stream)
        client.set_method(NAME, "double-phase")
        assert_blank(client, receive_frame(stream), VOLUME_BENCH, "double-phase takes no depth")
        with pytest.raises(RefusedError, match=r"discarded.*takes no depth.*409"):
            client.play_sequence(NAME, fps=60)
        assert client.set_method(NAME, "fast").notice is None
        assert np.array_equal(receive_frame(stream).levels, original.levels)


def test_loaded_sequence_follows_a_flip_a_method_and_a_bench(client):
    images = [make_sample_image(GREY_BENCH, shift) for shift in (0, 9)]
    for image in images:
        client.add_to_sequence(NAME, image)
    client.align(NAME, flip_x=True)
    client.put_display(NAME, COLOUR_BENCH.to_dict(), "fast")
    wait_until(lambda: client.sequence(NAME).pending == 0)
    renderer = Renderer(COLOUR_BENCH)
    with client.stream(NAME) as stream:
        client.play_sequence(NAME, fps=2000)
        for image in images:
            expected = renderer.render(image[:, ::-1]).levels
            assert np.array_equal(receive_frame(stream).levels, expected)


def test_playing_sequence_sends_its_due_frame_again_after_a_change(client):
    for _ in range(2):
        client.add_to_sequence(NAME, IMAGE)
    with client.stream(NAME) as stream:
        client.play_sequence(NAME, fps=0.01)
        seq = receive_frame(stream).seq
        client.align(NAME, flip_y=True, sign=-1)
        frame = receive_frame(stream)
    expected = Alignment(sign=-1).apply(Renderer(GREY_BENCH, "double-phase").render(IMAGE[::-1]))
    assert (frame.seq, client.sequence(NAME).playing) == (seq, True)
    assert np.array_equal(frame.levels, expected.levels)


def test_playing_sequence_of_precomputed_levels_is_discarded_on_a_bench_change(server, client):
    files = {"hologram": Pattern("grating").hologram(GREY_BENCH).to_png()}
    for _ in range(2):
        server.http.post(f"/v1/displays/{NAME}/levels?to=sequence", files=files)
    with client.stream(NAME) as stream:
        client.play_sequence(NAME, fps=0.01)
        receive_frame(stream)
        client.put_display(NAME, COLOUR_BENCH.to_dict())
        assert_blank(client, receive_frame(stream), COLOUR_BENCH, "sequence was discarded")
    sequence = client.sequence(NAME)
    assert (sequence.frames, sequence.playing, "Precomputed" in sequence.notice) == (0, False, True)


def test_put_without_a_method_keeps_it_if_it_suits_the_bench(client):
    assert client.put_display(NAME, COLOUR_BENCH.to_dict()).method == "double-phase"
    client.put_display(NAME, find_method("gan-holo").card.bench.to_dict(), "gan-holo")
    assert client.put_display(NAME, GREY_BENCH.to_dict()).method == "fast"


def test_calibration_and_carrier_exclude_each_other_through_a_change_of_bench(client):
    def get_calibration_state():
        return client.display(NAME).calibrated, client.calibrations.all(NAME)[0].active

    client.calibrations.upload(
        NAME, make_ground_truth_calibration(VirtualBench(GREY_BENCH)).to_bytes()
    )
    client.put_display(NAME, replace(GREY_BENCH, bits=10).to_dict())
    assert get_calibration_state() == (False, False)
    client.align(NAME, carrier_x_mrad=3)
    with pytest.raises(RefusedError, match=r"takes no carrier.*409"):
        client.put_display(NAME, GREY_BENCH.to_dict())
    assert (client.display(NAME).bench["bits"], *get_calibration_state()) == (10, False, False)
    client.reset_alignment(NAME)
    client.put_display(NAME, GREY_BENCH.to_dict())
    assert get_calibration_state() == (True, True)
