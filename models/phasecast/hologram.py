"""A rendered hologram and its file formats."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from tokenize import TokenError
from typing import TYPE_CHECKING, Protocol

import numpy as np

from phasecast.errors import BenchError, ImageError
from phasecast.io.arrays import decode_npy, encode_npy
from phasecast.io.files import require_suffix, write_atomically
from phasecast.optics.bench import Bench
from phasecast.optics.phase_levels import build_level_rounding

if TYPE_CHECKING:
    from torch import Tensor

    from phasecast.io.images import Source
    from phasecast.optics.calibrated.calibration import Calibration


class PhaseCorrections(Protocol):
    """The part of an `Alignment` that changes a hologram's phase."""

    @property
    def sign(self) -> int: ...

    @property
    def phase_corrections(self) -> tuple[object, ...]: ...

    def compute_offset_phase(self, bench: Bench) -> np.ndarray | None: ...


@dataclass(frozen=True, eq=False)
class Hologram:
    """Quantised levels for a bench. The phase is 2π·level / 2^bits, unless `drive` is set.

    Drive levels are computed for one calibrated panel and must reach it unchanged; the PNG text
    chunk `Levels` marks them. On an absorbing panel, level 0 is opaque and the maximum level is
    transparent. On a complex panel, `levels` is the field.

    With several subframes `levels` is (subframes, colours, height, width), and one frame given for
    such a bench is repeated. A PNG has the subframes one below another.
    """

    levels: np.ndarray  # of `bench.levels_shape`; uint8, or uint16 above 8 bits
    bench: Bench
    depth_reading: str | None = None  # how the depth map was interpreted; PNG text chunk `Depth`
    drive: bool = False
    calibration: Calibration | None = None  # used to simulate drive levels
    alignment: PhaseCorrections | None = None  # whose phase corrections the renderer has added
    white_level: float = 0  # if the method chose it, and else 0; PNG text chunk `White`
    thumbnail: np.ndarray | None = None  # of the scene, by which a video's next frame finds a cut

    def __post_init__(self) -> None:
        bench = self.bench
        if bench.subframe_count > 1 and self.levels.shape == bench.levels_shape[1:]:
            object.__setattr__(self, "levels", np.stack([self.levels] * bench.subframe_count))
        if self.levels.shape != bench.levels_shape:
            axes = "subframes, " * (self.levels.ndim == 4) + "colours, height, width"
            raise ImageError(
                f"The hologram's shape ({axes}) is {self.levels.shape}, but the "
                f"bench's is {bench.levels_shape}. Use the bench it was rendered for."
            )
        dtype = np.dtype(np.uint8 if bench.bits <= 8 else np.uint16)
        if self.is_complex:
            if self.levels.dtype != np.complex64 or not (abs(self.levels) < 1e6).all():
                raise ImageError(
                    "A complex hologram must be complex64 with finite magnitudes under 1e6. "
                    f"Its dtype is {self.levels.dtype.name}."
                )
        elif self.levels.dtype != dtype or (
            bench.bits < 8 * dtype.itemsize and self.levels.max() >= 2**bench.bits
        ):
            raise ImageError(
                f"The hologram is {self.levels.dtype} up to level {self.levels.max()}, but a bench "
                f"of {bench.bits} bits needs {dtype} under {2**bench.bits}. Check its bits."
            )

    @classmethod
    def load(cls, path: Source, bench: Bench) -> Hologram:
        """Read a file written by `save`, or any file that stores levels in the same format."""
        from phasecast.io.images import open_image, read_source_bytes
        from phasecast.io.png import decode_planes

        data = read_source_bytes(path)
        if bench.modulation == "complex":
            try:
                field = decode_npy(data)
            except (ValueError, SyntaxError, TypeError, OverflowError, TokenError) as error:
                raise ImageError(
                    "A complex hologram must be an NPY file, but this file cannot be read as one."
                ) from error
            return cls(field.astype(np.complex64) if field.dtype.kind == "c" else field, bench)
        with open_image(
            data, str(path) if isinstance(path, str | Path) else "the hologram"
        ) as image:
            image.load()
            levels = decode_planes(data)
            text_chunks = image.info
        if bench.colour_count == 1 and (levels == levels[0]).all():  # grey, saved as RGB
            levels = levels[:1]
        subframe_count, extra_rows = divmod(levels.shape[1], bench.height)
        if subframe_count > 1 and not extra_rows and levels.shape[2] == bench.width:
            levels = np.stack(np.split(levels, subframe_count, axis=1))
        is_drive = text_chunks.get("Levels") == "drive"
        white_text = re.fullmatch(r"[0-9]{1,2}\.[0-9]{4}", str(text_chunks.get("White")))
        white_level = float(white_text[0]) if white_text else 0
        return cls(levels, bench, text_chunks.get("Depth"), is_drive, white_level=white_level)

    @classmethod
    def from_phase(cls, phase: Tensor, bench: Bench) -> Hologram:
        """Quantise `phase` in radians, which may be on any device.

        It is (colours, height, width), or has the bench's subframes as a first axis.
        """
        from phasecast.optics.quantisation import Quantiser
        from phasecast.runtime.tensor_validation import validate_real_tensor

        if bench.modulation != "phase":
            raise BenchError(
                f"from_phase needs a phase panel, not modulation = {bench.modulation}."
            )
        phase = validate_real_tensor("phase", phase, (bench.colour_count, *bench.shape)).detach()
        if phase.shape not in (bench.levels_shape, bench.levels_shape[-3:]):
            raise ImageError(
                f"phase has shape {tuple(phase.shape)}, but the bench's is {bench.levels_shape}."
            )
        if not phase.isfinite().all():
            raise ImageError("phase contains NaN or infinity.")
        levels = Quantiser(bench, phase.device).to_subframe_levels(phase)
        return cls(levels.contiguous().cpu().numpy(), bench)

    @classmethod
    def from_turns(cls, planes: Iterable[np.ndarray], bench: Bench) -> Hologram:
        """Round one plane of phase per colour, in turns, to the panel's levels. Needs no torch."""
        round_levels = build_level_rounding(bench.colour_phase_levels_turns, bench.bits)
        return cls(round_levels(quantise_turns(planes, bench.bits)), bench)

    @property
    def is_complex(self) -> bool:
        """Whether `levels` holds a complex field."""
        return self.bench.modulation == "complex"

    @property
    def subframes(self) -> np.ndarray:
        """`levels` as (subframes, colours, height, width), also if there is one subframe."""
        return self.levels.reshape(-1, *self.levels.shape[-3:])

    def to_bytes(self) -> bytes:
        """Encode as PNG, or as NPY for a complex panel."""
        return encode_npy(self.levels) if self.is_complex else self.to_png()

    def to_png(self) -> bytes:
        """Encode as a grey or RGB PNG. Above 8 bits, it is a 16-bit PNG with unscaled levels."""
        from phasecast.io.png import encode_png, insert_text_chunk

        require_levels(self.bench)
        png = encode_png(np.concatenate(self.subframes, axis=1))
        if self.drive:
            png = insert_text_chunk(png, "Levels", "drive")
        if self.white_level:
            png = insert_text_chunk(png, "White", f"{self.white_level:.4f}")
        if self.depth_reading:
            png = insert_text_chunk(png, "Depth", self.depth_reading)
        return png

    def save(self, path: str | Path) -> None:
        """Write the hologram to `path`: a .png file, or .npy for a complex panel."""
        write_atomically(validate_output_path(path, self.bench), self.to_bytes())


def validate_output_path(path: str | Path, bench: Bench) -> Path:
    """Return `path` after checking that its suffix matches the bench's hologram format."""
    if bench.modulation == "complex":
        return require_suffix(path, ".npy", "a complex field")
    return require_suffix(path, ".png", "a PNG")


def require_levels(bench: Bench) -> None:
    """Raise BenchError if the bench's holograms are complex fields, not integer levels."""
    if bench.modulation == "complex":
        raise BenchError(
            "With modulation = complex, a hologram is only an NPY file. Choose another modulation."
        )


def quantise_turns(planes: Iterable[np.ndarray], bits: int) -> np.ndarray:
    """Quantise one plane of phase per colour, in turns, to levels (colours, height, width)."""
    dtype = np.uint8 if bits <= 8 else np.uint16
    return np.stack(
        [(np.rint(plane * 2**bits).astype(int) & (2**bits - 1)).astype(dtype) for plane in planes]
    )
