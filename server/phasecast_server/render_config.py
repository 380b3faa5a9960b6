"""The settings that select a renderer: bench, method, calibrations and alignment."""

from dataclasses import dataclass, replace

from phasecast.alignment import Alignment
from phasecast.optics.bench import Bench


@dataclass(frozen=True)
class RenderConfig:
    """The settings that determine how a display's images are rendered."""

    bench: Bench
    method: str
    calibrations: tuple[str, ...] = ()  # one calibration id per colour
    alignment: Alignment | None = None  # the phase corrections to add before rounding

    def apply_alignment(self, alignment: Alignment) -> RenderConfig:
        """Return the config for scenes with `alignment`, with `focus_mm` added to the distance.

        On a panel with few levels, the renderer also adds the phase corrections. An overlay would
        round the phase a second time.
        """
        corrections = None
        if (
            self.bench.has_coarse_levels
            and alignment.has_phase_corrections
            and not self.calibrations
        ):
            corrections = replace(alignment, flip_x=False, flip_y=False, rotation_deg=0, focus_mm=0)
        return replace(self, bench=alignment.focused(self.bench), alignment=corrections)
