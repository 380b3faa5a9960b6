"""What the CUDA provider receives. torch.cuda is mocked, and the graph runs on the CPU."""

from types import SimpleNamespace
from unittest.mock import Mock

import pytest
import torch

from phasecast.errors import ModelError
from phasecast.onnx_models import cuda_provider
from phasecast.onnx_models.graph_runner import GraphRunner, onnxruntime
from phasecast.onnx_models.session import Session
from phasecast.runtime.device import Device
from support.onnx_graphs import build_onnx_graph

GPU = Device(torch.device("cuda", 1), torch.float32)
TRIPLING_GRAPH = build_onnx_graph("Mul(x, three)")
SHARED_STREAM_HANDLE = 100


@pytest.fixture
def gpu(monkeypatch):
    """A mock GPU of 8 GiB, which records each session's providers and the order of operations."""
    state = SimpleNamespace(current_handle=0, providers=[], events=[], run_error=None)

    def make_stream(handle):
        def record_wait(other):
            state.events.append(f"{handle} waits for {other.cuda_stream}")

        # It has no `synchronize`, so a call to that fails the test.
        return SimpleNamespace(cuda_stream=handle, wait_stream=record_wait)

    class RecordingSession(onnxruntime.InferenceSession):
        def __init__(self, data, options, providers, **kwargs):
            state.providers.append(providers)
            super().__init__(data, options, ["CPUExecutionProvider"], **kwargs)

        def get_providers(self):
            return ["CUDAExecutionProvider", "CPUExecutionProvider"]

        def run_with_iobinding(self, *args):
            state.events.append("run")
            if state.run_error:
                raise state.run_error
            super().run_with_iobinding(*args)

    state.create_stream = Mock(return_value=make_stream(SHARED_STREAM_HANDLE))
    properties = SimpleNamespace(total_memory=8 * 2**30)
    monkeypatch.setattr(torch.cuda, "Stream", state.create_stream)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda _: make_stream(state.current_handle))
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: properties)
    monkeypatch.setattr(onnxruntime, "preload_dlls", lambda: None)
    monkeypatch.setattr(onnxruntime, "InferenceSession", RecordingSession)
    monkeypatch.setattr(GraphRunner, "_select_device", lambda *_: torch.device("cpu"))
    cuda_provider._get_shared_stream.cache_clear()
    yield state
    cuda_provider._get_shared_stream.cache_clear()


def load_warm_session(gpu):
    """Return a session whose next call uses I/O binding."""
    session = Session(TRIPLING_GRAPH, GPU, "the model")
    session(torch.ones(1, 1, 2, 2))
    gpu.events.clear()
    return session


def test_provider_receives_current_stream_and_arena_limit(gpu):
    gpu.current_handle = 7
    Session(TRIPLING_GRAPH, GPU, "the model")
    options = {"device_id": "1", "user_compute_stream": "7", "gpu_mem_limit": str(4 * 2**30)}
    assert gpu.providers == [[("CUDAExecutionProvider", options), "CPUExecutionProvider"]]


def test_sessions_and_segments_share_one_stream_instead_of_the_default_stream(gpu):
    Session(TRIPLING_GRAPH, GPU, "the model")
    Session(build_onnx_graph("a = Neg(x)", "b = DFT <axis = 2> (a)", "Neg(b)"), GPU, "the model")
    handles = [providers[0][1]["user_compute_stream"] for providers in gpu.providers]
    assert handles == [str(SHARED_STREAM_HANDLE)] * 4  # two whole graphs and two segments
    gpu.create_stream.assert_called_once_with(GPU.torch)


@pytest.mark.parametrize(
    ("load_handle", "call_handle", "expected_events"),
    [
        (7, 7, ["run"]),
        (7, 8, ["7 waits for 8", "run", "8 waits for 7"]),
        (0, 0, ["100 waits for 0", "run", "0 waits for 100"]),
    ],
)
def test_run_is_ordered_with_callers_stream(gpu, load_handle, call_handle, expected_events):
    gpu.current_handle = load_handle
    session = load_warm_session(gpu)
    gpu.current_handle = call_handle
    (result,) = session(torch.ones(1, 1, 2, 2))
    assert gpu.events == expected_events
    assert (result == 3).all()


def test_callers_stream_waits_for_failed_run(gpu):
    session = load_warm_session(gpu)
    gpu.run_error = RuntimeError("The kernel failed.")
    with pytest.raises(ModelError, match="The kernel failed"):
        session(torch.ones(1, 1, 2, 2))
    assert gpu.events[-2:] == ["run", "0 waits for 100"]
