"""Manual corrections for one bench: phase sign, orientation, focus, aberration and carrier."""

import math
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np
from numpy.polynomial.polynomial import polyder, polygrid2d, polyvander

from phasecast.errors import AlignmentError
from phasecast.hologram import Hologram, quantise_turns
from phasecast.optics import zernike
from phasecast.optics.bench import Bench
from phasecast.optics.phase_levels import build_level_rounding
from phasecast.scenes.depth.normalisation import Depth


@dataclass(frozen=True)
class Alignment:
    """Alignment settings. x points right and y down. docs/guides/alignment.md lists every key."""

    sign: int = 1
    flip_x: bool = False
    flip_y: bool = False
    rotation_deg: int = 0
    focus_mm: float = 0
    carrier_x_mrad: float = 0
    carrier_y_mrad: float = 0
    zernike_nm: Mapping[int, float] = field(default_factory=dict)

    def __post_init__(self) -> None:
        terms = {int(index): nm for index, nm in self.zernike_nm.items() if nm}
        object.__setattr__(self, "zernike_nm", terms)
        if self.sign not in (1, -1):
            raise AlignmentError(f"sign must be 1 or -1, not {self.sign}.")
        if self.rotation_deg not in (0, 90, 180, 270):
            raise AlignmentError(
                f"rotation_deg must be 0, 90, 180 or 270, not {self.rotation_deg}."
            )
        for index in terms:
            if not 2 <= index <= zernike.MAX_NOLL_INDEX:
                raise AlignmentError(
                    f"zernike_nm has index {str(index)[:40]}, but Noll indices must be "
                    f"from 2 to {zernike.MAX_NOLL_INDEX}."
                )
        values = {
            "focus_mm": self.focus_mm,
            "carrier_x_mrad": self.carrier_x_mrad,
            "carrier_y_mrad": self.carrier_y_mrad,
            **{f"zernike_nm[{index}]": nm for index, nm in terms.items()},
        }
        for name, value in values.items():
            if not abs(value) < 1e9:
                raise AlignmentError(f"{name} must be finite and under 1e9, not {str(value)[:40]}.")

    def __hash__(self) -> int:
        return hash((self.geometry, self.sign, self.carrier_x_mrad, self.carrier_y_mrad))

    def to_dict(self) -> dict[str, Any]:
        """Return the fields as a dictionary."""
        return asdict(self)

    @property
    def geometry(self) -> tuple[bool, bool, int, float]:
        """The settings that take effect before rendering."""
        return self.flip_x, self.flip_y, self.rotation_deg, self.focus_mm

    @property
    def phase_corrections(self) -> tuple[object, ...]:
        """The settings that are applied to a rendered hologram. A calibration replaces them."""
        return self.sign, self.carrier_x_mrad, self.carrier_y_mrad, self.zernike_nm

    @property
    def has_phase_corrections(self) -> bool:
        """Whether any of `phase_corrections` is set."""
        return self.phase_corrections != Alignment().phase_corrections

    def focused(self, bench: Bench) -> Bench:
        """Return the bench to render for: `bench` with `focus_mm` added to each distance."""
        return bench.map_distances(lambda distance_mm: distance_mm + self.focus_mm)

    def oriented(self, pixels: np.ndarray) -> np.ndarray:
        """Rotate an image or depth map clockwise, then flip it."""
        rotated = np.rot90(pixels, -self.rotation_deg // 90)
        row_step = -1 if self.flip_y else 1
        column_step = -1 if self.flip_x else 1
        return rotated[::row_step, ::column_step]

    def orient_depth(self, depth: Depth | None) -> Depth | None:
        """Rotate and flip the nearness of `depth`, as `oriented` does."""
        return depth and replace(depth, nearness=self.oriented(depth.nearness))

    def orient_positions(self, positions: np.ndarray) -> np.ndarray:
        """Rotate and flip `positions`, (..., 2): x and y, measured from the centre."""
        for _ in range(self.rotation_deg // 90):
            positions = positions[..., ::-1] * (-1, 1)
        return positions * (-1 if self.flip_x else 1, -1 if self.flip_y else 1)

    def apply(self, hologram: Hologram) -> Hologram:
        """Apply the carrier, Zernike terms and sign. Drive levels are returned unchanged.

        So is a hologram whose renderer had this alignment. Prefer that on a panel with
        `phase_levels_turns`, where this must round the phase a second time.
        """
        applied = hologram.alignment
        if hologram.drive or (applied and applied.phase_corrections == self.phase_corrections):
            return hologram
        if applied:
            raise AlignmentError("The hologram was rendered with another alignment.")
        return replace(hologram, levels=self.build_overlay(hologram.bench)(hologram.levels))

    def build_overlay(self, bench: Bench) -> Callable[[np.ndarray], np.ndarray]:
        """Precompute `apply` for `bench`, as a function from levels to levels.

        Raises AlignmentError if the added phase would alias.
        """
        offset = None
        if (path_nm := self._compute_path_nm(bench)) is not None:
            offset = quantise_turns((path_nm / nm for nm in bench.wavelengths_nm), bench.bits)
        round_levels = build_level_rounding(bench.colour_phase_levels_turns, bench.bits)

        def apply_overlay(levels: np.ndarray) -> np.ndarray:
            if offset is None and self.sign == 1:
                return levels
            if offset is not None:
                levels = levels + offset
            if self.sign != 1:
                levels = -levels
            return round_levels(levels & (2**bench.bits - 1) if bench.bits % 8 else levels)

        return apply_overlay

    def compute_offset_phase(self, bench: Bench) -> np.ndarray | None:
        """Return the radians that are added, (colours, height, width), or None if they are zero.

        Raises AlignmentError as `build_overlay` does.
        """
        if (path_nm := self._compute_path_nm(bench)) is None:
            return None
        turns = np.stack([path_nm / nm % 1 for nm in bench.wavelengths_nm])
        return (math.tau * turns).astype(np.float32)

    def _compute_path_nm(self, bench: Bench) -> np.ndarray | None:
        """Return the optical path to add, (height, width), or None if it is zero.

        The Zernike unit disc passes through the panel's corners.
        """
        if bench.modulation != "phase" and self.has_phase_corrections:
            raise AlignmentError(
                "The sign, a carrier and Zernike terms need a phase panel, but modulation is "
                f"{bench.modulation}."
            )
        if not (self.zernike_nm or self.carrier_x_mrad or self.carrier_y_mrad):
            return None
        radius_px = math.hypot(*bench.shape) / 2
        y, x = ((np.arange(side) - (side - 1) / 2) / radius_px for side in bench.shape)
        polynomial = sum(
            (nm * zernike.compute_coefficients(index) for index, nm in self.zernike_nm.items()),
            0 * zernike.compute_coefficients(1),
        )
        # A slope of 1 nm per µm is 1 mrad.
        radius_um = radius_px * bench.pitch_um
        limit_mrad = min(bench.wavelengths_nm) / 2 / bench.pitch_um
        sample_y, sample_x = (np.linspace(axis[0], axis[-1], 65) for axis in (y, x))
        slopes_mrad = [
            polygrid2d(sample_y, sample_x, polyder(polynomial, axis=axis)) / radius_um
            for axis in (0, 1)
        ]
        max_slope_mrad = max(abs(slope).max() for slope in slopes_mrad)
        if max_slope_mrad > limit_mrad:
            scale = limit_mrad / max_slope_mrad
            terms = ", ".join(
                f"{index}={round_towards_zero(scale * nm):g}"
                for index, nm in self.zernike_nm.items()
            )
            raise AlignmentError(
                f"The Zernike terms would alias. The largest that work are {terms} nm."
            )
        carriers_mrad = self.carrier_y_mrad, self.carrier_x_mrad
        for axis_name, mrad, slope in zip("yx", carriers_mrad, slopes_mrad, strict=True):
            low = -limit_mrad - slope.min()
            high = limit_mrad - slope.max()
            if not low <= mrad <= high:
                raise AlignmentError(
                    f"carrier_{axis_name}_mrad = {mrad:g} would alias. The largest that works "
                    f"is {round_towards_zero(high if mrad > high else low):g} mrad."
                )
        polynomial[1, 0] += self.carrier_y_mrad * radius_um
        polynomial[0, 1] += self.carrier_x_mrad * radius_um
        degree = len(polynomial) - 1
        return polyvander(y, degree) @ polynomial @ polyvander(x, degree).T


def round_towards_zero(value: float) -> float:
    """Truncate to four significant digits, so that a limit quoted in a message is accepted."""
    unit = 10.0 ** (math.floor(math.log10(max(abs(value), 1e-99))) - 3)
    return math.trunc(value / unit * (1 - 1e-9)) * unit
