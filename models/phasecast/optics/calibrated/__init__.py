"""A bench's calibration, and the forward model and encoding that use it."""
