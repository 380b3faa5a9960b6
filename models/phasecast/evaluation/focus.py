"""Parsing of the focus distances of a simulated camera."""

import math
import re
from collections.abc import Sequence
from dataclasses import replace

from phasecast.errors import PhasecastError, TooLargeError
from phasecast.optics.bench import MAX_PANEL_PIXELS, Bench
from phasecast.optics.eye import compute_focus_distance_mm

MAX_FOCI = 64
MAX_STACK_PIXELS = 16 * MAX_PANEL_PIXELS

_NAMED_NEARNESS = {"far": 0.0, "middle": 0.5, "near": 1.0}


def parse_focus_distances_mm(bench: Bench, foci: int | Sequence[float | str]) -> list[float]:
    """Return each focus's distance from the panel, in mm.

    An integer `foci` gives that many evenly spaced planes from far to near.
    """
    plane_count = foci if isinstance(foci, int) else len(foci)
    min_plane_count = 2 if isinstance(foci, int) else 1
    if not min_plane_count <= plane_count <= MAX_FOCI:
        raise PhasecastError(
            f"A stack or sweep has from 2 to {MAX_FOCI} planes, not {plane_count}."
        )
    if plane_count * math.prod(bench.roi_shape) > MAX_STACK_PIXELS:
        raise TooLargeError(
            f"{plane_count} planes exceed the limit of {MAX_STACK_PIXELS:,} pixels. Request fewer "
            "planes."
        )
    if isinstance(foci, int):
        foci = [plane / (plane_count - 1) for plane in range(plane_count)]
    distances_mm = [_parse_focus_mm(bench, focus) for focus in foci]
    for distance_mm in distances_mm:
        replace(bench, distance_mm=distance_mm)  # Bench validates the range.
    return distances_mm


def _parse_focus_mm(bench: Bench, focus: float | str) -> float:
    text = str(focus).strip().lower()
    if match := re.fullmatch(r"([-+]?(?:\d+\.?\d*|\.\d+))\s*(?:d|dpt|dioptres?|diopters?)", text):
        return compute_focus_distance_mm(bench, float(match[1]))
    try:
        if text.endswith("mm"):
            return float(text[:-2])
        nearness = _NAMED_NEARNESS[text] if text in _NAMED_NEARNESS else float(text)
    except ValueError:
        nearness = math.nan
    if not 0 <= nearness <= 1:
        raise PhasecastError(
            "focus must be near, far, a nearness from 0 to 1, a distance such as 203.5mm, or "
            f"dioptres such as 2.5D; not {text[:40]!r}."
        )
    if nearness != 0.5 and not bench.depth_range_mm:
        raise PhasecastError(
            "The bench has no near and far planes. Set its depth_range_mm, or focus at a "
            f"distance such as {bench.common_distance_mm + 3:g}mm."
        )
    return bench.get_plane_distance_mm(nearness)
