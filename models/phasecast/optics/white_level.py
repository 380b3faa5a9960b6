"""The intensity of white in a frame."""

from torch import Tensor

from phasecast.optics.bench import WHITE_LEVEL, Bench

# On a near bench, the brightest colour is given this fraction of the beam as its mean intensity.
_NEAR_EFFICIENCY = 0.85
_NEAR_MIN_MEAN = 0.02  # This bounds the white level of a nearly black image.


def scale_to_white_level(amplitude: Tensor, bench: Bench, is_near: bool) -> Tensor:
    """Scale `amplitude`, (colours, rows, columns), so that a method renders it at the white level.

    Methods render an amplitude of 1 at WHITE_LEVEL. If `is_near` and with no `white_level`, light
    that white does not use would veil the image, so white rises smoothly as the image darkens.
    """
    if bench.white_level:
        return amplitude * (bench.white_level / WHITE_LEVEL) ** 0.5
    if not is_near:
        return amplitude
    mean = amplitude.square().mean((-2, -1)).amax()
    return amplitude * (_NEAR_EFFICIENCY / WHITE_LEVEL / (mean + _NEAR_MIN_MEAN)).sqrt()
