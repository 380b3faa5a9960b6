"""Networks that reconstruct an image from a ghost imaging signal."""
