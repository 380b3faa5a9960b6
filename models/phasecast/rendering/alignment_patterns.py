"""Test patterns for locating the beam and aligning a bench."""

import math
from dataclasses import dataclass

import numpy as np

from phasecast.alignment import round_towards_zero
from phasecast.errors import AlignmentError
from phasecast.hologram import Hologram
from phasecast.methods.registry import select_default_method
from phasecast.optics.bench import Bench

# `f` is an image, which a method renders. The other kinds are analytic phase patterns.
OPTIONS_BY_KIND = {
    "flat": ("turns",),
    "grating": ("period_px", "angle_deg"),
    "lens": ("focal_mm",),
    "checkerboard": ("period_px", "turns"),
    "vortex": ("charge",),
    "f": (),
}


@dataclass(frozen=True)
class Pattern:
    """A test pattern and its options. docs/guides/alignment.md lists them."""

    kind: str
    turns: float | None = None
    period_px: float | None = None
    angle_deg: float | None = None
    focal_mm: float | None = None
    charge: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "kind", self.kind.strip().lower())
        if self.kind not in OPTIONS_BY_KIND:
            raise AlignmentError(
                f"Unknown pattern {self.kind[:40]!r}. Use one of {', '.join(OPTIONS_BY_KIND)}."
            )
        for name, value in vars(self).items():
            if name == "kind" or value is None:
                continue
            if name not in OPTIONS_BY_KIND[self.kind]:
                allowed = ", ".join(OPTIONS_BY_KIND[self.kind]) or "none"
                raise AlignmentError(
                    f"The pattern {self.kind} takes no {name}. Its options are: {allowed}."
                )
            if not abs(value) < 1e9:
                raise AlignmentError(f"{name} must be finite and under 1e9, not {str(value)[:40]}.")
        if self.period_px is not None and self.period_px < 2:
            raise AlignmentError(
                f"period_px = {self.period_px:g} would alias. The shortest that works is 2."
            )
        if self.kind == "checkerboard" and (self.period_px or 0) % 2:
            raise AlignmentError(
                f"period_px must be an even number for a checkerboard, not {self.period_px:g}."
            )
        if abs(self.charge or 0) > 100:
            raise AlignmentError(f"charge must be from -100 to 100, not {self.charge}.")

    def hologram(self, bench: Bench) -> Hologram:
        """Render the pattern for `bench`."""
        if self.kind == "f":
            from phasecast.rendering.renderer import Renderer

            return Renderer(bench, select_default_method(None, bench)).render(
                draw_letter_f(bench.roi_shape)
            )
        if bench.modulation != "phase":
            raise AlignmentError(
                f"The pattern {self.kind} needs a phase panel, but modulation is "
                f"{bench.modulation}. Use the pattern f."
            )
        planes = (
            np.broadcast_to(self._compute_turns(bench, nm), bench.shape)
            for nm in bench.wavelengths_nm
        )
        return Hologram.from_turns(planes, bench)

    def _compute_turns(self, bench: Bench, wavelength_nm: float) -> np.ndarray:
        rows, columns = np.ogrid[: bench.height, : bench.width]
        y = rows - (bench.height - 1) / 2
        x = columns - (bench.width - 1) / 2
        period_px = self.period_px or 16
        if self.kind == "grating":
            angle = math.radians(self.angle_deg or 0)
            return (columns * math.cos(angle) + rows * math.sin(angle)) / period_px
        if self.kind == "checkerboard":
            step_turns = 0.5 if self.turns is None else self.turns
            return (rows // (period_px / 2) + columns // (period_px / 2)) % 2 * step_turns
        if self.kind == "vortex":
            charge = 1 if self.charge is None else self.charge
            return np.arctan2(y, x) * charge / (2 * math.pi)
        if self.kind == "lens":
            focal_mm = self._resolve_focal_mm(bench)
            return -(y * y + x * x) * bench.pitch_um**2 / (2 * wavelength_nm * focal_mm)
        return np.array(self.turns or 0.0)

    def _resolve_focal_mm(self, bench: Bench) -> float:
        """Return `focal_mm` or its default. The outermost zone must span at least two pixels."""
        min_focal_mm = max(bench.shape) * bench.pitch_um**2 / min(bench.wavelengths_nm)
        if self.focal_mm is not None and abs(self.focal_mm) < min_focal_mm:
            raise AlignmentError(
                f"focal_mm = {self.focal_mm:g} would alias. The shortest that works is "
                f"{round_towards_zero(1.001 * min_focal_mm):g} mm, of either sign."
            )
        return self.focal_mm or 2 * min_focal_mm


def draw_letter_f(shape: tuple[int, int]) -> np.ndarray:
    """Draw a white F on dark grey, as uint8. Every flip and rotation changes it."""
    image = np.full(shape, 48, np.uint8)
    unit = max(min(shape) // 8, 1)
    top = shape[0] // 2 - 3 * unit
    left = shape[1] // 2 - 2 * unit
    for offset, height, width in ((0, 6, 1), (0, 1, 4), (2.5, 1, 3)):
        first_row = top + int(offset * unit)
        image[first_row : first_row + height * unit, left : left + width * unit] = 255
    return image
