"""Schemathesis fuzzing of every operation in a test server's OpenAPI schema."""

import json
import threading
from collections import Counter
from contextlib import contextmanager, suppress

import numpy as np
import schemathesis
import trimesh
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from phasecast import Bench, VirtualBench
from phasecast.io.arrays import encode_npy
from phasecast.lenses.exports import FILES
from phasecast.methods.registry import METHODS
from phasecast_client import ClientError, Stream
from support.calibration import make_ground_truth_calibration
from support.lenses import CAMERA, design_small_lens
from support.onnx_graphs import build_onnx_graph
from support.portrait_files import encode_heic
from support.processes import wait_until
from support.sample_data import (
    COLOUR_BENCH,
    GREY_BENCH,
    encode_image_bytes,
    encode_tiff_stack,
    make_sample_image,
)

BENCH = Bench(64, 48, 8.0, (520.0,), 0.0, 48, 32, iris=0.7, depth_range_mm=1)
IMAGE = encode_image_bytes(make_sample_image(BENCH))
HOLOGRAM = encode_image_bytes(np.zeros(BENCH.shape, "u1"))
# Generated values would fail most requests at the first check, so some are replaced by valid ones.
VALID_VALUES = {
    **dict.fromkeys(("name", "display"), "fuzzed"),
    **dict.fromkeys(("depth", "objects", "capture"), IMAGE),
    "files": [IMAGE],
    "hologram": HOLOGRAM,
    "calibration": make_ground_truth_calibration(VirtualBench(BENCH)).to_bytes(),
    "model": build_onnx_graph("Mul(x, three)"),
    "signals": encode_npy(np.random.default_rng(0).random((2, 16))),
    "methods": "layers",
    "network": "fast",
    "gaze": "0.5,0.5",
    "views": "2x2",
    "task": "edof",
    "camera": CAMERA,
    "steps": 1,
    "version": 1,
    "size": 8,
    "measurements": 16,
    "count": 2,
    "wavelength_nm": 520,
}
METHOD_NAMES = [method.name.replace("multiplex", "multiplex:2") for method in METHODS]
METHOD_NAMES += ["layers"] * 20
SPHERE = trimesh.creation.icosphere(1)
SCENE_FILES = [IMAGE] * 5 + [
    SPHERE.export(file_type="ply"),
    SPHERE.export(file_type="obj").encode(),
    trimesh.PointCloud(SPHERE.vertices).export(file_type="ply"),
    encode_tiff_stack([make_sample_image(BENCH)] * 3),
    b"x_um,y_um\n0,0\n40,-30\n",
    encode_heic(make_sample_image(COLOUR_BENCH), make_sample_image(GREY_BENCH) / 255),
]
_KIND_BY_PATH_SEGMENT = {"ghost": "random", "patterns": "grating"}


class _MockCamera:
    def capture(self):
        return np.full((48, 64), 99, np.uint8)


@contextmanager
def _connect_driver(server):
    """Connect a driver with a camera; without one, some requests correctly return 503."""
    stop_event = threading.Event()

    def acknowledge_frames():
        while not stop_event.wait(0.01):
            with (
                suppress(ClientError),
                Stream(server.url, "fuzzed", server.token, "", _MockCamera()) as stream,
            ):
                while not stop_event.is_set():
                    if frame := stream.receive(0.1):
                        stream.acknowledge(frame)

    thread = threading.Thread(target=acknowledge_frames)
    thread.start()
    try:
        yield
    finally:
        stop_event.set()
        thread.join()


def _reset_server_state(server, path):
    for job in server.client.jobs.all():
        with suppress(ClientError):
            server.client.jobs.cancel(job.id)
        server.client.jobs.delete(job.id)
    if not server.http.get("/v1/displays/fuzzed").is_success:
        server.client.put_display("fuzzed", BENCH.to_dict())
    if "lenses/" in path and not server.http.get("/v1/lenses/fuzzed").is_success:
        server.client.lenses.upload("fuzzed", design_small_lens().to_bytes())
    wait_until(lambda: server.client.display("fuzzed").drivers)


def _substitute_valid_values(case, rng):
    """Keep each generated field of a request, replace it with a valid value, or delete it."""
    valid_fraction = rng.choice([0, 0.7, 0.9, 0.9])
    is_form = "form" in (case.media_type or "")
    valid_values = VALID_VALUES | {
        "bench": json.dumps(BENCH.to_dict()) if is_form else BENCH.to_dict()
    }
    job_kind = rng.choice(["train", "lens"])
    valid_values["kind"] = next(
        (kind for segment, kind in _KIND_BY_PATH_SEGMENT.items() if segment in case.path), job_kind
    )
    valid_values |= {"picture": rng.choice(SCENE_FILES), "method": rng.choice(METHOD_NAMES)}
    if "lenses" in case.path:
        lens = design_small_lens()
        valid_values |= {"lens": lens.to_bytes(), "capture": encode_npy(lens.capture)}
        valid_values |= {"file": rng.choice([*FILES]), "psf": FILES["psf.npy"](lens)}
    for values in (case.path_parameters, case.query, case.body):
        if not isinstance(values, dict):
            continue
        for key in [*values]:
            if (
                rng.random() < valid_fraction
                and key in valid_values
                and (key != "model" or "models" in case.path)
            ):
                values[key] = valid_values[key]
            elif (
                rng.random() < valid_fraction / 2
                and values is not case.path_parameters
                and key != "kind"
            ):
                del values[key]
    if "camera" in case.path or (case.query and "wait" in case.query) or "/jobs" in case.path:
        case.path_parameters = {**(case.path_parameters or {}), "name": "fuzzed"}


def fuzz_openapi_operations(server, max_examples):
    """Fuzz every operation, and count the status codes. Raise on a 5xx or a 60 s timeout."""
    schema = schemathesis.openapi.from_dict(server.http.get("/openapi.json").json())
    status_counts = Counter()
    with _connect_driver(server):
        for operation in (result.ok() for result in schema.get_all_operations()):
            cases = st.one_of(*map(operation.as_strategy, schemathesis.GenerationMode))

            @settings(
                max_examples=max_examples,
                suppress_health_check=[*HealthCheck],
                phases=[Phase.generate],
            )
            @given(cases, st.randoms(use_true_random=True))
            def send_request(case, rng):
                _reset_server_state(server, case.path)
                _substitute_valid_values(case, rng)
                case.headers = server.headers  # Replace the generated credentials.
                response = case.call(base_url=server.url, timeout=60)
                status_counts[response.status_code] += 1
                assert response.status_code < 500, f"{case.method} {case.path}: {response.text}"

            send_request()
    return status_counts
