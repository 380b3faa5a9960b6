"""The requests that each role may make. Any unlisted route, including a new one, needs admin."""

import re
from dataclasses import dataclass
from typing import Literal

Role = Literal["view", "drive", "admin"]

_COMMON_ROUTES = r"(POST|DELETE) /v1/session|GET /v1/(status|methods|displays)"
_VIEW_ROUTES = (
    r"GET /metrics|POST /v1/simulations"
    r"|GET /v1/(panels|models|exports|networks|jobs|datasets|ghost|lenses|nodes)(/.*)?"
    r"|GET /v1/displays/(?![^/]*/camera\b).*"  # That GET triggers the camera.
)
# Relative to the path of the token's display. None of these modifies the store.
_DRIVE_ROUTES = (
    r"GET (/.*)?|WS /(stream|input)|DELETE /sequence"
    r"|POST /(frames|levels|patterns|sequence/play|refinements)"
)
_ROLE_PERMISSIONS = {
    "view": "make only read-only requests",
    "drive": "only show frames on its own display",
}


@dataclass(frozen=True)
class Grant:
    """A token's name and permissions."""

    name: str
    role: Role
    display: str | None = None  # the only display that the role "drive" may access
    created: float = 0

    def get_denial_reason(self, method: str, path: str) -> str | None:
        """Return why the request is forbidden, or None. A websocket's `method` is "WS"."""
        operation = f"{method} {path}"
        if self.role == "admin" or re.fullmatch(_COMMON_ROUTES, operation):
            return None
        if self.role == "view" and re.fullmatch(_VIEW_ROUTES, operation):
            return None
        display_path = f"/v1/displays/{self.display}"
        if self.role == "drive" and path.startswith(display_path):
            relative_operation = f"{method} {path.removeprefix(display_path)}"
            if re.fullmatch(_DRIVE_ROUTES, relative_operation):
                return None
        permissions = _ROLE_PERMISSIONS[self.role]
        return f"The token {self.name} has the role {self.role}: it may {permissions}."
