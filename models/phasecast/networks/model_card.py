"""The model card: a model's inputs, outputs and compatible benches, stored in ONNX metadata."""

import json
import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from difflib import get_close_matches
from typing import Any

import numpy as np

from phasecast.errors import ModelError, PhasecastError
from phasecast.networks.depth_conventions import DEPTH_CONVENTIONS, DEPTH_QUANTITIES
from phasecast.networks.ghost_decoders.limits import MAX_DECODER_MEASUREMENTS, MAX_MASK_SIZE
from phasecast.networks.registry import find_network_spec
from phasecast.optics.bench import Bench

CARD_METADATA_KEY = "phasecast"
FORMAT_VERSION = 1

# docs/guides/onnx-models.md defines each channel name.
IMAGE_CHANNELS = ("amplitude", "intensity", "srgb")
ABERRATION_CHANNELS = ("aberration_xx", "aberration_xy", "aberration_yy")
ALLOWED_INPUTS = (
    *((channel,) for channel in IMAGE_CHANNELS),
    *((channel, "nearness") for channel in IMAGE_CHANNELS),
    ("real", "imaginary"),
    ("amplitude", "phase"),
    ("amplitude", *ABERRATION_CHANNELS),
    ("stack",),
    ("point",),
    ("signal",),
    *((convention,) for convention in DEPTH_CONVENTIONS),
)
FIELD_CHANNELS = (("amplitude", "phase"), ("real", "imaginary"))
RADIANS_PER_UNIT = {"phase": 1, "turns": 2 * math.pi, "half-turns": math.pi}
ALLOWED_OUTPUTS = (
    *((unit,) for unit in RADIANS_PER_UNIT),
    *FIELD_CHANNELS,
    ("binary",),
    ("logits",),
    *((quantity,) for quantity in DEPTH_QUANTITIES),
)
MAX_PLANES = 64


