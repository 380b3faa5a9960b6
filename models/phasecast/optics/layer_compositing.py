"""The field of a layered 3D scene, with occlusion."""

import torch
from torch import Tensor
from torch.fft import fft2, ifft2

from phasecast.optics.banded_convolution import BandedConvolution
from phasecast.optics.volume import PLANE_COUNT, Volume


class LayerCompositor:
    """Propagates a field from far to near, and replaces it wherever a layer is opaque.

    No light leaks through a near edge, and defocus has no speckle because all layers share one
    smooth phase. Objects extend back to the farthest layer. Every layer is processed, whatever
    the scene contains.

    Groups of `group_size` adjacent planes are composited at the group's centre. Each plane keeps
    its own focus, so closely spaced planes lose little accuracy and need far fewer FFTs.
    """

    def __init__(self, volume: Volume, group_size: int = 1) -> None:
        step = 1 / (PLANE_COUNT - 1)
        centre = (group_size - 1) / 2
        self._group_size = group_size

        def make_layer_transfer(nearness_offset: float) -> Tensor | BandedConvolution:
            """Include the inverse FFT's scale, which would cost a GPU another pass."""
            transfer = volume.make_transfer(nearness_offset)
            transfer = transfer / transfer[0].numel()
            banded = BandedConvolution.from_transfer(transfer) if volume.allows_half else None
            return banded or transfer

        self._to_next_group = make_layer_transfer(group_size * step)
        self._to_middle_plane = make_layer_transfer(centre * step - 0.5)
        self._to_group_centre = []
        if group_size > 1:
            self._to_group_centre = [
                make_layer_transfer((centre - index) * step) for index in range(group_size)
            ]

    def __call__(self, surface: Tensor, plane_indices: Tensor) -> Tensor:
        """Return the field in the volume's middle plane. All tensors are on the padded grid.

        `surface`, (..., colours, rows, columns), is each pixel's target field in its own plane,
        and `plane_indices`, (..., 1, rows, columns), is the index of that plane.
        """
        layers = _propagate_field(surface, *self._to_group_centre) or [surface]
        field = layers[0]
        for index in range(1, PLANE_COUNT):
            if index % self._group_size == 0:
                (field,) = _propagate_field(field, self._to_next_group)
            field = torch.where(plane_indices >= index, layers[index % self._group_size], field)
        return _propagate_field(field, self._to_middle_plane)[0]


def _propagate_field(field: Tensor, *transfers: Tensor | BandedConvolution) -> list[Tensor]:
    """Return `field` under each of `transfers`. Those that need its spectrum share one FFT."""
    results = []
    spectrum = None
    for transfer in transfers:
        if isinstance(transfer, BandedConvolution):
            results.append(transfer.apply(field))
            continue
        if spectrum is None:
            spectrum = fft2(field)
        filtered = spectrum.mul_(transfer) if transfer is transfers[-1] else spectrum * transfer
        results.append(ifft2(filtered, norm="forward"))
    return results
