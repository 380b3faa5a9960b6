"""Where displays are stored, with the server that owns each. All calls block on the database."""

from dataclasses import dataclass, replace
from typing import Any

import sqlalchemy as sql

from phasecast.alignment import Alignment
from phasecast.optics.bench import Bench
from phasecast_server.errors import ConflictError, MisdirectedRequestError
from phasecast_server.render_config import RenderConfig
from phasecast_server.storage.repositories.calibrations import (
    CalibrationRepository,
    select_calibration_ids,
)
from phasecast_server.storage.repositories.job_references import require_unused_by_jobs
from phasecast_server.storage.repositories.models import ModelRepository, is_stored_model
from phasecast_server.storage.repositories.nodes import select_live_names
from phasecast_server.storage.schema import CALIBRATIONS, DISPLAYS, NODES
from phasecast_server.storage.store import Store

MAX_DISPLAYS = 64


@dataclass(frozen=True)
class DisplayRecord:
    """A display's stored settings and its owner."""

    name: str
    render_config: RenderConfig
    alignment: Alignment
    is_local: bool  # whether this server owns it
    server_url: str | None  # of the owner, if that is another live server


class DisplayRepository:
    """Stored displays. `server_name` identifies this server in a shared store."""

    def __init__(self, store: Store, server_name: str | None = None) -> None:
        self._store = store
        self._server_name = server_name
        self._calibrations = CalibrationRepository(store)

    def list_records(self, name: str | None = None) -> list[DisplayRecord]:
        """Return all displays sorted by name, or only the display `name`."""
        is_live_owner = sql.and_(
            NODES.c.name == DISPLAYS.c.server, NODES.c.expires > self._store.now_s
        )
        query = (
            sql.select(DISPLAYS, NODES.c.url)
            .outerjoin(NODES, is_live_owner)
            .order_by(DISPLAYS.c.name)
        )
        with self._store.begin_transaction() as connection:
            rows = connection.execute(query).all()
        return [self._parse_row(row) for row in rows if name in (None, row.name)]

    def _parse_row(self, row: sql.Row[Any]) -> DisplayRecord:
        bench = Bench.parse(row.bench)
        is_local = row.server == self._server_name
        render_config = RenderConfig(
            bench,
            row.method,
            select_calibration_ids(self._calibrations.list_active(row.name), bench),
        )
        server_url = None if is_local else row.url
        alignment = Alignment(**row.alignment)
        # Earlier releases could store a carrier with a calibration, where it had no effect.
        if render_config.calibrations:
            alignment = replace(alignment, carrier_x_mrad=0, carrier_y_mrad=0)
        return DisplayRecord(row.name, render_config, alignment, is_local, server_url)

    def claim_display(self, name: str) -> DisplayRecord | None:
        """Take ownership of the display `name`, or return None if it does not exist.

        Raises MisdirectedRequestError if another live server owns it.
        """
        while record := next(iter(self.list_records(name)), None):
            if record.is_local:
                return record
            if record.server_url:
                raise MisdirectedRequestError(name, record.server_url)
            owner = DISPLAYS.c.server
            is_unowned = sql.or_(owner.is_(None), owner.not_in(select_live_names(self._store)))
            update = (
                DISPLAYS.update()
                .filter_by(name=name)
                .where(is_unowned)
                .values(server=self._server_name)
            )
            with self._store.begin_exclusive() as connection:
                connection.execute(update)
        return None

    def save(self, name: str, render_config: RenderConfig) -> None:
        """Insert or update the bench and method of the display `name`."""
        values = {"bench": render_config.bench.to_dict(), "method": render_config.method}
        with self._store.begin_exclusive() as connection:
            if is_stored_model(
                render_config.method
            ):  # The model may have been deleted since warm-up.
                ModelRepository(self._store).get_version(render_config.method)
            if name in (names := connection.scalars(sql.select(DISPLAYS.c.name)).all()):
                self._execute_as_owner(connection, name, DISPLAYS.update().values(values))
            else:
                require_display_capacity(len(names))
                insert = DISPLAYS.insert().values(name=name, server=self._server_name, **values)
                connection.execute(insert)

    def save_alignment(self, name: str, alignment: Alignment) -> None:
        """Update the alignment of the display `name`."""
        with self._store.begin_transaction() as connection:
            self._execute_as_owner(
                connection, name, DISPLAYS.update().values(alignment=alignment.to_dict())
            )

    def delete(self, name: str) -> None:
        """Delete the display `name` and its calibrations, unless a job uses it."""
        with self._store.begin_exclusive() as connection:
            require_unused_by_jobs(connection, "display", [name], f"the display {name}")
            self._execute_as_owner(connection, name, DISPLAYS.delete())
            connection.execute(CALIBRATIONS.delete().filter_by(display=name))

    def _execute_as_owner(
        self, connection: sql.Connection, name: str, statement: sql.Update | sql.Delete
    ) -> None:
        if not connection.execute(
            statement.filter_by(name=name, server=self._server_name)
        ).rowcount:
            raise ConflictError(f"Another server has just claimed {name}. Retry the request.")


def require_display_capacity(display_count: int) -> None:
    """Raise ConflictError if another display would exceed MAX_DISPLAYS."""
    if display_count >= MAX_DISPLAYS:
        raise ConflictError(f"The limit of {MAX_DISPLAYS} displays is reached. Delete one.")
