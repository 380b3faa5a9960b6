"""A virtual bench as a driver's screen and camera."""

import time

import numpy as np

from phasecast.calibration.virtual_bench import VirtualBench
from phasecast.optics.bench import Bench
from phasecast_client.screens.interface import Page, Traits

_REFRESH_INTERVAL_S = 0.001  # The driver cycles subframes as fast as a screen takes them.


class VirtualDevices:
    """A simulated screen and camera. The camera integrates the last cycle of subframes."""

    def __init__(self, bench: Bench, seed: int = 0, variation_rad: float = 0) -> None:
        self.bench = VirtualBench(bench, seed, variation_rad)
        self._subframes = [np.zeros(bench.shape, np.uint8)] * bench.subframe_count
        size = bench.width, bench.height
        self.traits = Traits("virtual bench", size, video=False, bits=bench.bits)

    @property
    def levels(self) -> np.ndarray:
        """The most recently shown levels, (subframes, height, width)."""
        return np.stack(self._subframes)

    def show(self, page: Page) -> None:
        """Store the levels of the first plane in `page` that is not None."""
        levels = next(plane for plane in page if plane is not None)
        self._subframes = [*self._subframes[1:], levels]
        if len(self._subframes) > 1:
            time.sleep(_REFRESH_INTERVAL_S)

    def tend(self) -> None:
        """Do nothing: the levels persist without a refresh."""

    def capture(self) -> np.ndarray:
        """Return the simulated camera image for the current levels."""
        return self.bench.capture(self.levels)

    def close(self) -> None:
        """Do nothing: there are no resources to release."""
