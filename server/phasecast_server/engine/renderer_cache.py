"""The least-recently-used cache of one device's renderers."""

import threading
from collections import OrderedDict

from phasecast.onnx_models.model import Model
from phasecast.rendering.renderer import Renderer
from phasecast.runtime.device import Device
from phasecast_server.render_config import RenderConfig
from phasecast_server.storage.repositories.calibrations import CalibrationRepository
from phasecast_server.storage.repositories.models import ModelRepository

# The cache holds up to this many panel pixels, counting each colour and subframe: about 2 GB.
MAX_CACHED_PIXELS = 32_000_000
MAX_CACHED_RENDERERS = 32
_ONNX_PLANE_COUNT = 7  # ONNX Runtime retains its working memory.
_MODEL_BYTES_PER_PIXEL = 20


class RendererCache:
    """A thread-safe cache. Only a display's frame can evict another display's renderer."""

    def __init__(
        self, device: Device, models: ModelRepository, calibrations: CalibrationRepository
    ) -> None:
        self._device = device
        self._models = models
        self._calibrations = calibrations
        self._renderers: OrderedDict[RenderConfig, Renderer] = OrderedDict()
        self._display_configs: dict[object, RenderConfig] = {}  # each display's latest config
        self._lock = threading.Lock()

    def __len__(self) -> int:
        return len(self._renderers)

    def get(self, render_config: RenderConfig, display: object = None) -> Renderer:
        """Return the cached or a new renderer, and mark it as in use by `display`, if given."""
        renderer = self._renderers.get(render_config) or Renderer(
            render_config.bench,
            self._models.load_method(render_config.method),
            str(self._device.torch),
            self._calibrations.load(render_config.calibrations),
            render_config.alignment,
        )
        with self._lock:
            if display:
                self._display_configs[display] = render_config
            self._renderers.pop(render_config, None)
            configs_in_use = set(self._display_configs.values())
            eviction_order = sorted(self._renderers, key=configs_in_use.__contains__)
            self._renderers[render_config] = renderer
            for candidate in eviction_order:
                if (display or candidate not in configs_in_use) and self._is_over_capacity():
                    del self._renderers[candidate]
        return renderer

    def release_display(self, display: object) -> None:
        """Stop protecting the renderer of `display` from eviction."""
        with self._lock:
            self._display_configs.pop(display, None)

    def evict_unused(self) -> None:
        """Evict all renderers that no display uses."""
        with self._lock:
            for render_config in self._renderers.keys() - set(self._display_configs.values()):
                del self._renderers[render_config]

    def _is_over_capacity(self) -> bool:
        total_px = sum(map(_estimate_size_px, self._renderers.values()))
        return total_px > MAX_CACHED_PIXELS or len(self._renderers) > MAX_CACHED_RENDERERS


def _estimate_size_px(renderer: Renderer) -> int:
    """Estimate a renderer's memory use, in pixels of the default network."""
    bench, model = renderer.bench, renderer.method.model
    plane_count = _ONNX_PLANE_COUNT if renderer.method.is_onnx else bench.colour_count
    plane_count += bench.colour_count if renderer.calibration else 0
    file_px = len(model.data) // _MODEL_BYTES_PER_PIXEL if isinstance(model, Model) else 0
    return bench.subframe_count * plane_count * bench.height * bench.width + file_px
