"""Scenes that consist of images: a stack of planes, a grid of views and a foveated image."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from phasecast.errors import ImageError, TooLargeError
from phasecast.io.pixel_formats import validate_image
from phasecast.optics.bench import Bench
from phasecast.optics.eye import ROTATION_RADIUS_MM, parse_pupil_position, require_eyepiece
from phasecast.scenes.base import Scene
from phasecast.scenes.depth.normalisation import Depth
from phasecast.scenes.orientation import Orientation
from phasecast.scenes.resize import compute_letterbox
from phasecast.scenes.rgbd_image import RgbdImage, fit_rgbd

MAX_PLANES = 64
MAX_VIEWS_PER_AXIS = 16


@dataclass(frozen=True, eq=False)
class ImageSet(Scene):
    """The base class of scenes that consist of images of one shape and dtype."""

    pages: np.ndarray  # (count, height, width, 1 or 3), sRGB
    depth: Depth | None = None  # of a single image, from which a method derives the others

    def __post_init__(self) -> None:
        images = [validate_image(np.asarray(image)) for image in self.pages]
        formats = {(image.shape, image.dtype) for image in images}
        if len(formats) != 1:
            raise ImageError(
                f"A {self.kind} needs at least one image, and all of one shape and dtype; pages "
                f"has {len(images)} images in {len(formats)} formats."
            )
        object.__setattr__(self, "pages", np.stack(images))

    @classmethod
    def from_rgbd(cls, rgbd: RgbdImage, bench: Bench) -> Self:
        """Build a set of one image, with its depth."""
        return cls(rgbd.pixels[None], rgbd.depth)

    def to_rgbd(self, bench: Bench) -> RgbdImage:
        """Return the middle image, fitted to the region of interest."""
        return fit_rgbd(self.pages[len(self.pages) // 2], self.depth, bench.roi_shape)

    def oriented(self, alignment: Orientation) -> Self:
        """Return the set with each image and the depth map rotated and flipped by `alignment`."""
        images = np.stack([alignment.oriented(image) for image in self.pages])
        return replace(self, pages=images, depth=alignment.orient_depth(self.depth))

    @property
    def depth_reading(self) -> str | None:
        """A description of how the depth map was interpreted, if there is one."""
        return self.depth.reading if self.depth else None


class Stack(ImageSet):
    """Images on evenly spaced planes, from far to near. A single image is at the middle depth."""

    kind = "stack"

    def __post_init__(self) -> None:
        if len(self.pages) > MAX_PLANES:
            raise TooLargeError(
                f"A stack can have at most {MAX_PLANES} planes, not {len(self.pages)}."
            )
        super().__post_init__()

    def to_rgbd(self, bench: Bench) -> RgbdImage:
        """Return the maximum projection of the planes, fitted to the region of interest."""
        return fit_rgbd(self.pages.max(0), self.depth, bench.roi_shape)


@dataclass(frozen=True, eq=False)
class Views(ImageSet):
    """Views of a scene from a grid of directions, in row-major order from the upper left."""

    kind = "views"
    columns: int = 1

    @classmethod
    def of_sheet(cls, picture: ArrayLike, columns: int, rows: int) -> Self:
        """Split `picture`, one image of `columns` x `rows` tiles with no gaps, into its views."""
        pixels = validate_image(np.asarray(picture))
        height, width = pixels.shape[:2]
        if not 1 <= min(columns, rows) <= max(columns, rows) <= MAX_VIEWS_PER_AXIS:
            raise ImageError(
                f"A grid of views must have from 1 to {MAX_VIEWS_PER_AXIS} columns and rows, not "
                f"{columns} x {rows}."
            )
        if height % rows or width % columns:
            raise ImageError(
                f"An image of {width} x {height} does not divide into {columns} x {rows} views. "
                "Give the columns first, and leave no gaps."
            )
        grid = pixels.reshape(rows, height // rows, columns, width // columns, -1).swapaxes(1, 2)
        return cls(grid.reshape(-1, *grid.shape[2:]), columns=columns)

    def oriented(self, alignment: Orientation) -> Self:
        """Return the views with each image and the grid rotated and flipped by `alignment`."""
        order = alignment.oriented(np.arange(len(self.pages)).reshape(-1, self.columns))
        rotated = super().oriented(alignment)
        return replace(rotated, pages=rotated.pages[order.ravel()], columns=order.shape[1])


@dataclass(frozen=True, eq=False)
class FoveatedImage(ImageSet):
    """An image with a gaze point: x and y from 0 to 1, right and down from the top left corner."""

    kind = "gaze"
    gaze: tuple[float, float] = (0.5, 0.5)

    def __post_init__(self) -> None:
        if len(self.gaze) != 2 or not all(0 <= fraction <= 1 for fraction in self.gaze):
            raise ImageError(
                "gaze must be x,y: two fractions of the image from 0 to 1, such as 0.5,0.5, not "
                f"{str(self.gaze)[:40]}."
            )
        super().__post_init__()

    def compute_gaze_pixel(self, bench: Bench) -> tuple[int, int]:
        """Return the gaze point's row and column in the region of interest."""
        corner, size = compute_letterbox(self.pages.shape[1:3], bench.roi_shape)
        row, column = (corner + np.multiply(self.gaze[::-1], size)).astype(int).tolist()
        return row, column

    def locate_pupil_mm(self, bench: Bench) -> tuple[float, float] | None:
        """Return the pupil's x and y as the eye turns to the gaze point; None with no eyepiece."""
        if not bench.eyepiece_focal_length_mm:
            return None
        size = compute_letterbox(self.pages.shape[1:3], bench.roi_shape)[1]
        offsets_mm = np.subtract(self.gaze, 0.5) * size[::-1] * bench.pitch_um / 1000
        x, y = ROTATION_RADIUS_MM * np.sin(np.arctan(offsets_mm / bench.eyepiece_focal_length_mm))
        return x, y

    def oriented(self, alignment: Orientation) -> Self:
        """Return the image and its gaze point, rotated and flipped by `alignment`."""
        x, y = alignment.orient_positions(np.subtract(self.gaze, 0.5)) + 0.5
        return replace(super().oriented(alignment), gaze=(x, y))


@dataclass(frozen=True, eq=False)
class SteeredImage(FoveatedImage):
    """An image with the measured position of the viewer's pupil: x and y, right and down."""

    kind = "steered image"
    pupil_mm: tuple[float, float] = (0, 0)

    def __post_init__(self) -> None:
        object.__setattr__(self, "pupil_mm", parse_pupil_position(self.pupil_mm))
        super().__post_init__()

    def locate_pupil_mm(self, bench: Bench) -> tuple[float, float]:
        """Return `pupil_mm`. Raises BenchError if the bench has no eyepiece."""
        require_eyepiece(bench)
        return self.pupil_mm

    def oriented(self, alignment: Orientation) -> Self:
        """Return the image, gaze point and pupil position, rotated and flipped by `alignment`."""
        x, y = alignment.orient_positions(np.array(self.pupil_mm))
        return replace(super().oriented(alignment), pupil_mm=(x, y))


def attach_eye_position(
    image: np.ndarray,
    depth: Depth | None,
    gaze: tuple[float, float] | None,
    pupil_mm: tuple[float, float] | None,
) -> FoveatedImage:
    """Return the scene of `image` for a gaze point, a pupil position or both."""
    gaze = FoveatedImage.gaze if gaze is None else gaze
    if pupil_mm is None:
        return FoveatedImage(image[None], depth, gaze)
    return SteeredImage(image[None], depth, gaze, pupil_mm)
