"""The job and dataset endpoints, exposed as `Client.jobs` and `Client.datasets`."""

import tempfile
import zipfile
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from phasecast_client.api.connection import build_api_path
from phasecast_client.api.ghost import encode_mask_rows
from phasecast_client.api.http import Transport, build_form, build_json_body, serialise_bench
from phasecast_client.api.responses import Dataset, Job, parse_record
from phasecast_client.api.uploads import DepthOptions, build_zip_parts
from phasecast_client.errors import ClientError, UnreachableError


@dataclass(frozen=True)
class JobsApi:
    """The job endpoints. Submitting a job does not wait for it to finish."""

    _transport: Transport

    def train(self, network: str, *, bench: Mapping[str, Any] | None = None, **options: Any) -> Job:
        """Submit a training job. docs/guides/jobs.md lists the options."""
        options["bench"] = None if bench is None else serialise_bench(bench)
        if isinstance(options.get("mask"), np.ndarray):
            options["mask"] = {"rows": encode_mask_rows(options["mask"])}
        return self._submit_job(kind="train", network=network, **options)

    def calibrate(
        self, display: str, wavelength_nm: float | None = None, sign: int | None = None
    ) -> Job:
        """Submit a calibration job that uses the camera of the display's driver."""
        return self._submit_job(
            kind="calibrate", display=display, wavelength_nm=wavelength_nm, sign=sign
        )

    def render(
        self,
        source: str | Path,
        bench: Mapping[str, Any] | None = None,
        *,
        display: str | None = None,
        method: str | None = None,
        depth: str | Path | None = None,
        **options: Unpack[DepthOptions],
    ) -> Job:
        """Submit a job that renders a video, or a directory or zip of images."""
        files = build_zip_parts([source])
        if depth:
            files += build_zip_parts([depth], "depth")
        form = build_form(bench, display=display, method=method, **options)
        response = self._transport.request(
            "POST", "/v1/renders", files=files, data=form, timeout=None
        )
        return parse_record(Job, response.json())

    def download(self, id: str, folder: str | Path) -> list[Path]:
        """Save a finished render job's holograms in `folder`, and return their paths in order.

        For a video with a variable frame rate, it also saves timestamps.csv.
        """
        try:
            Path(folder).mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryFile(dir=folder) as file:
                self._transport.download_to_file(build_api_path("jobs", id, "holograms"), file)
                with zipfile.ZipFile(file) as archive:
                    paths = [Path(archive.extract(name, folder)) for name in archive.namelist()]
                    return [path for path in paths if path.suffix == ".png"]
        except OSError as error:
            raise ClientError(f"Cannot write to {folder}: {error.strerror}.") from error

    def _submit_job(self, **fields: Any) -> Job:
        body = build_json_body({key: value for key, value in fields.items() if value is not None})
        response = self._transport.request("POST", "/v1/jobs", **body)
        return parse_record(Job, response.json())

    def all(self) -> list[Job]:
        """List the jobs."""
        response = self._transport.request("GET", "/v1/jobs")
        return [parse_record(Job, entry) for entry in response.json()]

    def get(self, id: str) -> Job:
        """Return the current state of a job."""
        response = self._transport.request("GET", build_api_path("jobs", id))
        return parse_record(Job, response.json())

    def watch(self, id: str) -> Iterator[Job]:
        """Yield the job, with its full training curve, on every change until it ends."""
        points_by_step: dict[int, dict[str, float]] = {}
        job = None
        for event in self._transport.iter_events(build_api_path("jobs", id, "events")):
            job = parse_record(Job, event)
            points_by_step |= {int(point["step"]): point for point in job.curve}
            curve = [points_by_step[step] for step in sorted(points_by_step)]
            yield replace(job, curve=curve)
        if not job or not job.has_ended:
            raise UnreachableError("The server stopped. The job resumes when it restarts.")

    def wait(self, id: str) -> Job:
        """Block until the job is done. Raise ClientError if it fails or is cancelled."""
        for job in self.watch(id):
            if job.has_ended and job.state != "done":
                raise ClientError(f"The job {job.id} is {job.state}. {job.error or ''}".strip())
        return job

    def cancel(self, id: str) -> Job:
        """Cancel a job."""
        response = self._transport.request("POST", build_api_path("jobs", id, "cancel"))
        return parse_record(Job, response.json())

    def resume(self, id: str) -> Job:
        """Resume a failed or cancelled job."""
        response = self._transport.request("POST", build_api_path("jobs", id, "resume"))
        return parse_record(Job, response.json())

    def delete(self, id: str) -> None:
        """Delete a job."""
        self._transport.request("DELETE", build_api_path("jobs", id))


@dataclass(frozen=True)
class DatasetsApi:
    """The dataset endpoints."""

    _transport: Transport

    def upload(self, name: str, *sources: str | Path) -> Dataset:
        """Create a dataset from images, depth maps, zips and directories."""
        files = build_zip_parts(sources)
        response = self._transport.request(
            "POST", "/v1/datasets", files=files, data={"name": name}, timeout=None
        )
        return parse_record(Dataset, response.json())

    def all(self) -> list[Dataset]:
        """List the datasets."""
        response = self._transport.request("GET", "/v1/datasets")
        return [parse_record(Dataset, entry) for entry in response.json()]

    def delete(self, name: str) -> None:
        """Delete a dataset."""
        self._transport.request("DELETE", build_api_path("datasets", name))
