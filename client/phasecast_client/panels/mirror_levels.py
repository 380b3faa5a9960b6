"""Comparison of a PLM's mirror phases with a bench's `phase_levels_turns`."""

from collections.abc import Sequence

import numpy as np

_MEASUREMENT_TOLERANCE_TURNS = 0.05  # between a unit's measured phases and its model's
_ROUNDING_TOLERANCE_TURNS = 1 / 256


def is_same_response(bench_turns: Sequence[float], mirror_turns: np.ndarray) -> bool:
    """Return whether `bench_turns` lists the phase of each mirror height, in their order."""
    if len(bench_turns) != len(mirror_turns):
        return False
    errors = np.subtract(bench_turns, bench_turns[0]) - mirror_turns
    return bool(_wrap_distance(errors).max() <= _MEASUREMENT_TOLERANCE_TURNS)


def find_nearest_mirrors(turns: np.ndarray, mirror_turns: Sequence[float]) -> np.ndarray:
    """Return the index of the nearest of `mirror_turns` to each of `turns`, modulo one turn."""
    return _wrap_distance(np.subtract.outer(turns, mirror_turns)).argmin(1)


def diagnose_rounding(bench_turns: Sequence[float], mirror_turns: Sequence[float]) -> str | None:
    """Return a warning if the driver must round a bench's levels to `mirror_turns`."""
    errors = _wrap_distance(np.subtract.outer(bench_turns, mirror_turns)).min(1)
    if len(errors) and errors.max() <= _ROUNDING_TOLERANCE_TURNS:
        return None
    fault = "differ from the PLM's" if len(errors) else "are not set"
    values = ", ".join(f"{turn:.4g}" for turn in mirror_turns)
    return (
        f"The bench's phase_levels_turns {fault}, so the driver rounds each hologram to the PLM's "
        f"{len(mirror_turns)} phases after rendering, which can lose 17 dB. Update the display's "
        f"bench with phase_levels_turns = [{values}]."
    )


def _wrap_distance(turns: np.ndarray) -> np.ndarray:
    return abs(turns - np.rint(turns))
