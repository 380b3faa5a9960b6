"""Options that locate an image's depth map and specify how to interpret it."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from phasecast.scenes.depth.options import DepthOptions

if TYPE_CHECKING:
    import numpy as np

    from phasecast.scenes.depth.prediction import DepthPrediction, DepthPredictor

_PANEL = "Depth"

DepthOption = Annotated[
    Path | None,
    typer.Option(
        help="PNG, TIFF, PFM, EXR or NPY; or a portrait photo with embedded depth.",
        rich_help_panel=_PANEL,
    ),
]
DepthModelOption = Annotated[
    Path | None,
    typer.Option(
        help="Estimate the depth with Depth Anything V2 or MiDaS.",
        metavar="FILE.onnx",
        rich_help_panel=_PANEL,
    ),
]
SideBySideOption = Annotated[
    bool,
    typer.Option(
        "--side-by-side", help="Half of the image is its depth map.", rich_help_panel=_PANEL
    ),
]
ValuesOption = Annotated[
    str | None,
    typer.Option(help="What the map stores: distance or disparity.", rich_help_panel=_PANEL),
]
BrightOption = Annotated[
    str | None, typer.Option(help="What bright values mean: near or far.", rich_help_panel=_PANEL)
]
LimitOption = Annotated[
    float | None, typer.Option(help="A fixed limit, in the map's units.", rich_help_panel=_PANEL)
]


def make_depth_predictor(model_path: Path | None, device: str) -> DepthPredictor | None:
    """Return a predictor that loads `model_path` when called, so that bad input fails first."""
    if not model_path:
        return None

    def predict_disparity(image: np.ndarray, options: DepthOptions) -> DepthPrediction:
        from phasecast.onnx_models.depth_estimator import DepthEstimator

        estimator = DepthEstimator(model_path, device, outputs=options.values)
        return estimator.predict_disparity(image, options)

    return predict_disparity
