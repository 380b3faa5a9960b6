"""Hologram networks from published papers."""
