"""Waiting on the event loop for a condition to become true."""

import asyncio
from collections.abc import Callable


class ChangeNotifier:
    """A condition variable without a lock, so that synchronous code can notify it."""

    def __init__(self) -> None:
        self._changed = asyncio.Event()

    def notify_all(self) -> None:
        """Make every waiter evaluate its predicate again."""
        self._changed.set()
        self._changed = asyncio.Event()

    async def wait(self) -> None:
        """Return at the next notification."""
        await self._changed.wait()

    async def wait_until(self, predicate: Callable[[], object]) -> None:
        """Return as soon as `predicate()` is true, without suspending if it already is."""
        while not predicate():
            await self.wait()
