"""Exceptions for invalid input. Each message is one line that names the cause and the fix."""


class PhasecastError(ValueError):
    """Base class of all input errors."""


class BenchError(PhasecastError):
    """The bench is invalid, or stray light would overlap its image."""


class ImageError(PhasecastError):
    """An image or hologram cannot be read, or has the wrong shape."""


class DepthError(ImageError):
    """A depth map cannot be read, or its encoding is ambiguous."""


class SpotError(ImageError):
    """A spot list cannot be read, or lies outside the bench's addressable range."""


class TooLargeError(ImageError):
    """An image exceeds the size limit."""


class TableError(PhasecastError):
    """A row of delimited text cannot be parsed."""


class MethodError(PhasecastError):
    """The method is unknown, or does not accept the input."""


class ModelError(MethodError):
    """An ONNX model cannot be read or run, or was not trained for the bench."""


class AlignmentError(PhasecastError):
    """An alignment or test pattern is invalid, or would alias on the panel."""


class DeviceError(PhasecastError):
    """The requested compute device is not available."""


class CalibrationError(PhasecastError):
    """Captures cannot be fitted, or a calibration is incompatible with the bench."""


class LensError(PhasecastError):
    """A camera is invalid or would alias, or a lens, PSF or capture is unusable."""


class GhostError(PhasecastError):
    """A mask, pattern set or detector signal is unusable."""


class MaskMismatchError(GhostError):
    """A decoder was trained for a different mask."""
