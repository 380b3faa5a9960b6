"""Seeded interleavings of all frame sources and setting changes, compared with a simple model."""

import itertools
import threading
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from phasecast import Alignment, Bench, Pattern, Renderer, VirtualBench
from phasecast.rendering.alignment_patterns import draw_letter_f
from phasecast_client import Stream
from phasecast_server.engine.render_queue import MAX_QUEUED
from support.calibration import make_ground_truth_calibration
from support.processes import wait_until
from support.sample_data import GREY_BENCH, encode_image_bytes, make_sample_image
from support.staged_request import StagedRequest

NAME = "modelled"
PATH = f"/v1/displays/{NAME}"
OTHER_BENCH = replace(GREY_BENCH, width=176)
IMAGES = [make_sample_image(GREY_BENCH, 9 * index) for index in range(3)]

# A source is the index of an image, a Pattern, or PrecomputedLevels.
RENDERABLE = st.sampled_from([0, 1, 2, Pattern("flat"), Pattern("vortex"), Pattern("f")])
# A change switches one setting to its other value.
SETTINGS = {
    "bench": (GREY_BENCH, OTHER_BENCH),
    "method": ("double-phase", "gradient:3"),
    "is_active": (False, True),
    "flip_x": (False, True),
    "focus_mm": (0, 2),
    "carrier_x_mrad": (0, 3),
}
# The name of a DisplayModel method and its arguments. A repeated entry is more frequent.
STEPS = [
    *[st.tuples(st.just("post_frame"), RENDERABLE, st.booleans())] * 3,
    *[st.tuples(st.just("add_to_sequence"), RENDERABLE, st.booleans())] * 2,
    *[st.tuples(st.just("finish_upload"), st.integers(0, 7))] * 3,
    *[st.tuples(st.just("check_state"))] * 4,
    *(st.just(("change_setting", key)) for key in SETTINGS),
    st.tuples(st.just("post_levels"), st.integers(1, 3), st.booleans()),
    st.tuples(st.just("send_live_frame"), st.integers(0, 2)),
    st.just(("play_sequence",)),
    st.just(("clear_sequence",)),
    st.just(("take_calibration_capture",)),
]


@dataclass(frozen=True)
class PrecomputedLevels:
    bench: Bench
    level: int


@dataclass(frozen=True)
class Config:
    bench: Bench = GREY_BENCH
    method: str = "double-phase"
    is_active: bool = False
    flip_x: bool = False
    focus_mm: float = 0
    carrier_x_mrad: float = 0

    @property
    def is_calibrated(self):
        return self.is_active and self.bench == GREY_BENCH

    @property
    def alignment(self):
        return Alignment(
            flip_x=self.flip_x, focus_mm=self.focus_mm, carrier_x_mrad=self.carrier_x_mrad
        )


@dataclass
class FrameRequest:
    number: int
    source: object
    request: StagedRequest | None = None  # None if it has completed
    is_for_sequence: bool = False
    is_blanked: bool = False  # for precomputed levels: whether the bench has changed


class FailingCamera:
    def capture(self):
        raise OSError("The camera is unplugged.")


@cache
def get_calibration():
    return make_ground_truth_calibration(VirtualBench(GREY_BENCH))


@cache
def get_renderer(bench, method, is_calibrated):
    return Renderer(bench, method, calibration=get_calibration() if is_calibrated else None)


@cache
def compute_expected_levels(source, config):
    alignment = config.alignment
    if isinstance(source, PrecomputedLevels):
        return np.full((1, *config.bench.shape), source.level, np.uint8)
    if isinstance(source, Pattern) and source.kind != "f":
        return alignment.apply(source.hologram(config.bench)).levels
    image = IMAGES[source] if isinstance(source, int) else draw_letter_f(config.bench.roi_shape)
    renderer = get_renderer(alignment.focused(config.bench), config.method, config.is_calibrated)
    return alignment.apply(renderer.render(alignment.oriented(image))).levels


