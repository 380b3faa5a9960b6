"""A minimal PNG encoder. Pillow cannot write 16-bit RGB, and the client does not need OpenCV."""

import struct
import zlib

import numpy as np


def encode_png(levels: np.ndarray) -> bytes:
    """Encode uint8 or uint16 levels of (1 or 3, height, width) as a grey or RGB PNG."""
    colour_count, height, width = levels.shape
    pixels = np.stack(list(levels), -1).astype(levels.dtype.newbyteorder(">"), copy=False)
    # Each row starts with filter type 0. Holograms barely compress, so zlib's level is 0.
    rows = np.pad(pixels.reshape(height, -1).view(np.uint8), ((0, 0), (1, 0)))
    colour_type = 0 if colour_count == 1 else 2
    header = struct.pack(">IIBB3x", width, height, 8 * levels.itemsize, colour_type)
    chunks = (b"IHDR", header), (b"IDAT", zlib.compress(rows.data, 0)), (b"IEND", b"")
    parts = [b"\x89PNG\r\n\x1a\n"]
    for chunk_type, data in chunks:
        checksum = zlib.crc32(data, zlib.crc32(chunk_type))
        parts += [struct.pack(">I", len(data)), chunk_type, data, struct.pack(">I", checksum)]
    return b"".join(parts)
