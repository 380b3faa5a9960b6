"""Generation of sliding masks for moving objects, and of pattern sets for static objects."""

from itertools import product
from typing import TYPE_CHECKING

import numpy as np

from phasecast.errors import GhostError
from phasecast.ghost.constants import MASK_KINDS, MAX_ENTRIES, PATTERN_SET_KINDS
from phasecast.ghost.masks.condensation import make_condensed_mask
from phasecast.ghost.masks.hadamard import list_walsh_index_pairs, make_walsh_matrix
from phasecast.ghost.masks.validation import validate_mask
from phasecast.networks.ghost_decoders.limits import MAX_MASK_SIZE

if TYPE_CHECKING:
    from phasecast.onnx_models.model import Model


def make_mask(
    kind: str, size: int = 32, measurements: int = 128, seed: int = 0, paired: bool = False
) -> np.ndarray:
    """Generate a sliding mask or a pattern set of the given `kind`.

    A mask is (size, measurements + size - 1), with values 0 and 1. A set is (measurements, size,
    size). A `paired` set has each pattern's positive part followed by its negative part, and so
    twice as many patterns.
    """
    kind = kind.strip().lower()
    if kind not in (*MASK_KINDS, *PATTERN_SET_KINDS):
        kind_names = ", ".join((*MASK_KINDS, *PATTERN_SET_KINDS))
        raise GhostError(f"There is no kind {kind[:40]!r}. Use one of {kind_names}.")
    if not 2 <= size <= MAX_MASK_SIZE or not 2 <= measurements <= size**2 or not 0 <= seed < 2**32:
        raise GhostError(
            f"size must be from 2 to {MAX_MASK_SIZE}, measurements from 2 to size squared, and "
            f"seed from 0 to 2^32 - 1; received {size}, {measurements} and {seed}."
        )
    if kind in PATTERN_SET_KINDS:
        pattern_count = 2 * measurements if paired else measurements
        if pattern_count * size**2 > MAX_ENTRIES:
            raise GhostError(
                f"{pattern_count} patterns of size {size} exceed the limit of {MAX_ENTRIES:,} "
                "pixels in total. Reduce measurements."
            )
        if kind == "fourier":
            patterns = _make_fourier_set(size, measurements)
        else:
            patterns = _make_hadamard_set(kind, size, measurements)
        if paired:
            patterns = np.stack([patterns, -patterns], 1).reshape(-1, size, size)
        return (1 + patterns) / 2 if kind == "fourier" else (patterns > 0).astype(np.uint8)
    if paired:
        raise GhostError("paired requires a pattern set, not a sliding mask.")
    if kind == "learned":
        from phasecast.ghost.decoders import load_learned_mask

        return load_learned_mask(size, measurements)
    rng = np.random.RandomState(seed)  # Its stream is stable across numpy releases.
    if kind == "random":
        return rng.randint(2, size=(size, measurements + size - 1)).astype(np.uint8)
    return make_condensed_mask(size, measurements, kind == "heuristic", rng)


def resolve_mask(
    kind: str | None,
    size: int,
    measurements: int,
    seed: int,
    paired: bool,
    custom_mask: np.ndarray | None,
    model: Model | None,
) -> np.ndarray:
    """Return the mask from exactly one source: `kind`, `custom_mask` or the card of `model`."""
    if [bool(kind), custom_mask is not None, bool(model)].count(True) != 1:
        raise GhostError("Give one of these: a kind, a mask or patterns file, or a model.")
    if model and not model.card.mask:
        raise GhostError(f"{model.name} makes holograms, and has no mask.")
    if kind:
        return make_mask(kind, size, measurements, seed, paired)
    mask = model.card.get_mask_array() if model else np.asarray(custom_mask)
    return validate_mask(make_pattern_pairs(mask)) if paired else mask


def make_pattern_pairs(patterns: np.ndarray) -> np.ndarray:
    """Interleave each pattern's positive and negative parts, normalised to a peak of 1.

    If no pattern has a negative value, each is paired with its complement. `patterns` is (count,
    rows, columns), and the result is (2 * count, rows, columns).
    """
    if patterns.ndim != 3:
        raise GhostError("paired requires a pattern set, not a sliding mask.")
    positive = patterns / np.float32(abs(patterns.astype(np.float32)).max())
    negative = -positive if positive.min() < 0 else 1 - positive
    return np.stack([positive, negative], 1).clip(0).reshape(-1, *positive.shape[1:])


def _make_hadamard_set(kind: str, size: int, pattern_count: int) -> np.ndarray:
    if size & (size - 1):
        raise GhostError(f"A Hadamard set needs a size that is a power of 2, not {size}.")
    vertical, horizontal = make_walsh_matrix(size)[
        list_walsh_index_pairs(size, kind.removeprefix("hadamard-"))[:pattern_count].T
    ]
    return vertical[:, :, None] * horizontal[:, None]


def _make_fourier_set(size: int, pattern_count: int) -> np.ndarray:
    """Return a cosine and a sine pattern for each spatial frequency, lowest first."""
    frequencies = np.rint(np.fft.fftfreq(size) * size).astype(int).tolist()
    components = []
    for fy, fx in product(frequencies, frequencies):
        index = (fy % size, fx % size)
        conjugate_index = (-fy % size, -fx % size)
        # Conjugate frequencies give the same patterns, and a self-conjugate one has no sine.
        if index <= conjugate_index:
            components.append((fy * fy + fx * fx, fy, fx, 0))
        if index < conjugate_index:
            components.append((fy * fy + fx * fx, fy, fx, 1))
    selected = np.array(sorted(components)[:pattern_count], np.float32)
    _, cycles_y, cycles_x, quarter_turns = selected.T[..., None, None]
    position = np.arange(size, dtype=np.float32) / size
    return np.cos(
        2 * np.pi * (cycles_y * position[:, None] + cycles_x * position - quarter_turns / 4)
    )
