"""Screen backends for the driver. To add one, write a module here and list it in SCREENS."""

from pkgutil import resolve_name

from phasecast_client.errors import ClientError
from phasecast_client.screens.interface import Screen

# Each class is imported on first use, and constructed from the spec's text after the colon.
SCREENS = {
    "monitor": "window:WindowScreen",
    "folder": "directory:DirectoryScreen",
    "slmsuite": "slmsuite_screen:SdkScreen",
}


def open_screen(spec: str) -> Screen:
    """Open the screen for a spec of the form `kind:argument`."""
    kind, _, argument = spec.partition(":")
    if kind.lower() not in SCREENS or not (argument or kind.lower() == "monitor"):
        raise ClientError(
            f"Unknown screen {spec!r}. Use monitor:NAME, folder:PATH or slmsuite:MODULE.CLASS."
        )
    return resolve_name(f"{__name__}.{SCREENS[kind.lower()]}")(argument)
