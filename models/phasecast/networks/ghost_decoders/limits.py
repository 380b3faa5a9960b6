"""Size limits of masks and decoders. This module does not import torch."""

MAX_MASK_SIZE = 128  # pixels on each side of a mask
MAX_DECODER_MEASUREMENTS = 2048  # measurements in a network's input
PRETRAINED_MASK_SIZE = 32
PRETRAINED_MEASUREMENT_COUNTS = (64, 128, 256)


def has_pretrained_weights(size: int, measurement_count: int) -> bool:
    """Return whether the package bundles decoders and a learned mask of this shape."""
    return size == PRETRAINED_MASK_SIZE and measurement_count in PRETRAINED_MEASUREMENT_COUNTS
