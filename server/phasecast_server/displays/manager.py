"""Creating, reconfiguring and deleting the displays that this server owns."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import replace
from weakref import WeakValueDictionary

from phasecast.alignment import Alignment
from phasecast.errors import AlignmentError, BenchError, MethodError, PhasecastError
from phasecast.hologram import require_levels
from phasecast.methods.registry import select_default_method
from phasecast.optics.bench import Bench
from phasecast_server.displays.config import DisplayConfig
from phasecast_server.displays.display import Display
from phasecast_server.displays.packed_frame import require_streamable
from phasecast_server.displays.reconfiguration import reconfigure_display
from phasecast_server.displays.sequence import FrameSequence
from phasecast_server.engine.scheduler import RenderEngine
from phasecast_server.errors import NotFoundError, StoreError
from phasecast_server.observability.logs import make_log_fields
from phasecast_server.render_config import RenderConfig
from phasecast_server.storage.repositories.calibrations import (
    CalibrationRepository,
    select_calibration_ids,
)
from phasecast_server.storage.repositories.displays import (
    DisplayRecord,
    DisplayRepository,
    require_display_capacity,
)
from phasecast_server.storage.repositories.models import ModelRepository
from phasecast_server.storage.repositories.nodes import Lease
from phasecast_server.storage.store import Store

_LEASE_POLL_INTERVAL_S = 0.1
log = logging.getLogger(__name__)


class DisplayManager:
    """This server's displays. In a shared store, it owns them only while `lease` is valid."""

    def __init__(
        self, store: Store, models: ModelRepository, engine: RenderEngine, lease: Lease | None
    ) -> None:
        self._models = models
        self._engine = engine
        self._lease = lease
        self._store = store
        self.calibrations = CalibrationRepository(store)
        self.repository = DisplayRepository(store, lease.node.name if lease else None)
        self._lease_term = lease.lease_term if lease else None
        self._displays_by_name: dict[str, Display] = {}
        self._locks = WeakValueDictionary[str, asyncio.Lock]()
        for record in self.repository.list_records():
            if record.is_local:
                self._open_display(record)

    def list_displays(self) -> list[Display]:
        """Return the displays that are open on this server, sorted by name."""
        return [self._displays_by_name[name] for name in sorted(self._displays_by_name)]

    async def list_remote_displays(self) -> list[DisplayRecord]:
        """Return the records of a shared store's displays that are not open on this server."""
        records = await asyncio.to_thread(self.repository.list_records) if self._lease else []
        return [record for record in records if record.name not in self._displays_by_name]

    async def get(self, name: str) -> Display:
        """Return the display `name`, and claim it if no live server owns it."""
        self.require_lease()
        if name in self._displays_by_name:
            return self._displays_by_name[name]
        async with self.lock_display(name) as display:
            return display

    @asynccontextmanager
    async def lock_display(self, name: str) -> AsyncIterator[Display]:
        """Yield the display `name` while holding its lock, which serialises config changes."""
        async with self._locks.setdefault(name, asyncio.Lock()):
            if not (display := await self._claim_display(name)):
                raise _make_not_found_error(name)
            yield display

    async def _claim_display(self, name: str) -> Display | None:
        term = self.require_lease()
        if name not in self._displays_by_name and self._lease:
            record = await asyncio.to_thread(self.repository.claim_display, name)
            if record and self.require_lease() == term:
                self._open_display(record)
                log.info("Claimed a display.", extra=make_log_fields(display=name))
        return self._displays_by_name.get(name)

    def _open_display(self, record: DisplayRecord) -> None:
        config = DisplayConfig.from_settings(record.render_config, record.alignment)
        render_queue = self._engine.open_queue(record.name, record.render_config.bench)
        self._displays_by_name[record.name] = Display(record.name, config, render_queue)

    def _close_display(self, display: Display, reason: str) -> None:
        if not display.close_reason:
            del self._displays_by_name[display.name]
            display.close(reason)
            self._engine.close_queue(display.render_queue)

    def require_lease(self) -> int | None:
        """Return the lease's term, or raise StoreError if the lease has expired.

        A change of term closes all displays, since another server may have claimed any of them.
        """
        if self._lease and (term := self._lease.lease_term) != self._lease_term:
            self._lease_term = term
            for display in self.list_displays():
                log.warning(
                    "Closed a display: the lease expired.",
                    extra=make_log_fields(display=display.name),
                )
                self._close_display(
                    display, "The server lost its database connection and closed the display."
                )
        if self._lease and not self._lease_term:
            raise StoreError(
                "The server has lost its database connection, and cannot serve displays."
            )
        return self._lease_term

    async def watch_lease(self) -> None:
        """Poll the lease until cancelled, so that displays close as soon as it expires."""
        while self._lease:
            with suppress(StoreError):
                self.require_lease()
            await asyncio.sleep(_LEASE_POLL_INTERVAL_S)

    async def warm_up(self) -> None:
        """Run a warm-up render for each display. A PhasecastError is only logged."""
        for display in self.list_displays():
            try:
                await display.render_queue.warm_up(display.focused_config)
            except PhasecastError as error:
                log.warning("%s", error, extra=make_log_fields(display=display.name))

    def create_sequence(self) -> FrameSequence:
        """Return an empty sequence whose files count against the store's quota."""
        return FrameSequence(self._store)

    async def put(self, name: str, bench: Bench | None, method: str | None) -> Display:
        """Create or reconfigure a display. If `bench` is None, it keeps its current bench.

        If `method` is None, it keeps its current method if that supports the bench, and otherwise
        uses the bench's default method.
        """
        async with self._locks.setdefault(name, asyncio.Lock()):
            display = await self._claim_display(name)
            if not (bench := bench or (display.render_config.bench if display else None)):
                raise _make_not_found_error(name)
            require_levels(bench)
            require_streamable(bench)
            if method is None:
                method = select_default_method(None, bench)
                if display and display.render_config.method != method:
                    with suppress(BenchError, MethodError):
                        return await self._configure_display(
                            name, display, bench, display.render_config.method
                        )
            return await self._configure_display(name, display, bench, method)

    async def _configure_display(
        self, name: str, display: Display | None, bench: Bench, method: str
    ) -> Display:
        term = self._lease_term
        render_config = RenderConfig(
            bench,
            await asyncio.to_thread(self._models.resolve_method_name, method),
            select_calibration_ids(
                await asyncio.to_thread(self.calibrations.list_active, name), bench
            ),
        )

        async def save() -> None:
            await asyncio.to_thread(self.repository.save, name, render_config)
            if self.require_lease() != term:
                raise StoreError("The server lost its database connection. Retry the request.")

        if not display:
            return await self._create_display(name, render_config, save)
        if render_config == display.render_config:
            await display.render_queue.warm_up(display.focused_config)
        await reconfigure_display(display, await _build_config(display, render_config), save)
        self._engine.set_queue_load(display.render_queue, bench)
        return display

    async def _create_display(
        self, name: str, render_config: RenderConfig, save: Callable[[], Awaitable[None]]
    ) -> Display:
        require_display_capacity(
            self._engine.display_count
        )  # includes displays that are being created
        render_queue = self._engine.open_queue(name, render_config.bench)
        try:
            await render_queue.warm_up(render_config)
            await save()
        except BaseException:
            self._engine.close_queue(render_queue)
            raise
        self._displays_by_name[name] = Display(
            name, DisplayConfig.from_settings(render_config, Alignment()), render_queue
        )
        return self._displays_by_name[name]

    async def delete(self, name: str) -> None:
        """Delete the display `name` from the store, and close it."""
        async with self.lock_display(name) as display:
            await asyncio.to_thread(self.repository.delete, name)
            self._close_display(display, "The display was deleted.")


async def _build_config(display: Display, render_config: RenderConfig) -> DisplayConfig:
    if render_config.bench == display.render_config.bench:
        return replace(display.config, render_config=render_config)
    try:
        return await asyncio.to_thread(
            DisplayConfig.from_settings, render_config, display.alignment
        )
    except AlignmentError as error:
        raise AlignmentError(f"Change the display's alignment first. {error}") from error


def _make_not_found_error(name: str) -> NotFoundError:
    return NotFoundError(
        f"There is no display {name[:64]!r}. Create it with PUT /v1/displays/NAME."
    )
