"""The order of requests: each is numbered on arrival, and a later result supersedes it."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from weakref import WeakSet

from phasecast_server.engine.notifier import ChangeNotifier
from phasecast_server.errors import FrameNotShownError

# One counter serves all displays, so a request is numbered before its body names the display.
_NUMBERS = itertools.count(1)


@dataclass(frozen=True, eq=False)
class Ticket:
    """A request's position in the order of arrival. Create it when the request arrives."""

    number: int = field(default_factory=_NUMBERS.__next__)
    arrived_at: float = field(default_factory=time.monotonic)
    is_video: bool = False  # whether it is a frame of a live input
    # Set once the request's frame is queued on the device, which can then accept the next one.
    dispatched: asyncio.Event = field(default_factory=asyncio.Event)


class SupersededError(FrameNotShownError):
    """A request whose result was never published, because a later request's was."""

    def __init__(self) -> None:
        super().__init__(0, "superseded", "")
        self.args = ("The request was dropped: a later request to the display superseded it.",)
        self.response_fields = {"shown": False, "outcome": "superseded"}


class RequestOrder:
    """Orders the requests that write one value, such as a display's frame."""

    def __init__(self) -> None:
        self.committed = Ticket(0)
        self._pending: dict[asyncio.Timeout, Ticket] = {}
        self._abandoned = WeakSet[Ticket]()
        self._changes = ChangeNotifier()

    @asynccontextmanager
    async def admit_request(self, ticket: Ticket) -> AsyncIterator[None]:
        """Run the block, or cancel it with SupersededError once a later ticket is committed."""
        self.require_current(ticket)
        scope = asyncio.timeout(None)
        try:
            async with scope:
                self._pending[scope] = ticket
                self._cancel_abandoned()
                yield
        except TimeoutError:
            if not scope.expired():
                raise
            raise SupersededError from None
        finally:
            self._pending.pop(scope, None)
            self._changes.notify_all()

    def commit_request(self, ticket: Ticket) -> None:
        """Record that the result of `ticket` is published, and cancel all earlier work."""
        self.require_current(ticket)
        self.committed = ticket
        self._cancel_pending(lambda pending: pending.number < ticket.number)

    def abandon_request(self, ticket: Ticket) -> None:
        """Record that the sender disconnected: its work is cancelled once any later is admitted."""
        self._abandoned.add(ticket)
        self._cancel_abandoned()

    async def wait_for_earlier(self, ticket: Ticket) -> None:
        """Return once no admitted request is earlier than `ticket`."""
        await self._changes.wait_until(
            lambda: all(pending.number >= ticket.number for pending in self._pending.values())
        )

    def require_current(self, ticket: Ticket) -> None:
        """Raise SupersededError if a later ticket has been committed.

        Call it before any write, since a cancellation reaches its block one loop iteration late.
        """
        if ticket.number < self.committed.number:
            raise SupersededError

    def _cancel_abandoned(self) -> None:
        latest = max((pending.number for pending in self._pending.values()), default=0)
        self._cancel_pending(lambda pending: pending in self._abandoned and pending.number < latest)

    def _cancel_pending(self, predicate: Callable[[Ticket], bool]) -> None:
        for scope, ticket in list(self._pending.items()):
            if predicate(ticket):
                del self._pending[scope]
                scope.reschedule(0)
