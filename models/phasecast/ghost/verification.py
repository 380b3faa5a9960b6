"""Verification of a decoder's image, so that the default method returns no hallucination.

A decoder trained on digits draws strokes from any signal, and with 64 measurements a wrong image
can have a small residual. The thresholds were chosen on simulated digits and shapes.
"""

from torch import Tensor

# How far a verified image's residual may exceed that of the decoder's typical object.
RESIDUAL_TOLERANCE = 1.25

_NOISE_MARGIN = 1.5
_MAX_EXACT_RESIDUAL = 0.07
_MAX_GREY_RATIO = 0.48


def is_at_noise_floor(residuals: Tensor, noise: Tensor) -> Tensor:
    """Return whether each binarised image's residual is only noise, so `tv` need not run."""
    return residuals < (_NOISE_MARGIN * noise).clamp(max=_MAX_EXACT_RESIDUAL)


def has_fewer_grey_pixels(network_images: Tensor, tv_images: Tensor) -> Tensor:
    """Return whether each network image has under half the grey of the same signal's `tv` image.

    Both are (objects, rows, columns). Where `tv` recovers a binary object it is binary too, while
    an uncertain network outputs grey. A network is thus selected only where `tv` leaves more grey.
    """
    tv_peaks = tv_images.amax((1, 2), keepdim=True).clamp_min(1e-6)
    return _sum_grey(network_images) < _MAX_GREY_RATIO * _sum_grey(tv_images / tv_peaks)


def _sum_grey(images: Tensor) -> Tensor:
    return images.minimum(1 - images).sum((1, 2))
