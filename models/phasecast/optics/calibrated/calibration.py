"""A bench calibration and its file format."""

import json
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from phasecast.errors import CalibrationError
from phasecast.io.files import write_atomically
from phasecast.optics.aberration import PUPIL_TERMS
from phasecast.optics.bench import Bench
from phasecast.optics.calibrated.camera_geometry import CameraGeometry
from phasecast.optics.calibrated.imperfections import Imperfections
from phasecast.optics.calibrated.phase_sign import check_sign_is_irrelevant
from phasecast.optics.calibrated.report import CalibrationReport

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class WavelengthCalibration:
    """The calibration of one wavelength."""

    bench: Bench  # the measured bench, with only this wavelength
    imperfections: Imperfections
    camera_geometry: CameraGeometry
    report: CalibrationReport
    contact_sheet: bytes  # the report's plots, as a PNG file


def get_compatibility_key(bench: Bench) -> tuple[object, ...]:
    """Return the properties that two benches must share for one calibration to apply to both."""
    return (
        bench.shape,
        bench.pitch_um,
        bench.bits,
        bench.wavelengths_nm,
        bench.modulation,
        bench.is_fourier,
    )


@dataclass(frozen=True, eq=False)
class Calibration:
    """The measured imperfections of one bench, at one or more wavelengths."""

    fits: tuple[WavelengthCalibration, ...]

    @property
    def reports(self) -> list[CalibrationReport]:
        """The report of each wavelength."""
        return [fit.report for fit in self.fits]

    def select_fits(self, bench: Bench) -> list[WavelengthCalibration]:
        """Return the fit for each colour of `bench`. Distance, region and depth range may differ.

        Raises CalibrationError if a fit is missing, was not accepted, or lacks a needed phase sign.
        """
        bench.require_lensless_phase_panel("A calibration")
        fits_by_key = {get_compatibility_key(fit.bench): fit for fit in self.fits}
        colour_benches = bench.split_by_colour()
        selected_fits = []
        for colour_bench in colour_benches:
            fit = fits_by_key.get(get_compatibility_key(colour_bench))
            if fit is None:
                calibrated = _describe_benches([entry.bench for entry in self.fits])
                raise CalibrationError(
                    f"The calibration is for {calibrated}, but the bench has "
                    f"{_describe_benches(colour_benches)}. Calibrate this bench."
                )
            fit.report.require_accepted()
            if fit.report.sign_assumed:
                check_sign_is_irrelevant(colour_bench, fit.bench)
            selected_fits.append(fit)
        return selected_fits

    def save(self, path: str | Path) -> None:
        """Write the calibration to `path`. Raises CalibrationError unless every fit is accepted."""
        for fit in self.fits:
            fit.report.require_accepted()
        write_atomically(path, self.to_bytes())

    def to_bytes(self) -> bytes:
        """Serialise as safetensors, with JSON metadata in the tensor `calibration`."""
        tensors: dict[str, Tensor] = {}
        fit_metadata = []
        for index, fit in enumerate(self.fits):
            geometry = fit.camera_geometry
            fit_tensors = fit.imperfections.get_tensors() | {
                "undiffracted": torch.view_as_real(fit.imperfections.undiffracted),
                "pixel_map": torch.tensor(geometry.pixel_map),
                "sheet": _bytes_to_tensor(fit.contact_sheet),
            }
            tensors |= {f"{index}/{name}": x.contiguous() for name, x in fit_tensors.items()}
            fit_metadata.append(
                {
                    "bench": fit.bench.to_dict(),
                    "report": asdict(fit.report),
                    "sensor": geometry.sensor,
                    "dark": geometry.dark,
                    "gamma": geometry.gamma,
                }
            )
        text = json.dumps({"format": FORMAT_VERSION, "fits": fit_metadata})
        return save({**tensors, "calibration": _bytes_to_tensor(text.encode())})

    @classmethod
    def load(cls, source: str | Path | bytes) -> Calibration:
        """Read a calibration from a path, or from the file's bytes."""
        name = "the calibration" if isinstance(source, bytes) else source
        try:
            tensors = load(source if isinstance(source, bytes) else Path(source).read_bytes())
            metadata = json.loads(tensors["calibration"].numpy().tobytes())
            if metadata["format"] > FORMAT_VERSION:
                raise CalibrationError(f"Cannot read {name}: it is from a later release.")
            if not 1 <= len(metadata["fits"]) <= 3:
                raise ValueError
            return cls(tuple(_parse_fit(tensors, *entry) for entry in enumerate(metadata["fits"])))
        except CalibrationError:
            raise
        except OSError as error:
            raise CalibrationError(f"Cannot read {name}: {error.strerror}.") from error
        except (SafetensorError, ValueError, LookupError, TypeError, RuntimeError) as error:
            raise CalibrationError(
                f"Cannot read {name}: it is damaged, or not from `phasecast calibrate`."
            ) from error


def _parse_fit(
    tensors: dict[str, Tensor], index: int, metadata: dict[str, Any]
) -> WavelengthCalibration:
    bench = Bench.parse(metadata["bench"])
    shapes = {
        "beam": bench.shape,
        "wavefront": bench.shape,
        "undiffracted": (*bench.shape, 2),
        "response": (256,),
        "crosstalk": (3, 3),
        "distance_error_mm": (),
        "pupil": (len(PUPIL_TERMS),),
        "variation": (3, 5),
        "pixel_map": (2, 33, 33),
    }
    fit_tensors = {name: tensors[f"{index}/{name}"].float() for name in shapes}
    is_valid = all(
        fit_tensors[name].shape == shape and fit_tensors[name].isfinite().all()
        for name, shape in shapes.items()
    )
    if not is_valid or bench.colour_count > 1 or fit_tensors["beam"].min() <= 0:
        raise ValueError
    camera_settings = TypeAdapter(tuple[tuple[int, int], float, float]).validate_python(
        [metadata[key] for key in ("sensor", "dark", "gamma")]
    )
    geometry = CameraGeometry(fit_tensors.pop("pixel_map").numpy(), *camera_settings)
    if not (abs(geometry.dark) < np.inf and 0 < geometry.gamma < np.inf):
        raise ValueError
    fit_tensors["undiffracted"] = torch.view_as_complex(fit_tensors["undiffracted"])
    report = TypeAdapter(CalibrationReport).validate_python(metadata["report"])
    sheet_png = tensors[f"{index}/sheet"].numpy().tobytes()
    return WavelengthCalibration(bench, Imperfections(**fit_tensors), geometry, report, sheet_png)


def _bytes_to_tensor(data: bytes) -> Tensor:
    return torch.tensor(np.frombuffer(data, np.uint8))


def _describe_benches(colour_benches: list[Bench]) -> str:
    first = colour_benches[0]
    wavelengths = ", ".join(f"{bench.wavelengths_nm[0]:g}" for bench in colour_benches)
    panel = f"{first.width} x {first.height} pixels of {first.pitch_um:g} µm"
    return f"{panel} and {first.bits} bits at {wavelengths} nm"
