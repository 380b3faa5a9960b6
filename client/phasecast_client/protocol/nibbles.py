"""Packing of levels as 4-bit palette indices, two to a byte, with the first in the low bits."""

from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from phasecast_client.lookup_table import apply_lookup_table

MAX_PALETTE_SIZE = 16

Palettes = Sequence[Sequence[int]]  # For each colour, the level that each index stands for.


def pack_nibbles(levels: np.ndarray, palettes: Palettes) -> np.ndarray | None:
    """Pack uint8 `levels`, (..., colours, height, width), as one row of bytes for each plane.

    Return None if a level is not in its colour's palette.
    """
    planes = levels.reshape(-1, levels.shape[-2] * levels.shape[-1])
    packed = np.empty((len(planes), (planes.shape[1] + 1) // 2), np.uint8)
    for index, plane in enumerate(planes):
        palette = tuple(palettes[index % len(palettes)])
        if len(plane) % 2:
            plane = np.append(plane, np.uint8(palette[0]))
        pairs = np.ascontiguousarray(plane).view("<u2")
        values = apply_lookup_table(_make_packing_table(palette), pairs)
        if values.max() > 255:
            return None
        packed[index] = values
    return packed


def unpack_nibbles(data: memoryview, shape: Sequence[int], palettes: Palettes) -> np.ndarray:
    """Return the uint8 levels of `shape` that `data` packs. Raise ValueError if it is invalid."""
    pixel_count = shape[-2] * shape[-1]
    packed = np.frombuffer(data, np.uint8).reshape(*shape[:-2], (pixel_count + 1) // 2)
    if len(palettes) != shape[-3]:
        raise ValueError(f"palettes must have one list for each of the {shape[-3]} colours")
    tables = [_make_unpacking_table(palette) for palette in palettes]
    levels = np.empty((*shape[:-2], pixel_count), np.uint8)
    for index in np.ndindex(*shape[:-2]):
        pairs = apply_lookup_table(tables[index[-1]], packed[index])
        levels[index] = pairs.view(np.uint8)[:pixel_count]
    return levels.reshape(shape)


@lru_cache(16)
def _make_packing_table(palette: tuple[int, ...]) -> np.ndarray:
    """Map two levels, as one uint16, to their byte, or to 256 if `palette` lacks either."""
    table = np.full((256, 256), 256, np.uint16)
    indices = np.arange(len(palette))
    table[np.ix_(palette, palette)] = 16 * indices[:, None] + indices
    return table.ravel()


def _make_unpacking_table(palette: Sequence[int]) -> np.ndarray:
    """Map a byte to its two levels, as one uint16. An index past `palette` is level 0."""
    if len(palette) > MAX_PALETTE_SIZE:
        raise ValueError(f"a palette must have at most {MAX_PALETTE_SIZE} levels")
    levels = np.frombuffer(bytes(list(palette)).ljust(MAX_PALETTE_SIZE, b"\0"), np.uint8)
    return (256 * levels[:, None].astype(int) + levels).astype("<u2").ravel()
