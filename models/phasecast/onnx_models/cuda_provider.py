"""The stream and the memory limit of ONNX Runtime's CUDA execution provider."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache

import torch

_MAX_ARENA_FRACTION = 0.5  # of the GPU's memory, for each session


class CudaProvider:
    """The CUDA options of one session, and the ordering of its runs with torch's work."""

    def __init__(self, device: torch.device) -> None:
        self._device = device
        self._lock = threading.Lock()
        stream = torch.cuda.current_stream(device)
        # The default stream's handle is 0, which ONNX Runtime treats as no stream.
        self._stream = stream if stream.cuda_stream else _get_shared_stream(device)
        total_bytes = torch.cuda.get_device_properties(device).total_memory
        self.options = {
            "device_id": str(device.index),
            "user_compute_stream": str(self._stream.cuda_stream),
            "gpu_mem_limit": str(int(total_bytes * _MAX_ARENA_FRACTION)),
        }

    @contextmanager
    def order_run(self) -> Iterator[None]:
        """Order a run between the current stream's earlier and later work, on the device."""
        current_stream = torch.cuda.current_stream(self._device)
        is_other_stream = current_stream.cuda_stream != self._stream.cuda_stream
        # Runs on one stream can share a cuDNN handle, which is not thread-safe.
        with self._lock:
            if is_other_stream:
                self._stream.wait_stream(current_stream)
            try:
                yield
            finally:
                # Even a failed run can have queued kernels that use torch's tensors.
                if is_other_stream:
                    current_stream.wait_stream(self._stream)


@cache
def _get_shared_stream(device: torch.device) -> torch.cuda.Stream:
    """Sessions share it: torch's pool of 32 would soon return the stream that captures graphs."""
    return torch.cuda.Stream(device)
