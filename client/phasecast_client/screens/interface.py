"""The interface of a screen backend."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

# One plane for grey; or red, green and blue, where None is black.
Page = Sequence[np.ndarray | None]


@dataclass(frozen=True)
class Traits:
    """The capabilities of a screen."""

    name: str
    size: tuple[int, int] | None = None  # width and height in pixels, if fixed
    live: bool = True  # whether it is a panel, which holds a page until the next
    video: bool = True  # whether it takes a video signal; if not, it takes levels of `bits`
    bits: int = 8
    # The phase response that a device reports through its SDK.
    wavelength_nm: float | None = None  # the wavelength that its controller is set for
    phase_range_pi: float | None = None  # the phase of its last level at that wavelength
    mirror_heights: tuple[float, ...] | None = None  # of a PLM, as fractions of the maximum


class Screen(Protocol):
    """An output device for pages. Its output must not change until the first `show`."""

    traits: Traits

    def show(self, page: Page) -> None:
        """Display the page, and return once it is presented."""

    def tend(self) -> None:
        """Process events. Called many times a second while there is no new page."""

    def close(self) -> None:
        """Release the device."""
