"""File formats and pixel formats, independent of optics."""
