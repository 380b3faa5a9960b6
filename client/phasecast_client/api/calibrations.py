"""The calibration endpoints, exposed as `Client.calibrations`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from phasecast_client.api.connection import build_api_path, build_display_path
from phasecast_client.api.http import Transport, build_form
from phasecast_client.api.responses import Calibration, Job, parse_record
from phasecast_client.api.uploads import Upload, build_scene_parts, build_zip_parts, read_file_part


@dataclass(frozen=True)
class CalibrationsApi:
    """The calibration endpoints. A method that adds or activates one returns the full list."""

    _transport: Transport

    def all(self, display: str) -> list[Calibration]:
        """List the display's calibrations."""
        return self._request_calibrations("GET", display)

    def upload(self, display: str, file: str | Path | bytes) -> list[Calibration]:
        """Store and activate a file written by `phasecast calibrate fit`."""
        files = {"calibration": read_file_part(file, "file must be a path or bytes")}
        return self._request_calibrations("POST", display, files=files)

    def activate(self, display: str, version: int) -> list[Calibration]:
        """Activate a stored calibration version."""
        return self._request_calibrations("POST", display, version, "activate")

    def roll_back(self, display: str, wavelength_nm: float | None = None) -> list[Calibration]:
        """Revert to the previous accepted calibration, or to none, for one wavelength.

        The default `wavelength_nm` is that of the newest calibration.
        """
        params = build_form(wavelength_nm=wavelength_nm)
        return self._request_calibrations("POST", display, "rollback", params=params)

    def deactivate(self, display: str) -> list[Calibration]:
        """Deactivate the display's calibrations without deleting them."""
        return self._request_calibrations("DELETE", display, "active")

    def download(self, display: str, version: int) -> bytes:
        """Return the file of a calibration version."""
        return self._transport.request("GET", _build_calibrations_path(display, version)).content

    def report(self, display: str, version: int) -> bytes:
        """Return the report of a calibration's fit, as a PNG."""
        return self._transport.request(
            "GET", _build_calibrations_path(display, version, "report")
        ).content

    def delete(self, display: str, version: int) -> None:
        """Delete a calibration version."""
        self._transport.request("DELETE", _build_calibrations_path(display, version))

    def frames(self, display: str) -> bytes:
        """Return a zip of the calibration frames, for manual capture."""
        return self._transport.request(
            "GET", f"{build_display_path(display)}/calibration-frames"
        ).content

    def fit(
        self,
        display: str,
        *captures: str | Path,
        wavelength_nm: float | None = None,
        sign: int | None = None,
    ) -> Job:
        """Submit a job that fits captures of the calibration frames: files, zips or directories."""
        path = f"{build_display_path(display)}/captures"
        form = build_form(wavelength_nm=wavelength_nm, sign=sign)
        response = self._transport.request("POST", path, files=build_zip_parts(captures), data=form)
        return parse_record(Job, response.json())

    def capture(self, display: str) -> bytes:
        """Capture an image with the driver's camera, and return it as a PNG."""
        return self._transport.request("GET", f"{build_display_path(display)}/camera").content

    def refine(self, display: str, picture: Upload, captures: int = 20) -> list[float]:
        """Show an image and refine it with camera feedback. Return each capture's PSNR in dB."""
        path = f"{build_display_path(display)}/refinements"
        form = build_form(captures=captures)
        files = build_scene_parts(picture, None)
        response = self._transport.request("POST", path, files=files, data=form, timeout=None)
        return response.json()["db"]

    def _request_calibrations(
        self, http_method: str, display: str, *segments: int | str, **request_options: Any
    ) -> list[Calibration]:
        response = self._transport.request(
            http_method, _build_calibrations_path(display, *segments), **request_options
        )
        return [parse_record(Calibration, entry) for entry in response.json()]


def _build_calibrations_path(display: str, *segments: int | str) -> str:
    return build_api_path("displays", display, "calibrations", *segments)
