"""Readers of recordings, masks and test objects."""
