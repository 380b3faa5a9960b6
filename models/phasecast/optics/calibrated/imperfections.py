"""The deviations of a physical bench from the ideal one, at one wavelength."""

from dataclasses import dataclass, fields, replace
from functools import reduce

import torch
from torch import Tensor
from torch.nn import functional

from phasecast.optics.complex_fields import make_phasor


@dataclass(frozen=True, eq=False)
class Imperfections:
    """The fitted imperfections of a bench.

    The field that leaves the panel is beam·exp(i·wavefront)·(exp(i·phase) + undiffracted), where
    `phase` is the `response` to each pixel's level, blurred by the `crosstalk`. The field then
    propagates through the aberrations, over the bench's distance plus `distance_error_mm`.
    """

    beam: Tensor  # amplitude, (height, width), with a maximum of 1
    wavefront: Tensor  # radians, (height, width)
    undiffracted: Tensor  # complex, (height, width)
    response: Tensor  # radians, at evenly spaced levels from the first to the last; monotonic
    crosstalk: Tensor  # (3, 3): one quadrant of a unit-sum kernel, for `convolve_symmetric`
    distance_error_mm: Tensor
    pupil: Tensor  # radians, for each of `aberration.PUPIL_TERMS`
    variation: Tensor  # (3, 5): for `aberration.compute_local_coefficients`

    def get_tensors(self) -> dict[str, Tensor]:
        """Return the fields by name."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def to(self, device: torch.device) -> Imperfections:
        """Return a contiguous copy on `device`, which rounds as a saved calibration does."""
        return Imperfections(
            **{name: x.to(device).contiguous() for name, x in self.get_tensors().items()}
        )

    @property
    def has_variation(self) -> bool:
        """Whether the aberration varies across the image."""
        return bool(self.variation.any())

    def drop_variation(self) -> Imperfections:
        """Return a copy with the image's mean aberration at every position."""
        return replace(self, variation=torch.zeros_like(self.variation))

    def look_up_phase(self, levels: Tensor, bits: int) -> Tensor:
        """Return the phase of `levels` in radians, before crosstalk."""
        lookup_table = functional.interpolate(
            self.response[None, None], 2**bits, mode="linear", align_corners=True
        )
        return lookup_table.flatten().gather(0, levels.flatten().long()).view(levels.shape)

    def compute_panel_field(self, levels: Tensor, bits: int) -> Tensor:
        """Return the field leaving the panel for `levels`, (1, height, width). Differentiable."""
        phase = convolve_symmetric(self.look_up_phase(levels, bits), self.crosstalk)
        return (make_phasor(phase) + self.undiffracted) * (self.beam * make_phasor(self.wavefront))


def convolve_symmetric(planes: Tensor, quadrant: Tensor) -> Tensor:
    """Convolve `planes`, (count, height, width), with an even kernel, replicating the edges.

    `quadrant[i, j]` is the weight of the pixels i rows and j columns away.
    """
    radius = len(quadrant) - 1
    height, width = planes.shape[-2:]
    padded = functional.pad(planes, (radius,) * 4, "replicate")

    def sum_tap_pair(values: Tensor, axis: int, length: int, offset: int) -> Tensor:
        shifted = values.narrow(axis, radius + offset, length)
        return shifted + values.narrow(axis, radius - offset, length) if offset else shifted

    rows = torch.stack([sum_tap_pair(padded, -2, height, i) for i in range(radius + 1)])
    column_terms = torch.tensordot(quadrant.T, rows, 1)
    return reduce(
        Tensor.add, (sum_tap_pair(term, -1, width, j) for j, term in enumerate(column_terms))
    )
