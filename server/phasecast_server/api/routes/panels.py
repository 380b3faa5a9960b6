"""Routes for panel presets and their suggested benches."""

from typing import Annotated

from fastapi import APIRouter, Query
from pydantic import BaseModel

from phasecast.optics.bench import Bench
from phasecast_client.panels.presets import PANELS
from phasecast_server.api.dependencies import validate_name
from phasecast_server.displays.bench_presets import make_panel_bench

router = APIRouter(prefix="/panels", tags=["displays"])


class PanelState(BaseModel):
    """A panel preset."""

    name: str
    title: str
    width: int
    height: int
    pitch_um: float
    bits: int
    needs_response: bool
    phase_levels_turns: tuple[float, ...]


@router.get("")
async def list_panels() -> list[PanelState]:
    """List the panel presets."""
    return [PanelState.model_validate(panel, from_attributes=True) for panel in PANELS]


@router.get("/{name}/bench")
async def suggest_bench(name: str, wavelength_nm: Annotated[list[float], Query()]) -> Bench:
    """Suggest a bench with no iris, for one wavelength or for three in RGB order."""
    validate_name(name)
    return make_panel_bench(name, wavelength_nm)
