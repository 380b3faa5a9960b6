"""The base class of every scene type other than a plain image with optional depth."""

from abc import ABC, abstractmethod
from typing import ClassVar, Self

from phasecast.errors import BenchError
from phasecast.optics.bench import Bench
from phasecast.scenes.orientation import Orientation
from phasecast.scenes.rgbd_image import RgbdImage


class Scene(ABC):
    """A scene type. Each can be built from an RGB-D image, so every method accepts images."""

    kind: ClassVar[str]

    @classmethod
    @abstractmethod
    def from_rgbd(cls, rgbd: RgbdImage, bench: Bench) -> Self:
        """Build the scene from `rgbd`, which is fitted to the region of interest."""

    @abstractmethod
    def to_rgbd(self, bench: Bench) -> RgbdImage:
        """Return the front view as an RGB-D image, fitted to the region of interest."""

    @abstractmethod
    def oriented(self, alignment: Orientation) -> Self:
        """Return the scene rotated and flipped by `alignment`, as an image would be."""

    @property
    def depth_reading(self) -> str | None:
        """A description of how the scene's depth map was interpreted, if it has one."""
        return None


def require_depth_range(bench: Bench) -> None:
    """Raise BenchError if `bench.depth_range_mm` is 0."""
    if not bench.depth_range_mm:
        suggested_mm = 6 * (bench.pixel_um / 8) ** 2
        raise BenchError(
            "The scene has depth, but the bench's depth range is 0. Set depth_range_mm to the "
            f"distance from the farthest point to the nearest: {suggested_mm:.3g} suits pixels of "
            f"{bench.pixel_um:.3g} micrometres."
        )
