"""Reading of any input file, with its format detected from its content."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from phasecast.errors import ImageError
from phasecast.io.file_types import HEADER_BYTES, TIFF_SIGNATURES, match_file_signature
from phasecast.io.images import Source, read_source_bytes
from phasecast.optics.eye import parse_pupil_position
from phasecast.scenes.axes import check_axes
from phasecast.scenes.base import Scene
from phasecast.scenes.depth.normalisation import Depth
from phasecast.scenes.depth.options import DepthOptions
from phasecast.scenes.depth.prediction import DepthPredictor
from phasecast.scenes.depth.stream_limits import DepthStream
from phasecast.scenes.image_sets import Views, attach_eye_position
from phasecast.scenes.readers.meshes import (
    GEOMETRY_FORMAT_NAMES,
    decode_geometry,
    detect_geometry_format,
)
from phasecast.scenes.readers.rgbd import read_rgbd
from phasecast.scenes.readers.spots import decode_spots
from phasecast.scenes.readers.tiff_stacks import decode_tiff_stack
from phasecast.scenes.rgbd_image import downscale_rgbd

type RenderInput = tuple[np.ndarray | Scene, Depth | None]


@dataclass(frozen=True)
class SceneOptions:
    """User options for interpreting an input file as a scene."""

    views: str | None = None  # COLUMNSxROWS
    gaze: str | None = None  # X,Y
    true_size: bool = False
    axes: str | None = None  # a key of AXES
    pupil_mm: str | None = None  # X,Y

    def __post_init__(self) -> None:
        if self.axes is not None:
            check_axes(self.axes)
        if not all(isinstance(text, str | None) for text in (self.views, self.gaze, self.pupil_mm)):
            raise ImageError(
                'views, gaze and pupil_mm must be strings, such as "4x3" and "0.5,0.5".'
            )


def read_subject(
    source: Source, views: str | None = None, true_size: bool = False, axes: str | None = None
) -> np.ndarray | Scene:
    """Read an image, a TIFF stack, a cloud, Gaussian splats, a mesh, or a list of spots.

    `source` is a path, bytes or an open file. `views`, such as "4x3", splits an image into a grid
    of views. With `true_size`, the positions of a cloud or a mesh are millimetres. `axes` is their
    convention: "opengl", "opencv", "z-up", "ros", "unity" or "unreal".
    """
    return read_render_input(source, options=SceneOptions(views, None, true_size, axes))[0]


def read_render_input(
    source: Source | np.ndarray,
    depth: Source | np.ndarray | None = None,
    side_by_side: bool = False,
    depth_options: DepthOptions = DepthOptions(),  # noqa: B008
    options: SceneOptions = SceneOptions(),
    depth_stream: DepthStream | None = None,
    depth_predictor: DepthPredictor | None = None,
) -> RenderInput:
    """Read `source` as an image with its optional depth, or as a Scene with a depth of None.

    The depth arguments are as for `read_rgbd`. Raises ImageError for options that do not apply
    to the file's format.
    """
    data = b"" if isinstance(source, np.ndarray) else read_source_bytes(source)
    geometry_format = detect_geometry_format(data)
    format = geometry_format or _detect_format(data[:HEADER_BYTES])
    has_depth = depth is not None or side_by_side or depth_predictor is not None
    if (options.true_size or options.axes) and not geometry_format:
        name = "true_size" if options.true_size else "axes"
        raise ImageError(
            f"{name} applies only to a {GEOMETRY_FORMAT_NAMES} file. Remove that option."
        )
    has_eye = options.gaze or options.pupil_mm
    if options.views and (has_depth or has_eye):
        raise ImageError("A grid of views takes no depth map and no gaze or pupil_mm.")
    stack = decode_tiff_stack(data) if format == "tiff" else None
    if stack or format not in ("image", "tiff"):
        if has_depth or options.views or has_eye or depth_options != DepthOptions():
            raise ImageError(
                "Only an image takes depth, views or a gaze or pupil_mm. Remove those options."
            )
        if geometry_format:
            directory = Path(source).parent if isinstance(source, str | Path) else None
            return decode_geometry(data, format, options.axes, options.true_size, directory), None
        return stack or decode_spots(data), None
    # An open file has been consumed. A path is passed on, so that error messages name it.
    image_source = data if hasattr(source, "read") else source
    image, depth_map = read_rgbd(
        image_source, depth, side_by_side, depth_options, depth_stream, depth_predictor
    )
    if options.views:
        return Views.of_sheet(image, *_parse_views(options.views)), None
    if has_eye:
        gaze = _parse_gaze(options.gaze) if options.gaze else None
        pupil_mm = parse_pupil_position(options.pupil_mm) if options.pupil_mm else None
        return attach_eye_position(image, depth_map, gaze, pupil_mm), None
    return image, depth_map


def downscale_render_input(render_input: RenderInput, shape: tuple[int, int]) -> RenderInput:
    """Downscale an image and its depth to fit in `shape`. A Scene is returned unchanged."""
    image, depth = render_input
    return render_input if isinstance(image, Scene) else downscale_rgbd(image, depth, shape)


def _detect_format(header: bytes) -> str:
    """Return "tiff", "spots" or "image", from the start of a file."""
    if header.startswith(TIFF_SIGNATURES):
        return "tiff"
    if header.startswith((b"\xff\xfe", b"\xfe\xff")):
        raise ImageError("The file is text in UTF-16. Save it in UTF-8.")
    if b"\0" in header or match_file_signature(header):
        return "image"
    is_spot_list = re.search(
        rb'^(\xef\xbb\xbf)?\s*[\[{]|\d"?[,;|\t ]{1,20}"?[-+.\d\xe2]|"[xX]" ?:', header
    )
    return "spots" if is_spot_list else "image"


def _parse_views(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"\s*([0-9]{1,4})\s*[xX×*,]\s*([0-9]{1,4})\s*", text)
    if not match:
        raise ImageError(f"views must be COLUMNSxROWS, not {text[:40]!r}.")
    return int(match[1]), int(match[2])


def _parse_gaze(text: str) -> tuple[float, float]:
    try:
        x, y = map(float, re.split(r"[\s,;]+", text.strip()))
    except ValueError:
        raise ImageError(f"gaze must be X,Y from 0 to 1, not {text[:40]!r}.") from None
    return x, y
