"""Conversion of exceptions to HTTP error responses."""

from fastapi import FastAPI
from fastapi.exceptions import RequestValidationError
from fastapi.responses import JSONResponse
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from phasecast.errors import PhasecastError, TooLargeError
from phasecast_server.errors import (
    CameraError,
    ConflictError,
    FrameNotShownError,
    MisdirectedRequestError,
    NotFoundError,
    OutOfMemoryError,
    QueueFullError,
    StoreError,
)
from phasecast_server.processes.allocation_errors import is_out_of_memory

_STATUS_CODES = {
    NotFoundError: 404,
    ConflictError: 409,
    TooLargeError: 413,
    QueueFullError: 429,
    StoreError: 503,
    OutOfMemoryError: 503,
    CameraError: 503,
}
_FIELD_HINTS = {
    "body": "The body must be a JSON object, sent as application/json: with curl, use --json.",
    "body.bench": "Give bench as JSON in the body, or as a file: with curl, -F bench=@FILE.",
    "body.picture": "Send picture as a file of a multipart form: with curl, -F picture=@FILE.",
    "body.depth": "Send depth as a file of a multipart form: with curl, -F depth=@FILE.",
    "body.model": "Send model as a file of a multipart form: with curl, -F model=@FILE.",
    "body.files": "Send files as files of a multipart form: with curl, -F files=@FILE for each.",
    "body.calibration": "Send calibration as a multipart file: with curl, -F calibration=@FILE.",
    "body.signals": "Send signals as a file of a multipart form: with curl, -F signals=@FILE.",
    "body.hologram": "Send hologram as a file of a multipart form: with curl, -F hologram=@FILE.",
}
_INVALID_TAG_MESSAGE = "The key {discriminator} is {tag!r:.40}. Use one of {expected_tags}."


def make_error_response(status: int, detail: str, **fields: object) -> JSONResponse:
    """Return a JSON response with the message `detail` and the additional `fields`."""
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    # A message may quote the request, and JSON can carry text that UTF-8 cannot.
    return JSONResponse(
        {"detail": detail.encode(errors="replace").decode(), **fields}, status, headers
    )


def register_error_handlers(app: FastAPI) -> None:
    """Register the handlers that convert exceptions in `app` to one-line JSON errors."""

    @app.exception_handler(PhasecastError)
    async def handle_phasecast_error(_: HTTPConnection, error: PhasecastError) -> JSONResponse:
        if is_out_of_memory(error.__cause__):  # Decoders report it as invalid input.
            error = OutOfMemoryError()
        if isinstance(error, FrameNotShownError):
            return make_error_response(error.status, str(error), **error.response_fields)
        if isinstance(error, MisdirectedRequestError):
            # No redirect: clients would follow it without their token, or not notice it at all.
            return make_error_response(421, str(error), server=error.url)
        return make_error_response(_STATUS_CODES.get(type(error), 422), str(error))

    @app.exception_handler(HTTPException)
    async def handle_http_exception(_: HTTPConnection, error: HTTPException) -> JSONResponse:
        if is_out_of_memory(error.__cause__):
            return make_error_response(503, str(OutOfMemoryError()))
        if isinstance(cause := error.__cause__, OSError):  # FastAPI reports an invalid body.
            return make_error_response(
                503, f"The server cannot store the upload: {cause.strerror}."
            )
        response = make_error_response(error.status_code, error.detail)
        response.headers.update(error.headers or {})
        return response

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(
        _: HTTPConnection, error: RequestValidationError
    ) -> JSONResponse:
        first_error = error.errors()[0]
        location = ".".join(str(part)[:40] for part in first_error["loc"] if isinstance(part, str))
        if first_error["type"] == "union_tag_not_found":
            key = first_error["ctx"]["discriminator"]
            return make_error_response(
                422, f"{location} lacks the key {key}. /docs lists its values."
            )
        if first_error["type"] == "union_tag_invalid":
            return make_error_response(422, _INVALID_TAG_MESSAGE.format(**first_error["ctx"]))
        return make_error_response(
            422, _FIELD_HINTS.get(location, f"{location}: {first_error['msg']}.")
        )
