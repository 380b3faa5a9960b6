"""Trained decoders: pretrained networks, which run in torch, and ONNX models."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
from torch import Tensor

from phasecast.errors import GhostError, MaskMismatchError, ModelError
from phasecast.networks.ghost_decoders.limits import (
    PRETRAINED_MASK_SIZE,
    PRETRAINED_MEASUREMENT_COUNTS,
    has_pretrained_weights,
)
from phasecast.networks.loading import load_trained_network
from phasecast.networks.model_card import ModelCard
from phasecast.networks.weight_files import get_pretrained_path
from phasecast.onnx_models.model import Model
from phasecast.runtime.device import Device

_BATCH_PIXELS = 2**19
_MAX_FILL_FRACTION = 0.3  # of the frame, for the pretrained weights


@dataclass(frozen=True)
class GhostDecoder:
    """A network that maps detector signals to images of `size` x `size` pixels."""

    name: str
    compute_logits: Callable[[Tensor], Tensor]
    size: int
    network: str

    def is_out_of_distribution(
        self, images: Tensor, residuals: Tensor, noise: Tensor, sampling_rate: float
    ) -> Tensor:
        """Return whether each image shows an object outside the training distribution.

        `images` is (objects, rows, columns). `residuals` and `noise` are (objects,), relative to
        each signal's standard deviation.
        """
        # Approximately the 97th percentile of the residual on unseen digits, at this sampling rate.
        coefficient = 0.4 if self.network == "dlgi" else 0.2
        typical_residual = max(coefficient * (16 * sampling_rate) ** -0.6, 0.13)
        # A large object's noise masks the residual of a wrong image, and no digit is large.
        max_fill_fraction = _MAX_FILL_FRACTION if self.name == self.network else 1
        is_large = images.mean((1, 2)) > max_fill_fraction
        return is_large | (residuals > (typical_residual**2 + noise**2) ** 0.5)

    def __call__(self, signals: Tensor) -> Tensor:
        """Decode (objects, measurements) signals to (objects, size, size) images from 0 to 1."""
        batches = signals.split(max(_BATCH_PIXELS // self.size**2, 1))
        return torch.cat([self.compute_logits(batch).sigmoid() for batch in batches])


@cache
def _load_pretrained_network(
    name: str, measurement_count: int, device: torch.device
) -> tuple[torch.nn.Module, ModelCard]:
    network, card = load_trained_network(get_pretrained_path(f"{name}-{measurement_count}"))
    return network.to(device).requires_grad_(False), card


def load_learned_mask(size: int, measurement_count: int) -> np.ndarray:
    """Return the mask that was learned jointly with the pretrained `unrolled` decoder."""
    if not has_pretrained_weights(size, measurement_count):
        raise GhostError(
            f"Learned masks exist for size {PRETRAINED_MASK_SIZE} and "
            f"{_format_measurement_counts()} measurements, not for size {size} and "
            f"{measurement_count}. Make a random mask, run "
            "`phasecast train unrolled --mask MASK.npy --learn-mask -o MODEL.onnx`, and then "
            "`phasecast ghost mask --model MODEL.onnx`."
        )
    return _load_pretrained_network("unrolled", measurement_count, torch.device("cpu"))[
        1
    ].get_mask_array()


def find_pretrained_decoder(name: str, mask: np.ndarray, device: Device) -> GhostDecoder | None:
    """Return the pretrained decoder `name` if it was trained for `mask`, or else None."""
    measurement_count = mask.shape[1] - len(mask) + 1
    if mask.ndim != 2 or not has_pretrained_weights(len(mask), measurement_count):
        return None
    network, card = _load_pretrained_network(name, measurement_count, device.torch)

    def compute_logits(signals: Tensor) -> Tensor:
        with device.autocast():
            return network(signals)

    return GhostDecoder(name, compute_logits, len(mask), name) if card.has_same_mask(mask) else None


def load_pretrained_decoder(name: str, mask: np.ndarray, device: Device) -> GhostDecoder:
    """Return the pretrained decoder `name` for `mask`, or raise MaskMismatchError."""
    if decoder := find_pretrained_decoder(name, mask, device):
        return decoder
    kind = "heuristic" if name == "dlgi" else "learned"
    raise MaskMismatchError(
        f"{name} was trained for another mask: the {kind} mask of size {PRETRAINED_MASK_SIZE} with "
        f"{_format_measurement_counts()} measurements. Use tv, or run: "
        f"phasecast train {name} --mask MASK.npy -o MODEL.onnx"
    )


def make_onnx_decoder(model: Model, mask: np.ndarray, device: Device) -> GhostDecoder:
    """Wrap the ONNX `model` as a decoder for `mask`, or raise MaskMismatchError."""
    from phasecast.onnx_models.session import Session

    if not model.card.has_same_mask(mask):
        reason = "was trained for another mask" if model.card.mask else "makes holograms"
        raise MaskMismatchError(f"{model.name} {reason}, and cannot decode this mask's signals.")
    session = Session(model.data, device, model.name, model.limit_s)
    size = len(mask)

    def compute_logits(signals: Tensor) -> Tensor:
        output = session(signals)[0] if len(session.inputs) == 1 else signals
        if output.shape != (len(signals), size, size) or output.isnan().any():
            raise ModelError(f"The output of {model.name} contains NaN or has the wrong shape.")
        return output

    return GhostDecoder(model.name, compute_logits, size, model.card.network)


def _format_measurement_counts() -> str:
    *leading_counts, last_count = PRETRAINED_MEASUREMENT_COUNTS
    return f"{', '.join(map(str, leading_counts))} or {last_count}"
