"""The paper's comparison: contrast-to-noise ratio (CNR) by sampling rate, mask and method."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from phasecast.errors import GhostError, MaskMismatchError
from phasecast.ghost.constants import CLASSICAL_METHODS, MASK_KINDS, NETWORK_METHODS
from phasecast.ghost.masks.generation import make_mask
from phasecast.ghost.reconstructor import Reconstructor
from phasecast.ghost.simulation import simulate_signals
from phasecast.networks.ghost_decoders.limits import has_pretrained_weights

if TYPE_CHECKING:
    from phasecast.onnx_models.model import Model

DEFAULT_SAMPLING_RATES = (0.0625, 0.125, 0.25, 0.5, 1.0)
MAX_CNR = 100  # The CNR of a perfect image is infinite.


@dataclass(frozen=True)
class Score:
    """The result of one mask kind and one method at one sampling rate."""

    mask: str
    method: str
    rate: float
    cnr: float  # median over the objects
    wrong_percent: float


def compute_cnr(images: np.ndarray, objects: np.ndarray) -> np.ndarray:
    """Compute each image's CNR, (μ₁ − μ₀) / √(σ₁² + σ₀²), capped at MAX_CNR.

    Both arrays are (count, rows, columns). Subscript 1 denotes the object's transparent pixels,
    and 0 its opaque pixels.
    """
    transparent = np.ma.masked_array(images, objects <= 0.5).reshape(len(images), -1)
    opaque = np.ma.masked_array(images, objects > 0.5).reshape(len(images), -1)
    contrast = transparent.mean(1) - opaque.mean(1)
    variance = transparent.var(1) + opaque.var(1)
    return np.minimum((contrast / np.sqrt(variance + 1e-12)).filled(0), MAX_CNR)


def evaluate_ghost(
    objects: np.ndarray,
    masks: Sequence[str] = MASK_KINDS,
    methods: Sequence[str | Model] = (*CLASSICAL_METHODS, *NETWORK_METHODS),
    rates: Sequence[float] = DEFAULT_SAMPLING_RATES,
    *,
    noise: float = 0.01,
    device: str = "auto",
) -> Iterator[Score]:
    """Yield a Score for each combination of mask kind, sampling rate and method.

    `objects` is binary, (count, P, P). A network is scored only on the mask that it was trained
    for.
    """
    size = objects.shape[-1]
    has_scores = False
    if len(rates) > 16 or not all(0 < rate <= 1 for rate in rates):
        raise GhostError(
            "rates must be at most 16 sampling rates, each greater than 0 and at most 1; received "
            f"{len(rates)}, from {min(rates):g} to {max(rates):g}."
        )
    for kind, rate in product(dict.fromkeys(masks), rates):
        measurement_count = round(rate * size**2)
        if kind == "learned" and not has_pretrained_weights(size, measurement_count):
            continue
        mask = make_mask(kind, size, measurement_count)
        signals = simulate_signals(objects, mask, noise)
        for method in dict.fromkeys(methods):
            try:
                reconstruct = Reconstructor(mask, method, noise=noise, device=device)
            except MaskMismatchError:
                continue
            images = reconstruct(signals, gain=1).pictures
            has_scores = True
            error_percent = 100 * float(np.mean((images > 0.5) != (objects > 0.5)))
            median_cnr = float(np.median(compute_cnr(images, objects)))
            yield Score(
                kind, reconstruct.method, rate, round(median_cnr, 2), round(error_percent, 3)
            )
    if not has_scores:
        raise GhostError("None of the methods supports any of the masks at the requested rates.")


def format_score_table(scores: Sequence[Score]) -> str:
    """Format `scores` as a Markdown table of CNR and pixel error percentage."""
    rates = sorted({score.rate for score in scores})
    cells = {
        (score.mask, score.method, score.rate): f"{score.cnr:.1f}, {score.wrong_percent:.2f}%"
        for score in scores
    }
    header = ["mask", "method", *(f"{100 * rate:g}%" for rate in rates)]
    rows = [header, ["---"] * len(header)]
    for key in dict.fromkeys((score.mask, score.method) for score in scores):
        rows.append([*key, *(cells.get((*key, rate), "") for rate in rates)])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)
