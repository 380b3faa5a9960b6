"""Fast per-pixel lookup tables."""

import numpy as np

_BLOCK_SIZE = 2**15  # NumPy widens indices to 64 bits; a block of this many fits in the cache.


def apply_lookup_table(table: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return `table[levels]`. A uint8 table for uint8 levels must have 256 entries."""
    flat_levels = levels.ravel()
    if table.dtype == levels.dtype == np.uint8 and levels.size % 2 == 0:
        # One lookup then yields two adjacent pixels, in either byte order.
        pair_table = np.add.outer(256 * table.astype(np.uint16), table.astype(np.uint16))
        pairs = apply_lookup_table(pair_table.ravel(), flat_levels.view(np.uint16))
        return pairs.view(np.uint8).reshape(levels.shape)
    result = np.empty(levels.size, table.dtype)
    for start in range(0, levels.size, _BLOCK_SIZE):
        block = slice(start, start + _BLOCK_SIZE)
        table.take(flat_levels[block], out=result[block], mode="wrap")
    return result.reshape(levels.shape)
