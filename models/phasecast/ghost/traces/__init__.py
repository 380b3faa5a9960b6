"""Segmentation, timing recovery and filtering of detector traces."""
