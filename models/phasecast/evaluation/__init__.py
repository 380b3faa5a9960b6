"""Simulation of holograms, quality metrics and comparison of methods."""
