"""Stored models, displays, calibrations, datasets, lenses, jobs and nodes. Calls block."""
