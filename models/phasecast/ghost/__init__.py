"""Ghost imaging: reconstructing images from the signal of a single-pixel detector."""
