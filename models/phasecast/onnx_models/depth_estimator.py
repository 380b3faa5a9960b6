"""Depth from a plain image, with a monocular depth network in ONNX."""

import threading
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import torch
from numpy.typing import ArrayLike

from phasecast.errors import ModelError
from phasecast.io.pixel_formats import validate_image
from phasecast.networks.depth_conventions import DEPTH_CONVENTIONS
from phasecast.onnx_models.depth_graphs import detect_input_range
from phasecast.onnx_models.model import Model, load_depth_model, parse_onnx_model
from phasecast.onnx_models.session import Session
from phasecast.runtime.device import Device
from phasecast.scenes.depth.normalisation import Depth
from phasecast.scenes.depth.options import DepthOptions
from phasecast.scenes.depth.prediction import DepthPrediction
from phasecast.scenes.depth.stream_limits import DepthStream
from phasecast.scenes.rgbd_image import convert_to_array

_MAX_INPUT_SIDE_PX = 4096


class DepthEstimator:
    """A Depth Anything V2 or MiDaS network on one device. It is thread-safe.

    `model` is the path of an ONNX file, or a Model. For a path, `inputs` ("depth-anything",
    "midas", "midas-small" or "midas-dpt") and `outputs` ("disparity" or "distance") override what
    its card or graph states.
    """

    def __init__(
        self,
        model: str | Path | Model,
        device: str = "auto",
        *,
        inputs: str | None = None,
        outputs: str | None = None,
    ) -> None:
        if not isinstance(model, Model):
            model = load_depth_model(model, inputs, outputs)
        elif inputs or outputs:
            raise ModelError("inputs and outputs apply only to a path. Pass them to Model.load.")
        model.require_depth_card()
        self.card = model.card
        self.device = Device.from_name(device)
        self._name = model.name
        self._convention = DEPTH_CONVENTIONS[model.card.inputs[0]]
        self._session = Session(
            model.data,
            self.device,
            model.name,
            model.limit_s,
            f"Check that its inputs are {model.card.inputs[0]}.",
        )
        shapes = [spec.shape for spec in self._session.inputs]
        if len(shapes) != 1 or len(shapes[0]) != 4:
            raise ModelError(
                f"A depth model takes one tensor of (1, 3, height, width), but {model.name} takes "
                f"{shapes[:4]}."
            )
        self._fixed_shape = shapes[0][2:]
        if any(side and side > _MAX_INPUT_SIDE_PX for side in self._fixed_shape):
            raise ModelError(
                f"The input of {model.name} is {self._fixed_shape}, but the limit is "
                f"{_MAX_INPUT_SIDE_PX} pixels a side."
            )
        input_range = detect_input_range(parse_onnx_model(model.data, model.name).graph)
        self._mean = np.array(0 if input_range else self._convention.mean, np.float32)
        self._std = np.array(1 / input_range if input_range else self._convention.std, np.float32)
        self._lock = threading.Lock()

    def estimate_depth(self, picture: ArrayLike, **options: Any) -> Depth:
        """Estimate the depth of an sRGB image, which is as for `Renderer.render`.

        For a metric model, the options `near` and `far` fix the limits, in metres.
        """
        return next(self.estimate_each([picture], **options))

    def estimate_each(self, pictures: Iterable[ArrayLike], **options: Any) -> Iterator[Depth]:
        """Yield the depth of a video's frames, with a scale and shift that stay constant."""
        stream = DepthStream()
        for image in pictures:
            prediction = self.predict_disparity(image, DepthOptions(**options))
            yield stream.stabilise(prediction).copy_with_source(prediction)

    def predict_disparity(self, image: ArrayLike, options: DepthOptions) -> DepthPrediction:
        """Run the network. `options.values`, if set, overrides the card's outputs."""
        quantity = options.values or self.card.outputs[0]
        DepthPrediction.check_options(options, quantity)
        pixels = validate_image(convert_to_array(image))
        rgb = self._resize_image(pixels)
        batch = torch.from_numpy((rgb - self._mean) / self._std).permute(2, 0, 1)[None]
        with self._lock:
            values = self._session(batch.to(self.device.torch))[0].cpu().numpy()
        if values.ndim < 2 or not values.size or values.size != np.prod(values.shape[-2:]):
            raise ModelError(
                f"A depth model returns (1, height, width), but {self._name} returned "
                f"{values.shape}."
            )
        if not np.isfinite(values).all():
            raise ModelError(f"{self._name} returned a depth that is NaN or infinite.")
        return DepthPrediction.from_output(
            values.reshape(values.shape[-2:]), rgb, quantity, self.card.inputs[0], options
        )

    def _resize_image(self, pixels: np.ndarray) -> np.ndarray:
        """Stretch `pixels` to the network's size, as (height, width, 3) from 0 to 1."""
        dynamic_shape = self._convention.compute_input_shape(*pixels.shape[:2])
        height, width = (
            fixed or dynamic
            for fixed, dynamic in zip(self._fixed_shape, dynamic_shape, strict=True)
        )
        is_downscaled = height <= pixels.shape[0] and width <= pixels.shape[1]
        kernel = cv2.INTER_AREA if is_downscaled else cv2.INTER_CUBIC
        resized = np.atleast_3d(cv2.resize(pixels, (width, height), interpolation=kernel))
        scaled = np.divide(resized, np.iinfo(pixels.dtype).max, dtype=np.float32)
        return np.broadcast_to(scaled, (height, width, 3))
