"""Run frames on a GPU: eagerly at first, then as a CUDA graph of the compiled frame."""

import logging
import threading
import weakref
from collections.abc import Callable, Sequence
from functools import cache
from pickle import PicklingError
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from phasecast.runtime.compiler import Frame, compile_frame

# A renderer that has made this many frames of one input type is worth compiling.
COMPILE_AFTER_FRAMES = 8
# Pinned memory is never swapped out, so results past this many are copied to ordinary memory.
_MAX_PINNED_RESULTS = 16

# Held to capture a graph, and by anything that synchronises the whole device, which breaks a
# capture. Only the first frame of an ONNX model takes it.
CAPTURE_LOCK = threading.Lock()
_COMPILE_LOCK = threading.Lock()
log = logging.getLogger(__name__)


class _Streams(NamedTuple):
    upload: torch.cuda.Stream
    compute: torch.cuda.Stream
    download: torch.cuda.Stream
    capture: torch.cuda.Stream


@cache
def _get_streams(device: torch.device) -> _Streams:
    """Runners share them, since torch reuses a pool of only 32."""
    return _Streams(*(torch.cuda.Stream(device) for _ in _Streams._fields))


class CapturedFrame:
    """A frame as one CUDA graph. Call it on the compute stream."""

    def __init__(self, frame: Frame, inputs: Sequence[Tensor]) -> None:
        self._frame = frame  # The graph reads its tensors.
        self._lock = threading.Lock()
        self.graph = torch.cuda.CUDAGraph()
        streams = _get_streams(inputs[0].device)
        streams.compute.wait_stream(torch.cuda.current_stream(inputs[0].device))
        with CAPTURE_LOCK, torch.cuda.stream(streams.compute):
            self._inputs = [tensor.clone() for tensor in inputs]
            frame(*self._inputs)  # cuFFT, cuBLAS and cuDNN plan on a thread's first use.
            # torch.cuda.graph would synchronise the device and empty the allocator's cache.
            with torch.cuda.stream(streams.capture):
                self.graph.capture_begin(capture_error_mode="thread_local")
                try:
                    self._output = frame(*self._inputs)
                finally:
                    self.graph.capture_end()

    def __call__(self, *inputs: Tensor) -> Tensor:
        with self._lock:
            for static, tensor in zip(self._inputs, inputs, strict=True):
                static.copy_(tensor)
            self.graph.replay()
            return self._output.clone()  # The next replay overwrites it during the download.


class _Variant:
    """The fastest form so far of a frame, for one input type: grey or colour, 8 or 16 bits."""

    def __init__(self, build: Callable[[], Frame], frame: Frame, inputs: Sequence[Tensor]) -> None:
        self.frame = frame
        self.frame_count = 0
        self.is_compiled = False
        self._build = build
        self._inputs = inputs
        self._lock = threading.Lock()
        self._is_finished = False

    @torch.inference_mode()
    def capture_and_compile(self) -> None:
        """Capture the frame, then compile it and capture that. It runs once."""
        with self._lock:
            if self._is_finished:
                return
            self._is_finished = True
            try:
                self.frame = CapturedFrame(self.frame, self._inputs)
                with _COMPILE_LOCK:
                    compiled = compile_frame(self._build, self._inputs)
                self.frame = CapturedFrame(compiled, self._inputs)
            except (RuntimeError, OSError, PicklingError) as error:
                log.warning("The frame runs uncompiled, which is slower: %s", error)
            else:
                self.is_compiled = True


class CudaRunner:
    """Runs `build()`, a function of tensors that never waits for the host, on a GPU.

    Upload, compute and download each have a stream, so consecutive frames overlap.
    """

    def __init__(self, build: Callable[[], Frame], device: torch.device) -> None:
        self._build = build
        self._device = device
        self._frame = build()
        self._streams = _get_streams(device)
        self._streams.compute.wait_stream(torch.cuda.current_stream(device))
        self.variants: dict[object, _Variant] = {}
        self._pinned_results = weakref.WeakValueDictionary[int, np.ndarray]()

    def start(self, *arrays: np.ndarray) -> Callable[[], np.ndarray]:
        """Queue one frame and return at once. Calling the result waits for its levels."""
        upload, compute, download, _ = self._streams
        with torch.cuda.stream(upload):
            inputs = [upload_array(array, self._device) for array in arrays]
        compute.wait_stream(upload)
        variant = self._get_variant(inputs)
        with torch.cuda.stream(compute):
            for tensor in inputs:
                tensor.record_stream(compute)
            frame = variant.frame
            levels = frame(*inputs)
        download.wait_stream(compute)
        with torch.cuda.stream(download):
            levels.record_stream(download)
            pinned = torch.empty(levels.shape, dtype=levels.dtype, pin_memory=True)
            pinned.copy_(levels, non_blocking=True)
            downloaded = download.record_event()
        variant.frame_count += 1
        if variant.frame_count == COMPILE_AFTER_FRAMES:
            threading.Thread(
                target=variant.capture_and_compile, name="compile", daemon=True
            ).start()

        def wait_for_levels(_frame_in_use: Frame = frame) -> np.ndarray:
            downloaded.synchronize()
            array = pinned.numpy()
            if len(self._pinned_results) >= _MAX_PINNED_RESULTS:
                return array.copy()
            self._pinned_results[id(array)] = array
            return array

        return wait_for_levels

    def compile(self) -> bool:
        """Compile for each input type that has run, and return whether all succeeded."""
        variants = list(self.variants.values())
        for variant in variants:
            variant.capture_and_compile()
        return all(variant.is_compiled for variant in variants)

    def _get_variant(self, inputs: list[Tensor]) -> _Variant:
        input_type = inputs[0].shape, inputs[0].dtype, len(inputs)
        return self.variants.get(input_type) or self.variants.setdefault(
            input_type, _Variant(self._build, self._frame, inputs)
        )


def upload_array(array: np.ndarray, device: torch.device) -> Tensor:
    """Queue a copy of `array` to a contiguous tensor on `device`.

    The host copies it in the order of its memory, and the device undoes any flip or rotation,
    which takes the host ten times as long as a plain copy.
    """
    flipped_axes = tuple(axis for axis, stride in enumerate(array.strides) if stride < 0)
    axis_order = sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))
    source = np.flip(array, flipped_axes).transpose(axis_order)
    dtype = getattr(torch, array.dtype.name)
    pinned = torch.empty(source.shape, dtype=dtype, pin_memory=True)
    np.copyto(pinned.numpy(), source)
    tensor = pinned.to(device, non_blocking=True).permute(*np.argsort(axis_order).tolist())
    if flipped_axes:
        signed_dtype = torch.int16 if dtype == torch.uint16 else dtype  # `flip` lacks uint16.
        tensor = tensor.view(signed_dtype).flip(flipped_axes).view(dtype)
    return tensor.contiguous()
