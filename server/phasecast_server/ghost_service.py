"""Ghost imaging on the server: mask resolution and the reconstructor cache."""

import hashlib
import threading
from collections import OrderedDict

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from phasecast.errors import GhostError
from phasecast.ghost.constants import (
    CLASSICAL_METHODS,
    MASK_KINDS,
    NETWORK_METHODS,
    PATTERN_SET_KINDS,
)
from phasecast.ghost.masks.generation import resolve_mask
from phasecast.ghost.plots import upscale_mask
from phasecast.ghost.reconstructor import Reconstructor
from phasecast.io.pixel_formats import convert_floats_to_uint16
from phasecast.networks.model_card import ModelCard
from phasecast.onnx_models.model import Model
from phasecast.scenes import srgb
from phasecast_server.displays.display import Display
from phasecast_server.engine.render_queue import InputLoader
from phasecast_server.storage.repositories.models import (
    MODEL_PREFIX,
    ModelRepository,
    is_stored_model,
)

MAX_CACHED_MATRIX_ENTRIES = 2**26  # summed over all cached reconstructors: under 1 GB
MAX_CACHED_RECONSTRUCTORS = 8


class MaskSpec(BaseModel):
    """A mask, specified by its kind, by a stored decoder, or by its rows."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    kind: str | None = Field(None, description=", ".join((*MASK_KINDS, *PATTERN_SET_KINDS)) + ".")
    size: int = 32
    measurements: int = 128
    seed: int = 0
    paired: bool = False
    model: str | None = Field(None, description="model:NAME, to use that decoder's mask.")
    rows: list[str] | None = Field(None, description="One string of 0s and 1s per row.")


class GhostService:
    """Resolves masks and methods, and caches reconstructors. Every method may block."""

    def __init__(self, models: ModelRepository, device: str) -> None:
        self._models = models
        self._device = device
        self._lock = threading.Lock()
        self._cache: OrderedDict[object, Reconstructor] = OrderedDict()

    def resolve_mask(self, spec: MaskSpec, custom_mask: np.ndarray | None = None) -> np.ndarray:
        """Return the mask or pattern set that `spec` or the uploaded `custom_mask` specifies."""
        if spec.rows:
            custom_mask = ModelCard.parse_mask(spec.rows)
        model = self._models.load_model(spec.model) if spec.model else None
        return resolve_mask(
            spec.kind, spec.size, spec.measurements, spec.seed, spec.paired, custom_mask, model
        )

    def resolve_method(self, name: str) -> str | Model:
        """Return a built-in method's name, or a stored model. `name` is never used as a path."""
        if name.strip().lower() in (*NETWORK_METHODS, *CLASSICAL_METHODS):
            return name
        if not is_stored_model(name):
            allowed = ", ".join((*NETWORK_METHODS, *CLASSICAL_METHODS))
            raise GhostError(
                f"There is no method {name[:40]!r}. Use {allowed} or {MODEL_PREFIX}NAME."
            )
        return self._models.load_model(name)

    def get_reconstructor(
        self, mask: np.ndarray, method: str | None, noise: float
    ) -> Reconstructor:
        """Return a reconstructor from the LRU cache, creating it if necessary.

        If `method` is None, a stored decoder is used for a mask that has no pretrained decoder.
        """
        if method and is_stored_model(method):
            method = self._models.get_version(method).method
        decoder_name = None if method else self._models.find_decoder(mask)
        mask_digest = hashlib.sha256(mask.tobytes()).digest()
        key = mask_digest, mask.shape, mask.dtype, method, noise, decoder_name
        with self._lock:
            reconstructor = self._cache.pop(key, None) or Reconstructor(
                mask,
                self.resolve_method(method) if method else None,
                noise=noise,
                device=self._device,
                models=[self._models.load_model(decoder_name)] if decoder_name else [],
            )
            self._cache[key] = reconstructor
            while (
                len(self._cache) > MAX_CACHED_RECONSTRUCTORS
                or sum(item.matrix_entry_count for item in self._cache.values())
                > MAX_CACHED_MATRIX_ENTRIES
            ):
                self._cache.popitem(last=False)
        return reconstructor


def make_transmission_loader(display: Display, transmission: np.ndarray) -> InputLoader:
    """Return a loader of the sRGB image whose linear intensity is `transmission`.

    `transmission` is (rows, columns), from 0 to 1. It is upscaled by an integer factor, so that its
    pixels stay square in the region of interest of `display`.
    """
    rows, columns = display.render_config.bench.roi_shape
    scale = max(min(rows // transmission.shape[0], columns // transmission.shape[1]), 1)
    intensity = upscale_mask(transmission, scale) / np.float32(255)
    # Padding to the region of interest prevents the renderer from rescaling the image.
    padding = max(rows - intensity.shape[0], 0), max(columns - intensity.shape[1], 0)
    intensity = np.pad(intensity, [(size // 2, (size + 1) // 2) for size in padding])
    return lambda: (convert_floats_to_uint16(srgb.from_linear(intensity)), None)
