"""Fixtures, sample data and reference implementations that the tests share."""
