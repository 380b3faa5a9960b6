"""The cache of stored depth models that are loaded on a device."""

import threading
from functools import lru_cache, partial

import numpy as np

from phasecast.onnx_models.depth_estimator import DepthEstimator
from phasecast.runtime.device import Device
from phasecast.scenes.depth.options import DepthOptions
from phasecast.scenes.depth.prediction import DepthPrediction, DepthPredictor
from phasecast_server.storage.repositories.models import ModelRepository

MAX_CACHED_ESTIMATORS = 2


class DepthEstimatorCache:
    """A thread-safe, least-recently-used cache, by model version."""

    def __init__(self, models: ModelRepository, device: Device) -> None:
        self._models = models
        self._device = device
        self._lock = threading.Lock()  # so that concurrent frames load a model once
        self._get_estimator = lru_cache(MAX_CACHED_ESTIMATORS)(self._load_estimator)

    def make_predictor(self, model_name: str | None) -> DepthPredictor | None:
        """Return a blocking predictor for the stored model `model_name`, if one is given."""
        return partial(self._predict_disparity, model_name) if model_name else None

    def _predict_disparity(
        self, model_name: str, image: np.ndarray, options: DepthOptions
    ) -> DepthPrediction:
        version = self._models.get_depth_version(model_name)
        with self._lock:
            estimator = self._get_estimator(version.method)
        return estimator.predict_disparity(image, options)

    def _load_estimator(self, versioned_name: str) -> DepthEstimator:
        return DepthEstimator(self._models.load_model(versioned_name), str(self._device.torch))
