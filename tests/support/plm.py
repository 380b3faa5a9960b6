"""An independent decoder of a PLM's video, from the keys of a ti-plm device file."""

import json

import numpy as np

# The mirror table of the 0.67 inch PLM in TI's ti-plm 1.1.
# fmt: off
DEVICE = {
    "pitch": [10.8e-6, 10.8e-6],
    "displacement_ratios": [0, 0.0126, 0.0259, 0.0495, 0.071, 0.0878, 0.1382, 0.2153,
                            0.3274, 0.361, 0.4204, 0.5046, 0.5916, 0.673, 0.8254, 1],
    "memory_lut": [3, 2, 1, 7, 0, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12],
    "electrode_layout": [[1, 3], [0, 2]],
    "data_flip": [0, 1],
}
# fmt: on
MIRROR_TURNS = 15 / 16 * np.array(DEVICE["displacement_ratios"])
MIRROR_LEVELS = np.rint(256 * MIRROR_TURNS).astype(np.uint8)


def write_device_file(directory, shape):
    """Write a device file for a PLM of `shape`, and return its path as text."""
    file = directory / "plm.json"
    file.write_text(json.dumps({**DEVICE, "shape": shape}))
    return str(file)


def decode_video(channels):
    """Return the mirror heights' indices, (24, height, width), of one grey or RGB video frame.

    The bit planes are red's from the least significant, then green's, then blue's.
    """
    rgb = np.broadcast_to(channels, (3, *np.shape(channels)[1:]))
    planes = np.unpackbits(rgb[:, None], axis=1, bitorder="little").reshape(24, *rgb.shape[1:])
    planes = planes[..., ::-1]
    layout = np.ndenumerate(DEVICE["electrode_layout"])
    codes = sum(planes[:, row::2, column::2] << bit for (row, column), bit in layout)
    return np.argsort(DEVICE["memory_lut"])[codes]
