"""Where each display's calibrations are stored. All calls block on the database."""

import time
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from typing import Any

import sqlalchemy as sql

from phasecast.alignment import Alignment
from phasecast.optics.bench import Bench
from phasecast.optics.calibrated.calibration import (
    Calibration,
    WavelengthCalibration,
    get_compatibility_key,
)
from phasecast.optics.calibrated.report import CalibrationReport
from phasecast_server.errors import ConflictError, NotFoundError
from phasecast_server.storage.repositories.job_references import require_unused_by_jobs
from phasecast_server.storage.schema import CALIBRATIONS, DISPLAYS, select_next_version
from phasecast_server.storage.store import Store

MAX_CALIBRATIONS = 48  # per display

_IS_NOT_DELETED = CALIBRATIONS.c.file.is_not(None)


@dataclass(frozen=True)
class CalibrationRecord:
    """A stored fit for one wavelength. A display has one version sequence for all wavelengths."""

    display: str
    version: int
    id: str
    created: float
    wavelength_nm: float
    active: bool
    accepted: bool
    bench: Bench
    report: dict[str, Any]
    summary: list[str]

    def is_for_bench(self, bench: Bench) -> bool:
        """Return whether it measured the panel of `bench`, at one of its wavelengths."""
        return get_compatibility_key(self.bench) in map(
            get_compatibility_key, bench.split_by_colour()
        )

    def require_usable(self, bench: Bench) -> None:
        """Raise unless the fit was accepted, and is for the panel and a wavelength of `bench`."""
        CalibrationReport(**self.report).require_accepted()
        if not self.is_for_bench(bench):
            raise ConflictError(
                f"The calibration {self.version} is for a different panel or wavelength than the "
                "display's current bench."
            )


class CalibrationRepository:
    """Versioned calibrations, by display name."""

    def __init__(self, store: Store) -> None:
        self._store = store

    def list_records(self, display: str) -> list[CalibrationRecord]:
        """Return the calibrations of `display`, in version order."""
        columns = [column for column in CALIBRATIONS.c if column is not CALIBRATIONS.c.file]
        query = sql.select(*columns).where(_IS_NOT_DELETED, CALIBRATIONS.c.display == display)
        with self._store.begin_transaction() as connection:
            return [_parse_row(row) for row in connection.execute(query.order_by("version"))]

    def list_active(self, display: str) -> list[CalibrationRecord]:
        """Return the calibrations of `display` that are marked active."""
        return [record for record in self.list_records(display) if record.active]

    def get_record(self, display: str, version: int) -> CalibrationRecord:
        """Return one calibration of `display`, or raise NotFoundError."""
        for record in self.list_records(display):
            if record.version == version:
                return record
        raise NotFoundError(f"The display {display} has no calibration {version}.")

    def require_capacity(self, display: str, count: int = 1) -> None:
        """Raise ConflictError if `count` more calibrations would exceed MAX_CALIBRATIONS."""
        if len(self.list_records(display)) + count > MAX_CALIBRATIONS:
            raise ConflictError(
                f"The display {display} would exceed the limit of {MAX_CALIBRATIONS} calibrations. "
                "Delete one."
            )

    def add(
        self,
        display: str,
        fit: WavelengthCalibration,
        outer_connection: sql.Connection | None = None,
    ) -> int:
        """Store `fit` as the display's next version, inactive, and return the version number."""
        file = Calibration((fit,)).to_bytes()
        values = {
            "display": display,
            "version": select_next_version(CALIBRATIONS, CALIBRATIONS.c.display == display),
            "id": uuid.uuid4().hex,
            "created": time.time(),
            "active": False,
            "bench": fit.bench.to_dict(),
            "report": asdict(fit.report),
            "file": file,
        }
        with self._store.begin_exclusive(outer_connection) as connection:
            self._store.require_quota(len(file), connection)
            insert = CALIBRATIONS.insert().values(values).returning(CALIBRATIONS.c.version)
            version = connection.execute(insert).scalar_one()
            if not connection.scalar(sql.select(DISPLAYS.c.name).filter_by(name=display)):
                raise NotFoundError(f"The display {display} has been deleted.")
        return version

    def load(self, ids: Sequence[str]) -> Calibration | None:
        """Load the fits with `ids` as one calibration. Return None if `ids` is empty."""
        if not ids:
            return None
        with self._store.begin_transaction() as connection:
            query = sql.select(CALIBRATIONS.c.file)
            files = [connection.scalar(query.filter_by(id=id)) for id in dict.fromkeys(ids)]
        if None in files:
            raise ConflictError(
                "The display's calibration has just been deleted. Retry the request."
            )
        return Calibration(tuple(Calibration.load(file).fits[0] for file in files if file))

    def set_active(self, display: str, records: Iterable[CalibrationRecord]) -> None:
        """Mark `records` active, and all other calibrations of `display` inactive."""
        with self._store.begin_transaction() as connection:
            is_active = CALIBRATIONS.c.id.in_([record.id for record in records])
            connection.execute(
                CALIBRATIONS.update().filter_by(display=display).values(active=is_active)
            )

    def delete(self, record: CalibrationRecord) -> None:
        """Delete a calibration's file. Its row remains, so a version number is never reused."""
        with self._store.begin_exclusive() as connection:
            description = f"the calibration {record.version}"
            require_unused_by_jobs(connection, "calibrations", [record.id], description)
            connection.execute(CALIBRATIONS.update().filter_by(id=record.id).values(file=None))


def select_calibration_ids(records: Iterable[CalibrationRecord], bench: Bench) -> tuple[str, ...]:
    """Return one calibration id per colour of `bench`, or () unless every colour has one.

    A frame cannot mix calibrated and ideal levels.
    """
    ids_by_key = {get_compatibility_key(record.bench): record.id for record in records}
    compatibility_keys = [
        get_compatibility_key(colour_bench) for colour_bench in bench.split_by_colour()
    ]
    return (
        tuple(ids_by_key[key] for key in compatibility_keys)
        if ids_by_key.keys() >= set(compatibility_keys)
        else ()
    )


def has_carrier(alignment: Alignment) -> bool:
    """Return whether `alignment` has a carrier, which excludes a calibration."""
    return bool(alignment.carrier_x_mrad or alignment.carrier_y_mrad)


def _parse_row(row: sql.Row[Any]) -> CalibrationRecord:
    report = CalibrationReport(**row.report)
    return CalibrationRecord(
        row.display,
        row.version,
        row.id,
        row.created,
        report.wavelength_nm,
        row.active,
        report.is_accepted,
        Bench.parse(row.bench),
        row.report,
        report.format_lines(),
    )
