"""Typed records of the server's JSON responses."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from _typeshed import DataclassInstance


@dataclass(frozen=True)
class Status:
    """The server's version and compute devices."""

    version: str
    device: str
    devices: list[str]


@dataclass(frozen=True)
class Method:
    """A hologram method."""

    name: str
    summary: str


@dataclass(frozen=True)
class Lens:
    """A stored lens and its design report."""

    name: str
    report: dict[str, Any]


@dataclass(frozen=True)
class Display:
    """The state of a display."""

    name: str
    bench: dict[str, Any]
    method: str
    seq: int
    shown: int
    drivers: int
    depth_reading: str | None
    alignment: dict[str, Any]
    activity: dict[str, Any]
    calibrated: bool
    device: str | None
    server: str | None  # In a listing, the URL of the other server that owns the display.
    pattern: dict[str, Any] | None = None  # The test pattern being shown, if any.
    notice: str | None = None  # Why the panel is blank or the sequence was discarded.
    warning: str | None = None  # Why frames are shown at reduced quality, and the fix.


@dataclass(frozen=True)
class SequenceState:
    """The playback state of a display's sequence."""

    frames: int
    playing: bool
    first_seq: int | None
    last_seq: int | None
    most_late_ms: float
    pending: int = 0  # The number of frames left to re-render after a settings change.
    notice: str | None = None  # Why the last sequence was discarded.


@dataclass(frozen=True)
class Model:
    """One version of an uploaded model. `method` is the name that selects it for a display."""

    name: str
    version: int
    method: str
    bytes: int
    sha256: str
    card: dict[str, Any]
    psnr_db: float | None = field(default=None, compare=False)  # Measured on upload.


@dataclass(frozen=True)
class Comparison:
    """The quality and render time of several methods on one image."""

    entries: list[dict[str, Any]]  # method, db, white and ms
    skipped: dict[str, str]
    sheet: bytes  # a PNG file
    depth_reading: str | None


@dataclass(frozen=True)
class Job:
    """The state of a background job."""

    id: str
    kind: str
    options: dict[str, Any]
    state: str  # capturing, queued, running, activating, done, failed or cancelled
    step: int
    steps: int
    curve: list[dict[str, float]]  # step, loss and db
    result: dict[str, Any]  # method (train), version (calibrate), or frames and fps (render)
    error: str | None
    worker: str | None

    @property
    def has_ended(self) -> bool:
        """Whether the job is in a terminal state."""
        return self.state in ("done", "failed", "cancelled")


@dataclass(frozen=True)
class Dataset:
    """A stored training dataset."""

    name: str
    pictures: int
    pairs: int
    bytes: int
    skipped: dict[str, str]


@dataclass(frozen=True)
class Calibration:
    """One calibration version of a display."""

    version: int
    wavelength_nm: float
    active: bool
    accepted: bool
    report: dict[str, Any]
    summary: list[str]


@dataclass(frozen=True)
class Grant:
    """The name and permissions of an access token."""

    name: str
    role: str
    display: str | None


@dataclass(frozen=True)
class Node:
    """A server or worker process."""

    name: str
    role: str  # server or worker
    device: str
    url: str | None


Record = TypeVar("Record", bound="DataclassInstance")


def parse_record(record_type: type[Record], values: Mapping[str, Any]) -> Record:
    """Build a dataclass from a JSON object, ignoring keys that are not its fields."""
    names = [field.name for field in fields(record_type)]
    return record_type(**{name: values[name] for name in names if name in values})
