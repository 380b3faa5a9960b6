"""The frames, and the camera's counts for each at a sample of its pixels."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from phasecast.calibration import patterns
from phasecast.calibration.camera_model import CameraModel
from phasecast.calibration.captures import Captures
from phasecast.calibration.parameters import BenchParameters
from phasecast.calibration.registration import estimate_homography
from phasecast.errors import CalibrationError
from phasecast.optics.bench import Bench
from phasecast.optics.calibrated.camera_geometry import (
    CameraGeometry,
    bin_pixels,
    choose_bin_factor,
)
from phasecast.optics.calibrated.imperfections import Imperfections
from phasecast.optics.calibrated.intensity_model import IntensityModel

_MAX_POINTS = 500_000
_POINTS_PER_STEP = 30_000
_MIN_COVERAGE = 0.8
_MIN_SCALE = 0.5
_OVERSAMPLING_FREQUENCY = (
    0.08  # Below this many cycles per pixel, one sample per pixel resolves the intensity.
)
_NOISE_FLOOR = 0.03  # relative to the mean count; below it, dark noise exceeds shot noise
# The phase ranges that a panel's levels may span. A panel for the infrared spans several turns.
_PHASE_RANGES_TURNS = (1, 1.8, 3)


class Observations:
    """The data for a fit. The constructor registers the camera to the image."""

    def __init__(
        self, bench: Bench, frames: np.ndarray, captures: Captures, device: torch.device
    ) -> None:
        self.bench = bench
        self.captures = captures
        self.intensity_model = IntensityModel(bench, device)
        self.frames = torch.from_numpy(frames)[:, None].to(device)
        self.phase_range_turns, homography = self._register_camera(device)
        self.camera_model = CameraModel(homography, bench.roi_shape).to(device)
        initial_geometry = self.get_geometry(torch.eye(2, device=device), 0, 1)
        if initial_geometry.coverage < _MIN_COVERAGE:
            raise CalibrationError(
                f"The camera sees {initial_geometry.coverage:.0%} of the image, and needs "
                f"{_MIN_COVERAGE:.0%}. Move it or zoom out, or make the bench's region of interest "
                "smaller."
            )
        if (scale := initial_geometry.compute_pose(bench.roi_shape)[0]) < _MIN_SCALE:
            raise CalibrationError(
                f"The camera has {scale:.2f} pixels per panel pixel, and cannot resolve the "
                "image. Zoom in to 1 or more."
            )
        binning = choose_bin_factor(scale)
        y, x = (torch.arange(side // binning, device=device) for side in captures.sensor_shape)
        positions = self.camera_model.project_pixels(
            (torch.cartesian_prod(y, x).flip(1) + 0.5) * binning - 0.5
        )
        inside = self.camera_model.is_inside_image(positions).nonzero()[:, 0].cpu().numpy()
        selected = np.sort(np.random.default_rng(0).permutation(inside)[:_MAX_POINTS])
        self._positions = positions[selected]
        counts = np.zeros((len(frames), len(selected)), np.float32)
        for index in captures.usable_indices:
            counts[index] = bin_pixels(captures.read(index), binning).ravel()[selected]
        sample = counts[captures.usable_indices, ::13]
        self._min_count = float(np.quantile(sample, 1e-3))
        self._count_scale = float(sample.mean()) - self._min_count
        self._counts = torch.from_numpy((counts - self._min_count) / self._count_scale).to(device)
        self._saturation_level = (captures.max_count - self._min_count) / self._count_scale

    @torch.no_grad()
    def _register_camera(self, device: torch.device) -> tuple[float, np.ndarray]:
        """Return the phase range in turns and the homography that match the shading frames."""
        captures = self.captures
        ideal = BenchParameters(self.bench).to(device)()
        thumbnails = {index: captures.thumbnails[index] for index in captures.usable_indices}
        detected_lag = 0
        for turns in _PHASE_RANGES_TURNS:
            imperfections = replace(ideal, response=ideal.response * turns)
            expected = {
                index: self.intensity_model.compute_roi_intensity(
                    imperfections, self.frames[index]
                )[0]
                .cpu()
                .numpy()
                for index in range(patterns.SHADING_FRAME_COUNT)
                if index not in patterns.HELD_OUT_INDICES
            }
            homography = estimate_homography(expected, thumbnails, captures.thumbnail_binning)
            if homography is not None:
                return turns, homography
            if turns == 1:
                for lag in (1, -1, 2):
                    shifted = {index - lag: thumbnail for index, thumbnail in thumbnails.items()}
                    if (
                        estimate_homography(expected, shifted, captures.thumbnail_binning)
                        is not None
                    ):
                        detected_lag = lag
                        break
        if detected_lag:
            raise CalibrationError(
                f"The captures are offset from their frames: {captures.names[5]} shows "
                f"{captures.names[5 - detected_lag]}, and so on. Let the panel settle before each "
                "capture, and flush the camera's buffer."
            )
        last_name = captures.names[patterns.SHADING_FRAME_COUNT - 1]
        raise CalibrationError(
            f"The captures of {captures.names[0]} to {last_name} do not "
            "show their frames. Either they are shuffled, or the camera is not in the image "
            "plane, or the panel changed the frames' levels or size."
        )

    def get_geometry(self, stretch: Tensor, dark: float, gamma: float) -> CameraGeometry:
        """Return the camera's current geometry, with the given `dark` level and `gamma`."""
        pixel_map = self.camera_model.compute_pixel_map(stretch).detach().cpu().numpy()
        return CameraGeometry(pixel_map, self.captures.sensor_shape, dark, gamma)

    def get_fitted_geometry(self, stretch: Tensor) -> CameraGeometry:
        """Return the camera's geometry, with its fitted dark level in raw counts, and gamma."""
        dark = self._min_count + self._count_scale * float(self.camera_model.dark_level)
        return self.get_geometry(stretch, dark, float(self.camera_model.gamma))

    def compute_error(
        self, imperfections: Imperfections, stretch: Tensor, index: int, subset_index: int = 0
    ) -> Tensor:
        """Return the unexplained fraction of the amplitude's variance in capture `index`.

        `subset_index` selects the subset of sensor pixels, and wraps around.
        """
        subset = self._select_subset(subset_index)
        return self.compare_counts(
            self.predict_counts(imperfections, stretch, index, subset_index),
            self._counts[index, subset],
        )

    def compute_all_errors(
        self, imperfections: Imperfections, stretch: Tensor, index: int
    ) -> Tensor:
        """Return the error of every capture against the prediction for frame `index`."""
        prediction = self.predict_counts(imperfections, stretch, index, 0)
        return torch.stack(
            [
                self.compare_counts(prediction, row)
                for row in self._counts[:, self._select_subset(0)]
            ]
        )

    def predict_counts(
        self, imperfections: Imperfections, stretch: Tensor, index: int, subset_index: int
    ) -> Tensor:
        """Predict the counts above the dark level for frame `index`, at one subset of pixels."""
        zoom = (
            1 if patterns.compute_max_frequency(self.bench, index) < _OVERSAMPLING_FREQUENCY else 2
        )
        intensity = self.intensity_model(imperfections, self.frames[index], zoom)
        return self.camera_model(
            intensity, zoom, self._positions[self._select_subset(subset_index)], stretch
        )

    def compare_counts(self, prediction: Tensor, counts: Tensor) -> Tensor:
        """Return the relative amplitude error, with a gain per capture since lasers drift."""
        dark = self.camera_model.dark_level
        prediction = (dark + prediction * ((counts.mean() - dark) / prediction.mean())).clamp(
            max=self._saturation_level
        )
        predicted, observed = (
            (x + _NOISE_FLOOR).clamp_min(1e-4) ** 0.5 for x in (prediction, counts)
        )
        return (predicted - observed).square().mean() / (observed.var() + 1e-9)

    def _select_subset(self, subset_index: int) -> slice:
        subset_count = min(max(len(self._positions) // _POINTS_PER_STEP, 1), 8)
        return slice(subset_index % subset_count, None, subset_count)
