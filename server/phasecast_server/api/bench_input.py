"""A bench file in a request: as a form file, a form field or the whole body."""

import json
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Depends, Form, Request, Response, UploadFile
from fastapi.routing import APIRoute
from starlette.datastructures import MutableHeaders
from starlette.datastructures import UploadFile as FormFile
from starlette.types import Message

from phasecast.errors import BenchError, PhasecastError
from phasecast.io.files import MAX_TOML_BYTES, decode_toml, is_json_object
from phasecast.optics.bench import Bench

EXAMPLE_BENCH = {
    "width": 1920,
    "height": 1080,
    "pitch_um": 8.0,
    "wavelengths_nm": [532.0],
    "distance_mm": 270.0,
    "roi_width": 1600,
    "roi_height": 900,
}
# The `openapi_extra` of a route that BenchBodyRoute converts.
BENCH_BODY_SCHEMA = {
    "requestBody": {
        "description": "JSON; or a bench file, with the other keys in the query; or a multipart "
        "form, with the file as `bench`."
    }
}


async def read_bench(source: FormFile | str | bytes) -> Bench:
    """Parse a bench file as `Bench.load` does, with the same error messages."""
    name = "bench"
    if isinstance(source, FormFile):
        name = (source.filename or name)[:200]
        source = await source.read(MAX_TOML_BYTES + 1)
    data = source.encode(errors="replace") if isinstance(source, str) else source
    return Bench.parse_file_values(decode_toml(data, name, "bench", BenchError), name)


async def _read_bench_field(
    bench: Annotated[
        UploadFile | str | None,
        Form(
            description="A bench file in TOML or JSON, or its text.",
            examples=[json.dumps(EXAMPLE_BENCH)],
        ),
    ] = None,
) -> Bench | None:
    return await read_bench(bench) if bench else None


BenchFieldDep = Annotated[Bench | None, Depends(_read_bench_field)]


class BenchBodyRoute(APIRoute):
    """The `route_class` that lets a route with BENCH_BODY_SCHEMA take a bench file."""

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        """Wrap the handler so that it receives a bench file or a form as the equivalent JSON."""
        handler = super().get_route_handler()

        async def handle_as_json(request: Request) -> Response:
            fields = await _read_fields(request)
            return await handler(request if fields is None else _replace_body(request, fields))

        return handle_as_json if self.openapi_extra == BENCH_BODY_SCHEMA else handler


async def _read_fields(request: Request) -> dict[str, object] | None:
    """Return the keys of the query, and of a form or a bench file. Return None for another body."""
    content_type = request.headers.get("content-type", "").lower()
    if content_type.startswith("multipart/form-data"):
        async with request.form(max_files=1, max_fields=32) as form:
            fields = {**request.query_params, **form}
            return {name: await _read_field(name, value) for name, value in fields.items()}
    body = await request.body()
    if not _is_bench_file(body, content_type):
        return None
    return {**request.query_params, "bench": (await read_bench(body)).to_dict()}


async def _read_field(name: str, value: FormFile | str) -> object:
    if name == "bench":
        return (await read_bench(value)).to_dict()
    if isinstance(value, FormFile):
        raise PhasecastError(f"The field {name[:40]!r} must be text. Only bench may be a file.")
    return value


def _is_bench_file(body: bytes, content_type: str) -> bool:
    """Distinguish a bench file from a JSON request. curl labels any file as a form by default."""
    if not is_json_object(body):
        return bool(body) and "json" not in content_type
    with suppress(ValueError, RecursionError):  # FastAPI reports invalid JSON.
        return any(key.strip().lower() in EXAMPLE_BENCH for key in json.loads(body))
    return False


def _replace_body(request: Request, fields: dict[str, object]) -> Request:
    async def receive_json() -> Message:
        return {"type": "http.request", "body": json.dumps(fields).encode()}

    scope = {**request.scope, "headers": [*request.scope["headers"]]}
    MutableHeaders(scope=scope)["content-type"] = "application/json"
    return Request(scope, receive_json)
