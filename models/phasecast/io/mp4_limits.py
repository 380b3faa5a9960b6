"""A check of an MP4 or MOV header, since FFmpeg allocates an index entry per declared sample."""

import io
import struct
from collections.abc import Iterator
from typing import BinaryIO

from phasecast.errors import ImageError

_PARENT_BOXES = b"moov", b"trak", b"mdia", b"minf", b"stbl", b"moof", b"traf"
_SAMPLE_COUNT_OFFSETS = {b"stsz": 8, b"trun": 4}  # within the box's content


def check_sample_count(file: BinaryIO, name: str) -> None:
    """Raise ImageError if `file` declares more samples than it has bytes. Other formats pass."""
    file_size = file.seek(0, io.SEEK_END)
    sample_count = sum(_read_sample_counts(file, file_size))
    if sample_count > file_size:
        raise ImageError(
            f"Cannot read {name}: it is damaged or cut short, since it declares {sample_count:,} "
            f"samples in {file_size:,} bytes."
        )


def _read_sample_counts(file: BinaryIO, file_size: int) -> Iterator[int]:
    offset = 0
    while offset + 20 <= file_size:
        file.seek(offset)
        size, box_type = struct.unpack(">I4s", file.read(8))
        if size == 1:
            size = int.from_bytes(file.read(8))
        if box_type in _PARENT_BOXES:
            offset = file.tell()
            continue
        if box_type in _SAMPLE_COUNT_OFFSETS:
            file.seek(_SAMPLE_COUNT_OFFSETS[box_type], io.SEEK_CUR)
            yield int.from_bytes(file.read(4))
        if size < 8:
            return
        offset += size