@dataclass(frozen=True)
class ModelCard:
    """A model's input and output channels, and the benches on which it may run."""

    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    bench: Bench | None  # the training bench, or None if the model suits any bench
    plane: str = "panel"  # the output's plane: "panel", or "picture" for the image plane
    multiple: int = 1  # the input's height and width must be multiples of this
    tolerance: float = 0.005  # allowed relative difference in pitch, wavelength and distance
    portable: bool = False  # whether only the blur across the bench's depth range must match
    blur_px: float = 0  # sigma of the anti-aliasing blur that precedes encoding
    network: str = ""  # the network's name in `phasecast train`
    size: str = "shipped"
    format: int = FORMAT_VERSION
    mask: tuple[str, ...] = ()  # a ghost decoder's mask, with each row a string of 0 and 1
    planes: int = 0  # the number of planes in an input stack
    speckled: bool = False  # whether all light stays in the image, so no clearance is needed

    def __post_init__(self) -> None:
        for name, channel_names, allowed in (
            ("inputs", self.inputs, ALLOWED_INPUTS),
            ("outputs", self.outputs, ALLOWED_OUTPUTS),
        ):
            if channel_names not in allowed:
                choices = "; ".join(",".join(choice) for choice in allowed)
                raise ModelError(
                    f"A model's {name} cannot be {','.join(channel_names)[:80]!r}. "
                    f"Use one of: {choices}."
                )
        if not (self.inputs == ("signal",)) == (self.outputs == ("logits",)) == bool(self.mask):
            raise ModelError(
                "A decoder's card needs all of inputs = signal, outputs = logits and a mask; "
                "other cards have none of them."
            )
        if self.estimates_depth != (self.outputs[0] in DEPTH_QUANTITIES):
            raise ModelError(
                f"A depth model's card needs both inputs from {', '.join(DEPTH_CONVENTIONS)} and "
                f"outputs of {' or '.join(DEPTH_QUANTITIES)}; other cards have neither."
            )
        if self.mask and not _is_valid_mask(self.mask):
            raise ModelError(
                f"A decoder's mask must be a binary sliding mask of 2 to {MAX_MASK_SIZE} rows and "
                f"up to {MAX_DECODER_MEASUREMENTS} measurements."
            )
        if (self.inputs == ("stack",)) != bool(self.planes) or not 0 <= self.planes <= MAX_PLANES:
            raise ModelError(
                f"planes is {str(self.planes)[:40]}, but a model that takes a stack has 1 to "
                f"{MAX_PLANES} planes, and any other has 0."
            )
        if self.inputs == ("point",) and not (self.outputs == ("real", "imaginary") and self.bench):
            raise ModelError(
                "A model with inputs = point needs outputs = real,imaginary and a bench."
            )
        outputs_levels = (self.planes and len(self.outputs) == 1) or self.outputs == ("binary",)
        if outputs_levels and self.plane != "panel":
            raise ModelError(
                f"This model's {self.outputs[0]} lies on the panel, so plane must be panel, "
                f"not {self.plane[:40]!r}."
            )
        if self.plane not in ("panel", "picture"):
            raise ModelError(f"A model's plane must be panel or picture, not {self.plane[:40]!r}.")
        if self.plane == "picture" and self.takes_field:
            raise ModelError(
                "A model that takes the field on the panel needs plane = panel, not picture."
            )
        if self.takes_aberration and self.plane != "picture":
            raise ModelError("A model that takes aberration needs plane = picture, not panel.")
        if not 1 <= self.multiple <= 1024:
            raise ModelError(
                f"A model's multiple must be from 1 to 1024, not {str(self.multiple)[:40]}."
            )
        if not 0 <= self.tolerance <= 1:
            raise ModelError(f"A model's tolerance must be from 0 to 1, not {self.tolerance}.")
        if not 0 <= self.blur_px <= 2 or (0 < self.blur_px < 0.1):
            raise ModelError(f"A model's blur_px must be 0, or from 0.1 to 2, not {self.blur_px}.")
        if self.network:
            find_network_spec(self.network)
        needs_depth_range = self.takes_depth or self.inputs == ("point",) or self.planes > 1
        if needs_depth_range and self.bench and not self.bench.depth_range_mm:
            raise ModelError("A model that takes depth needs a bench with a depth_range_mm.")

    @classmethod
    def from_phasenet_preset(cls, preset: str, bench: Bench | None) -> ModelCard:
        """Return the card of a PhaseNet `preset` trained on `bench`, or if None on random ones."""
        has_depth_range = not bench or bench.depth_range_mm
        takes_depth = preset == "fine-depth" or (preset in ("fast", "near") and has_depth_range)
        inputs = ("amplitude", "nearness") if takes_depth else ("amplitude",)
        return cls(inputs, ("phase",), bench, tolerance=0.1)

    @classmethod
    def from_mask(cls, mask: np.ndarray) -> ModelCard:
        """Return the card of a ghost decoder for the binary `mask`, (rows, columns)."""
        rows = tuple("".join(map(str, row)) for row in mask.tolist())
        return cls(("signal",), ("logits",), None, mask=rows)

    @classmethod
    def parse_mask(cls, rows: Sequence[str]) -> np.ndarray:
        """Validate a mask given as strings of 0 and 1, and return it as uint8."""
        return cls(("signal",), ("logits",), None, mask=tuple(rows)).get_mask_array()

    def get_mask_array(self) -> np.ndarray:
        """Return the decoder's mask as uint8, (rows, columns)."""
        characters = np.array([np.frombuffer(row.encode(), np.uint8) for row in self.mask])
        return characters - np.uint8(ord("0"))

    def has_same_mask(self, mask: np.ndarray) -> bool:
        """Return whether this is the card of a decoder for exactly `mask`."""
        return bool(self.mask) and np.array_equal(self.get_mask_array(), mask)

    @classmethod
    def from_json(cls, text: str, **overrides: Any) -> ModelCard:
        """Parse a card, which may be handwritten. `overrides` that are not None replace fields."""
        from pydantic import TypeAdapter, ValidationError

        try:
            document = json.loads(text.lstrip("\ufeff"))
            values = {_normalise_key(key): value for key, value in document.items()}
            if float(values.setdefault("format", FORMAT_VERSION)) > FORMAT_VERSION:
                raise ModelError("The model is from a later release. Upgrade Phasecast.")
            values |= {key: value for key, value in overrides.items() if value is not None}
            for key in {"inputs", "outputs"} & values.keys():
                values[key] = parse_channel_names(values[key])
            values["plane"] = str(values.get("plane") or "panel").strip().lower()
            bench = values.get("bench") or None
            values["bench"] = bench if isinstance(bench, Bench | None) else Bench.parse(bench)
            return TypeAdapter(cls).validate_python(values)
        except ModelError:
            raise
        except ValidationError as error:
            first_error = error.errors()[0]
            if isinstance(cause := first_error.get("ctx", {}).get("error"), PhasecastError):
                raise cause from None
            raise ModelError(
                f"The model's card: {first_error['loc'][0]}: {first_error['msg']}."
            ) from error
        except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
            raise ModelError(f"The model's card is damaged: {str(error)[:200]}") from error

    def to_dict(self) -> dict[str, Any]:
        """Return the fields for JSON, omitting `mask`, `planes` and `speckled` if unset."""
        values = {**asdict(self), "bench": self.bench and self.bench.to_dict()}
        optional_keys = "mask", "planes", "speckled"
        return {key: value for key, value in values.items() if value or key not in optional_keys}

    @property
    def kind(self) -> str:
        """The scene type that the model renders."""
        return {"stack": "stack", "point": "cloud"}.get(self.inputs[0], "picture")

    @property
    def radians_per_unit(self) -> float:
        """The radians per unit of a phase-only output."""
        return RADIANS_PER_UNIT.get(self.outputs[0], 1)

    @property
    def takes_depth(self) -> bool:
        """Whether the inputs include nearness."""
        return "nearness" in self.inputs

    @property
    def estimates_depth(self) -> bool:
        """Whether the model estimates an image's depth, and makes no hologram."""
        return self.inputs[0] in DEPTH_CONVENTIONS

    @property
    def takes_aberration(self) -> bool:
        """Whether the inputs include the aberration channels."""
        return self.inputs[1:] == ABERRATION_CHANNELS

    @property
    def is_staged(self) -> bool:
        """Whether the model is a PhaseNet or a NearNet, whose file holds separate stages."""
        return self.network in ("fast", "fast-video", "fine", "fine-depth", "near")

    @property
    def takes_field(self) -> bool:
        """Whether the input is the image's field, propagated back to the panel."""
        return self.inputs[-1] in ("imaginary", "phase")


def _is_valid_mask(rows: tuple[str, ...]) -> bool:
    return (
        2 <= len(rows) <= MAX_MASK_SIZE
        and len({len(row) for row in rows}) == 1
        and len(rows) < len(rows[0]) < len(rows) + MAX_DECODER_MEASUREMENTS
        and not "".join(rows).strip("01")
    )


def _normalise_key(raw_key: str) -> str:
    """Unknown keys, such as an author's note, are allowed unless they look like a mistake."""
    key = raw_key.strip().lower()
    field_names = [field.name for field in fields(ModelCard)]
    if key in (field.name for field in fields(Bench)):
        raise ModelError(f"The model's card has {key}, which belongs inside its bench.")
    if key not in field_names and (matches := get_close_matches(key[:40], field_names, 1, 0.8)):
        raise ModelError(
            f"The model's card has no key {raw_key[:40]!r}. Did you mean {matches[0]}?"
        )
    return key


def parse_channel_names(names: str | Sequence[str]) -> tuple[str, ...]:
    """Split a card's inputs or outputs into lower-case names."""
    text = names if isinstance(names, str) else " ".join(names)
    return tuple(text.lower().replace(",", " ").replace(";", " ").split())
