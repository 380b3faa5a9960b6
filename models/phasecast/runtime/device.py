"""Selection of the compute device and its precision."""

import re
from dataclasses import dataclass

import torch as pytorch

from phasecast.errors import DeviceError


@dataclass(frozen=True)
class Device:
    """A torch device, and the dtype in which networks run on it."""

    torch: pytorch.device
    dtype: pytorch.dtype  # of network activations; phase is always float32

    @classmethod
    def from_name(cls, name: str = "auto") -> Device:
        """Parse "auto", "cpu", "cuda" or "cuda:N". Only "auto" falls back to the CPU."""
        name = name.strip().lower()
        gpu_count = pytorch.cuda.device_count()
        if name == "cpu" or (name == "auto" and not pytorch.cuda.is_available()):
            return cls(pytorch.device("cpu"), _select_dtype(_has_cpu_bfloat16()))
        if not (match := re.fullmatch(r"auto|cuda(?::([0-9]{1,3}))?", name)):
            raise DeviceError(f"Unknown device {name[:40]!r}. Use auto, cpu, cuda or cuda:N.")
        index = int(match[1] or 0)
        if not pytorch.cuda.is_available() or index >= gpu_count:
            raise DeviceError(
                f"Device {name} is unavailable: torch {pytorch.__version__} finds "
                f"{gpu_count} CUDA GPUs. Check the driver and the torch build, or use the "
                "device cpu."
            )
        is_ampere_or_later = pytorch.cuda.get_device_capability(index)[0] >= 8
        return cls(pytorch.device("cuda", index), _select_dtype(is_ampere_or_later))

    @classmethod
    def parse_list(cls, names: str = "auto") -> list[Device]:
        """Parse comma-separated names. "auto" alone means every GPU, or the CPU if none exists."""
        if names.strip().lower() == "auto" and pytorch.cuda.is_available():
            return [cls.from_name(f"cuda:{index}") for index in range(pytorch.cuda.device_count())]
        return [cls.from_name(name) for name in names.split(",")]

    @property
    def is_cuda(self) -> bool:
        """Whether this is a CUDA GPU."""
        return self.torch.type == "cuda"

    @property
    def has_tensor_cores(self) -> bool:
        """Whether half-precision matrix products are faster here than FFTs."""
        return self.is_cuda and self.dtype == pytorch.bfloat16

    def autocast(self) -> pytorch.autocast:
        """Return a context manager in which torch modules run in `dtype`."""
        return pytorch.autocast(self.torch.type, pytorch.bfloat16, self.dtype == pytorch.bfloat16)

    def __str__(self) -> str:
        if self.is_cuda:
            hardware = pytorch.cuda.get_device_name(self.torch)
        else:
            hardware = f"{pytorch.get_num_threads()} threads"
        return f"{self.torch} ({hardware}, {str(self.dtype).removeprefix('torch.')})"


def _has_cpu_bfloat16() -> bool:
    # oneDNN can also emulate bfloat16, which is slower than float32.
    return pytorch.backends.mkldnn.is_available() and bool(
        pytorch.cpu.get_capabilities().get("avx512_bf16")
    )


def _select_dtype(has_bfloat16: bool) -> pytorch.dtype:
    return pytorch.bfloat16 if has_bfloat16 else pytorch.float32
