"""The amplitude and depth that a hologram should reproduce."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from phasecast.scenes import srgb

_LUMINANCE_WEIGHTS = (0.2126, 0.7152, 0.0722)  # ITU-R BT.709, on linear light


@dataclass(frozen=True)
class Target:
    """The input of a method: an image's amplitude in the region of interest, and its depth."""

    amplitude: Tensor  # (colours, roi rows, roi columns), from 0 to 1 at the default white
    nearness: Tensor | None = None  # (1, roi rows, roi columns); None for a flat image
    previous_phase: Tensor | None = None  # of a video's previous frame, in `levels_shape`
    # What will be added to the phase before it is rounded, for `Quantiser.with_offset`.
    phase_offset: Tensor | None = None

    def split_by_colour(self) -> list[Target]:
        """Return one Target for each colour."""
        return [Target(amplitude, self.nearness) for amplitude in self.amplitude.split(1)]


class TargetBuilder:
    """A converter from fitted sRGB pixels to a Target, on the device that will render it."""

    def __init__(self, colour_count: int, device: torch.device) -> None:
        self._colour_count = colour_count
        self._lookup_tables = {
            dtype: torch.from_numpy(srgb.make_amplitude_table(level_count)).to(device)
            for dtype, level_count in ((torch.uint8, 2**8), (torch.uint16, 2**16))
        }

    def __call__(self, pixels: Tensor) -> Target:
        """Convert `pixels`, (rows, columns, 1 or 3). With one wavelength, RGB becomes luminance."""
        planes = pixels.permute(2, 0, 1).to(torch.int64, memory_format=torch.contiguous_format)
        # A view of the lookup table for each row lets `gather` run the rows in parallel.
        amplitude = (
            self._lookup_tables[pixels.dtype].expand(*planes.shape[:2], -1).gather(2, planes)
        )
        if len(amplitude) > self._colour_count:
            luminance = torch.zeros_like(amplitude[:1])
            for plane, weight in zip(amplitude, _LUMINANCE_WEIGHTS, strict=True):
                luminance.addcmul_(plane, plane, value=weight)
            amplitude = luminance**0.5
        return Target(amplitude.expand(self._colour_count, -1, -1))


def compute_target_amplitude(pixels: np.ndarray, colour_count: int, device: torch.device) -> Tensor:
    """Convert (rows, columns, 1 or 3) sRGB `pixels` to (colours, rows, columns) amplitude."""
    build_target = TargetBuilder(colour_count, device)
    return build_target(torch.tensor(pixels.copy(), device=device)).amplitude
