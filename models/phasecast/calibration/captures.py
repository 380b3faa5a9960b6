"""A directory of camera captures, matched to frames by name and checked for faults."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path, PurePath

import numpy as np

from phasecast.errors import CalibrationError, ImageError
from phasecast.io.images import IMAGE_SUFFIXES, decode_stored_values, read_source_bytes
from phasecast.optics.calibrated.camera_geometry import bin_pixels
from phasecast.optics.calibrated.report import format_faults

_THUMBNAIL_PX = 320
_MAX_SATURATED_FRACTION = 0.01  # of a capture's bright pixels
_MAX_EXCLUDED_FRACTION = 0.2  # of the captures
_HINTS = {
    "missing": "Name each capture after its frame.",
    "unreadable": "Save them as PNG or TIFF.",
    "saturated": "Shorten the exposure, and use the same one for all captures.",
    "dark": "Check the laser and the shutter, or lengthen the exposure.",
}


def find_files(directory: Path, names: Sequence[str]) -> dict[str, Path]:
    """Map each of the frame `names` to its image file in `directory`, if there is one."""
    if not directory.is_dir():
        raise CalibrationError(f"There is no directory {directory}.")
    return match_names(directory.iterdir(), names)


def match_names[File: PurePath](files: Iterable[File], names: Sequence[str]) -> dict[str, File]:
    """Map each of the frame `names` to the image file whose name contains it.

    Case, separators and leading zeros are ignored: "Frame_7 copy.tif" matches frame-07.
    """
    prefix = re.escape(names[0].partition("-")[0])
    files_by_name: dict[str, File] = {}
    for file in sorted(files):
        match = re.search(rf"(?<!\d){prefix}[-_ ]?(\d{{1,6}})(?!\d)", file.stem, re.IGNORECASE)
        is_image = file.suffix.lower() in IMAGE_SUFFIXES and not file.name.startswith(".")
        if match and is_image and int(match[1]) < len(names):
            name = names[int(match[1])]
            existing = files_by_name.setdefault(name, file)
            if existing != file:
                raise CalibrationError(f"{existing} and {file} both match {name}. Remove one.")
    return files_by_name


def select_brightest_channel(pixels: np.ndarray) -> np.ndarray:
    """Return the brightest channel, since a colour camera records a laser mostly in one."""
    pixels = np.atleast_3d(pixels)
    return pixels[..., pixels[::7, ::7].mean((0, 1)).argmax()]


def read_capture(file: Path) -> np.ndarray:
    """Read a capture's raw counts as (rows, columns)."""
    counts = decode_stored_values(read_source_bytes(file), str(file))
    return select_brightest_channel(np.nan_to_num(counts, posinf=0, neginf=0))


class Captures:
    """The captures of one wavelength. Only thumbnails stay in memory; `read` reloads a file.

    `faults` maps the name of each unusable frame to the reason.
    """

    def __init__(self, directory: Path, names: Sequence[str]) -> None:
        self.names = names
        self._files = find_files(directory, names)
        self.faults = {name: "missing" for name in names if name not in self._files}
        self.thumbnails: dict[int, np.ndarray] = {}
        peak_statistics = {}
        first_name = None
        for index in self.usable_indices:
            try:
                pixels = self.read(index)
            except ImageError:
                self.faults[names[index]] = "unreadable"
                continue
            if first_name is None:
                first_name = names[index]
                self.sensor_shape = pixels.shape
                self.thumbnail_binning = -(-max(pixels.shape) // _THUMBNAIL_PX)
            elif pixels.shape != self.sensor_shape:
                raise CalibrationError(
                    f"The captures of {first_name} and {names[index]} differ in size: "
                    f"{self.sensor_shape} and {pixels.shape}. Use the same camera settings for all."
                )
            self.thumbnails[index] = bin_pixels(pixels, self.thumbnail_binning)
            peak = pixels.max()
            is_bright = pixels > pixels[::7, ::7].mean()
            peak_fraction = (pixels == peak).sum() / max(is_bright.sum(), 1)
            peak_statistics[index] = float(peak), peak_fraction, peak - pixels.min()
        # The sensor may have fewer bits than its files, so the highest count is taken as its limit.
        self.max_count = max((peak for peak, _, _ in peak_statistics.values()), default=0)
        contrasts = {
            index: np.ptp(np.quantile(thumbnail, [0.05, 0.995]))
            for index, thumbnail in self.thumbnails.items()
        }
        median_contrast = np.median([*contrasts.values()] or [0])
        for index, (peak, peak_fraction, value_range) in peak_statistics.items():
            is_clipped = peak == self.max_count and peak_fraction > 2 * _MAX_SATURATED_FRACTION
            if is_clipped and (value_range or peak >= 255):
                self.faults[names[index]] = "saturated"
            elif contrasts[index] <= max(0.08 * median_contrast, 0.03 * self.max_count):
                self.faults[names[index]] = "dark"
        self.check_fault_count()

    @property
    def usable_indices(self) -> list[int]:
        """The indices of the frames that have no fault."""
        return [index for index, name in enumerate(self.names) if name not in self.faults]

    def read(self, index: int) -> np.ndarray:
        """Read the capture of frame `index`."""
        return read_capture(self._files[self.names[index]])

    def check_fault_count(self) -> None:
        """Raise CalibrationError if too many captures have faults."""
        if len(self.faults) > _MAX_EXCLUDED_FRACTION * len(self.names):
            hints = " ".join(hint for kind, hint in _HINTS.items() if kind in self.faults.values())
            raise CalibrationError(
                f"{len(self.faults)} of {len(self.names)} captures cannot be used. "
                f"{format_faults(self.faults)} {hints}".strip()
            )