class DisplayModel:
    """The panel shows the source of the latest accepted request, rendered for the last config.

    A request arrives in one step and is uploaded in any later one, and most steps await nothing.
    """

    def __init__(self, server):
        self.server = server
        self.client = server.client
        self.config = Config()
        self.numbers = itertools.count(1)
        self.requests = []
        self.uploads = []
        self.change = None
        self.sequence_start = 0
        self.capture_number = 0
        self.received = []
        self.client.put_display(NAME, GREY_BENCH.to_dict(), self.config.method)
        self.client.calibrations.upload(NAME, get_calibration().to_bytes())
        self.client.calibrations.deactivate(NAME)
        self.client.show_pattern(NAME, "flat")
        self.requests.append(FrameRequest(next(self.numbers), Pattern("flat")))
        self.exit_stack = ExitStack()
        self.exit_stack.callback(self.client.delete_display, NAME)
        self.feed = self.exit_stack.enter_context(self.client.feed(NAME))
        self.start_driver()

    def start_driver(self):
        stream = Stream(self.server.url, NAME, self.server.token, camera=FailingCamera())
        stopped = threading.Event()

        def receive_frames():
            while not stopped.is_set():
                if frame := stream.receive(0.02):
                    self.received.append(frame)
                    stream.acknowledge(frame)

        thread = threading.Thread(target=receive_frames)
        thread.start()
        for callback in (stream.close, thread.join, stopped.set):
            self.exit_stack.callback(callback)

    def run_steps(self, steps):
        with self.exit_stack:
            for name, *arguments in steps:
                getattr(self, name)(*arguments)
            for frame_request in self.get_stalled():
                self.upload_request(frame_request)
            self.check_state()

    def get_stalled(self):
        return [
            frame_request
            for frame_request in self.requests
            if frame_request.request and not frame_request.request.is_uploaded
        ]

    def get_accepted(self, is_for_sequence):
        return [
            frame_request
            for frame_request in self.requests
            if frame_request.is_for_sequence == is_for_sequence
            and (
                not frame_request.request
                or (frame_request.request.is_uploaded and frame_request.request.response[0] == 200)
            )
        ]

    def get_sequence(self):
        return [
            frame_request
            for frame_request in self.get_accepted(True)
            if frame_request.number > self.sequence_start
        ]

    def upload_request(self, frame_request):
        if len(self.uploads) == MAX_QUEUED // 2:  # so that no request gets 429
            assert self.uploads.pop(0).response
        self.uploads.append(frame_request.request.send_body())
        frame_request.is_blanked = (
            getattr(frame_request.source, "bench", self.config.bench) != self.config.bench
        )

    def open_request(self, source, is_stalled, is_for_sequence=False):
        if isinstance(source, Pattern):
            route = "patterns"
            body = {"json": {"kind": source.kind}}
        elif isinstance(source, PrecomputedLevels):
            file = encode_image_bytes(np.full(source.bench.shape, source.level, np.uint8))
            route = "levels"
            body = {"files": {"hologram": file}, "data": {"raw": "true"}}
        else:
            route = "frames"
            body = {"files": {"picture": encode_image_bytes(IMAGES[source])}}
        query = "?to=sequence" if is_for_sequence else ""
        path = f"{PATH}/{route}{query}"
        request = StagedRequest(self.server, "POST", path, **body)
        self.requests.append(FrameRequest(next(self.numbers), source, request, is_for_sequence))
        if not is_stalled:
            self.upload_request(self.requests[-1])

    def post_frame(self, source, is_stalled):
        self.open_request(source, is_stalled)

    def post_levels(self, level, is_stalled):
        self.open_request(PrecomputedLevels(self.config.bench, level), is_stalled)

    def add_to_sequence(self, source, is_stalled):
        self.open_request(source, is_stalled, is_for_sequence=True)

    def finish_upload(self, index):
        if stalled := self.get_stalled():
            self.upload_request(stalled[index % len(stalled)])

    def send_live_frame(self, index):
        self.feed.send(IMAGES[index])
        self.feed.finish()
        self.requests.append(FrameRequest(next(self.numbers), index))

    def play_sequence(self):
        sequence = self.get_sequence()
        response = self.server.http.post(f"{PATH}/sequence/play", json={"fps": 2000})
        assert response.status_code == (200 if sequence else 409)
        if sequence:
            assert response.json()["frames"] == len(sequence)
            self.requests.append(FrameRequest(next(self.numbers), sequence[-1].source))

    def clear_sequence(self):
        wait_until(lambda: not self.client.sequence(NAME).playing)
        self.client.clear_sequence(NAME)
        self.sequence_start = next(self.numbers)

    def take_calibration_capture(self):
        if self.config.carrier_x_mrad:
            return
        self.check_state()
        job = self.client.jobs.calibrate(NAME)
        wait_until(lambda: self.client.jobs.get(job.id).has_ended)
        error = self.client.jobs.get(job.id).error
        self.client.jobs.delete(job.id)
        assert "unplugged" in error
        self.capture_number = next(self.numbers)

    def change_setting(self, key):
        first, second = SETTINGS[key]
        change = {key: second if getattr(self.config, key) == first else first}
        self.wait_for_change()
        precomputed_requests = [
            frame_request
            for frame_request in self.requests
            if isinstance(frame_request.source, PrecomputedLevels)
        ]
        for (
            frame_request
        ) in precomputed_requests:  # so that no upload of levels overlaps two changes of bench
            assert not frame_request.request.is_uploaded or frame_request.request.response
        config = replace(self.config, **change)
        is_valid = not (config.is_calibrated and config.carrier_x_mrad)
        if "is_active" in change:
            is_valid &= config.bench == GREY_BENCH or not config.is_active
            route = ("POST", "1/activate") if config.is_active else ("DELETE", "active")
            response = self.server.http.request(route[0], f"{PATH}/calibrations/{route[1]}")
            assert response.status_code == (200 if is_valid else 409)
        else:
            if "bench" in change:
                method = "PUT"
                path = PATH
                body = {"bench": config.bench.to_dict()}
            else:
                method = "PATCH"
                body = change
                path = PATH if "method" in change else f"{PATH}/alignment"
            request = StagedRequest(self.server, method, path, json=body).send_body()
            self.change = request, 200 if is_valid else 409
        if is_valid:
            for frame_request in precomputed_requests:
                frame_request.is_blanked |= config.bench != self.config.bench
            self.config = config

    def wait_for_change(self):
        if self.change:
            request, expected_status = self.change
            assert request.response[0] == expected_status, request.response

    def check_state(self):
        self.wait_for_change()
        accepted = self.get_accepted(False)
        self.check_responses(accepted)
        wait_until(lambda: not self.client.sequence(NAME).playing)
        state = self.client.display(NAME)
        config = self.config
        assert (Bench.parse(state.bench), state.method) == (config.bench, config.method)
        assert Alignment(**state.alignment) == config.alignment
        assert state.calibrated == config.is_calibrated
        assert self.client.calibrations.all(NAME)[0].active == config.is_calibrated
        assert self.client.sequence(NAME).frames == len(self.get_sequence())
        latest = accepted[-1]
        assert bool(state.notice) == (state.activity["content"] == "blank") == latest.is_blanked
        source = PrecomputedLevels(config.bench, 0) if latest.is_blanked else latest.source
        expected = compute_expected_levels(source, config)

        def is_shown():
            frame = self.received[-1]
            return frame.seq == state.seq and np.array_equal(frame.levels, expected)

        wait_until(lambda: self.received and is_shown(), 10)
        assert all(earlier.seq <= later.seq for earlier, later in itertools.pairwise(self.received))

    def check_responses(self, accepted):
        """Frames are published in order of arrival, and only a later request supersedes one."""
        seqs = [
            frame_request.request.response[1]["seq"]
            for frame_request in accepted
            if frame_request.request
        ]
        assert all(earlier < later for earlier, later in itertools.pairwise(seqs))
        latest_number = max(accepted[-1].number, self.capture_number)
        for frame_request in self.requests:
            if not frame_request.request or not frame_request.request.is_uploaded:
                continue
            status, body = frame_request.request.response
            if body.get("outcome") == "superseded":
                later = self.sequence_start if frame_request.is_for_sequence else latest_number
                assert (status, frame_request.number < later) == (409, True)
            elif status != 200:  # Levels were uploaded while the display had another bench.
                assert isinstance(frame_request.source, PrecomputedLevels), body
                assert status in (409, 422), body


@settings(max_examples=settings().max_examples // 5)
@given(steps=st.lists(st.sampled_from(STEPS).flatmap(lambda step: step), min_size=40, max_size=60))
@pytest.mark.large
def test_any_interleaving_shows_the_latest_source_with_the_reported_settings(server, steps):
    DisplayModel(server).run_steps(steps)
