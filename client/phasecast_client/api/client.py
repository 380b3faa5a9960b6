"""A typed client for the REST API."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import IO, Any, Self, Unpack

from phasecast_client.api.calibrations import CalibrationsApi
from phasecast_client.api.connection import (
    DEFAULT_URL,
    build_display_path,
    build_model_path,
    normalise_server_url,
)
from phasecast_client.api.feed import Feed
from phasecast_client.api.ghost import GhostApi
from phasecast_client.api.http import Transport, build_form, build_json_body, serialise_bench
from phasecast_client.api.jobs import DatasetsApi, JobsApi
from phasecast_client.api.lenses import LensesApi
from phasecast_client.api.responses import (
    Comparison,
    Display,
    Method,
    Model,
    Node,
    SequenceState,
    Status,
    parse_record,
)
from phasecast_client.api.stream import Stream
from phasecast_client.api.tokens import TokensApi
from phasecast_client.api.uploads import (
    DepthOptions,
    Upload,
    build_hologram_parts,
    build_scene_parts,
    read_file_part,
)


class Client:
    """A client for one Phasecast server.

    A `bench` parameter is a mapping of bench keys, as returned by `tomllib` or `Bench.to_dict`.
    """

    def __init__(
        self, url: str = DEFAULT_URL, token: str | None = None, timeout_s: float = 120
    ) -> None:
        self.url = normalise_server_url(url)
        self._token = token
        self._transport = Transport(self.url, token, timeout_s)
        self.jobs = JobsApi(self._transport)
        self.datasets = DatasetsApi(self._transport)
        self.tokens = TokensApi(self._transport)
        self.lenses = LensesApi(self._transport)
        self.calibrations = CalibrationsApi(self._transport)
        self.ghost = GhostApi(self._transport, self.url, token)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Close the HTTP connections."""
        self._transport.close()

    def status(self) -> Status:
        """Return the server's version and compute devices."""
        response = self._transport.request("GET", "/v1/status")
        return parse_record(Status, response.json())

    def nodes(self) -> list[Node]:
        """List the live workers, and the servers of a shared store."""
        response = self._transport.request("GET", "/v1/nodes")
        return [parse_record(Node, entry) for entry in response.json()]

    def doctor(self) -> list[dict[str, Any]]:
        """Run the diagnostics on the server's machine.

        Each result has the keys `subject` (the check), `found` (its outcome) and `cure` (any hint).
        """
        return list(self._transport.request("GET", "/v1/doctor").json())

    def backup(self, file: IO[bytes]) -> None:
        """Write the whole store to `file`, as a zip for `phasecast restore`."""
        self._transport.download_to_file("/v1/backup", file)

    def methods(self) -> list[Method]:
        """List the hologram methods."""
        response = self._transport.request("GET", "/v1/methods")
        return [parse_record(Method, entry) for entry in response.json()]

    def hologram(
        self,
        picture: Upload,
        bench: Mapping[str, Any] | None = None,
        *,
        display: str | None = None,
        method: str | None = None,
        depth: Upload | None = None,
        **options: Unpack[DepthOptions],
    ) -> bytes:
        """Render a hologram for `bench` or a display's bench. Return its file; show nothing."""
        files = build_scene_parts(picture, depth)
        form = build_form(bench, display=display, method=method, **options)
        return self._transport.request("POST", "/v1/holograms", files=files, data=form).content

    def simulate(
        self,
        hologram: Upload | None = None,
        bench: Mapping[str, Any] | None = None,
        *,
        display: str | None = None,
        view: str = "focus",
        focus: float | str | None = None,
        planes: int | None = None,
        format: str | None = None,
        pupil_mm: str | None = None,
        pupil_diameter_mm: float | None = None,
        eyepiece_focal_length_mm: float | None = None,
    ) -> bytes:
        """Return a simulated image of a hologram's PNG, or else of the display's frame.

        Any of the last three options makes it an eye's view. `pupil_mm` is "X,Y".
        """
        files = None if hologram is None else build_hologram_parts(hologram)
        form = build_form(
            bench,
            display=display,
            view=view,
            focus=focus,
            planes=planes,
            format=format,
            pupil_mm=pupil_mm,
            pupil_diameter_mm=pupil_diameter_mm,
            eyepiece_focal_length_mm=eyepiece_focal_length_mm,
        )
        return self._transport.request("POST", "/v1/simulations", files=files, data=form).content

    def compare(
        self,
        picture: Upload,
        bench: Mapping[str, Any] | None = None,
        *,
        display: str | None = None,
        methods: Sequence[str] = (),
        depth: Upload | None = None,
        **options: Unpack[DepthOptions],
    ) -> Comparison:
        """Measure the quality and render time of `methods`; by default, of all that apply."""
        form = build_form(bench, display=display, methods=",".join(methods), **options)
        files = build_scene_parts(picture, depth)
        response = self._transport.request("POST", "/v1/comparisons", files=files, data=form)
        values = response.json()
        return parse_record(Comparison, values | {"sheet": base64.b64decode(values["sheet"])})

    def upload_model(
        self,
        name: str,
        file: str | Path | bytes,
        *,
        inputs: str | Sequence[str] | None = None,
        outputs: str | Sequence[str] | None = None,
        bench: Mapping[str, Any] | None = None,
        plane: str | None = None,
        multiple: int | None = None,
    ) -> Model:
        """Store an ONNX file as the next version of the model `name`.

        The keyword parameters supply the model card of a file without one, or override its fields.
        """
        files = {"model": read_file_part(file, "file must be the path or bytes of an ONNX model")}
        form = build_form(
            bench, name=name, inputs=inputs, outputs=outputs, plane=plane, multiple=multiple
        )
        response = self._transport.request("POST", "/v1/models", files=files, data=form)
        return parse_record(Model, response.json())

    def models(self) -> list[Model]:
        """List the stored model versions."""
        response = self._transport.request("GET", "/v1/models")
        return [parse_record(Model, entry) for entry in response.json()]

    def download_model(self, name: str, version: int | None = None) -> bytes:
        """Return the ONNX file of a model version; by default, the latest."""
        path = build_model_path(name, "latest" if version is None else version)
        return self._transport.request("GET", path).content

    def delete_model(self, name: str, version: int | None = None) -> None:
        """Delete one version of a model; by default, all versions."""
        self._transport.request("DELETE", build_model_path(name, version))

    def put_display(
        self, name: str, bench: Mapping[str, Any], method: str | None = None
    ) -> Display:
        """Create or update a display. Without `method`, it keeps one that suits the bench."""
        body = {"bench": serialise_bench(bench), "method": method}
        response = self._transport.request("PUT", build_display_path(name), json=body)
        return parse_record(Display, response.json())

    def set_method(self, display: str, method: str) -> Display:
        """Set a display's method. An uploaded model is named "model:NAME"."""
        response = self._transport.request(
            "PATCH", build_display_path(display), json={"method": method}
        )
        return parse_record(Display, response.json())

    def display(self, name: str) -> Display:
        """Return the state of a display."""
        response = self._transport.request("GET", build_display_path(name))
        return parse_record(Display, response.json())

    def displays(self) -> list[Display]:
        """List the displays."""
        response = self._transport.request("GET", "/v1/displays")
        return [parse_record(Display, entry) for entry in response.json()]

    def delete_display(self, name: str) -> None:
        """Delete a display."""
        self._transport.request("DELETE", build_display_path(name))

    def show(
        self,
        display: str,
        picture: Upload,
        depth: Upload | None = None,
        *,
        wait: bool = False,
        **options: Unpack[DepthOptions],
    ) -> int:
        """Render an image and send it to the display's drivers. Return the frame's `seq`.

        With `wait`, block until the frame has settled on the panel, and raise RefusedError if it
        is not shown.
        """
        files = build_scene_parts(picture, depth)
        form = build_form(None, **options)
        return self._post_frame(display, "frames", wait, files=files, data=form)

    def show_levels(
        self, display: str, hologram: Upload, *, raw: bool = False, wait: bool = False
    ) -> int:
        """Like `show`, for a hologram's file or levels. `raw` levels bypass all corrections."""
        files = build_hologram_parts(hologram)
        return self._post_frame(display, "levels", wait, files=files, data=build_form(raw=raw))

    def show_pattern(self, display: str, kind: str, *, wait: bool = False, **options: float) -> int:
        """Like `show`, for a test pattern."""
        body = build_json_body({"kind": kind, **options})
        return self._post_frame(display, "patterns", wait, **body)

    def align(self, display: str, **changes: Any) -> Display:
        """Update fields of a display's alignment, with immediate effect."""
        path = f"{build_display_path(display)}/alignment"
        response = self._transport.request("PATCH", path, **build_json_body(changes))
        return parse_record(Display, response.json())

    def reset_alignment(self, display: str) -> Display:
        """Reset a display's alignment to the defaults."""
        response = self._transport.request("DELETE", f"{build_display_path(display)}/alignment")
        return parse_record(Display, response.json())

    def add_to_sequence(
        self,
        display: str,
        picture: Upload,
        depth: Upload | None = None,
        *,
        duration_s: float | None = None,
        **options: Unpack[DepthOptions],
    ) -> int:
        """Render an image and append it to the display's sequence. Return the frame count.

        `duration_s` is how long it is shown if `play_sequence` is given no `fps`.
        """
        path = f"{build_display_path(display)}/frames?to=sequence"
        if duration_s is not None:
            path += f"&duration_s={duration_s:.6f}"
        files = build_scene_parts(picture, depth)
        form = build_form(None, **options)
        return int(self._transport.request("POST", path, files=files, data=form).json()["frames"])

    def load_sequence(self, display: str, job: str) -> SequenceState:
        """Load the holograms of a finished render job as the display's sequence."""
        path = f"{build_display_path(display)}/sequence"
        response = self._transport.request("PUT", path, json={"job": job}, timeout=None)
        return parse_record(SequenceState, response.json())

    def play_sequence(
        self, display: str, fps: float | None = None, loops: int = 1
    ) -> SequenceState:
        """Start playback without blocking. With `loops=0`, it repeats indefinitely.

        Without `fps`, each frame is shown for its own duration.
        """
        path = f"{build_display_path(display)}/sequence/play"
        body = build_json_body({"fps": fps, "loops": loops})
        response = self._transport.request("POST", path, **body)
        return parse_record(SequenceState, response.json())

    def sequence(self, display: str) -> SequenceState:
        """Return the state of the display's sequence."""
        response = self._transport.request("GET", f"{build_display_path(display)}/sequence")
        return parse_record(SequenceState, response.json())

    def clear_sequence(self, display: str) -> None:
        """Delete the display's sequence."""
        self._transport.request("DELETE", f"{build_display_path(display)}/sequence")

    def feed(self, display: str) -> Feed:
        """Connect to the display's live input."""
        return Feed(self.url, display, self._token)

    def stream(self, display: str, window: int = 1) -> Stream:
        """Connect as a driver of the display, with up to `window` unacknowledged frames."""
        return Stream(self.url, display, self._token, window=window)

    def _post_frame(self, display: str, route: str, wait: bool, **request_options: Any) -> int:
        path = f"{build_display_path(display)}/{route}"
        if wait:
            path += "?wait=shown"
        return int(self._transport.request("POST", path, **request_options).json()["seq"])
