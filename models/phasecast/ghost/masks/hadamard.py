"""Hadamard patterns, each the product of two Walsh functions."""

import numpy as np


def make_walsh_matrix(size: int) -> np.ndarray:
    """Return Walsh functions of ±1 as rows of length `size`, in sequency order.

    If `size` is not a power of 2, the rows are sampled from those of the next power of 2.
    """
    return _make_natural_order_matrix(size)[np.argsort(_count_sign_changes(size))]


def list_walsh_index_pairs(size: int, order: str) -> np.ndarray:
    """Return each pattern's vertical and horizontal Walsh index, (count, 2), sorted by `order`."""
    sequencies = _count_sign_changes(size)
    vertical = np.repeat(sequencies, len(sequencies))
    horizontal = np.tile(sequencies, len(sequencies))
    sort_keys = {
        "natural": [np.arange(len(vertical))],
        "sequency": [vertical, np.maximum(vertical, horizontal), vertical + horizontal],
        # By the number of connected regions in the pattern (Yu, 2019).
        "cake-cutting": [vertical, vertical + horizontal, (vertical + 1) * (horizontal + 1)],
    }[order]
    return np.stack([vertical, horizontal], 1)[np.lexsort(sort_keys)]


def _make_sylvester_matrix(size: int) -> np.ndarray:
    matrix = np.ones((1, 1), np.int8)
    while len(matrix) < size:
        matrix = np.block([[matrix, matrix], [matrix, -matrix]])
    return matrix


def _make_natural_order_matrix(size: int) -> np.ndarray:
    matrix = _make_sylvester_matrix(size)
    return matrix[:, (2 * np.arange(size) + 1) * len(matrix) // (2 * size)]


def _count_sign_changes(size: int) -> np.ndarray:
    return (np.diff(_make_sylvester_matrix(size)) != 0).sum(1)
