"""Zernike terms in Noll's order and normalisation, as polynomials in x and y."""

from math import comb, factorial, isqrt

import numpy as np

MAX_NOLL_INDEX = 36
_COEFFICIENT_COUNT = 8  # per axis, since the last term has degree 7


def compute_coefficients(index: int) -> np.ndarray:
    """Return the term with Noll `index`, where element [i, j] is the coefficient of yⁱ·xʲ.

    The term has an RMS of 1 over the unit disc.
    """
    n = (isqrt(8 * index - 7) - 1) // 2
    index_in_order = index - n * (n + 1) // 2
    m = index_in_order - 1 + (index_in_order + n + 1) % 2
    result = np.zeros((_COEFFICIENT_COUNT, _COEFFICIENT_COUNT), complex)
    for k in range((n - m) // 2 + 1):
        power = (n - m) // 2 - k
        radial = (
            (-1) ** k * factorial(n - k) / factorial(k) / factorial(power + m) / factorial(power)
        )
        # r^(2·power) · (x + iy)^m, by the binomial theorem twice.
        for a in range(power + 1):
            for b in range(m + 1):
                result[2 * a + b, 2 * (power - a) + m - b] += (
                    radial * comb(power, a) * comb(m, b) * 1j**b
                )
    is_sine_term = m != 0 and index % 2 == 1
    normalisation = ((2 if m else 1) * (n + 1)) ** 0.5
    return (result.imag if is_sine_term else result.real) * normalisation
