"""The depth stage, which runs between predicting a field and propagating it."""

import math
from dataclasses import dataclass

from torch import Tensor
from torch.nn import functional

from phasecast.optics.focus_interpolation import FocusedModel, FocusInterpolator
from phasecast.optics.forward_model import ForwardModel
from phasecast.optics.layer_compositing import LayerCompositor
from phasecast.optics.volume import Padding, Volume, compute_blur_px, to_plane_indices

_FOCUS_TOLERANCE = 1.5e-3
_CELL_PX = 4
_MAX_GROUPED_BLUR_PX = 64  # Above this, paired planes leak light through a near edge.


@dataclass(frozen=True)
class DepthStage:
    """The precomputed depth operators for one bench's volume."""

    volume: Volume
    grid_padding: Padding  # from the field grid to the volume's padded grid
    compositor: LayerCompositor
    interpolator: FocusInterpolator | None

    @classmethod
    def from_volume(cls, volume: Volume, roi_padding: Padding, has_refinement: bool) -> DepthStage:
        """Build the stage. `roi_padding` pads the region of interest to the field grid.

        `has_refinement` adds the focus interpolator that `make_focused_model` needs.
        """
        left, right, top, bottom = (a - b for a, b in zip(volume.padding, roi_padding, strict=True))
        interpolator = FocusInterpolator(volume, _FOCUS_TOLERANCE) if has_refinement else None
        group_size = 2 if compute_blur_px(volume.bench) <= _MAX_GROUPED_BLUR_PX else 1
        return cls(
            volume, (left, right, top, bottom), LayerCompositor(volume, group_size), interpolator
        )

    def compute_occlusion(self, nearness: Tensor) -> Tensor:
        """Return how much nearer than each pixel its neighbours within the blur are, from -1 to 1.

        It is positive on the far side of an edge, negative on the near side and 0 on a plane.
        """
        radius = min(math.ceil(compute_blur_px(self.volume.bench) / 2 / _CELL_PX), 16)
        local_mean = functional.avg_pool2d(nearness, _CELL_PX, ceil_mode=True)
        for window in ((2 * radius + 1, 1), (1, 2 * radius + 1)):
            padding = (window[1] // 2,) * 2 + (window[0] // 2,) * 2
            local_mean = functional.avg_pool2d(
                functional.pad(local_mean, padding, "replicate"), window, 1
            )
        local_mean = functional.interpolate(
            local_mean[None], scale_factor=_CELL_PX, mode="bilinear"
        )[0]
        return (local_mean[:, : nearness.shape[1], : nearness.shape[2]] - nearness).mul_(5).tanh_()

    def composite_layers(self, surface: Tensor, nearness: Tensor) -> Tensor:
        """Return the field that focuses each pixel of `surface` at its `nearness`.

        `surface` and the result are on the field grid.
        """
        padded = functional.pad(surface, self.grid_padding)
        difference = (
            self.compositor(padded, self.volume.pad_to_grid(to_plane_indices(nearness))) - padded
        )
        return functional.pad(difference, [-side for side in self.grid_padding]).add_(surface)

    def make_focused_model(self, model: ForwardModel, nearness: Tensor) -> ForwardModel:
        """Wrap `model` so that every pixel is in focus. Only refinement uses the result."""
        if not self.interpolator:
            return model
        return FocusedModel(
            model, self.interpolator, self.interpolator.compute_weights(to_plane_indices(nearness))
        )
