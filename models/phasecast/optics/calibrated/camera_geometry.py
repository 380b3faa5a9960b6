"""The calibration camera's fitted geometry and response."""

import math
from dataclasses import dataclass

import cv2
import numpy as np

from phasecast.errors import CalibrationError

_MAX_MAGNIFICATION = 3  # sensor pixels per image pixel, after binning


def bin_pixels(pixels: np.ndarray, factor: int) -> np.ndarray:
    """Average each block of `factor` x `factor` pixels. Returns float32."""
    height, width = (max(side // factor, 1) for side in pixels.shape)
    cropped = pixels[: height * factor, : width * factor].astype(np.float32)
    return cv2.resize(cropped, (width, height), interpolation=cv2.INTER_AREA)


def choose_bin_factor(magnification: float) -> int:
    """Return the bin factor for `magnification`. Finer sampling only adds noise and work."""
    return math.ceil(magnification / _MAX_MAGNIFICATION)


@dataclass(frozen=True, eq=False)
class CameraGeometry:
    """The mapping from image positions to sensor pixels, and from counts to intensity."""

    pixel_map: np.ndarray  # (2, n, n): sensor x and y of a grid that spans the image
    sensor: tuple[int, int]  # height and width, in pixels
    dark: float  # dark level, in counts
    gamma: float

    def compute_pose(self, image_shape: tuple[int, int]) -> tuple[float, float, bool]:
        """Return sensor pixels per image pixel, clockwise degrees, and whether it is mirrored."""
        x_step = (self.pixel_map[:, :, -1] - self.pixel_map[:, :, 0]).mean(1) / image_shape[1]
        y_step = (self.pixel_map[:, -1] - self.pixel_map[:, 0]).mean(1) / image_shape[0]
        signed_area = float(np.linalg.det([x_step, y_step]))
        rotation_deg = math.degrees(math.atan2(-y_step[0], y_step[1])) % 360
        return abs(signed_area) ** 0.5, rotation_deg, signed_area < 0

    @property
    def coverage(self) -> float:
        """The fraction of the image that lies on the sensor."""
        x, y = self.pixel_map
        return float(((x > -1) & (x < self.sensor[1]) & (y > -1) & (y < self.sensor[0])).mean())

    def rectify_capture(self, capture: np.ndarray, image_shape: tuple[int, int]) -> np.ndarray:
        """Resample `capture` to `image_shape` as relative intensity, with NaN off the sensor."""
        if capture.shape != self.sensor:
            raise CalibrationError(
                f"The capture is {capture.shape[1]} x {capture.shape[0]} pixels, but the camera "
                f"was calibrated at {self.sensor[1]} x {self.sensor[0]}. Calibrate again."
            )
        factor = choose_bin_factor(self.compute_pose(image_shape)[0])
        # Interpolate the map at 2 x 2 samples per image pixel.
        y_weights, x_weights = (
            _make_interpolation_matrix(2 * side, node_count)
            for side, node_count in zip(image_shape, self.pixel_map.shape[1:], strict=True)
        )
        x, y = ((y_weights @ self.pixel_map @ x_weights.T + 0.5) / factor - 0.5).astype(np.float32)
        counts = cv2.remap(
            bin_pixels(capture, factor), x, y, cv2.INTER_CUBIC, borderValue=(math.nan,)
        )
        return bin_pixels((counts - self.dark).clip(0) ** (1 / self.gamma), 2)


def _make_interpolation_matrix(sample_count: int, node_count: int) -> np.ndarray:
    """Return the weights of linear interpolation, (sample_count, node_count)."""
    positions = (np.arange(sample_count)[:, None] + 0.5) / sample_count * (node_count - 1)
    return np.maximum(1 - abs(positions - np.arange(node_count)), 0)
