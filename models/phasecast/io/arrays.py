"""NPY and MAT files. A header cannot cause an allocation that the file's data does not fill."""

import io
import math
import struct
import zlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from phasecast.errors import TooLargeError

# From MathWorks' "MAT-File Format", levels 4 and 5.
_MAT_DTYPES = {
    1: "i1",
    2: "u1",
    3: "i2",
    4: "u2",
    5: "i4",
    6: "u4",
    7: "f4",
    9: "f8",
    12: "i8",
    13: "u8",
}
_COMPRESSED_TYPE = 15
_NUMERIC_CLASSES = range(6, 16)
_COMPLEX_FLAG = 0x800
_MAT4_DTYPES = "f8", "f4", "i4", "i2", "u2", "u1"  # by the tens digit of the type code
_MAT4_HEADER_BYTES = 20
_MAX_MAT_ARRAYS = 10_000
_ARRAY_HEADER_BYTES = 1024  # enough for an array's flags, shape and name


class MatArray(NamedTuple):
    """An array in a MAT file. Its values are decoded only when `read` is called."""

    shape: tuple[int, ...]
    read: Callable[[], np.ndarray]


def encode_npy(array: np.ndarray) -> bytes:
    """Serialise `array` as an NPY file."""
    buffer = io.BytesIO()
    np.save(buffer, array)
    return buffer.getvalue()


def decode_npy(data: bytes) -> np.ndarray:
    """Return the array in the NPY file `data` as a view, without copying it."""
    file = io.BytesIO(data)
    if np.lib.format.read_magic(file) == (1, 0):
        shape, is_column_major, dtype = np.lib.format.read_array_header_1_0(file)
    else:
        shape, is_column_major, dtype = np.lib.format.read_array_header_2_0(file)
    values = np.frombuffer(data, dtype, math.prod(shape), file.tell())
    return values.reshape(shape, order="F" if is_column_major else "C")


def is_mat(data: bytes) -> bool:
    """Return whether `data` starts as a MAT file of any version does."""
    return data.startswith(b"MATLAB") or _detect_mat4_byte_order(data) is not None


def list_mat_arrays(data: bytes) -> dict[str, MatArray]:
    """Return the dense numeric arrays in the MAT file `data`, by name.

    SciPy's reader is not used, because it crashes the process on some damaged files.
    """
    if byte_order := _detect_mat4_byte_order(data):
        return _list_mat4_arrays(memoryview(data), byte_order)
    byte_order = {b"IM": "<", b"MI": ">"}[data[126:128]]
    arrays = {}
    for data_type, body in _iterate_elements(memoryview(data)[128:], byte_order):
        elements = _iterate_subelements(data_type, body, byte_order, _ARRAY_HEADER_BYTES)
        flags = struct.unpack_from(f"{byte_order}I", next(elements)[1])[0]
        if flags & 0xFF in _NUMERIC_CLASSES:
            shape = tuple(np.frombuffer(next(elements)[1], f"{byte_order}u4").tolist())
            if name := str(next(elements)[1], "latin-1"):  # MATLAB's workspace array has no name.
                read_values = partial(_decode_values, data_type, body, byte_order, shape)
                arrays[name] = MatArray(shape, read_values)
    return arrays


def _detect_mat4_byte_order(data: bytes) -> str | None:
    """Validate the first header of a version 4 file, which has no signature."""
    if len(data) > _MAT4_HEADER_BYTES:
        for byte_order, base_code in (("<", 0), (">", 1000)):
            type_code, _, _, is_complex, name_size = struct.unpack_from(f"{byte_order}5I", data)
            if 0 <= type_code - base_code <= 52 and is_complex <= 1 and 1 < name_size <= 256:
                return byte_order
    return None


def _list_mat4_arrays(data: memoryview, byte_order: str) -> dict[str, MatArray]:
    arrays: dict[str, MatArray] = {}
    for _ in range(_MAX_MAT_ARRAYS + 1):
        if not data:
            return arrays
        type_code, rows, columns, is_complex, name_size = struct.unpack_from(
            f"{byte_order}5I", data
        )
        precision, matrix_type = divmod(type_code % 1000, 10)
        dtype = np.dtype(byte_order + _MAT4_DTYPES[precision])
        start = _MAT4_HEADER_BYTES + name_size
        shape = 2 if is_complex else 1, columns, rows
        parts = np.frombuffer(data, dtype, math.prod(shape), start).reshape(shape)
        if matrix_type == 0:  # 1 is text, and 2 is sparse.
            name = str(data[_MAT4_HEADER_BYTES:start][:256], "latin-1").rstrip("\0")
            arrays[name] = MatArray((rows, columns), partial(_combine_mat4_parts, parts))
        data = data[start + parts.nbytes :]
    raise TooLargeError(f"The MAT file exceeds the limit of {_MAX_MAT_ARRAYS:,} variables.")


def _combine_mat4_parts(parts: np.ndarray) -> np.ndarray:
    """Convert the real and any imaginary part, each (columns, rows), to (rows, columns)."""
    return (parts[0] + 1j * parts[1] if len(parts) == 2 else parts[0]).T


def _decode_values(
    data_type: int, body: memoryview, byte_order: str, shape: tuple[int, ...]
) -> np.ndarray:
    max_bytes = _ARRAY_HEADER_BYTES + 16 * math.prod(shape)
    elements = _iterate_subelements(data_type, body, byte_order, max_bytes)
    flags = next(elements)[1]
    next(elements)  # the shape
    next(elements)  # the name
    components = (
        np.frombuffer(data, byte_order + _MAT_DTYPES[value_type]) for value_type, data in elements
    )
    values = next(components)
    if struct.unpack_from(f"{byte_order}I", flags)[0] & _COMPLEX_FLAG:
        values = values + 1j * next(components)
    return values.reshape(shape, order="F")


def _iterate_subelements(
    data_type: int, body: memoryview, byte_order: str, max_bytes: int
) -> Iterator[tuple[int, memoryview]]:
    """Iterate over an array's flags, shape, name and values, within its first `max_bytes`."""
    if data_type == _COMPRESSED_TYPE:
        decompressed = memoryview(zlib.decompressobj().decompress(body, max_bytes))
        body = decompressed[8:]
        # The zlib checksum may lie past `max_bytes`, so it cannot be relied on to detect this.
        if len(body) > struct.unpack_from(f"{byte_order}II", decompressed)[1]:
            raise ValueError("an array is longer than its declared size")
    return _iterate_elements(body[:max_bytes], byte_order)


def _iterate_elements(data: memoryview, byte_order: str) -> Iterator[tuple[int, memoryview]]:
    """Yield the data type and the body of each element."""
    while len(data) >= 8:
        data_type, size = struct.unpack_from(f"{byte_order}II", data)
        if data_type >> 16:  # The small element format packs up to four bytes into the tag.
            yield data_type & 0xFFFF, data[4 : 4 + (data_type >> 16)]
            data = data[8:]
        else:
            yield data_type, data[8 : 8 + size]
            padding = 0 if data_type == _COMPRESSED_TYPE else -size % 8
            data = data[8 + size + padding :]
