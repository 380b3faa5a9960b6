"""The driver's panel options."""

from collections.abc import Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class PanelOptions:
    """The values of the command-line flags of the same names; see docs/reference/driver.md."""

    panel: str | None = None  # a preset, or a ti-plm device file
    flatness: Sequence[str] = ()
    flatness_wrap: int | None = None
    two_pi: Sequence[str] = ()
    phase_range: Sequence[str] = ()
    phase_table: Sequence[str] = ()
    channel: str | None = None
    colours: str | None = None
    settle_ms: float | None = None
