"""Routes that create, list and revoke tokens with roles."""

import time

from fastapi import APIRouter
from pydantic import BaseModel, ConfigDict, Field

from phasecast.errors import PhasecastError
from phasecast_server.api.dependencies import TokenRepositoryDep, validate_name
from phasecast_server.auth.roles import Grant, Role

router = APIRouter(prefix="/tokens", tags=["service"])


class TokenRequest(BaseModel):
    """A new token's name and permissions."""

    model_config = ConfigDict(frozen=True, extra="forbid")

    name: str = Field(examples=["bench-pc"])
    role: Role
    display: str | None = Field(None, description="For the role drive, the only display allowed.")


class TokenResponse(BaseModel):
    """A newly created token."""

    token: str = Field(description="Only its hash is stored, so it cannot be shown again.")


@router.post("", status_code=201)
def create_token(request: TokenRequest, tokens: TokenRepositoryDep) -> TokenResponse:
    """Create a token with a role."""
    validate_name(request.name)
    if (request.role == "drive") != (request.display is not None):
        raise PhasecastError("The role drive takes a display, and no other role does.")
    if request.display is not None:
        validate_name(request.display)
    return TokenResponse(
        token=tokens.create_token(Grant(request.name, request.role, request.display, time.time()))
    )


@router.get("")
def list_tokens(tokens: TokenRepositoryDep) -> list[Grant]:
    """List the tokens' names and roles."""
    return tokens.list_grants()


@router.delete("/{name}", status_code=204)
def revoke_token(name: str, tokens: TokenRepositoryDep) -> None:
    """Revoke a token, which also ends its sessions and websockets."""
    tokens.revoke_token(name)
