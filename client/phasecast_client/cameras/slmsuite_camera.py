"""`slmsuite:MODULE.CLASS?NAME=VALUE&...`: a camera with a vendor SDK, through slmsuite."""

import numpy as np

from phasecast_client.device_spec import (
    load_slmsuite_class,
    parse_device_spec,
    translate_open_errors,
)


class SdkCamera:
    """An slmsuite camera. `exposure_s` sets the exposure; other options go to its constructor."""

    def __init__(self, spec: str) -> None:
        name, options = parse_device_spec(spec)
        exposure_s = options.pop("exposure_s", None)
        camera_class = load_slmsuite_class("cameras", name, "flir.FLIR")
        with translate_open_errors(name):
            self.camera = camera_class(**options)
            if exposure_s is not None:
                self.camera.exposure_s = exposure_s

    def capture(self) -> np.ndarray:
        """Flush the buffer, and return a new frame as uint8 or uint16."""
        self.camera.flush()
        pixels = self.camera.get_image(hdr=False, averaging=False)
        return pixels if pixels.dtype == np.uint8 else pixels.clip(0, 65535).astype(np.uint16)

    def close(self) -> None:
        """Release the device."""
        self.camera.close()
