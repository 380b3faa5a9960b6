"""Priority of live display frames over batch work on the same device."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from torch.overrides import TorchFunctionMode

from phasecast.errors import PhasecastError
from phasecast.io.yielding import YIELD_HOOK

# While a display is live, other work sleeps this many times as long as it runs, so it is throttled
# but never starved. OS priorities affect neither a GPU nor a core's sibling hardware thread.
THROTTLE_RATIO = 6
MAX_THROTTLE_S = 3
_TIME_SLICE_S = 0.005  # With shorter slices, switching would cost both sides more than it saves.
_GPU_WAIT_TIMEOUT_S = 0.1
_IDLE_AFTER_S = 1


class PriorityGate:
    """Throttles batch work on one device while live frames are in progress."""

    def __init__(self, is_gpu: bool) -> None:
        self._is_gpu = is_gpu
        self._live_frame_count = 0
        self._no_live_frames = threading.Event()
        self._no_live_frames.set()
        self._last_frame_at = float("-inf")
        self.is_closing = False

    @contextmanager
    def track_live_frame(self) -> Iterator[None]:
        """Count a live frame as in progress within this context. Call it on the event loop."""
        self._live_frame_count += 1
        self._no_live_frames.clear()
        try:
            yield
        finally:
            self._last_frame_at = time.monotonic()
            self._live_frame_count -= 1
            if not self._live_frame_count:
                self._no_live_frames.set()

    @property
    def is_idle(self) -> bool:
        """Whether no live frame is in progress, or has been for the last second."""
        return not self._live_frame_count and time.monotonic() - self._last_frame_at > _IDLE_AFTER_S

    @contextmanager
    def throttle_batch_work(self, timeout_s: float) -> Iterator[None]:
        """Make this thread sleep between torch operations while live frames are in progress.

        It also sleeps between the blocks of a text table. An operation after `timeout_s` raises
        PhasecastError. On a GPU the thread waits only on entry, because later it may hold the lock
        that a frame needs to be queued.
        """
        resumed_at = time.monotonic()
        deadline = resumed_at + timeout_s

        def yield_to_live_frames() -> None:
            nonlocal resumed_at
            if (now := time.monotonic()) - resumed_at < _TIME_SLICE_S:
                return
            if now > deadline or self.is_closing:
                raise PhasecastError(
                    f"The work was stopped after {timeout_s:g} s. Reduce the request's size, or "
                    "raise PHASECAST_WORK_TIMEOUT_S."
                )
            if not self._is_gpu:
                self._no_live_frames.wait(min(THROTTLE_RATIO * (now - resumed_at), MAX_THROTTLE_S))
            resumed_at = time.monotonic()

        if self._is_gpu:
            self._no_live_frames.wait(_GPU_WAIT_TIMEOUT_S)
        with _PreOpHookMode(yield_to_live_frames), YIELD_HOOK.set(yield_to_live_frames):
            yield


def interrupt_when_cancelled(cancelled: threading.Event) -> TorchFunctionMode:
    """Return a context in which the next torch operation raises once `cancelled` is set."""

    def check_cancelled() -> None:
        if cancelled.is_set():
            raise InterruptedError("The render was cancelled.")

    return _PreOpHookMode(check_cancelled)


class _PreOpHookMode(TorchFunctionMode):
    def __init__(self, hook: Callable[[], None]) -> None:
        super().__init__()
        self._hook = hook

    def __torch_function__(
        self, func: Callable[..., Any], types: object, args: Any = (), kwargs: Any = None
    ) -> Any:
        self._hook()
        return func(*args, **(kwargs or {}))
