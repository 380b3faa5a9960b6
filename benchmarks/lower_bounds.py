"""Measured lower bounds on a job's run time, and its peak memory."""

import re
import socket
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path
from typing import Any
from unittest.mock import patch

from torch.profiler import ProfilerActivity, profile, record_function
from torch.utils._python_dispatch import TorchDispatchMode

_ONNX_EVENT = "onnxruntime"
_CPU_KERNELS = re.compile(
    rf"aten::(_fft_...|_convolution|convolution_backward|mm|bmm|addmm_?)|{_ONNX_EVENT}"
)
_GPU_KERNELS = re.compile("fft|conv|gemm|cudnn|xmma", re.IGNORECASE)


def profile_kernel_ms(call: Callable[[], object], is_cuda: bool) -> float:
    """Measure the ms that `call` spends in FFTs, convolutions, matrix products and ONNX Runtime."""
    session_module = sys.modules.get("phasecast.onnx_models.session")
    original_call: Any = session_module and session_module.Session.__call__

    def call_with_profiler_label(*args: Any) -> Any:
        with record_function(_ONNX_EVENT):
            return original_call(*args)

    activity = ProfilerActivity.CUDA if is_cuda else ProfilerActivity.CPU
    session_patch = (
        patch.object(session_module.Session, "__call__", call_with_profiler_label)
        if session_module
        else nullcontext()
    )
    with session_patch, profile(activities=[activity]) as trace:
        call()
    events = trace.key_averages()
    if is_cuda:
        return (
            sum(event.self_device_time_total for event in events if _GPU_KERNELS.search(event.key))
            / 1e3
        )
    return sum(event.cpu_time_total for event in events if _CPU_KERNELS.fullmatch(event.key)) / 1e3


class _KernelTimer(TorchDispatchMode):
    elapsed_ms = 0.0

    def __torch_dispatch__(self, func: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        start = time.perf_counter()
        result = func(*args, **kwargs or {})
        if _CPU_KERNELS.fullmatch(name := func._schema.name) or name == "aten::convolution":
            self.elapsed_ms += 1000 * (time.perf_counter() - start)
        return result


def time_kernels_ms(call: Callable[[], object]) -> float:
    """Like `profile_kernel_ms` on a CPU, for a job whose profiler trace would exhaust memory."""
    with _KernelTimer() as timer:
        call()
    return timer.elapsed_ms


def measure_loopback_ms(byte_count: int) -> float:
    """Measure the time to transfer `byte_count` bytes over loopback, in ms."""
    with (
        socket.create_server(("127.0.0.1", 0)) as listener,
        ThreadPoolExecutor(1) as pool,
        socket.create_connection(listener.getsockname()) as sender,
        listener.accept()[0] as receiver,
    ):
        data = bytes(byte_count)
        start = time.perf_counter()
        pool.submit(sender.sendall, data)
        receiver.makefile("rb").read(byte_count)
        return 1000 * (time.perf_counter() - start)


def read_peak_mb(process: int | str = "self") -> float:
    """Read the peak resident memory of `process`, in MB. Linux only."""
    return int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{process}/status").read_text())[0]) / 1e3
