"""The description of an optical setup: panel, wavelengths and image plane."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import asdict, astuple, dataclass, field, fields, replace
from difflib import get_close_matches
from pathlib import Path
from typing import Any

from phasecast.errors import BenchError
from phasecast.io.files import read_toml
from phasecast.optics.phase_levels import normalise_phase_levels

MAX_PANEL_PIXELS = 4352 * 2560
MAX_DEPTH_RANGE_MM = 1000
MAX_SUBFRAME_COUNT = 32
MAX_SUBFRAME_PIXELS = 64_000_000  # in all subframes, which a PNG holds as one image

# The intensity of white, as a fraction of the illumination. It is constant across images and
# colours, so that video does not flicker. The remainder is headroom for the lens phase and ringing.
WHITE_LEVEL = 0.84

MODULATIONS = ("phase", "amplitude", "binary", "complex")

# One value for all colours, or one for each wavelength.
type ColourValues = float | tuple[float, ...]
_COLOUR_KEYS = "distance_mm", "iris"
# Keys of a bench file that are the arguments of `Bench.apply_stop`, and not fields.
_STOP_KEYS = "stop_diameter_mm", "stop_focal_length_mm"

# Minimum, maximum and unit of each field. The ranges are wide, and only catch a wrong unit.
_FIELD_RANGES = {
    "width": (16, 8192, "pixels"),
    "height": (16, 8192, "pixels"),
    "roi_width": (8, 8192, "pixels"),
    "roi_height": (8, 8192, "pixels"),
    "pitch_um": (1, 100, "micrometres"),
    "wavelengths_nm": (200, 12000, "nanometres"),
    "distance_mm": (-10000, 10000, "millimetres"),
    "depth_range_mm": (0, MAX_DEPTH_RANGE_MM, "millimetres"),
    "iris": (0.05, 1, "as a fraction of the panel's bandwidth"),
    "bits": (2, 16, "bits"),
    "focal_length_mm": (0, 10000, "millimetres"),
    "white_level": (0, 100, "times the illumination"),
    "subframe_count": (1, MAX_SUBFRAME_COUNT, "subframes"),
    "eyepiece_focal_length_mm": (0, 10000, "millimetres"),
}
# `to_dict` omits these values, so that a bench that does not use a key is stored without it.
_OMITTED_DEFAULTS: tuple[tuple[str, object], ...] = (
    ("focal_length_mm", 0),
    ("modulation", "phase"),
    ("white_level", 0),
    ("subframe_count", 1),
    ("phase_levels_turns", []),
    ("eyepiece_focal_length_mm", 0),
)


@dataclass(frozen=True)
class _StopValues:
    stop_diameter_mm: float
    stop_focal_length_mm: ColourValues


@dataclass(frozen=True)
class Bench:
    """A panel, its illumination and the image plane. docs/concepts/bench.md lists every key.

    This is a plain dataclass, so that rendering arrays does not import pydantic. `parse` validates
    the types of external input.

    `distance_mm` and `iris` are tuples only if the colours' values differ. Code reads either every
    value, as `distances_mm` and `irises`, or a `common_` property, which raises if they differ.
    """

    width: int
    height: int
    pitch_um: float
    wavelengths_nm: tuple[float, ...]
    distance_mm: float | tuple[float, ...]
    roi_width: int = 0  # 0 means the whole panel
    roi_height: int = 0
    iris: float | tuple[float, ...] = 1.0
    depth_range_mm: float = 0.0
    bits: int = 8
    focal_length_mm: float = 0.0  # of a Fourier lens; distance_mm is then measured from its focus
    modulation: str = "phase"
    # A calibration's checkpoint stores the bench's repr, and does not depend on the keys below.
    white_level: float = field(default=0.0, repr=False)  # over the illumination; 0 for the default
    subframe_count: int = field(default=1, repr=False)
    phase_levels_turns: tuple[float, ...] | tuple[tuple[float, ...], ...] = field(
        default=(), repr=False
    )
    eyepiece_focal_length_mm: float = field(default=0.0, repr=False)  # 0 is none

    def __post_init__(self) -> None:
        object.__setattr__(self, "wavelengths_nm", tuple(self.wavelengths_nm))
        object.__setattr__(self, "roi_width", self.roi_width or self.width)
        object.__setattr__(self, "roi_height", self.roi_height or self.height)
        object.__setattr__(self, "modulation", self.modulation.strip().lower())
        if self.modulation not in MODULATIONS:
            raise BenchError(
                f"Unknown modulation {self.modulation[:40]!r}. Use {', '.join(MODULATIONS)}."
            )
        if self.colour_count not in (1, 3):
            raise BenchError(
                f"wavelengths_nm has {self.colour_count} values. Give one, or three in RGB order."
            )
        for key in _COLOUR_KEYS:
            object.__setattr__(self, key, self._normalise_values(key, getattr(self, key)))
        for key, (low, high, unit) in _FIELD_RANGES.items():
            for value in self._expand_values(getattr(self, key)):
                if not low <= value <= high:
                    raise BenchError(f"{key} is {value}, but must be from {low} to {high} {unit}.")
        if self.width * self.height > MAX_PANEL_PIXELS:
            raise BenchError(
                f"width x height is {self.width} x {self.height}, which exceeds the limit of "
                f"{MAX_PANEL_PIXELS:,} pixels."
            )
        self._validate_subframes_and_levels()
        if self.roi_width > self.width or self.roi_height > self.height:
            raise BenchError(
                f"The region of interest, {self.roi_width} x {self.roi_height}, is larger than "
                f"the panel, {self.width} x {self.height}. Lower roi_width or roi_height."
            )
        if max(self.wavelengths_nm) > 1000 * self.pitch_um:
            raise BenchError(
                f"pitch_um, {self.pitch_um}, is under the wavelength, {max(self.wavelengths_nm)} "
                "nm, where scalar diffraction does not hold. Check both units."
            )
        if self.is_fourier and (
            self.colour_count > 1 or min(self.irises) < 1 or self.modulation != "phase"
        ):
            raise BenchError(
                "A bench with a focal_length_mm needs one wavelength, no iris and a phase panel, "
                f"but has {self.colour_count} wavelengths_nm, iris = {self.iris} and "
                f"modulation = {self.modulation}."
            )
        if self.is_fourier and self.focal_length_mm < 0.1:
            raise BenchError(
                f"focal_length_mm is {self.focal_length_mm}, but must be 0.1 millimetres or more, "
                "or 0 for no lens."
            )
        if self.is_off_axis and self.is_in_line:
            raise BenchError(
                f"iris is {list(self.irises)}, but with modulation = {self.modulation} it must be "
                "below 1 for every colour, or for none."
            )

    def _validate_subframes_and_levels(self) -> None:
        max_count = min(MAX_SUBFRAME_PIXELS // (self.width * self.height), MAX_SUBFRAME_COUNT)
        if self.subframe_count not in range(1, max_count + 1):
            raise BenchError(
                f"subframe_count is {self.subframe_count}, but must be an integer from 1 to "
                f"{max_count} for a panel of {self.width} x {self.height}."
            )
        object.__setattr__(self, "subframe_count", int(self.subframe_count))
        turns = normalise_phase_levels(self.phase_levels_turns, self.colour_count, self.bits)
        object.__setattr__(self, "phase_levels_turns", turns)
        if turns and self.modulation != "phase":
            raise BenchError(
                f"phase_levels_turns needs a phase panel, but modulation is {self.modulation}."
            )

    def _normalise_values(self, key: str, values: ColourValues) -> ColourValues:
        """Validate one value or a list for `key`. A list of equal values becomes that value."""
        if not isinstance(values, Iterable):
            return values
        values = tuple(map(float, values))
        if len(values) != self.colour_count:
            raise BenchError(
                f"{key} has {len(values)} values, and wavelengths_nm has {self.colour_count}. "
                "Give one number, or a list with one value for each wavelength."
            )
        if len(set(zip(self.wavelengths_nm, values, strict=True))) > len(set(self.wavelengths_nm)):
            raise BenchError(
                f"{key} is {list(values)}, but must be equal where wavelengths_nm, "
                f"{list(self.wavelengths_nm)}, are equal."
            )
        return values if len(set(values)) > 1 else values[0]

    def _expand_values(self, values: ColourValues) -> tuple[float, ...]:
        return values if isinstance(values, tuple) else (values,) * self.colour_count

    def _require_common_value(self, key: str, values: ColourValues) -> float:
        if isinstance(values, tuple):
            raise BenchError(
                f"This needs one {key} for all colours, but the bench has {list(values)}. Use a "
                "bench with one wavelength, as from `split_by_colour()`."
            )
        return values

    @classmethod
    def load(cls, path: str | Path) -> Bench:
        """Read a TOML bench file."""
        return cls.parse_file_values(read_toml(path, "bench", BenchError), str(path))

    @classmethod
    def parse_file_values(cls, values: object, file_name: str) -> Bench:
        """Call `parse`, and name the file in any error."""
        try:
            return cls.parse(values)
        except BenchError as error:
            raise BenchError(f"{file_name}: {error}") from error

    @classmethod
    def parse(cls, values: object) -> Bench:
        """Validate a mapping parsed from TOML or JSON. Keys are case-insensitive."""
        from pydantic import TypeAdapter, ValidationError

        if not isinstance(values, Mapping):
            raise BenchError(
                "A bench must be a table of keys, such as width, height and pitch_um, "
                f"not {type(values).__name__}."
            )
        field_names = [*(field.name for field in fields(cls)), *_STOP_KEYS]
        arguments: dict[str, object] = {}
        for name, value in values.items():
            key = str(name).strip().lower()
            if key not in field_names:
                close_matches = get_close_matches(key, field_names, n=1)
                if close_matches:
                    hint = f"Did you mean {close_matches[0]}?"
                else:
                    hint = f"Use {', '.join(field_names)}."
                raise BenchError(f"The bench has an unknown key, {str(name)[:40]!r}. {hint}")
            if key in arguments:
                raise BenchError(f"The bench gives {key} twice. Remove one.")
            items = value if isinstance(value, list | tuple) else [value]
            if any(isinstance(item, bool) for item in items):
                raise BenchError(f"{key} must be a number, not true or false.")
            arguments[key] = value
        if isinstance(arguments.get("wavelengths_nm"), int | float):
            arguments["wavelengths_nm"] = [arguments["wavelengths_nm"]]
        if arguments.get("focal_length_mm"):
            arguments.setdefault("distance_mm", 0)
        stop = {key: arguments.pop(key) for key in _STOP_KEYS if key in arguments}
        if stop and "iris" in arguments:
            raise BenchError(f"The bench gives both iris and {next(iter(stop))}. Remove one.")
        try:
            bench = TypeAdapter(cls).validate_python(arguments)
            if not stop:
                return bench
            return bench.apply_stop(*astuple(TypeAdapter(_StopValues).validate_python(stop)))
        except ValidationError as error:
            first_error = error.errors()[0]
            if isinstance(cause := first_error.get("ctx", {}).get("error"), BenchError):
                raise cause from None
            if first_error["type"] == "missing":
                raise BenchError(f"The bench lacks the key {first_error['loc'][0]}.") from None
            raise BenchError(f"{first_error['loc'][0]}: {first_error['msg']}.") from None

    def to_dict(self) -> dict[str, Any]:
        """Return the fields for JSON, omitting the rarely set ones that have their default."""
        items = ((key, _convert_tuples(value)) for key, value in asdict(self).items())
        return dict(item for item in items if item not in _OMITTED_DEFAULTS)

    def to_toml(self) -> str:
        """Return the text of a bench file."""
        return "".join(f"{key} = {json.dumps(value)}\n" for key, value in self.to_dict().items())

    def apply_stop(self, diameter_mm: float, focal_length_mm: ColourValues) -> Bench:
        """Return the bench with each colour's `iris` for a stop in a lens's Fourier plane.

        With a focal length for each wavelength, the distances follow too, for a 4f relay of two
        such lenses that is spaced for the middle wavelength, at which `distance_mm` was measured.
        """
        focal_lengths_mm = self._expand_values(
            self._normalise_values("stop_focal_length_mm", focal_length_mm)
        )
        if not all(0 < mm <= 10000 for mm in (diameter_mm, *focal_lengths_mm)):
            raise BenchError(
                f"stop_diameter_mm is {diameter_mm} and stop_focal_length_mm is {focal_length_mm}, "
                "but each must be over 0 and at most 10000 millimetres."
            )
        design_mm = focal_lengths_mm[self.colour_count // 2]
        # The stop stays in the design wavelength's focal plane, which sets the frequency scale.
        irises = (1e3 * diameter_mm * self.pitch_um / nm / design_mm for nm in self.wavelengths_nm)
        # Each lens moves the panel's image towards the camera by its focal shift.
        distances_mm = (
            distance_mm - 2 * (focal_mm - design_mm)
            for distance_mm, focal_mm in zip(self.distances_mm, focal_lengths_mm, strict=True)
        )
        return replace(
            self,
            iris=tuple(round(min(iris, 1), 6) for iris in irises),
            distance_mm=tuple(round(distance_mm, 6) for distance_mm in distances_mm),
        )

    def map_distances(self, transform: Callable[[float], float]) -> Bench:
        """Return the bench with `transform` applied to each colour's distance."""
        if isinstance(self.distance_mm, tuple):
            return replace(self, distance_mm=tuple(map(transform, self.distance_mm)))
        return replace(self, distance_mm=transform(self.distance_mm))

    def require_lensless_phase_panel(self, feature_name: str) -> None:
        """Raise BenchError, naming `feature_name`, unless this is a phase panel with no lens."""
        if self.is_fourier or self.modulation != "phase":
            raise BenchError(
                f"{feature_name} needs a phase panel, and no focal_length_mm. The bench has "
                f"modulation = {self.modulation} and focal_length_mm = {self.focal_length_mm:g}."
            )

    def swap_axes(self) -> Bench:
        """Return the bench with rows and columns swapped."""
        return replace(
            self,
            width=self.height,
            height=self.width,
            roi_width=self.roi_height,
            roi_height=self.roi_width,
        )

    @property
    def is_portrait(self) -> bool:
        """Whether the panel and the region of interest together are taller than they are wide."""
        return self.height + self.roi_height > self.width + self.roi_width

    def to_canonical(self) -> Bench:
        """Return the equivalent landscape bench with a non-negative distance."""
        bench = self.swap_axes() if self.is_portrait else self
        return bench.map_distances(abs)

    def split_by_colour(self) -> list[Bench]:
        """Return one single-wavelength bench per colour, with its own distance, iris and levels."""
        values = self.wavelengths_nm, self.distances_mm, self.irises, self.colour_phase_levels_turns
        return [
            replace(self, wavelengths_nm=(nm,), distance_mm=mm, iris=iris, phase_levels_turns=turns)
            for nm, mm, iris, turns in zip(*values, strict=True)
        ]

    def get_plane_distance_mm(self, nearness: float) -> float:
        """Return the distance from the panel to the plane at `nearness`, in millimetres."""
        return self.common_distance_mm + (nearness - 0.5) * self.depth_range_mm

    def to_closest_plane(self) -> Bench:
        """Return a flat bench at the plane of the depth range that is closest to the panel."""
        half_mm = self.depth_range_mm / 2
        flat_bench = replace(self, depth_range_mm=0)
        return flat_bench.map_distances(lambda mm: min(max(mm - half_mm, 0), mm + half_mm))

    @property
    def is_uniform(self) -> bool:
        """Whether all colours have the same distance and the same iris."""
        return not (isinstance(self.distance_mm, tuple) or isinstance(self.iris, tuple))

    @property
    def distances_mm(self) -> tuple[float, ...]:
        """Each colour's distance from the panel to the image plane."""
        return self._expand_values(self.distance_mm)

    @property
    def irises(self) -> tuple[float, ...]:
        """Each colour's iris."""
        return self._expand_values(self.iris)

    @property
    def colour_phase_levels_turns(self) -> tuple[tuple[float, ...], ...]:
        """Each colour's `phase_levels_turns`, which is empty if the panel shows every level."""
        turns: Any = self.phase_levels_turns
        return turns if turns and isinstance(turns[0], tuple) else (turns,) * self.colour_count

    @property
    def common_distance_mm(self) -> float:
        """The distance of all colours. Raises BenchError if they differ."""
        return self._require_common_value("distance_mm", self.distance_mm)

    @property
    def common_iris(self) -> float:
        """The iris of all colours. Raises BenchError if they differ."""
        return self._require_common_value("iris", self.iris)

    @property
    def is_fourier(self) -> bool:
        """Whether a Fourier lens forms the image."""
        return self.focal_length_mm > 0

    @property
    def has_coarse_levels(self) -> bool:
        """Whether the panel has so few phases that methods should allow for the rounding."""
        has_few_bits = self.modulation == "phase" and self.bits < 8 and self.subframe_count > 1
        return bool(self.phase_levels_turns) or has_few_bits

    @property
    def is_off_axis(self) -> bool:
        """Whether the panel absorbs, and is lit at an angle so that the iris passes one order."""
        return self.modulation in ("amplitude", "binary") and min(self.irises) < 1

    @property
    def is_in_line(self) -> bool:
        """Whether the panel absorbs, and its bias and twin image reach the image plane."""
        return self.modulation in ("amplitude", "binary") and max(self.irises) == 1

    @property
    def nominal_white_level(self) -> float:
        """The intensity of white, as a fraction of the illumination.

        One diffraction order of an absorbing panel has at most a quarter of the amplitude.
        """
        return (self.white_level or WHITE_LEVEL) / (16 if self.is_off_axis else 1)

    @property
    def pixel_um(self) -> float:
        """The pixel pitch in the image plane."""
        if not self.is_fourier:
            return self.pitch_um
        return self.wavelengths_nm[0] * self.focal_length_mm / (max(self.shape) * self.pitch_um)

    @property
    def colour_count(self) -> int:
        """The number of wavelengths: 1 or 3."""
        return len(self.wavelengths_nm)

    @property
    def shape(self) -> tuple[int, int]:
        """The panel's height and width, in pixels."""
        return self.height, self.width

    @property
    def levels_shape(self) -> tuple[int, ...]:
        """A hologram's shape: (colours, height, width), after the subframes if more than one."""
        subframes = (self.subframe_count,) if self.subframe_count > 1 else ()
        return *subframes, self.colour_count, *self.shape

    @property
    def roi_shape(self) -> tuple[int, int]:
        """The height and width of the region of interest, in pixels."""
        return self.roi_height, self.roi_width

    @property
    def roi_corner(self) -> tuple[int, int]:
        """The first row and column of the region of interest."""
        return (self.height - self.roi_height) // 2, (self.width - self.roi_width) // 2

    @property
    def diffraction_spreads_px(self) -> tuple[float, ...]:
        """λ|z|/pitch² per colour: the lateral shift of light at one cycle per pixel."""
        colours = zip(self.wavelengths_nm, self.distances_mm, strict=True)
        return tuple(nm * abs(distance_mm) / self.pitch_um**2 for nm, distance_mm in colours)

    @property
    def depth_spreads_px(self) -> tuple[float, ...]:
        """The diffraction spread per colour, with the depth range as z."""
        return tuple(nm * self.depth_range_mm / self.pixel_um**2 for nm in self.wavelengths_nm)


def _convert_tuples(value: Any) -> Any:
    """Return `value` with lists for its tuples, at any depth."""
    return list(map(_convert_tuples, value)) if isinstance(value, tuple) else value
