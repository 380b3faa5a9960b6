"""Routes for the console's static files, which are public, and for its sessions."""

from pathlib import Path

from fastapi import APIRouter, Request, Response
from fastapi.responses import FileResponse
from pydantic import BaseModel, Field

from phasecast_server.api.dependencies import ServicesDep

_CONSOLE_DIRECTORY = Path(__file__).parents[2] / "console"
# The system's MIME table can have the wrong type for scripts, which browsers then reject.
_MEDIA_TYPES = {
    ".html": "text/html",
    ".css": "text/css",
    ".js": "text/javascript",
    ".svg": "image/svg+xml",
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; base-uri 'none'",
    "Cache-Control": "no-cache",
}

public_router = APIRouter(include_in_schema=False)
router = APIRouter(prefix="/session", tags=["service"])


@public_router.get("/", name="home")
async def get_index_page() -> Response:
    """Return the console's HTML page."""
    return await get_console_file("index.html")


@public_router.get("/console/{name}", name="page")
async def get_console_file(name: str) -> Response:
    """Return one of the console's static files."""
    for file in _CONSOLE_DIRECTORY.iterdir():
        if file.name == name and file.suffix in _MEDIA_TYPES:
            return FileResponse(file, media_type=_MEDIA_TYPES[file.suffix], headers=_HEADERS)
    return Response(status_code=404)


@router.post("", status_code=204)
async def sign_in(request: Request, response: Response, services: ServicesDep) -> None:
    """Exchange a token or a sign-in code for a cookie, which is valid until the server stops."""
    sessions = services.sessions
    is_https = request.headers.get("origin", "").startswith("https:")
    response.set_cookie(
        sessions.cookie_name,
        sessions.create_session(request.state.sha256),
        httponly=True,
        samesite="strict",
        secure=is_https,
    )


class SignInCode(BaseModel):
    """A single-use code that signs a browser in."""

    code: str = Field(description="The link /#sign-in=CODE works once, within 15 minutes.")


@router.post("/codes", status_code=201)
async def create_sign_in_code(request: Request, services: ServicesDep) -> SignInCode:
    """Create a code that signs one browser in with this request's token."""
    return SignInCode(code=services.sessions.create_sign_in_code(request.state.sha256))


@router.delete("", status_code=204)
async def sign_out(request: Request, response: Response, services: ServicesDep) -> None:
    """Delete the session and its cookie."""
    sessions = services.sessions
    sessions.delete_session(request.cookies)
    response.delete_cookie(sessions.cookie_name, httponly=True, samesite="strict")
