"""Interpretation and normalisation of depth maps."""
