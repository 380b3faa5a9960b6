"""Scanline rasterisation of triangles with a depth buffer."""

from collections.abc import Iterator

import numpy as np

from phasecast.errors import TooLargeError

MAX_OVERDRAW = 32  # a multiple of the image's pixel count, or of 1080p's if that is larger

_CHUNK_SIZE = 2**19
_DEPTH_LEVELS = 2**24


def rasterise_faces(corners: np.ndarray, shape: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Return the index of the nearest face at each pixel of `shape`, or -1, and its nearness.

    `corners` is (faces, 3, 3): the row, the column and the nearness of each corner.
    """
    height, width = shape
    corners = np.take_along_axis(corners, corners[..., :1].argsort(1), 1)
    top_rows = np.ceil(corners[:, 0, 0]).clip(0, height).astype(int)
    bottom_rows = np.ceil(corners[:, 2, 0]).clip(0, height).astype(int)
    budget = MAX_OVERDRAW * max(height * width, 1920 * 1080) - 4 * (bottom_rows - top_rows).sum()
    z_buffer = np.full(height * width, -1)  # nearness in the high 32 bits, the face in the low
    for faces, rows in _expand_ranges(top_rows, bottom_rows):
        top, middle, bottom = corners[faces].swapaxes(0, 1)
        is_upper = (rows < middle[:, 0])[:, None]
        short_edge = _interpolate_edge(
            np.where(is_upper, top, middle), np.where(is_upper, middle, bottom), rows
        )
        long_edge = _interpolate_edge(top, bottom, rows)
        ends = np.ceil(np.sort([short_edge[:, 1], long_edge[:, 1]], 0)).clip(0, width).astype(int)
        budget = budget - (ends[1] - ends[0]).sum()
        if budget < 0:
            raise TooLargeError(
                f"The mesh's faces cover the image more than {MAX_OVERDRAW} times. Simplify it."
            )
        span_width = long_edge[:, 1] - short_edge[:, 1]
        span_width = np.where(abs(span_width) < 1e-9, np.inf, span_width)
        slope = (long_edge[:, 2] - short_edge[:, 2]) / span_width
        intercept = short_edge[:, 2] - slope * short_edge[:, 1]
        for spans, columns in _expand_ranges(*ends):
            nearness = (intercept[spans] + slope[spans] * columns).clip(0, 1)
            levels = (nearness * _DEPTH_LEVELS).astype(int)
            np.maximum.at(z_buffer, rows[spans] * width + columns, levels << 32 | faces[spans])
    z_buffer = z_buffer.reshape(shape)
    return np.where(z_buffer < 0, -1, z_buffer & 0xFFFFFFFF), (z_buffer >> 32) / _DEPTH_LEVELS


def _interpolate_edge(start: np.ndarray, end: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the point at which each edge crosses its row."""
    return start + (end - start) * ((rows - start[:, 0]) / (end[:, 0] - start[:, 0]))[:, None]


def _expand_ranges(
    starts: np.ndarray, stops: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield, in chunks, the index of the range and the value of every integer in every range."""
    lengths = stops - starts
    splits = np.searchsorted(lengths.cumsum(), np.arange(_CHUNK_SIZE, lengths.sum(), _CHUNK_SIZE))
    for chunk in np.split(np.arange(len(starts)), splits):
        counts = lengths[chunk]
        offsets = (starts[chunk] - counts.cumsum() + counts).repeat(counts)
        yield chunk.repeat(counts), offsets + np.arange(len(offsets))
