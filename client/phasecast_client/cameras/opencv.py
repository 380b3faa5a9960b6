"""`opencv:DEVICE?PROPERTY=VALUE&...`: any camera that OpenCV's VideoCapture can open."""

import numpy as np

from phasecast_client.device_spec import parse_device_spec
from phasecast_client.errors import ClientError

# Video4Linux queues four frames, and one more may be partly exposed.
_DEFAULT_STALE_FRAME_COUNT = 5


class OpenCvCamera:
    """A VideoCapture camera.

    A property is an OpenCV name without CAP_PROP_: exposure, gain, auto_exposure, frame_width, ...
    """

    def __init__(self, spec: str) -> None:
        try:
            import cv2
        except ModuleNotFoundError as error:
            raise ClientError(
                'The opencv camera requires: pip install "./client[camera]"'
            ) from error
        self._name, options = parse_device_spec(spec)
        self._stale_frame_count = options.pop("stale", _DEFAULT_STALE_FRAME_COUNT)
        if not isinstance(self._stale_frame_count, int) or not 0 <= self._stale_frame_count <= 100:
            raise ClientError(
                "stale, the number of buffered frames to discard, must be an integer from 0 to 100."
            )
        if not self._name.isprintable():
            raise ClientError(f"The camera name {self._name[:40]!r} must be printable text.")
        is_index = self._name.isdecimal() and len(self._name) < 10  # OpenCV's index is an int32.
        self._device = cv2.VideoCapture(int(self._name) if is_index else self._name)
        if not self._device.isOpened():
            raise ClientError(f"Cannot open the camera {self._name}. Is another program using it?")
        for key, value in options.items():
            property_id = getattr(cv2, f"CAP_PROP_{key.upper()}", None)
            if (
                property_id is None
                or not isinstance(value, int | float)
                or not abs(value) < 1e15
                or not self._device.set(property_id, value)
            ):
                self.close()
                raise ClientError(f"The camera {self._name} does not support {key}={value}.")

    def capture(self) -> np.ndarray:
        """Discard the buffered frames, and return a new one."""
        for _ in range(self._stale_frame_count):
            self._device.grab()
        has_frame, pixels = self._device.read()
        if not has_frame:
            raise ClientError(f"The camera {self._name} returned no frame. Check its cable.")
        return pixels

    def close(self) -> None:
        """Release the device."""
        self._device.release()
