"""Comparison of every applicable method on one image and one bench."""

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import median
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from phasecast.errors import MethodError, PhasecastError, SpotError
from phasecast.evaluation.metrics import measure_image_quality
from phasecast.evaluation.simulation import expose_intensity
from phasecast.io.contact_sheet import make_contact_sheet
from phasecast.io.pixel_formats import convert_to_uint8
from phasecast.methods.registry import METHODS
from phasecast.optics.bench import Bench
from phasecast.rendering.renderer import Renderer
from phasecast.scenes.base import Scene
from phasecast.scenes.depth.normalisation import Depth
from phasecast.scenes.rgbd_image import RgbdImage, fit_rgbd

if TYPE_CHECKING:
    from phasecast.rendering.renderer import MethodChoice

MAX_COMPARED_METHODS = 16
_TIMING_DURATION_S = 1
_MAX_TIMING_ROUNDS = 7


@dataclass(frozen=True)
class ComparisonRow:
    """One method's simulated PSNR in dB, white level, and median render time in ms."""

    method: str
    db: float
    white: float
    ms: float


@dataclass(frozen=True, eq=False)
class Comparison:
    """The result of `compare`."""

    entries: list[ComparisonRow]
    skipped: dict[str, str]  # the reason, for each method that does not apply
    sheet: np.ndarray  # RGB uint8: the input image, then each method's simulated view

    def table(self) -> str:
        """Format the entries as a Markdown table."""
        width = max(6, *(len(row.method) for row in self.entries))
        lines = [f"| {'method':<{width}} |   dB | white |      ms |"]
        lines += [f"|{'-' * (width + 2)}|------|-------|---------|"]
        lines += [
            f"| {row.method:<{width}} | {row.db:4.1f} | {row.white:5.2f} | {row.ms:7.0f} |"
            for row in self.entries
        ]
        return "\n".join(lines)


def compare(
    picture: ArrayLike | Scene,
    bench: Bench,
    depth: ArrayLike | Depth | None = None,
    methods: Sequence[MethodChoice] | None = None,
    device: str = "auto",
    report: Callable[[ComparisonRow], None] | None = None,
) -> Comparison:
    """Measure each method's simulated quality and render time on `picture`.

    A method in `methods` that does not apply raises an error; with the default list, it is skipped.
    `report` is called with each entry as it is produced.
    """
    if methods and len(methods) > MAX_COMPARED_METHODS:
        raise MethodError(
            f"At most {MAX_COMPARED_METHODS} methods can be compared at once, not {len(methods)}."
        )
    if isinstance(picture, Scene):
        raise MethodError(f"Methods are compared on an image, not on a {picture.kind}.")
    scene = fit_rgbd(picture, depth, bench.roi_shape)
    # A metered method aims at a focal stack, and takes minutes on a CPU, so it must be named.
    default_methods = [
        m
        for m in METHODS
        if (m.takes[0] == "picture" or bench.is_fourier or bench.is_in_line) and not m.is_metered
    ]
    entries = []
    skipped = {}
    panels = {"Picture": convert_to_uint8(scene.pixels).squeeze()}
    for choice in methods or default_methods:
        try:
            renderer = Renderer(bench, choice, device)
            row, intensity = _evaluate_method(renderer, scene)
        except PhasecastError as error:
            if methods or not (isinstance(error, MethodError | SpotError) or bench.is_in_line):
                raise
            skipped[getattr(choice, "name", "")] = str(error)
            continue
        entries.append(row)
        title = f"{row.method}: {row.db:.1f} dB, {row.ms:.0f} ms"
        white_level = row.white if row.white > 1 else bench.nominal_white_level
        panels[title] = expose_intensity(intensity, white_level)
        if report:
            report(row)
    column_count = 3 if len(panels) > 4 else 2
    return Comparison(entries, skipped, make_contact_sheet(panels, column_count=column_count))


def _evaluate_method(renderer: Renderer, scene: RgbdImage) -> tuple[ComparisonRow, np.ndarray]:
    # The first render fills the caches, so it is not timed.
    quality = measure_image_quality(renderer.render(*scene), scene)
    durations_s: list[float] = []
    while sum(durations_s) < _TIMING_DURATION_S and len(durations_s) < _MAX_TIMING_ROUNDS:
        start = time.perf_counter()
        renderer.render(*scene)
        durations_s.append(time.perf_counter() - start)
    row = ComparisonRow(
        renderer.method.name, quality.psnr_db, quality.white_level, 1000 * median(durations_s)
    )
    return row, quality.intensity
