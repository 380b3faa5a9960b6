"""The lens endpoints, exposed as `Client.lenses`."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from phasecast_client.api.connection import build_api_path
from phasecast_client.api.http import Transport, build_form, build_json_body
from phasecast_client.api.responses import Job, Lens, parse_record
from phasecast_client.api.uploads import Upload, build_array_part, read_file_part


@dataclass(frozen=True)
class LensesApi:
    """The lens endpoints. Submitting a job does not wait for it to finish."""

    _transport: Transport

    def design(self, task: str, camera: Mapping[str, Any] | None = None, **options: Any) -> Job:
        """Submit a lens design job. docs/guides/lens-design.md lists the options."""
        fields = {"kind": "lens", "task": task, "camera": camera, **options}
        body = build_json_body({key: value for key, value in fields.items() if value is not None})
        response = self._transport.request("POST", "/v1/jobs", **body)
        return parse_record(Job, response.json())

    def tune(self, name: str, psf: Upload, **options: Any) -> Job:
        """Submit a job that fine-tunes a lens on a measured PSF."""
        path = build_api_path("lenses", name, "tunings")
        files = {"psf": build_array_part(psf, "psf")}
        response = self._transport.request("POST", path, files=files, data=build_form(**options))
        return parse_record(Job, response.json())

    def upload(self, name: str, source: str | Path | bytes) -> Lens:
        """Store a lens from a design's output directory, or from its lens.safetensors."""
        if not isinstance(source, bytes) and Path(source).is_dir():
            source = Path(source, "lens.safetensors")
        files = {"lens": read_file_part(source, "source must be a path or bytes")}
        response = self._transport.request("POST", "/v1/lenses", files=files, data={"name": name})
        return parse_record(Lens, response.json())

    def all(self) -> list[Lens]:
        """List the lenses."""
        response = self._transport.request("GET", "/v1/lenses")
        return [parse_record(Lens, entry) for entry in response.json()]

    def get(self, name: str) -> Lens:
        """Return a lens's name and report."""
        response = self._transport.request("GET", build_api_path("lenses", name))
        return parse_record(Lens, response.json())

    def files(self, name: str) -> dict[str, bytes]:
        """Return the contents of every file that `phasecast lens design` writes, by file name."""
        file_names = self._transport.request("GET", build_api_path("lenses", name, "files")).json()
        contents = {}
        for file_name in file_names:
            path = build_api_path("lenses", name, "files", file_name)
            contents[file_name] = self._transport.request("GET", path).content
        return contents

    def decode(
        self, name: str, capture: Upload, format: str | None = None, white_level: int | None = None
    ) -> bytes:
        """Decode a capture, and return the image, depth map or spectrum as a PNG or NPY file."""
        files = {"capture": build_array_part(capture, "capture")}
        form = build_form(format=format, white_level=white_level)
        path = build_api_path("lenses", name, "decode")
        return self._transport.request("POST", path, files=files, data=form).content

    def show(self, name: str, display: str) -> int:
        """Send the DOE's phase to a display. Return the frame's `seq`."""
        path = build_api_path("lenses", name, "show")
        response = self._transport.request("POST", path, data={"display": display})
        return int(response.json()["seq"])

    def delete(self, name: str) -> None:
        """Delete a lens."""
        self._transport.request("DELETE", build_api_path("lenses", name))
