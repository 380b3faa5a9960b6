"""Command-line options that can be repeated for each wavelength, as NM=VALUE."""

import re
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from phasecast_client.errors import ClientError
from phasecast_client.protocol.messages import Frame

Value = TypeVar("Value")
_FILE_NAME_WAVELENGTH = r"(?<![\d.])(\d{3,4})[ _]?nm(?![a-z])[^/\\]{0,80}$"  # as in vendors' files
WAVELENGTH_TOLERANCE = 0.015  # Vendors measure every 10 nm.


class WavelengthSetting(Generic[Value]):
    """The parsed values of one option, keyed by the wavelength in NM= or in a file name."""

    def __init__(
        self, flag: str, texts: Sequence[str], parse_value: Callable[[str], Value]
    ) -> None:
        self._flag = flag
        self._values: dict[float | None, Value] = {}
        for text in texts:
            explicit_match = re.fullmatch(
                r"\s*(\d+(?:\.\d+)?)\s*(?:nm\s*)?=(.+)", text, re.IGNORECASE
            )
            match = explicit_match or re.search(_FILE_NAME_WAVELENGTH, text, re.IGNORECASE)
            key = float(match[1]) if match else None
            if key in self._values:
                raise ClientError(
                    f"{flag} {text[:40]!r} repeats a wavelength. Pass one NM=VALUE for each."
                )
            self._values[key] = parse_value(explicit_match[2].strip() if explicit_match else text)

    def __bool__(self) -> bool:
        return bool(self._values)

    def select_value(self, frame: Frame, colour_index: int, is_single_colour: bool) -> Value:
        """Return the value for the wavelength of one colour of `frame`, or raise ClientError.

        A value without a wavelength applies only if `is_single_colour`.
        """
        wavelength_nm = frame.wavelengths_nm[colour_index] if frame.wavelengths_nm else 0
        relative_errors = {key: abs(wavelength_nm / key - 1) for key in self._values if key}
        if relative_errors and min(relative_errors.values()) <= WAVELENGTH_TOLERANCE:
            return self._values[min(relative_errors, key=relative_errors.__getitem__)]
        if is_single_colour and None in self._values:
            return self._values[None]
        message = f"{self._flag} has no value for the frame's wavelength of {wavelength_nm:g} nm"
        if relative_errors:
            available_nm = ", ".join(f"{key:g}" for key in relative_errors)
            message += f", only for {available_nm} nm, from NM= or a file name"
        raise ClientError(
            f"{message}. Add {self._flag} {wavelength_nm:g}=VALUE, measured at that wavelength."
        )
