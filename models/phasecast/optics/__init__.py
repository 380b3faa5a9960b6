"""The bench, and models of propagation, modulation and the camera."""
