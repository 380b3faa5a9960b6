"""Enumeration of this computer's monitors, and selection of the SLM."""

from dataclasses import dataclass
from typing import Any

from phasecast_client.errors import ClientError
from phasecast_client.screens.desktop import get_scale


@dataclass(frozen=True)
class Monitor:
    """A monitor's position and size on the desktop, in pixels."""

    number: int
    name: str
    x: int
    y: int
    width: int
    height: int
    scale: float
    is_primary: bool
    screen: Any  # pyglet's screen object

    def __str__(self) -> str:
        parts = [f"{self.number}: {self.name}", f"{self.width} x {self.height}"]
        if self.is_primary:
            parts.append("primary")
        if self.scale != 1:
            parts.append(f"scaled to {self.scale:.0%}")
        return ", ".join(parts)


def list_monitors() -> list[Monitor]:
    """List the monitors from left to right, numbered from 1."""
    try:
        import pyglet

        pyglet.options.dpi_scaling = "real"
        pyglet.options.shadow_window = False
        pyglet.options.debug_gl = False
        display = pyglet.display.get_display()
        primary = display.get_default_screen()
        screens = display.get_screens()
    except Exception as error:  # The exception type without a desktop depends on the platform.
        raise ClientError(
            f"Cannot reach the desktop: {error}. Run this in a graphical session; "
            "over SSH, set DISPLAY."
        ) from error
    active_screens = [screen for screen in screens if screen.width]
    active_screens.sort(key=lambda screen: (screen.x, screen.y))
    return [
        Monitor(
            number,
            screen.get_monitor_name(),
            screen.x,
            screen.y,
            screen.width,
            screen.height,
            get_scale(screen),
            # A monitor that mirrors the primary shows the desktop too.
            (screen.x, screen.y) == (primary.x, primary.y),
            screen,
        )
        for number, screen in enumerate(active_screens, 1)
    ]


def choose_monitor(selector: str) -> Monitor:
    """Select a monitor by name, by number or as `primary`.

    An empty `selector` selects the only non-primary monitor. Raise ClientError unless one unscaled
    monitor matches.
    """
    monitors = list_monitors()
    selector = selector.strip().lower()
    monitor_list = "; ".join(map(str, monitors))
    if selector in ("", "primary"):
        matches = [monitor for monitor in monitors if monitor.is_primary == bool(selector)]
    else:
        matches = [
            monitor
            for monitor in monitors
            if selector in (str(monitor.number), monitor.name.lower())
        ]
    if not selector and not matches:
        raise ClientError(
            f"There is only the primary monitor ({monitor_list}). Connect the SLM and extend the "
            "desktop to it, without mirroring. To cover the primary, use monitor:primary."
        )
    if not matches or (len(matches) > 1 and selector != "primary"):
        raise ClientError(
            f"{len(matches)} monitors match {selector[:40]!r}. Select the SLM with monitor:NAME or "
            f"monitor:NUMBER: {monitor_list}."
        )
    monitor = matches[0]
    if monitor.is_primary and selector != "primary":
        raise ClientError(
            f"Monitor {monitor.name} shows the desktop. To cover it, use monitor:primary."
        )
    if monitor.scale != 1:
        raise ClientError(
            f"Monitor {monitor.name} is scaled to {monitor.scale:.0%}. Set its scaling to 100%."
        )
    return monitor
