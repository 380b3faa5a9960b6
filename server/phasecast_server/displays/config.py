"""All settings that determine a display's frames, as one immutable value."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from phasecast.alignment import Alignment
from phasecast_server.render_config import RenderConfig

# The settings that a frame's levels depend on: a config's `bench_key` or `scene_key`.
type RenderKey = Hashable


@dataclass(frozen=True, eq=False)
class DisplayConfig:
    """A display's render config and alignment, with the overlay computed from them."""

    render_config: RenderConfig
    alignment: Alignment
    overlay: Callable[[np.ndarray], np.ndarray]  # adds the carrier, Zernike terms and sign

    @classmethod
    def from_settings(cls, render_config: RenderConfig, alignment: Alignment) -> DisplayConfig:
        """Compute the overlay, a panel-sized array. Raises AlignmentError if it would alias."""
        return cls(render_config, alignment, alignment.build_overlay(render_config.bench))

    @cached_property
    def focused_config(self) -> RenderConfig:
        """The render config for scenes, with the alignment applied."""
        return self.render_config.apply_alignment(self.alignment)

    @property
    def bench_key(self) -> RenderKey:
        """The settings that patterns and precomputed levels depend on."""
        return self.render_config.bench

    @cached_property
    def scene_key(self) -> RenderKey:
        """The settings that the hologram of a scene depends on."""
        return self.render_config, self.alignment.geometry, self.focused_config.alignment

    def is_valid(self, key: RenderKey) -> bool:
        """Return whether levels that were computed for `key` are correct for this config."""
        return key in (self.scene_key, self.bench_key)
