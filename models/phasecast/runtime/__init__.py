"""Devices, GPU compilation and process-wide settings."""
