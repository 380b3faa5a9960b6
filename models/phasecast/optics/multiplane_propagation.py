"""Propagation between the panel and evenly spaced planes, in free space or through a lens."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import reduce

import torch
from torch import Tensor
from torch.fft import fft2, ifft2
from torch.nn import functional

from phasecast.optics.bench import Bench
from phasecast.optics.fourier_lens import FourierLens
from phasecast.optics.propagation import Propagation
from phasecast.optics.volume import Volume

type FieldOperator = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class MultiplanePropagation:
    """Propagation to planes across the depth range, via a spectrum on which defocus is a factor.

    Planes are (plane_count, ..., colours, rows, columns), from far to near. A single plane lies in
    the middle of the range.
    """

    from_panel: FieldOperator
    to_panel: FieldOperator
    to_plane: FieldOperator
    from_plane: FieldOperator
    defocus: Callable[[float], Tensor]
    _transfer_cache: dict[int, tuple[Tensor, Tensor]] = field(default_factory=dict)

    @classmethod
    def from_bench(
        cls,
        bench: Bench,
        device: torch.device,
        offset_px: tuple[float, float] = (0, 0),
        square_pixels: bool = True,
    ) -> MultiplanePropagation:
        """Build the operators for `bench`. The options are those of `Propagation`."""
        if bench.is_fourier:  # The panel's field is already the image's spectrum.
            lens = FourierLens(bench, device, offset_px)
            identity = torch.nn.Identity()
            return cls(identity, identity, lens, lens.adjoint, lens.make_defocus)
        volume = Volume(bench, device)
        propagation = Propagation(
            bench, device, (0, 0), square_pixels, offset_px, volume.shape, has_orders=False
        )
        return cls(
            lambda panel_field: fft2(propagation(panel_field)),
            lambda spectrum: propagation.adjoint(ifft2(spectrum)),
            lambda spectrum: volume.crop_to_roi(ifft2(spectrum)),
            lambda plane: fft2(functional.pad(plane, volume.padding)),
            volume.make_transfer,
        )

    def __call__(self, panel_field: Tensor, plane_count: int) -> Tensor:
        """Propagate `panel_field`, (..., colours, height, width), to `plane_count` planes."""
        first, step = self.get_transfers(plane_count)
        spectrum = self.from_panel(panel_field) * first
        planes = [self.to_plane(spectrum)]
        for _ in range(plane_count - 1):
            spectrum = spectrum * step
            planes.append(self.to_plane(spectrum))
        return torch.stack(planes)

    def adjoint(self, planes: Tensor) -> Tensor:
        """Propagate `planes` back to the panel, and sum them."""
        first, step = (transfer.conj_physical() for transfer in self.get_transfers(len(planes)))
        terms = map(self.from_plane, reversed(planes.unbind()))
        return self.to_panel(reduce(lambda total, term: term.addcmul(total, step), terms) * first)

    def get_transfers(self, plane_count: int) -> tuple[Tensor, Tensor]:
        """Return the transfer functions from the middle to the farthest plane, and to the next."""
        if not (transfers := self._transfer_cache.get(plane_count)):
            first_offset = -0.5 if plane_count > 1 else 0
            spacing = 1 / (plane_count - 1) if plane_count > 1 else 0
            self._transfer_cache.clear()
            transfers = self.defocus(first_offset), self.defocus(spacing)
            self._transfer_cache[plane_count] = transfers
        return transfers
