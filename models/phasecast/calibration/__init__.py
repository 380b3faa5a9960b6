"""Fitting a model of a real bench to camera captures."""
