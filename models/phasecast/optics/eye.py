"""An eye behind the bench's eyepiece.

The far end of the depth range is in the eyepiece's front focal plane, and the pupil is in its back
focal plane. Each position in the pupil therefore receives one spatial frequency of the image.
"""

import re
from dataclasses import dataclass, replace
from typing import Self

from phasecast.errors import BenchError, PhasecastError
from phasecast.optics.bench import Bench

ROTATION_RADIUS_MM = 10  # from the eye's centre of rotation to its pupil
DEFAULT_PUPIL_DIAMETER_MM = 3.0
_DIAMETER_RANGE_MM = 0.1, 10
_MAX_POSITION_MM = 100


@dataclass(frozen=True)
class Eye:
    """A round pupil. Its position is x and y from the axis, right and down as in the image.

    `eyepiece_focal_length_mm` replaces the bench's, unless it is 0.
    """

    pupil_diameter_mm: float = DEFAULT_PUPIL_DIAMETER_MM
    pupil_mm: tuple[float, float] = (0, 0)
    eyepiece_focal_length_mm: float = 0

    def __post_init__(self) -> None:
        object.__setattr__(self, "pupil_mm", parse_pupil_position(self.pupil_mm))
        low, high = _DIAMETER_RANGE_MM
        if not low <= self.pupil_diameter_mm <= high:
            raise PhasecastError(
                f"pupil_diameter_mm is {self.pupil_diameter_mm}, but must be from {low} to {high}."
            )

    @classmethod
    def from_options(cls, **options: float | str | None) -> Self | None:
        """Build an Eye from the fields that are not None, or return None if all are."""
        values = {name: value for name, value in options.items() if value is not None}
        return cls(**values) if values else None  # type: ignore[arg-type]

    def attach_eyepiece(self, bench: Bench) -> Bench:
        """Return `bench` with the eyepiece that this eye looks through, or raise BenchError."""
        focal_length_mm = self.eyepiece_focal_length_mm or bench.eyepiece_focal_length_mm
        bench = replace(bench, eyepiece_focal_length_mm=focal_length_mm)
        require_eyepiece(bench)
        return bench


def parse_pupil_position(position: object) -> tuple[float, float]:
    """Validate a pupil's x and y in millimetres: two numbers, or the text "X,Y"."""
    values = re.split(r"[\s,;]+", position.strip()) if isinstance(position, str) else position
    try:
        x, y = map(float, values)  # type: ignore[call-overload]
        if abs(x) <= _MAX_POSITION_MM and abs(y) <= _MAX_POSITION_MM:
            return x, y
    except TypeError, ValueError, OverflowError:
        pass
    raise PhasecastError(
        f"pupil_mm must be X,Y: two numbers from -{_MAX_POSITION_MM} to {_MAX_POSITION_MM}, such "
        f"as 0.5,-0.2; not {str(position)[:40]!r}."
    )


def require_eyepiece(bench: Bench) -> None:
    """Raise BenchError unless `bench` has an eyepiece."""
    if bench.is_fourier:
        raise BenchError(
            f"An eye needs a bench with no Fourier lens, but focal_length_mm is "
            f"{bench.focal_length_mm:g}."
        )
    if not bench.eyepiece_focal_length_mm:
        raise BenchError(
            "A pupil or a focus in dioptres needs an eyepiece. Set eyepiece_focal_length_mm, for "
            "example to 50."
        )


def compute_pupil_scales_mm(bench: Bench) -> list[float]:
    """Return λf/pitch per colour: the pupil position of light at one cycle per pixel."""
    require_eyepiece(bench)
    return [
        1e-3 * nm * bench.eyepiece_focal_length_mm / bench.pitch_um for nm in bench.wavelengths_nm
    ]


def compute_focus_distance_mm(bench: Bench, dioptres: float) -> float:
    """Return the distance from the panel of the plane that an eye focused at `dioptres` sees."""
    require_eyepiece(bench)
    return bench.get_plane_distance_mm(0) + 1e-3 * dioptres * bench.eyepiece_focal_length_mm**2
