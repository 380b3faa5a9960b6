"""Table cells that carry their own unit, such as `-0.01 s` or `250 mV`."""

import re

# A µ that was not saved as UTF-8 decodes to the replacement character.
_EXPONENTS = {"": 0, "k": 3, "m": -3, "u": -6, "µ": -6, "μ": -6, "\ufffd": -6, "n": -9, "p": -12}
_SUFFIX = re.compile(
    rf"(?<=\d)(?:[eE]([+-]?\d{{1,3}}))?[ \xa0\u202f]?([{''.join(_EXPONENTS)}]?)(s|sec|V|A|W)\b"
)


def has_units(text: str) -> bool:
    """Return whether `text` contains a number that is followed by a unit."""
    return bool(_SUFFIX.search(text))


def attach_units(text: str) -> str:
    """Replace each unit in `text` with its unprefixed symbol, directly after the digits."""
    return _SUFFIX.sub(lambda match: match[3][0], text)


def remove_units(text: str) -> str:
    """Replace each unit in `text` with its prefix's exponent: `250 mV` becomes `250e-3`."""
    return _SUFFIX.sub(lambda match: f"e{int(match[1] or 0) + _EXPONENTS[match[2]]}", text)
