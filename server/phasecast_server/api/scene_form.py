"""Dependencies that parse a scene and its depth options from a multipart form."""

from functools import partial
from typing import Annotated

from fastapi import Depends, File, Form, UploadFile

from phasecast.io.images import IMAGE_FORMAT_NAMES
from phasecast.scenes.axes import AXES
from phasecast.scenes.depth.options import DepthOptions
from phasecast.scenes.readers.dispatch import RenderInput, SceneOptions, read_render_input
from phasecast.scenes.readers.meshes import GEOMETRY_FORMAT_NAMES
from phasecast_server.api.dependencies import EngineDep

_SCENE_FORMATS = (
    f"{IMAGE_FORMAT_NAMES}; a TIFF stack; {GEOMETRY_FORMAT_NAMES}; or spots in CSV or JSON."
)
_DEPTH_FORMATS = "PNG, TIFF, PFM, EXR or NPY; or a portrait-mode image with embedded depth."
_DepthLimitField = Annotated[
    float | None, Form(description="A fixed limit, in the depth map's units.")
]
DepthModelField = Annotated[
    str | None, Form(description="A stored model that estimates the depth: NAME or NAME@VERSION.")
]


async def _parse_depth_options(
    depth_values: Annotated[str | None, Form(description="Either distance or disparity.")] = None,
    depth_bright: Annotated[str | None, Form(description="Whether bright is near or far.")] = None,
    depth_near: _DepthLimitField = None,
    depth_far: _DepthLimitField = None,
) -> DepthOptions:
    return DepthOptions(depth_values, depth_bright, depth_near, depth_far)


DepthOptionsDep = Annotated[DepthOptions, Depends(_parse_depth_options)]


async def _make_scene_loader(
    engine: EngineDep,
    image: Annotated[UploadFile, File(alias="picture", description=_SCENE_FORMATS)],
    depth_options: DepthOptionsDep,
    depth: Annotated[UploadFile | None, File(description=_DEPTH_FORMATS)] = None,
    depth_model: DepthModelField = None,
    side_by_side: Annotated[bool, Form(description="Half of the image is its depth map.")] = False,
    views: Annotated[str | None, Form(description="The grid of views, as COLUMNSxROWS.")] = None,
    gaze: Annotated[str | None, Form(description="The gaze point X,Y, each from 0 to 1.")] = None,
    pupil_mm: Annotated[str | None, Form(description="Steer to the pupil at X,Y.")] = None,
    true_size: Annotated[bool, Form(description="A 3D file is in millimetres.")] = False,
    axes: Annotated[str | None, Form(description=f"A 3D file's axes: {', '.join(AXES)}.")] = None,
) -> partial[RenderInput]:
    depth_file = depth.file if depth else None
    scene_options = SceneOptions(views, gaze, true_size, axes, pupil_mm)
    return partial(
        read_render_input,
        image.file,
        depth_file,
        side_by_side,
        depth_options,
        scene_options,
        depth_predictor=engine.depth_estimators.make_predictor(depth_model),
    )


SceneLoaderDep = Annotated[partial[RenderInput], Depends(_make_scene_loader)]
