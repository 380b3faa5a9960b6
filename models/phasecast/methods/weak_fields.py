"""Encoding of a weak field with a rough phase, such as that of sparse points or of speckle.

Double phase gives its stray light the field's phase. Where that is rough, the stray light scatters
into the image at a level that does not fall with the field's, and dominates a weak field. A small
phase modulation of a carrier leaves the stray light in the carrier, which falls outside the image.
"""

import math

import torch
from torch import Tensor

from phasecast.optics.bench import Bench
from phasecast.optics.stray_light import require_clearance

_MAX_COMPONENT = 0.5  # of the real and of the imaginary part
_MAX_CLIPPING_ERROR = 0.002  # as a fraction of the field's power


def encode_weak_field(field: Tensor, bench: Bench) -> Tensor:
    """Return the phase in radians that encodes `field`, (colours, height, width), at unit gain.

    Components past 0.5 are clipped. For a panel that is not a phase panel, returns `field`.
    """
    if bench.modulation != "phase":
        return field
    require_clearance(bench)
    carrier = _make_carrier(bench, field.device)
    # Pixels with opposite carriers cancel it, and leave half the sine of their modulation.
    quadrature = field.imag * carrier.cos() - field.real * carrier.sin()
    return carrier + (quadrature / _MAX_COMPONENT).clamp_(-1, 1).asin_()


def encode_if_weak(field: Tensor, bench: Bench) -> Tensor:
    """Return `encode_weak_field` of `field`, or else `field` for the panel's default encoding."""
    magnitudes = torch.view_as_real(field).abs()
    error = (magnitudes - _MAX_COMPONENT).clamp_min_(0).square_().sum()
    is_weak = error <= _MAX_CLIPPING_ERROR * magnitudes.square_().sum()
    return encode_weak_field(field, bench) if is_weak else field


def _make_carrier(bench: Bench, device: torch.device) -> Tensor:
    """Return the carrier's phase in radians, (height, width).

    Half a cycle per pixel along the short axis clears the image as double phase does. A quarter
    along the other moves the twin image to the edge of the band.
    """
    is_landscape = bench.height + bench.roi_height <= bench.width + bench.roi_width
    row_step, column_step = (2, 1) if is_landscape else (1, 2)
    rows = torch.arange(bench.height, device=device)[:, None]
    columns = torch.arange(bench.width, device=device)
    return (row_step * rows + column_step * columns) % 4 * (math.pi / 2)
