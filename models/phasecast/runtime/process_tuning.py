"""Every process-wide setting: malloc, the garbage collector and environment variables."""

import atexit
import ctypes
import gc
import os
import platform
import sys
import threading
from pathlib import Path

# From glibc's malloc.h.
_M_TRIM_THRESHOLD = -1
_M_MMAP_MAX = -4
_M_ARENA_MAX = -8

_COLLECTION_DELAY_S = 5


def configure_malloc() -> None:
    """Stop glibc's malloc from returning large buffers to the operating system.

    Otherwise every frame incurs a page fault for each page of each intermediate array. Call this
    before starting render threads: per-thread arenas would not retain large buffers.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, 2**30)
        mallopt(_M_ARENA_MAX, 1)


def limit_onednn_cache() -> None:
    """Limit the convolution caches, for training whose input shape changes at every step.

    oneDNN and torch each cache 1,024 compiled convolutions. These fragment the heap, which then
    grows for the whole run. This has no effect after the first convolution.
    """
    for name in ("ONEDNN_PRIMITIVE_CACHE_CAPACITY", "LRU_CACHE_CAPACITY"):
        os.environ.setdefault(name, "96")


def configure_openmp_wait() -> None:
    """Make OpenMP threads spin longer before they sleep. Call this before importing torch.

    Each thread that calls torch has its own OpenMP team. When the teams, including idle ones,
    oversubscribe the cores, GNU OpenMP puts a team to sleep between operations, which makes a frame
    at least a third slower. This spins ten times as long first, and does not affect a single team.
    """
    if sys.platform == "linux" and not {"OMP_WAIT_POLICY", "GOMP_SPINCOUNT"} & os.environ.keys():
        os.environ.update(OMP_WAIT_POLICY="ACTIVE", GOMP_SPINCOUNT="300000")


def set_default_kernel_cache(directory: Path) -> None:
    """Make Inductor cache its compiled kernels in `directory`, unless the user chose another."""
    os.environ.setdefault("TORCHINDUCTOR_CACHE_DIR", str(directory.resolve()))


def set_opencv_thread_count(thread_count: int) -> None:
    """Limit OpenCV, which ignores OMP_NUM_THREADS, to `thread_count` threads."""
    import cv2

    cv2.setNumThreads(thread_count)


def disable_onnxruntime_telemetry() -> None:
    """Disable ONNX Runtime's telemetry. Call it before the import, which reads the variable."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"


def defer_garbage_collection() -> None:
    """Disable garbage collection during startup, where it takes a third of torch's import time.

    The objects that survive are then frozen, so no frame waits for them to be scanned either.
    """

    def resume_collection() -> None:
        gc.collect()
        gc.freeze()
        gc.enable()

    # This comes first, or the timer thread would leave an arena for a render thread to reuse.
    configure_malloc()
    gc.disable()
    atexit.register(_configure_final_collection)
    timer = threading.Timer(_COLLECTION_DELAY_S, resume_collection)
    timer.daemon = True
    timer.start()


def _configure_final_collection() -> None:
    """Skip the garbage collection at exit, unless Triton would report the objects as leaked."""
    if "triton" in sys.modules:
        gc.unfreeze()
    else:
        gc.freeze()
