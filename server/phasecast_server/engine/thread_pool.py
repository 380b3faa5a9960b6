"""Threads that all render queues of a device share."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from phasecast_server.errors import OutOfMemoryError


class ThreadPool:
    """Starts up to `max_threads` on demand, and reuses the most recently idle one.

    A plain ThreadPoolExecutor rotates through its idle threads, and each thread that calls torch
    has its own OpenMP team and caches. It also runs a task whose `submit` raised.
    """

    def __init__(self, name: str, max_threads: int) -> None:
        self._name = name
        self._slots = asyncio.Semaphore(max_threads)
        self._idle: list[ThreadPoolExecutor] = []

    async def run_in_thread[Result](
        self, work: Callable[[], Result], interrupt: Callable[[], None] | None = None
    ) -> Result:
        """Return `work()`, or raise OutOfMemoryError if no thread can be started for it.

        Cancellation calls `interrupt` and waits for `work` to end, so the caller's locks cover it.
        """
        async with self._slots:
            thread = self._idle.pop() if self._idle else ThreadPoolExecutor(1, self._name)
            try:
                future = asyncio.wrap_future(thread.submit(work))
            except RuntimeError as error:
                raise OutOfMemoryError from error
            try:
                await asyncio.wait([future])
                return future.result()
            except asyncio.CancelledError:
                if interrupt:
                    interrupt()
                await asyncio.gather(future, return_exceptions=True)
                raise
            finally:
                self._idle.append(thread)
                del future  # A traceback that holds its own future is a reference cycle.


@dataclass(frozen=True)
class StagePools:
    """One pool for each pipeline stage, so that a slow stage cannot occupy another's threads."""

    decode: ThreadPool
    render: ThreadPool
    transfer: ThreadPool

    @classmethod
    def from_size(cls, max_threads: int) -> StagePools:
        """Create the three pools, each with up to `max_threads`."""
        return cls(*(ThreadPool(name, max_threads) for name in ("decode", "render", "transfer")))
