"""Camera backends for the driver. To add one, write a module here and list it in CAMERAS."""

from pkgutil import resolve_name
from typing import Protocol

import numpy as np

from phasecast_client.errors import ClientError

# Each class is imported on first use, and constructed from the spec's text after the colon.
CAMERAS = {"opencv": "opencv:OpenCvCamera", "slmsuite": "slmsuite_camera:SdkCamera"}


class Camera(Protocol):
    """The interface of a camera backend."""

    def capture(self) -> np.ndarray:
        """Return an image whose exposure began after this call: uint8 or uint16, grey or colour."""

    def close(self) -> None:
        """Release the device."""


def open_camera(spec: str) -> Camera:
    """Open the camera for a spec of the form `kind:argument`."""
    kind, _, argument = spec.partition(":")
    if kind.lower() not in CAMERAS or not argument:
        raise ClientError(f"Unknown camera {spec!r}. Use opencv:0 or slmsuite:MODULE.CLASS.")
    return resolve_name(f"{__name__}.{CAMERAS[kind.lower()]}")(argument)
