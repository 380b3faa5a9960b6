"""Error weights that keep black dark around thin strokes.

Least squares draws a stroke sharper than the aperture resolves, and the ringing spreads over the
black around it. Discounting the stroke's own error trades a little sharpness for contrast.
"""

import torch
from torch import Tensor
from torch.nn import functional

_CELL_PX = 2
_BLACK_AMPLITUDE = 0.05  # sRGB level 8
_WINDOW_CELLS = 4
_STROKE_WEIGHT = 0.13


@torch.no_grad()
def compute_stroke_weight(amplitude: Tensor) -> Tensor:
    """Return each pixel's weight: low around a lit pixel amid black, and 1 elsewhere.

    `amplitude` is (count, height, width), from 0 to 1, and the weight is continuous in it.
    """
    cells = functional.avg_pool2d(amplitude, _CELL_PX, ceil_mode=True)
    lit = cells.div_(_BLACK_AMPLITUDE).clamp_(max=1)
    coverage = functional.avg_pool2d(lit, _WINDOW_CELLS, ceil_mode=True)
    coverage = functional.avg_pool2d(functional.pad(coverage, (3,) * 4, "replicate"), 7, 1)
    sparsity = ((0.55 - coverage) / 0.15).clamp_(0, 1)
    sparsity = functional.interpolate(sparsity[None], lit.shape[-2:], mode="bilinear")[0]
    for _ in range(2):
        padded = functional.pad(lit, (1, 1))
        lit = padded[..., :-2].maximum(padded[..., 2:]).maximum(lit).mT
    weight = 1 - (1 - _STROKE_WEIGHT) * lit * sparsity
    height, width = amplitude.shape[-2:]
    return functional.interpolate(weight[None], scale_factor=_CELL_PX)[0, :, :height, :width]
