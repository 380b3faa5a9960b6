"""One frame's content, before the display's overlay is added, and its source."""

import time
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np

from phasecast.alignment import Alignment
from phasecast.hologram import Hologram
from phasecast.optics.bench import Bench
from phasecast.scenes.base import Scene
from phasecast.scenes.readers.dispatch import RenderInput
from phasecast_server.displays.config import DisplayConfig, RenderKey


class PhaseSource(Protocol):
    """A test pattern or a lens, whose levels depend on the bench alone."""

    def hologram(self, bench: Bench) -> Hologram: ...


type Source = RenderInput | PhaseSource


@dataclass(frozen=True, eq=False)
class FrameContent:
    """One frame's levels, of the bench's `levels_shape`, and the source to render them from."""

    levels: np.ndarray
    is_raw: bool = False  # whether the levels bypass the overlay and the driver's corrections
    source: Source | None = None  # None for precomputed levels, which cannot be rendered again
    key: RenderKey = None  # the settings that the levels were computed for
    blank_reason: str | None = None  # why the levels are a blank instead of the source's
    hologram: Hologram | None = None  # the render of `source`, from which the next may start
    white_level: float = 0  # as in `Hologram`
    arrived_at: float = field(default_factory=time.monotonic)

    @classmethod
    def from_hologram(
        cls, hologram: Hologram, key: RenderKey, source: Source | None = None
    ) -> FrameContent:
        """Return the frame of a loaded `hologram`, or of one that was rendered from `source`."""
        render = hologram if source else None
        return cls(hologram.levels, hologram.drive, source, key, None, render, hologram.white_level)

    @classmethod
    def from_failure(
        cls, config: DisplayConfig, cause: str, source: Source | None = None
    ) -> FrameContent:
        """Return a blank frame (drive level 0) that retains `source` for a later config."""
        bench = config.render_config.bench
        levels = np.zeros(bench.levels_shape, np.uint8 if bench.bits <= 8 else np.uint16)
        key = config.scene_key if source else config.bench_key
        return cls(levels, True, source, key, cause)

    @property
    def depth_reading(self) -> str | None:
        """How the source's depth was interpreted, or None if the frame has no depth."""
        if self.blank_reason or not isinstance(self.source, tuple):
            return None
        image, depth = self.source
        if isinstance(image, Scene):
            return image.depth_reading
        return depth.reading if depth else None

    def to_hologram(self, config: DisplayConfig) -> Hologram:
        """Return the levels as a hologram to simulate, without `drive` or a calibration."""
        return Hologram(
            self.levels,
            config.focused_config.bench,
            alignment=self._get_included_alignment(config),
            white_level=self.white_level,
        )

    def _get_included_alignment(self, config: DisplayConfig) -> Alignment | None:
        """Return the phase corrections that the renderer added to `levels`, if any."""
        is_rendered = self.key == config.scene_key and not self.is_raw
        return config.focused_config.alignment if is_rendered else None

    def get_aligned_levels(self, config: DisplayConfig) -> np.ndarray:
        """Return the levels that drivers receive. Call it off the event loop."""
        if self.is_raw or self._get_included_alignment(config):
            return self.levels
        return config.overlay(self.levels)
