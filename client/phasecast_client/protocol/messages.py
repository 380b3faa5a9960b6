"""The binary message format: a little-endian uint32 length, a JSON header, then raw values."""

import json
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from phasecast_client.errors import ClientError
from phasecast_client.protocol.nibbles import Palettes, pack_nibbles, unpack_nibbles

MAX_MESSAGE_BYTES = 2**27
_MAX_HEADER_BYTES = 2**16 - 1
MAX_PAYLOAD_BYTES = MAX_MESSAGE_BYTES - _MAX_HEADER_BYTES - 4
_DTYPES = {"uint8": "u1", "uint16": "<u2", "float32": "<f4"}

Buffer = bytes | memoryview


def encode_message(header: dict[str, Any], *parts: np.ndarray | bytes) -> bytes:
    """Encode a header and its payload parts as one message."""
    return b"".join(encode_buffers(header, *parts))


def encode_buffers(header: dict[str, Any], *parts: np.ndarray | bytes) -> list[Buffer]:
    """Return the buffers of a message, in order. A contiguous array is not copied."""
    header_json = json.dumps(header).encode()
    # Align the payload to 8 bytes, so that C code can read it without copying.
    header_json += b" " * (-(4 + len(header_json)) % 8)
    return [len(header_json).to_bytes(4, "little") + header_json, *map(_encode_part, parts)]


def _encode_part(part: np.ndarray | bytes) -> Buffer:
    if isinstance(part, bytes):
        return part
    return np.ascontiguousarray(part, _DTYPES[part.dtype.name]).reshape(-1).view(np.uint8).data


def has_header(message: Buffer) -> bool:
    """Return whether `message` starts with a header length and a brace, as no image file does."""
    return int.from_bytes(message[:4], "little") <= _MAX_HEADER_BYTES and message[4:5] == b"{"


def split_message(message: Buffer) -> tuple[dict[str, Any], memoryview]:
    """Return a message's header and a view of its payload. Raise ValueError if it has no header."""
    header_end = 4 + int.from_bytes(message[:4], "little")
    if not has_header(message):
        raise ValueError("the message must start with a length and a JSON object")
    return json.loads(bytes(message[4:header_end])), memoryview(message)[header_end:]


def decode_array_view(array_spec: dict[str, Any], data: memoryview) -> np.ndarray:
    """Return an array view of the start of `data`, with the `shape` and `dtype` in `array_spec`."""
    return np.ndarray(_validate_shape(array_spec["shape"]), _DTYPES[array_spec["dtype"]], data)


def _validate_shape(shape: list[int], max_rank: int = 3) -> list[int]:
    if not 0 < len(shape) <= max_rank or not all(type(size) is int and size > 0 for size in shape):
        raise ValueError(f"shape must be 1 to {max_rank} positive integers; got {str(shape)[:40]}")
    return shape


@dataclass(frozen=True, eq=False)
class Frame:
    """The levels of one hologram, with its sequence number and format."""

    seq: int
    levels: np.ndarray  # (colours, height, width), or (subframes, colours, height, width)
    bits: int
    kind: Literal["ideal", "drive"] = "ideal"  # A driver corrects only ideal levels.
    wavelengths_nm: tuple[float, ...] = ()  # of the bench that it was rendered for, if known
    pitch_um: float = 0
    phase_levels_turns: tuple[tuple[float, ...], ...] = ()  # of that bench, for each colour

    @property
    def subframes(self) -> np.ndarray:
        """`levels` as (subframes, colours, height, width), also if there is one subframe."""
        return self.levels if self.levels.ndim == 4 else self.levels[None]

    def pack(self) -> bytes:
        """Encode the frame as a binary message."""
        return b"".join(self.to_buffers())

    def to_buffers(self, palettes: Palettes = ()) -> list[Buffer]:
        """Encode the frame as a list of buffers. Contiguous levels are not copied.

        Levels of uint8 take 4 bits each if they are all in `palettes`, one for each colour.
        """
        header = {
            "seq": self.seq,
            "shape": self.levels.shape,
            "dtype": self.levels.dtype.name,
            "levels": self.kind,
            "bits": self.bits,
        }
        if self.wavelengths_nm:
            header |= {"wavelengths_nm": self.wavelengths_nm, "pitch_um": self.pitch_um}
        if self.phase_levels_turns:
            header["phase_levels_turns"] = self.phase_levels_turns
        if self.levels.ndim == 4:
            header["subframes"] = len(self.levels)
        if palettes and (packed := pack_nibbles(self.levels, palettes)) is not None:
            return encode_buffers(header | {"dtype": "uint4", "palettes": palettes}, packed)
        return encode_buffers(header, self.levels)

    @classmethod
    def unpack(cls, message: Buffer) -> "Frame":
        """Decode a binary message; only packed levels are copied. Raise ClientError if invalid."""
        try:
            header, data = split_message(message)
            levels = _decode_levels(header, data)
            if header["levels"] not in ("ideal", "drive"):
                raise ValueError("levels must be ideal or drive")
            seq = header.get("seq", 0)
            bits = header.get("bits", 8 * levels.itemsize)
            if type(seq) is not int or type(bits) is not int or not 0 < bits <= 8 * levels.itemsize:
                raise ValueError("seq and bits must be integers, and bits must fit the dtype")
            wavelengths_nm = tuple(header.get("wavelengths_nm", ()))
            pitch_um = header.get("pitch_um", 0)
            colour_count = levels.shape[-3]
            if colour_count not in (1, 3) or len(wavelengths_nm) not in (0, colour_count):
                raise ValueError("shape must have 1 or 3 colours, matching any wavelengths_nm")
            if not all(0 <= length < 1e9 for length in (*wavelengths_nm, pitch_um)):
                raise ValueError("wavelengths_nm and pitch_um must be from 0 to 1e9")
            turns = _decode_phase_levels(header.get("phase_levels_turns", []), colour_count)
            return cls(seq, levels, bits, header["levels"], wavelengths_nm, pitch_um, turns)
        except (ValueError, LookupError, TypeError, OverflowError, RecursionError) as error:
            raise ClientError(f"The message is not a frame: {error!r}.") from error


def _decode_levels(header: dict[str, Any], data: memoryview) -> np.ndarray:
    shape = _validate_shape(header["shape"], 4)
    if len(shape) < 3 or shape[:-3] != ([header["subframes"]] if "subframes" in header else []):
        raise ValueError(
            "shape must be (colours, height, width), or with the key subframes "
            "(subframes, colours, height, width)"
        )
    if header["dtype"] == "uint4":
        return unpack_nibbles(data, shape, header["palettes"])
    levels = np.ndarray(shape, _DTYPES[header["dtype"]], data)
    if levels.nbytes != len(data) or levels.dtype.kind != "u":
        raise ValueError("the payload must be unsigned integers of the given shape")
    return levels


def _decode_phase_levels(lists: list[Any], colour_count: int) -> tuple[tuple[float, ...], ...]:
    turns = tuple(tuple(map(float, values)) for values in lists)
    if len(turns) not in (0, colour_count) or not all(np.isfinite(row).all() for row in turns):
        raise ValueError("phase_levels_turns must have one list of finite numbers for each colour")
    return turns
