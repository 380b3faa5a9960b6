"""Condensation of overlapping Hadamard patterns into one sliding mask (Huang et al., 2021)."""

import numpy as np

from phasecast.ghost.masks.hadamard import list_walsh_index_pairs, make_walsh_matrix


def make_condensed_mask(
    size: int, pattern_count: int, use_heuristic_order: bool, rng: np.random.RandomState
) -> np.ndarray:
    """Overlap the `pattern_count` lowest-sequency patterns, each shifted by one more column.

    Each pixel takes the majority value of the patterns that cover it, and ties are broken at
    random. Returns uint8, (size, pattern_count + size - 1).
    """
    walsh_matrix = make_walsh_matrix(size).astype(np.int32)
    index_pairs = list_walsh_index_pairs(size, "sequency")[:pattern_count]
    order = (
        _order_by_overlap_correlation(walsh_matrix, index_pairs)
        if use_heuristic_order
        else rng.permutation(pattern_count)
    )
    votes = np.zeros((size, pattern_count + size - 1), np.int32)
    for offset, (vertical, horizontal) in enumerate(index_pairs[order]):
        votes[:, offset : offset + size] += np.outer(
            walsh_matrix[vertical], walsh_matrix[horizontal]
        )
    return np.where(votes == 0, rng.randint(2, size=votes.shape), votes > 0).astype(np.uint8)


def _order_by_overlap_correlation(walsh_matrix: np.ndarray, index_pairs: np.ndarray) -> list[int]:
    """Order greedily: next is the unused pattern whose overlap correlates best with the last."""
    aligned_correlation = walsh_matrix @ walsh_matrix.T
    shifted_correlation = walsh_matrix[:, 1:] @ walsh_matrix[:, :-1].T
    vertical, horizontal = index_pairs.T
    order = [0]
    is_used = np.zeros(len(index_pairs), bool)
    while len(order) < len(index_pairs):
        previous = order[-1]
        is_used[previous] = True
        correlation = (
            aligned_correlation[vertical[previous], vertical]
            * shifted_correlation[horizontal[previous], horizontal]
        )
        order.append(int(np.where(is_used, -np.inf, correlation).argmax()))
    return order
