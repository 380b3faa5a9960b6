"""The camera's description: lens, scene depths, sensor and fabrication limits."""

import math
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from phasecast.alignment import round_towards_zero
from phasecast.errors import LensError

MAX_SAMPLES = 640  # features across the aperture
MAX_PSF_POINTS = 512  # subpixel samples across a PSF
MAX_PSFS = 160  # depths times wavelengths

# Cauchy's A, B and C, for wavelengths in micrometres.
MATERIALS = {
    "noa61": (1.5375, 0.00829045, -0.000211046),
    "fused-silica": (1.4484, 0.00354, 0.0),
    "bk7": (1.5046, 0.00420, 0.0),
}


class Camera(BaseModel):
    """A camera with a DOE in its pupil. docs/reference/lens-camera.md describes every field."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    focal_length_mm: float = Field(35.5, ge=1, le=1000)
    aperture_mm: float = Field(5.0, ge=0.05, le=100)
    lens: Literal["ideal", "none"] = "ideal"
    wavelengths_nm: tuple[Annotated[float, Field(ge=350, le=1100)], ...] = Field(
        (640.0, 550.0, 460.0), min_length=3, max_length=31
    )
    nearest_m: float = Field(0.5, ge=0.01, le=1e6)
    farthest_m: float = Field(1e6, ge=0.01, le=1e6)  # 1e6 represents infinity
    depths: int = Field(1, ge=1, le=48)
    pixel_um: float = Field(4.5, ge=0.5, le=100)
    psf_px: int = Field(63, ge=7, le=127)
    full_well_e: float = Field(10_000, ge=10, le=1e9)
    read_noise_e: float = Field(100, ge=0, le=1e9)
    bits: int = Field(12, ge=6, le=16)
    material: Literal["noa61", "fused-silica", "bk7"] = "noa61"
    max_height_um: float = Field(2.0, ge=0.1, le=50)
    feature_um: float = Field(32.0, ge=0.5, le=2000)
    levels: Literal[2, 4, 8, 16, 32, 64, 128, 256] = 16
    height_error_nm: float = Field(20, ge=0, le=1000)

    @classmethod
    def parse(cls, *layers: object) -> Self:
        """Merge mappings with case-insensitive keys and validate them. Later `layers` override."""
        values: dict[str, Any] = {}
        for layer in layers:
            if not isinstance(layer, Mapping):
                raise LensError("A camera is a table of keys, such as aperture_mm and pixel_um.")
            for name, value in layer.items():
                if (key := str(name).strip().lower()) not in cls.model_fields:
                    close_matches = get_close_matches(key, cls.model_fields, 1)
                    if close_matches:
                        hint = f"Did you mean {close_matches[0]}?"
                    else:
                        hint = "See docs/reference/lens-camera.md."
                    raise LensError(f"The camera has an unknown key, {key[:40]!r}. {hint}")
                if isinstance(value, bool):
                    raise LensError(f"{key} must be a number, not true or false.")
                values[key] = value.strip().lower() if isinstance(value, str) else value
        if values.get("farthest_m") in (math.inf, "inf"):
            values["farthest_m"] = 1e6
        try:
            camera = cls(**values)
        except ValidationError as error:
            first_error = error.errors()[0]
            raise LensError(
                f"The camera's {first_error['loc'][0]}: {first_error['msg']}."
            ) from None
        camera._validate_sampling()
        return camera

    def _validate_sampling(self) -> None:
        if not 2e-3 * self.focal_length_mm <= self.nearest_m <= self.farthest_m:
            raise LensError(
                f"nearest_m must be from two focal lengths, {2e-3 * self.focal_length_mm:g}, to "
                f"farthest_m, {self.farthest_m:g}; not {self.nearest_m:g}."
            )
        if self.focal_length_mm < 2 * self.aperture_mm:
            raise LensError(
                f"The model is paraxial. Set aperture_mm to {self.focal_length_mm / 2:g} or less."
            )
        if self.psf_px % 2 == 0:
            raise LensError(f"A PSF needs a centre pixel. Set psf_px to {self.psf_px + 1}.")
        min_psf_px = math.ceil(1.2 * self.blur_um / self.pixel_um) | 1
        if min_psf_px > self.psf_px:
            if min_psf_px <= 127:
                hint = f"Set psf_px to {min_psf_px}"
            else:
                hint = "Reduce aperture_mm or the depth range"
            raise LensError(f"The blur, {self.blur_um:.0f} µm across, would be truncated. {hint}.")
        # Sampling the pupil makes the PSF periodic, and no replica may reach the sensor patch.
        spread_um = self.blur_um
        if self.lens == "none":
            spread_um += 1e3 * self.aperture_mm
        max_feature_um = (
            min(self.wavelengths_nm)
            * self.sensor_distance_mm
            / (self.psf_px * self.pixel_um + spread_um)
        )
        max_feature_um = min(max_feature_um, 1e3 * self.aperture_mm / 16)
        if self.feature_um > max_feature_um:
            raise LensError(
                f"Features of {self.feature_um:g} µm would alias. Set feature_um to "
                f"{round_towards_zero(max_feature_um):g} or less."
            )
        if self.sample_count > MAX_SAMPLES:
            min_feature_um = 1e3 * self.aperture_mm / MAX_SAMPLES
            if min_feature_um < max_feature_um:
                hint = f"Set feature_um to {1.001 * min_feature_um:.4g} or more"
            else:
                hint = "Reduce aperture_mm"
            raise LensError(f"The aperture is over {MAX_SAMPLES} features wide. {hint}.")
        if (point_count := self.psf_px * self.subpixel_count) > MAX_PSF_POINTS:
            raise LensError(
                f"The PSF needs {point_count} samples a side, and the limit is {MAX_PSF_POINTS}. "
                "Lower psf_px or pixel_um."
            )
        if (psf_count := self.depths * len(self.wavelengths_nm)) > MAX_PSFS:
            raise LensError(
                f"depths times the number of wavelengths_nm must be at most {MAX_PSFS}, not "
                f"{psf_count}. Lower either."
            )

    def compute_refractive_index(self, wavelength_nm: float) -> float:
        """Return the material's refractive index, by Cauchy's equation."""
        a, b, c = MATERIALS[self.material]
        return a + b / (wavelength_nm / 1e3) ** 2 + c / (wavelength_nm / 1e3) ** 4

    def compute_wave_height_um(self, wavelength_nm: float) -> float:
        """Return the height of material that delays `wavelength_nm` by one wave."""
        return wavelength_nm / 1e3 / (self.compute_refractive_index(wavelength_nm) - 1)

    @property
    def centre_wavelength_nm(self) -> float:
        """The midpoint of the wavelength range."""
        return (min(self.wavelengths_nm) + max(self.wavelengths_nm)) / 2

    @property
    def range_dioptres(self) -> tuple[float, float]:
        """The farthest and the nearest depth, in dioptres. The lens is focused midway."""
        return 1 / self.farthest_m, 1 / self.nearest_m

    @property
    def plane_nearness(self) -> np.ndarray:
        """The nearness of each depth plane, from 0 to 1 across the depth range."""
        return np.linspace(0, 1, self.depths) if self.depths > 1 else np.array([0.5])

    @property
    def sensor_distance_mm(self) -> float:
        """The distance from the pupil to the sensor."""
        return 1 / (1 / self.focal_length_mm - sum(self.range_dioptres) / 2e3)

    @property
    def blur_um(self) -> float:
        """The diameter of a plain lens's defocus blur at either end of the depth range."""
        far, near = self.range_dioptres
        return self.aperture_mm * self.sensor_distance_mm * (near - far) / 2

    @property
    def sample_count(self) -> int:
        """The number of features across the DOE."""
        return math.ceil(1e3 * self.aperture_mm / self.feature_um - 1e-9)

    @property
    def subpixel_count(self) -> int:
        """The samples per pixel and axis that keep fringes from aliasing into the pixels' band."""
        finest_um = min(self.wavelengths_nm) / 1e3 * self.sensor_distance_mm / self.aperture_mm
        margin = 0.5 if self.pixel_um < finest_um / 2 else 0
        return math.ceil(self.pixel_um / finest_um + 0.5 + margin)
