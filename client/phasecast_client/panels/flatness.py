"""Readers for flatness maps: the phase that compensates for a panel's surface curvature."""

import logging
from pathlib import Path

import numpy as np
from PIL import Image

from phasecast_client.errors import ClientError
from phasecast_client.panels.text_tables import read_table

_SANTEC_LEVEL_COUNT = 1024
_UNSUPPORTED_FORMAT_MESSAGE = (
    "it is not a valid BMP, PNG, TIFF, CSV or NPY file. Convert it, or load it in the controller"
)
log = logging.getLogger(__name__)


def read_flatness(file: Path, wrap_level: int | None = None) -> np.ndarray:
    """Read a flatness map in turns, (height, width). `wrap_level` is the file's value for 2π."""
    suffix = file.suffix.lower()
    if suffix in (".csv", ".txt", ".tsv"):
        return _read_text_map(file, wrap_level)
    try:
        if suffix == ".npy":
            with file.open("rb") as stream:
                values = np.lib.format.read_array(stream)
        else:
            with Image.open(file, formats=("BMP", "PNG", "TIFF")) as image:
                values = np.asarray(image if image.mode[0] in "IF" else image.convert("L"))
    except Exception as error:  # Decoders raise almost any exception type on a corrupt file.
        cause = getattr(error, "strerror", None) or _UNSUPPORTED_FORMAT_MESSAGE
        raise ClientError(f"Cannot read {file}: {cause}.") from error
    is_numeric_2d = values.ndim == 2 and values.size and values.dtype.kind in "uif"
    if not is_numeric_2d or not np.isfinite(values).all():
        raise ClientError(
            f"{file} must contain finite numbers of shape (height, width); got {values.shape}."
        )
    if values.dtype.kind == "f":
        return values / (wrap_level or 2 * np.pi)
    default_wrap_level = 256 if values.itemsize == 1 else 65536
    return _convert_to_turns(
        file, values, wrap_level or _detect_wrap_level(file, values, default_wrap_level)
    )


def _detect_wrap_level(file: Path, values: np.ndarray, default_wrap_level: int) -> int:
    """Infer the level of 2π from a step between near the maximum and near zero."""
    max_level = int(values.max())
    max_steps = [abs(np.diff(values.astype(float), axis=axis)).max(initial=0) for axis in (0, 1)]
    if 64 < max_level < default_wrap_level - 1 and max(max_steps) > 0.9 * max_level:
        log.info("%s wraps at level %d. --flatness-wrap overrides that.", file.name, max_level)
        if max_level & (max_level + 1) == 0:  # For example, 1023 is the last of 1024 levels.
            return max_level + 1
        return max_level
    if default_wrap_level > _SANTEC_LEVEL_COUNT and max_level < default_wrap_level // 2:
        raise ClientError(f"Cannot infer which value of {file} is 2π. Pass --flatness-wrap.")
    return default_wrap_level


def _read_text_map(file: Path, wrap_level: int | None) -> np.ndarray:
    """Read a table of levels. Santec's has an index row and column, with Y/X in the corner."""
    values = np.array(read_table(file).rows)
    first_column = values[:, 0]
    if len(first_column) > 1 and (np.diff(first_column) == 1).all() and first_column[0] in (0, 1):
        values = values[:, 1:]
    if (values % 1).any() and not wrap_level:
        raise ClientError(f"{file} must contain integer levels. For radians, use an NPY file.")
    return _convert_to_turns(
        file, values, wrap_level or _detect_wrap_level(file, values, _SANTEC_LEVEL_COUNT)
    )


def _convert_to_turns(file: Path, values: np.ndarray, wrap_level: int) -> np.ndarray:
    if values.max() > wrap_level or values.min() < 0:
        raise ClientError(
            f"{file} has values from {values.min():g} to {values.max():g}, outside 0 to "
            f"{wrap_level}. Check --flatness-wrap."
        )
    return values / wrap_level
