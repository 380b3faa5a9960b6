"""One ONNX Runtime session, which binds torch tensors in place so that GPU data stays there."""

from collections.abc import Callable, Hashable
from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from phasecast.onnx_models.cuda_provider import CudaProvider
from phasecast.runtime.cuda_graph import CAPTURE_LOCK
from phasecast.runtime.device import Device
from phasecast.runtime.process_tuning import disable_onnxruntime_telemetry

disable_onnxruntime_telemetry()

import onnxruntime  # noqa: E402

FLOAT_DTYPES = {
    "tensor(float)": torch.float32,
    "tensor(float16)": torch.float16,
    "tensor(double)": torch.float64,
}
BINDABLE_DTYPES = FLOAT_DTYPES | {
    f"tensor({name})": getattr(torch, name)
    for name in ("bool", "uint8", "int8", "int16", "int32", "int64")
}


class TensorSpec(NamedTuple):
    """The name, shape and element type of a graph's input or output."""

    name: str
    shape: tuple[int | None, ...]  # None where the size is dynamic
    type: str


class GraphRunner:
    """Runs one graph in ONNX Runtime, and passes its exceptions on."""

    def __init__(self, data: bytes, device: Device, *, is_segment: bool = False) -> None:
        """Load the graph in `data`. `is_segment` states that it is part of a partitioned model."""
        self._device = device.torch
        self._is_segment = is_segment
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        options.log_severity_level = 4  # Errors are raised, so do not also log them.
        # Spinning idle threads would compete with torch's FFTs for cores.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        options.enable_mem_pattern = False  # Its preallocated block would add to peak memory.
        # With an arena each, a model would retain the sum of its segments' peak memory.
        options.enable_cpu_mem_arena = not is_segment
        cuda_providers = []
        self._order_run: Callable[[], AbstractContextManager[None]] = nullcontext
        if device.is_cuda:
            provider = CudaProvider(device.torch)
            self._order_run = provider.order_run
            cuda_providers.append(("CUDAExecutionProvider", provider.options))
            onnxruntime.preload_dlls()  # from the NVIDIA wheels, which are on no search path
        # Creating a session, and its first run, synchronise the device.
        self._capture_guard = CAPTURE_LOCK if device.is_cuda else nullcontext()
        with self._capture_guard:
            self._session = onnxruntime.InferenceSession(
                data, options, [*cuda_providers, "CPUExecutionProvider"], enable_fallback=0
            )
        # These fail if a name in the graph is not UTF-8.
        self.inputs = [_make_tensor_spec(node) for node in self._session.get_inputs()]
        self.outputs = [_make_tensor_spec(node) for node in self._session.get_outputs()]
        self.providers: list[str] = self._session.get_providers()
        self._output_shapes: dict[Hashable, list[torch.Size]] = {}

    def run(
        self, inputs: list[Tensor], shape_key: Hashable, run_options: onnxruntime.RunOptions
    ) -> list[Tensor]:
        """Run the graph. Calls with an equal `shape_key` are expected to return equal shapes."""
        inputs = [tensor.contiguous() for tensor in inputs]
        if shape_key in self._output_shapes:
            try:
                return self._run_bound(inputs, self._output_shapes[shape_key], run_options)
            except Exception:
                # Inside a model, a shape can depend on values, as it does after NonZero.
                if not self._is_segment or run_options.terminate:
                    raise
        outputs = self._run_unbound(inputs, run_options)
        self._output_shapes[shape_key] = [tensor.shape for tensor in outputs]
        return outputs

    def _run_unbound(
        self, inputs: list[Tensor], run_options: onnxruntime.RunOptions
    ) -> list[Tensor]:
        """Run through host memory, which determines the output shapes for later bound runs."""
        feed = {
            spec.name: tensor.cpu().numpy()
            for spec, tensor in zip(self.inputs, inputs, strict=True)
        }
        with self._order_run(), self._capture_guard:
            arrays = self._session.run(None, feed, run_options)
        return [
            torch.from_numpy(array).to(self._select_device(spec, array.ndim))
            for spec, array in zip(self.outputs, arrays, strict=True)
        ]

    def _run_bound(
        self,
        inputs: list[Tensor],
        output_shapes: list[torch.Size],
        run_options: onnxruntime.RunOptions,
    ) -> list[Tensor]:
        outputs = [
            torch.empty(
                shape,
                dtype=BINDABLE_DTYPES[spec.type],
                device=self._select_device(spec, len(shape)),
            )
            for spec, shape in zip(self.outputs, output_shapes, strict=True)
        ]
        binding = self._session.io_binding()
        for bind, specs, tensors in (
            (binding.bind_input, self.inputs, inputs),
            (binding.bind_output, self.outputs, outputs),
        ):
            for spec, tensor in zip(specs, tensors, strict=True):
                bind(
                    spec.name,
                    tensor.device.type,
                    tensor.device.index or 0,
                    np.dtype(str(tensor.dtype).removeprefix("torch.")).type,
                    tuple(tensor.shape),
                    tensor.data_ptr(),
                )
        # ONNX Runtime synchronises its stream at the end, so outputs on the host are complete.
        with self._order_run():
            self._session.run_with_iobinding(binding, run_options)
        return outputs

    def _select_device(self, spec: TensorSpec, rank: int) -> torch.device:
        """Keep sizes and shapes on the host, where both ONNX Runtime and torch read them."""
        is_shape = spec.type == "tensor(int64)" and rank <= 1
        return torch.device("cpu") if is_shape else self._device


def _make_tensor_spec(node: onnxruntime.NodeArg) -> TensorSpec:
    shape = tuple(size if isinstance(size, int) and size > 0 else None for size in node.shape)
    return TensorSpec(node.name, shape, node.type)
