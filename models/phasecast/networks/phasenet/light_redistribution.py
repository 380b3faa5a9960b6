"""Redistribution of a dark image's unused power, to increase its resolution.

Far from a panel that the image fills, the aperture limits the resolution. It subtends the smallest
angle at the middle rows, and lies on only one side of the corners. Both improve if the image is lit
from a smaller part of the panel, for which only an image darker than white has enough light.
"""

import math

import torch
from torch import Tensor

from phasecast.networks.phasenet.axis_features import AxisGeometry, smoothstep

# For a black image, as fractions of half the region of interest. Tuned on the training images.
_Y_OUTWARD_SHIFT = 0.2
_Y_TRANSITION_WIDTH = 0.11
_X_INWARD_SHIFT = 0.08


def compute_redistribution_phase(y_axis: AxisGeometry, x_axis: AxisGeometry) -> Tensor:
    """Return the phase to add for a black image, (colours, rows, columns) on the field grid."""
    far_field_weight = smoothstep((y_axis.spread_px / (y_axis.panel_px + y_axis.roi_px) - 1) / 0.7)
    phases = []
    for axis in (y_axis, x_axis):
        positions_px = axis.make_positions(axis.panel_px + 2 * axis.overhang_px)
        position = (2 * positions_px / axis.roi_px).clamp(-1, 1)
        outward_shift = (
            _Y_OUTWARD_SHIFT * torch.tanh(position / _Y_TRANSITION_WIDTH) * (1 - position.abs())
        )
        shift = -outward_shift if axis is y_axis else _X_INWARD_SHIFT * position
        frequency = (
            shift * axis.roi_px / 2 * far_field_weight * (-axis.border_zones).exp() / axis.spread_px
        )
        phases.append(2 * math.pi * frequency.cumsum(-1))
    return phases[0][:, :, None] + phases[1][:, None]


def compute_redistribution_weight(amplitude: Tensor) -> Tensor:
    """Return each colour's weight for the redistribution phase, from 0 to 1, (colours, 1, 1).

    Pixels are weighted by intensity, so white on black gives 0, however small the white area is.
    """
    power = amplitude[:, ::4, ::4].square()
    total, weighted = (x.sum((-2, -1), keepdim=True) for x in (power, power * power))
    return (1.5 * (1 - weighted / (total + 1e-6))).clamp(0, 1)
