"""Checks of whether captures determine the sign of the panel's phase, and whether it matters.

In the panel's conjugate plane, a field and its complex conjugate have the same intensity. In any
other plane, the wrong sign mirrors the focus about the panel, and so swaps near and far.
"""

from phasecast.errors import CalibrationError
from phasecast.optics.bench import Bench

# As λz/pitch². Above this, the wrong sign has a clearly larger error on the simulated benches.
_MIN_DEFOCUS_PX = 16


def is_sign_measurable(bench: Bench) -> bool:
    """Return whether captures on `bench` are defocused enough to determine the sign."""
    return abs(bench.common_distance_mm) >= _compute_min_distance_mm(bench)


def check_sign_is_irrelevant(bench: Bench, calibrated_bench: Bench) -> None:
    """Raise CalibrationError if `bench` needs the sign that `calibrated_bench` could not show."""
    if bench.depth_range_mm or is_sign_measurable(bench):
        min_distance_mm = _compute_min_distance_mm(bench)
        raise CalibrationError(
            f"Captures at distance_mm = {calibrated_bench.distance_mm:g} cannot show the sign of "
            "the panel's phase, and the wrong one swaps near and far. Calibrate at "
            f"{1.01 * min_distance_mm:.3g} mm or more, or with --sign (sign): 1 or -1."
        )


def check_sign(bench: Bench, sign: int | None) -> None:
    """Raise CalibrationError unless `sign` is stated, measurable or irrelevant on `bench`."""
    if sign not in (None, 1, -1):
        raise CalibrationError(f"sign must be 1 or -1, not {sign}.")
    for colour in sorted(bench.split_by_colour(), key=lambda colour: colour.wavelengths_nm):
        if sign is None and not is_sign_measurable(colour):
            check_sign_is_irrelevant(colour, colour)


def _compute_min_distance_mm(bench: Bench) -> float:
    return _MIN_DEFOCUS_PX * bench.pitch_um**2 / min(bench.wavelengths_nm)
