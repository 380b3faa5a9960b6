"""Selection of the reconstruction method for a mask: a solver's name or a decoder."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from phasecast.errors import GhostError
from phasecast.ghost import decoders
from phasecast.ghost.constants import CLASSICAL_METHODS, NETWORK_METHODS
from phasecast.runtime.device import Device

if TYPE_CHECKING:
    from phasecast.onnx_models.model import Model


def resolve_method(
    method: str | Path | Model, mask: np.ndarray, device: Device
) -> str | decoders.GhostDecoder:
    """Resolve a method name, an .onnx path or a Model to a solver's name or a decoder."""
    name = method.strip().lower() if isinstance(method, str) else ""
    if name in CLASSICAL_METHODS:
        return name
    if name in NETWORK_METHODS:
        return decoders.load_pretrained_decoder(name, mask, device)
    if isinstance(method, str) and not name.endswith(".onnx"):
        method_names = ", ".join((*NETWORK_METHODS, *CLASSICAL_METHODS))
        raise GhostError(
            f"There is no method {method[:40]!r}. Use {method_names} or an .onnx file."
        )
    from phasecast.onnx_models.model import Model

    model = method if isinstance(method, Model) else Model.load(method)
    return decoders.make_onnx_decoder(model, mask, device)


def select_default_method(
    models: Sequence[Model], mask: np.ndarray, device: Device
) -> str | decoders.GhostDecoder:
    """Return the decoder that was learned with `mask`, one of `models` for it, or else "tv"."""
    if pretrained := decoders.find_pretrained_decoder("unrolled", mask, device):
        return pretrained
    matching_decoders = (
        decoders.make_onnx_decoder(model, mask, device)
        for model in models
        if model.card.has_same_mask(mask)
    )
    return next(matching_decoders, "tv")
