"""Inference of an ONNX model on torch tensors, with a timeout and Phasecast's errors."""

import logging
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from textwrap import shorten

import torch
from torch import Tensor

from phasecast.errors import DeviceError, ModelError
from phasecast.onnx_models.graph_runner import FLOAT_DTYPES, GraphRunner, onnxruntime
from phasecast.onnx_models.partitioned_runner import PartitionedRunner
from phasecast.runtime.device import Device

log = logging.getLogger(__name__)


class Session:
    """An inference session that binds tensors in place, so GPU data stays on the device."""

    def __init__(
        self,
        data: bytes,
        device: Device,
        name: str,
        timeout_s: float | None = None,
        size_hint: str = "",
    ) -> None:
        """Load the graph in `data`. `name` identifies the model in error messages.

        `timeout_s` limits one call. `size_hint` is added to the error for a failure on input shapes
        that have never succeeded.
        """
        self._size_hint = size_hint
        self._name = name
        self._timeout_s = timeout_s
        try:
            runner = GraphRunner(data, device)
        except Exception as error:  # ONNX Runtime's exceptions have no common base class.
            raise ModelError(
                f"ONNX Runtime cannot load {name}: {_format_runtime_error(error)}"
            ) from error
        self.inputs = runner.inputs
        self.outputs = runner.outputs
        self.providers = runner.providers
        # ONNX Runtime falls back to the CPU silently.
        if device.is_cuda and "CUDAExecutionProvider" not in self.providers:
            raise DeviceError(
                "ONNX Runtime cannot use the GPU. Install an onnxruntime-gpu for torch's version "
                "of CUDA, or use the device cpu."
            )
        for spec in (*self.inputs, *self.outputs):
            if spec.type not in FLOAT_DTYPES:
                raise ModelError(f"{spec.name[:40]!r} of {name} is a {spec.type}. Use floats.")
        self._runner = self._load_partitioned_runner(data, device) or runner
        self._valid_input_shapes: set[tuple[torch.Size, ...]] = set()

    def __call__(self, *tensors: Tensor) -> list[Tensor]:
        """Run the graph, and return its outputs as float32."""
        inputs = [
            tensor.to(FLOAT_DTYPES[spec.type]).contiguous()
            for spec, tensor in zip(self.inputs, tensors, strict=True)
        ]
        input_shapes = tuple(tensor.shape for tensor in inputs)
        run_options = onnxruntime.RunOptions()
        try:
            with self._enforce_timeout(run_options):
                outputs = self._runner.run(inputs, input_shapes, run_options)
        except Exception as error:
            if run_options.terminate:
                raise ModelError(
                    f"{self._name} was stopped after {self._timeout_s:g} s. If it needs longer, "
                    "raise PHASECAST_MODEL_TIMEOUT_S."
                ) from None
            shape_text = " and ".join(str(tuple(shape)) for shape in input_shapes)
            hint = self._size_hint
            if input_shapes in self._valid_input_shapes:
                hint = "It ran on other values of that shape."
            parts = f"Cannot run {self._name} on {shape_text}.", hint, _format_runtime_error(error)
            raise ModelError(" ".join(filter(None, parts))) from error
        self._valid_input_shapes.add(input_shapes)
        return [tensor.float() for tensor in outputs]

    def _load_partitioned_runner(self, data: bytes, device: Device) -> PartitionedRunner | None:
        """Return a runner that uses torch's FFT, or None if the model must run as one graph."""
        if b"DFT" not in data:  # This avoids parsing most models again.
            return None
        input_names = [spec.name for spec in self.inputs]
        output_names = [spec.name for spec in self.outputs]
        try:
            return PartitionedRunner(data, device, input_names, output_names)
        except Exception as error:  # The whole graph has loaded, so no failure here is fatal.
            log.info("%s runs as one graph: %s", self._name, _format_runtime_error(error))
            return None

    @contextmanager
    def _enforce_timeout(self, run_options: onnxruntime.RunOptions) -> Iterator[None]:
        """Set the terminate flag after the timeout. The runners check it between nodes."""
        timer = threading.Timer(self._timeout_s or 0, setattr, (run_options, "terminate", True))
        if self._timeout_s:
            timer.start()
        try:
            yield
        finally:
            timer.cancel()


def _format_runtime_error(error: Exception) -> str:
    """Strip the status code and the source locations from an ONNX Runtime message."""
    message = re.sub(r"^\[ONNXRuntimeError\] : \d+ : \w+ :|\S+\.(cc|h):\d+", "", str(error))
    return shorten(message, 300)
