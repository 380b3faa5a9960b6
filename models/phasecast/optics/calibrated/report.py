"""The metrics of a calibration fit."""

from collections.abc import Mapping
from dataclasses import dataclass

from phasecast.errors import CalibrationError

# A fit is rejected if it leaves a larger fraction of the held-out captures' variance unexplained.
MAX_HELD_OUT_ERROR = 0.15
_MAX_LISTED_NAMES = 16


@dataclass(frozen=True)
class CalibrationReport:
    """The metrics of one wavelength's fit. docs/guides/calibration.md defines each field."""

    wavelength_nm: float
    held_out_error: float
    ideal_error: float
    left_out: dict[str, str]
    white: float
    wavefront_waves: float
    phase_range_pi: float
    crosstalk: float
    undiffracted: float
    distance_error_mm: float
    variation_waves: float
    camera_scale: float
    camera_turn_deg: float
    camera_mirrored: bool
    sign_assumed: bool = False

    @property
    def is_accepted(self) -> bool:
        """Whether the held-out error is within MAX_HELD_OUT_ERROR."""
        return self.held_out_error <= MAX_HELD_OUT_ERROR

    def require_accepted(self) -> None:
        """Raise CalibrationError unless the fit is accepted."""
        if not self.is_accepted:
            raise CalibrationError(
                f"The fit at {self.wavelength_nm:g} nm does not predict the held-out captures: "
                f"its error is {self.held_out_error:.0%}, and the maximum is "
                f"{MAX_HELD_OUT_ERROR:.0%}. Check the bench's values, the focus, and that nothing "
                "moved."
            )

    def format_lines(self) -> list[str]:
        """Return the report as lines of text."""
        mirrored = "mirrored, " if self.camera_mirrored else ""
        report_lines = [
            f"Error on held-out captures: {self.held_out_error:.1%}, from {self.ideal_error:.0%}",
            f"White: {self.white:.2f} of the beam's peak",
            f"Wavefront error: {self.wavefront_waves:.2f} waves RMS",
            f"Phase range: {self.phase_range_pi:.2f} pi",
            f"Crosstalk: {self.crosstalk:.0%} of a pixel's phase",
            f"Undiffracted light: {self.undiffracted:.1%}",
            f"Distance error: {self.distance_error_mm:+.2f} mm",
            f"Aberration over the field: {self.variation_waves:.2f} waves RMS",
            f"Camera: {mirrored}rotated {self.camera_turn_deg:.0f}°, scale {self.camera_scale:.2f}",
        ]
        if self.left_out:
            report_lines.append(f"Excluded captures. {format_faults(self.left_out)}")
        return report_lines


def format_faults(faults: Mapping[str, str]) -> str:
    """Format `faults`, a map from capture name to fault, as one sentence per type of fault."""
    fault_messages = []
    for fault_type in dict.fromkeys(faults.values()):
        names = sorted(name for name, fault in faults.items() if fault == fault_type)
        text = ", ".join(names[:_MAX_LISTED_NAMES])
        if len(names) > _MAX_LISTED_NAMES:
            text += f" and {len(names) - _MAX_LISTED_NAMES} more"
        fault_messages.append(f"{fault_type.capitalize()}: {text}.")
    return " ".join(fault_messages)
