"""A simulated imperfect bench and camera, for testing calibration without hardware."""

import math
from collections.abc import Callable

import cv2
import numpy as np
import torch

from phasecast.calibration.parameters import compute_mode_basis
from phasecast.errors import BenchError
from phasecast.io.png import encode_image_png
from phasecast.optics.aberration import PUPIL_TERMS
from phasecast.optics.bench import Bench
from phasecast.optics.calibrated.calibration import Calibration, WavelengthCalibration
from phasecast.optics.calibrated.camera_geometry import CameraGeometry
from phasecast.optics.calibrated.forward_model import sample_footprint
from phasecast.optics.calibrated.imperfections import Imperfections
from phasecast.optics.calibrated.intensity_model import IntensityModel
from phasecast.optics.calibrated.report import CalibrationReport
from phasecast.optics.complex_fields import make_phasor

_FULL_SCALE = 4095  # counts
_DARK_LEVEL = 60  # counts
_FULL_WELL_E = 20_000
_EXPOSURE = 0.22  # the fraction of full scale at the beam's peak


class VirtualBench:
    """A bench with seeded random imperfections, and a rotated, possibly mirrored 12-bit camera.

    `variation_rad` is the magnitude of the aberration that varies across the image.
    """

    def __init__(self, bench: Bench, seed: int = 0, variation_rad: float = 0) -> None:
        if bench.colour_count != 1:
            raise BenchError(
                f"A virtual bench has one wavelength, not {bench.colour_count}. "
                "Create one per colour."
            )
        self.bench = bench
        self._rng = np.random.default_rng(seed)
        self._intensity_model = IntensityModel(bench, torch.device("cpu"))
        self.imperfections = _sample_imperfections(self._rng, bench, variation_rad)
        self._sensor_side_px = round(1.75 * max(bench.roi_shape))
        self._to_sensor = self._sample_camera_pose()

    def _sample_camera_pose(self) -> np.ndarray:
        """Sample the homography to the sensor from the padded grid, at two samples per pixel."""
        rng = self._rng
        rows, columns = self._intensity_model.shape
        to_centre = np.array([[1, 0, 0.5 - columns], [0, 1, 0.5 - rows], [0, 0, 1]])
        rotation = cv2.getRotationMatrix2D(
            (0, 0), 90 * rng.integers(4) + rng.uniform(-4, 4), rng.uniform(0.65, 0.75)
        )
        pose = np.vstack([rotation, [*rng.uniform(-0.01, 0.01, 2) / self._sensor_side_px, 1]])
        pose[:, 0] *= rng.choice([-1, 1])
        shift = np.eye(3)
        shift[:2, 2] = self._sensor_side_px * rng.uniform(0.48, 0.52, 2)
        return shift @ pose @ to_centre

    @torch.inference_mode()
    def compute_intensity(self, levels: np.ndarray) -> np.ndarray:
        """Return the true intensity in the region of interest, relative to the beam's peak."""
        return self._average_subframes(self._intensity_model.compute_roi_intensity, levels)

    @torch.inference_mode()
    def capture(self, levels: np.ndarray) -> np.ndarray:
        """Return the camera's image of the drive `levels`: 12 bits, left-justified in uint16."""
        intensity = self._average_subframes(self._intensity_model, levels)
        intensity = cv2.GaussianBlur(intensity, (0, 0), 0.5)
        intensity = cv2.warpPerspective(
            intensity, self._to_sensor, (self._sensor_side_px,) * 2, flags=cv2.INTER_CUBIC
        )
        signal = _EXPOSURE * intensity.clip(0)
        signal += self._rng.standard_normal(signal.shape, np.float32) * np.sqrt(
            signal / _FULL_WELL_E + 1e-7
        )
        return (
            np.rint(_DARK_LEVEL + _FULL_SCALE * signal).clip(0, _FULL_SCALE).astype(np.uint16) << 4
        )

    def make_true_calibration(self, error: float = 0.01) -> Calibration:
        """Return the exact calibration for rendering. It has no camera fit, and reports `error`."""
        geometry = CameraGeometry(np.zeros((2, 33, 33), np.float32), (8, 8), 0, 1)
        report = CalibrationReport(
            self.bench.wavelengths_nm[0], error, 1, {}, 1, 1, 1, 1, 1, 1, 1, 1, 1, False
        )
        sheet = encode_image_png(np.zeros((8, 8), np.uint8))
        return Calibration(
            (WavelengthCalibration(self.bench, self.imperfections, geometry, report, sheet),)
        )

    def _average_subframes(
        self, simulate: Callable[..., torch.Tensor], levels: np.ndarray
    ) -> np.ndarray:
        subframes = torch.tensor(levels).reshape(-1, 1, *self.bench.shape)
        return torch.cat([simulate(self.imperfections, x) for x in subframes]).mean(0).numpy()


def _sample_imperfections(
    rng: np.random.Generator, bench: Bench, variation_rad: float
) -> Imperfections:
    def sample_smooth_map(count: int, decay: float, min_degree: int) -> torch.Tensor:
        """Sample a map of unit RMS, with no polynomial of a degree below `min_degree`."""
        degree = np.add.outer(np.arange(count), np.arange(count))
        weights = rng.normal(size=degree.shape) * (degree >= min_degree) / (1 + degree) ** decay
        rows, columns = (compute_mode_basis(side, count) for side in bench.shape)
        return rows @ torch.tensor(weights / np.linalg.norm(weights)).float() @ columns.T

    y, x = (torch.linspace(-1, 1, side) - rng.uniform(-0.15, 0.15) for side in bench.shape)
    beam = (
        -rng.uniform(0.12, 0.25) * (y[:, None] ** 2 + x**2) + 0.025 * sample_smooth_map(16, 0, 3)
    ).exp()
    drive = torch.linspace(0, 1, 256)
    response = drive + rng.uniform(-0.25, 0.25) * (math.pi * drive).sin() / math.pi
    spread = (-((torch.arange(3) / torch.tensor(rng.uniform(0.35, 0.45, (2, 1)))) ** 2) / 2).exp()
    spread = (spread / (2 * spread.sum(1, True) - 1)).float()
    pupil = rng.normal(0, 0.5, len(PUPIL_TERMS)) * [sum(t) in (3, 4) for t in PUPIL_TERMS]
    stray = rng.uniform(0.07, 0.15) * make_phasor(torch.tensor(rng.uniform(0, math.tau)))
    return Imperfections(
        beam=beam / sample_footprint(beam, bench).max(),
        wavefront=rng.uniform(0.8, 1.4) * sample_smooth_map(6, 2, 3),
        undiffracted=stray.to(torch.complex64).expand(bench.shape),
        response=math.tau * rng.uniform(1.05, 1.25) * (response - response[128]),
        crosstalk=torch.outer(*spread),
        distance_error_mm=torch.tensor(rng.uniform(-0.03, 0.03) * bench.common_distance_mm).float(),
        pupil=torch.tensor(pupil).float(),
        variation=torch.tensor(variation_rad * rng.normal(0, 0.6, (3, 5))).float(),
    )
