"""Test objects for simulation, from images, arrays, MNIST files or synthetic digits."""

import gzip
import io
import math
import zipfile
from pathlib import Path

import numpy as np
from PIL import Image

from phasecast.datasets.digits import draw_digit
from phasecast.errors import GhostError, PhasecastError
from phasecast.ghost.constants import MAX_ENTRIES
from phasecast.ghost.readers.recordings import read_recording
from phasecast.io.arrays import is_mat
from phasecast.io.file_types import NPY_SIGNATURE
from phasecast.io.images import IMAGE_SUFFIXES, Source, read_picture, read_source_bytes
from phasecast.io.pixel_formats import convert_to_uint8

MAX_OBJECTS = 10_000


def read_objects(
    source: Source | None, shape: tuple[int, ...], count: int = 2000, binary: bool = True
) -> np.ndarray:
    """Read up to `count` objects, resized to `shape`, as float32 transmissions from 0 to 1.

    Returns (objects, *shape). White is transparent. A `source` of None gives synthetic digits.
    """
    if not 1 <= count <= MAX_OBJECTS or count * math.prod(shape) > MAX_ENTRIES // 4:
        raise GhostError(
            f"count must be from 1 to {MAX_OBJECTS:,}, with at most {MAX_ENTRIES // 4:,} pixels in "
            f"total; received {count} objects of shape {shape}."
        )
    planes = []
    for plane in _read_planes(source, count):
        if plane.dtype != np.uint8 or plane.max() <= 1:
            plane = np.rint(255 * (plane / max(plane.max(), 1)).clip(0, 1)).astype(np.uint8)
        planes.append(
            Image.fromarray(plane).resize((shape[1], shape[0]), Image.Resampling.BILINEAR)
        )
    objects = np.array(planes) / np.float32(255)
    return (objects > 0.5).astype(np.float32) if binary else objects


def _read_planes(source: Source | None, count: int) -> list[np.ndarray]:
    if source is None:
        rng = np.random.default_rng(1)  # Training uses a different seed.
        return [draw_digit(rng) for _ in range(count)]
    if isinstance(source, str | Path) and Path(source).is_dir():
        files = [
            path
            for path in sorted(Path(source).glob("[!.]*"))
            if path.suffix.lower() in IMAGE_SUFFIXES
        ]
        if not files:
            raise GhostError(f"There is no image file in {source}.")
        return [_read_greyscale(file) for file in files[:count]]
    data = read_source_bytes(source)
    try:
        stack = _decode_stack(data, count)
    except PhasecastError:
        raise
    except Exception as error:  # The decoders raise many exception types on corrupt data.
        raise GhostError(f"Cannot read the objects: {str(error)[:100]}.") from error
    if stack.ndim not in (2, 3) or not stack.size or not np.isfinite(stack).all():
        raise GhostError(
            "Objects must be finite numbers of shape (count, rows, columns); received shape "
            f"{stack.shape}."
        )
    return [stack] if stack.ndim == 2 else list(stack[:count])


def _decode_stack(data: bytes, count: int) -> np.ndarray:
    if data.startswith(b"\x1f\x8b"):
        data = gzip.GzipFile(fileobj=io.BytesIO(data)).read(MAX_ENTRIES)
    if data.startswith(b"\0\0\x08\x03"):  # IDX
        image_count, rows, columns = np.frombuffer(data, ">u4", 3, 4).tolist()
        pixels = np.frombuffer(data, "u1", min(image_count, count) * rows * columns, 16)
        return pixels.reshape(-1, rows, columns)
    if data.startswith(b"PK"):  # NPZ
        archive = zipfile.ZipFile(io.BytesIO(data))
        names = [name for name in archive.namelist() if name == "x_test.npy"] or archive.namelist()
        if len(names) != 1 or archive.getinfo(names[0]).compress_type > zipfile.ZIP_DEFLATED:
            raise GhostError("An NPZ file of objects must have one array, or one named x_test.")
        data = archive.open(names[0]).read(MAX_ENTRIES)
    if data.startswith(NPY_SIGNATURE) or is_mat(data):
        return read_recording(data).values
    return _read_greyscale(data)


def _read_greyscale(source: Source) -> np.ndarray:
    return np.asarray(Image.fromarray(convert_to_uint8(read_picture(source))).convert("L"))
