"""User options for interpreting a depth map."""

import math
from dataclasses import dataclass

from phasecast.errors import DepthError


@dataclass(frozen=True)
class DepthOptions:
    """How to interpret a depth map. None means detect; `near` and `far` are in the map's unit."""

    values: str | None = None  # "distance" or "disparity"
    bright: str | None = None  # "near" or "far"
    near: float | None = None
    far: float | None = None

    def __post_init__(self) -> None:
        for name, choices in (("values", ("distance", "disparity")), ("bright", ("near", "far"))):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, str(value).strip().lower())
                if getattr(self, name) not in choices:
                    raise DepthError(
                        f"The depth option {name} must be {' or '.join(choices)}, not "
                        f"{str(value)[:40]!r}."
                    )
        if any(limit is not None and math.isnan(limit) for limit in (self.near, self.far)):
            raise DepthError("The depth limits near and far must be numbers, not NaN.")
        if self.near is None or self.far is None:
            return
        if self.near == self.far:
            raise DepthError(
                f"The depth limits near and far are both {self.near:g}. They must differ."
            )
        implied_bright = "near" if self.near > self.far else "far"
        specified_bright = self.bright or ("far" if self.values == "distance" else None)
        if specified_bright and specified_bright != implied_bright:
            raise DepthError(
                f"Limits of {self.near:g} (near) and {self.far:g} (far) imply that bright is "
                f"{implied_bright}, which contradicts the other depth options. Swap the limits."
            )
        object.__setattr__(self, "bright", implied_bright)
