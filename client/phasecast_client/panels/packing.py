"""Packing of drive levels into the pixels of a video signal."""

from collections.abc import Sequence

import numpy as np

from phasecast_client.panels.presets import PlmSpec
from phasecast_client.screens.interface import Page

CHANNELS = ("red", "green", "blue")
CHANNEL_BITS = 8
_BLOCK_ROWS = 100  # A block of a PLM's rows fits in the cache.
# Each value is a level's bit depth, then one bit field for each of red, green and blue:
# (source_shift, bit_count, target_shift), or None for an unused channel.
BIT_LAYOUTS = {
    "santec": (10, ((7, 3, 5), (4, 3, 5), (0, 4, 4))),
    "red8-blue2": (10, ((2, 8, 0), None, (0, 2, 0))),
    "red8-green8": (16, ((8, 8, 0), (0, 8, 0), None)),
    "green8-red8": (16, ((0, 8, 0), (8, 8, 0), None)),
}


def pack_channels(levels: np.ndarray, channel: str) -> Page:
    """Distribute levels, (height, width), over the video channels that `channel` selects."""
    if channel in BIT_LAYOUTS:
        _, bit_fields = BIT_LAYOUTS[channel]
        return [_extract_bit_field(levels, *field) if field else None for field in bit_fields]
    if channel == "all":
        return [levels]
    return [levels if name == channel else None for name in CHANNELS]


def _extract_bit_field(
    levels: np.ndarray, source_shift: int, bit_count: int, target_shift: int
) -> np.ndarray:
    # Multiplying bytes is several times faster than shifting them.
    field = (levels >> source_shift).astype(np.uint8)
    field &= 2**bit_count - 1
    field *= 2**target_shift
    return field


def encode_plm_electrodes(bit_planes: Sequence[np.ndarray], plm: PlmSpec) -> np.ndarray:
    """Encode a PLM's mirror codes as one video channel, (2 * height, 2 * width).

    `bit_planes` has the codes, (height, width), of each of the channel's 8 bits, from the least
    significant. A mirror's 2 x 2 pixels each take one bit of its code.
    """
    height, width = bit_planes[0].shape
    video = np.empty((2 * height, width), "<u2")  # Each value is two adjacent pixels.
    row_step, column_step = (-1 if flip else 1 for flip in plm.flips)
    mirror_rows = video[::row_step, ::column_step]
    row_layouts = np.reshape(plm.layout, (2, 2))[:, ::column_step]
    for start in range(0, height, _BLOCK_ROWS):
        rows = slice(start, start + _BLOCK_ROWS)
        electrodes = _gather_code_bits([plane[rows] for plane in bit_planes])
        for row, (left_bit, right_bit) in enumerate(row_layouts):
            pixel_pairs = electrodes[right_bit].astype(np.uint16)
            pixel_pairs *= 256
            pixel_pairs |= electrodes[left_bit]
            mirror_rows[row::2][rows] = pixel_pairs
    return video.view(np.uint8)


def _gather_code_bits(codes: Sequence[np.ndarray]) -> np.ndarray:
    """Turn 8 arrays of 4-bit codes into 4 of bytes: bit k of array j is bit j of `codes[k]`."""
    size = codes[0].size
    buffer = np.empty((4, size + -size % 8), np.uint8)  # padded to 64-bit words
    planes = buffer[:, :size].reshape(4, *codes[0].shape)
    for plane, low_codes, high_codes in zip(planes, codes[:4], codes[4:], strict=True):
        np.multiply(high_codes, np.uint8(16), out=plane)
        plane |= low_codes
    _transpose_nibbles(buffer.view(np.uint64))
    return planes


def _transpose_nibbles(planes: np.ndarray) -> None:
    """Swap bit j of each nibble in row i of uint64 `planes`, (4, n), with bit i in row j."""
    difference = np.empty_like(planes[0])
    for distance, mask in ((1, 0x5555_5555_5555_5555), (2, 0x3333_3333_3333_3333)):
        for row in (0, 3 - distance):
            np.right_shift(planes[row], distance, out=difference)
            difference ^= planes[row + distance]
            difference &= np.uint64(mask)
            planes[row + distance] ^= difference
            difference <<= distance
            planes[row] ^= difference
