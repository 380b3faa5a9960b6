"""Cooperative scheduling for readers that hold the GIL and call no torch operation."""

import time
from collections.abc import Callable
from contextvars import ContextVar

# A server sets this, to pause a reader for live frames or to stop it with an exception.
YIELD_HOOK: ContextVar[Callable[[], None] | None] = ContextVar("yield_hook", default=None)


def yield_to_other_threads() -> None:
    """Call this context's YIELD_HOOK, and release the GIL. Call it about once per millisecond.

    Otherwise another thread waits 5 ms each time that it needs the GIL, as after a torch operation.
    """
    if hook := YIELD_HOOK.get():
        hook()
    time.sleep(0)
