"""Displays: their configuration, current frame and sequence, and delivery to drivers."""
