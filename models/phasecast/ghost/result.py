"""Reconstructed images and their metadata."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from phasecast.errors import GhostError
from phasecast.ghost.traces.marked_timing import ObjectTransit


@dataclass(frozen=True, eq=False)
class Reconstruction:
    """The images of one reconstruction call, with one entry for each object."""

    pictures: np.ndarray  # float32 from 0 to 1, (objects, detectors times rows, columns)
    methods: Sequence[str]  # the method that produced each image
    residuals: np.ndarray  # RMS residual over the signal's standard deviation
    is_consistent: np.ndarray  # False where the residual exceeds the method's limit
    transits: Sequence[ObjectTransit] = ()  # only for a raw trace
    problems: Sequence[str] = ()  # one message for each trace segment that gave no image
    sample_rate_hz: float | None = None

    def select_objects(self, is_selected: np.ndarray) -> Reconstruction:
        """Return the result for the objects at which the boolean array `is_selected` is True."""
        return replace(
            self,
            pictures=self.pictures[is_selected],
            methods=list(compress(self.methods, is_selected)),
            residuals=self.residuals[is_selected],
            is_consistent=self.is_consistent[is_selected],
            transits=list(compress(self.transits, is_selected)),
        )

    def findings(self, pixel_um: float | None = None) -> list[dict[str, Any]]:
        """Return each image's metadata as a JSON-serialisable dictionary.

        `pixel_um` is the mask's pixel pitch. With it, each entry includes the speed in m/s.
        """
        if pixel_um and not (self.sample_rate_hz and self.transits):
            raise GhostError("pixel_um requires a raw trace with a time column or sample_rate_hz.")
        residuals = self.residuals.astype(float).round(4).tolist()
        rows: list[dict[str, Any]] = [
            {"method": method, "misfit": residual, "explained": is_consistent}
            for method, residual, is_consistent in zip(
                self.methods, residuals, self.is_consistent.tolist(), strict=True
            )
        ]
        for row, transit in zip(rows, self.transits, strict=False):
            row |= {
                "start_sample": round(transit.start_sample, 2),
                "samples_per_column": round(transit.samples_per_column, 5),
                "direction": "forward" if transit.is_forward else "backward",
                "marks": transit.has_marks,
            }
            if sample_rate_hz := self.sample_rate_hz:
                row |= {
                    "start_s": transit.start_sample / sample_rate_hz,
                    "columns_per_s": sample_rate_hz / transit.samples_per_column,
                }
            if sample_rate_hz and pixel_um:
                row["speed_m_s"] = row["columns_per_s"] * pixel_um * 1e-6
        return rows

    def format_summary(self) -> str:
        """Summarise the methods, the median residual and any failures in one line."""
        counts = ", ".join(f"{count} by {name}" for name, count in Counter(self.methods).items())
        clauses = [counts, f"the median misfit is {np.median(self.residuals):.2f}"]
        if not self.is_consistent.all():
            clauses.append(f"{(~self.is_consistent).sum()} do not explain their signals")
        if self.problems:
            clauses.append(f"{len(self.problems)} left out")
        return "; ".join(clauses)
