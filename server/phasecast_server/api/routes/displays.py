"""Routes for the configuration, alignment and state of displays."""

from typing import Any

from fastapi import APIRouter, Request
from pydantic import BaseModel, ConfigDict, Field

from phasecast.optics.bench import Bench
from phasecast.rendering.alignment_patterns import Pattern
from phasecast_server.api.bench_input import BENCH_BODY_SCHEMA, EXAMPLE_BENCH, BenchBodyRoute
from phasecast_server.api.dependencies import (
    DisplayDep,
    DisplayManagerDep,
    validate_name,
)
from phasecast_server.displays import updates
from phasecast_server.displays.bench_presets import diagnose_missing_levels
from phasecast_server.displays.display import Display
from phasecast_server.displays.render import is_scene
from phasecast_server.storage.repositories.displays import DisplayRecord

router = APIRouter(prefix="/displays", tags=["displays"], route_class=BenchBodyRoute)


class _StrictRequest(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


class DisplayRequest(_StrictRequest):
    """A display's bench and method."""

    bench: dict[str, Any] = Field(description="The keys of a bench file.", examples=[EXAMPLE_BENCH])
    method: str | None = Field(
        None,
        description="Default: the current one if it suits the bench, else the bench's default.",
    )


class MethodRequest(_StrictRequest):
    """A display's new method."""

    method: str = Field(examples=["fine", "model:mine", "model:mine@2"])


class AlignmentRequest(_StrictRequest):
    """Alignment changes. An omitted key or Zernike term keeps its current value."""

    sign: int = 1
    flip_x: bool = False
    flip_y: bool = False
    rotation_deg: int = 0
    focus_mm: float = 0
    carrier_x_mrad: float = 0
    carrier_y_mrad: float = 0
    zernike_nm: dict[int, float] = Field({}, examples=[{"5": 120}])


class DriverState(BaseModel):
    """The statistics of one connected driver."""

    name: str
    shown: int
    skipped: int = Field(description="Frames skipped because the driver was too slow.")
    frames_per_s: float
    latency_ms: float = Field(description="The last frame's time from arrival to being shown.")
    camera: bool
    error: str | None = Field(description="Why the driver rejected its last frame.")
    warning: str | None = Field(description="Why it shows frames at reduced quality.")


class Activity(BaseModel):
    """A display's rendering statistics and connected drivers."""

    frames_per_s: float
    render_ms: float
    dropped: int = Field(description="Live frames that a newer one replaced before rendering.")
    content: str | None = Field(description="picture, scene, levels, raw, sequence or blank.")
    drivers: list[DriverState]


class DisplayState(BaseModel):
    """A display's configuration and current state."""

    name: str
    bench: Bench
    method: str
    seq: int = Field(description="The newest frame since the server started, or 0.")
    shown: int = Field(description="The newest frame that a driver has acknowledged, or 0.")
    drivers: int = Field(description="The number of connected drivers.")
    depth_reading: str | None = Field(description="How the newest frame's depth was read.")
    pattern: dict[str, Any] | None = Field(description="The current test pattern, if any.")
    notice: str | None = Field(description="Why the panel is blank or the sequence was discarded.")
    warning: str | None = Field(description="Why frames lose quality on the panel, and the fix.")
    alignment: dict[str, Any]
    calibrated: bool = Field(description="Whether images are rendered through a calibration.")
    activity: Activity
    device: str | None = Field(description="The device that renders the display.")
    server: str | None = Field(description="In a list, the owner's URL if it is another server.")

    @classmethod
    def from_record(cls, record: DisplayRecord) -> DisplayState:
        """Describe a stored display that is not active on this server."""
        return cls(
            name=record.name,
            bench=record.render_config.bench,
            method=record.render_config.method,
            seq=0,
            shown=0,
            drivers=0,
            depth_reading=None,
            pattern=None,
            notice=None,
            warning=diagnose_missing_levels(record.render_config),
            alignment=record.alignment.to_dict(),
            calibrated=bool(record.render_config.calibrations),
            activity=Activity(frames_per_s=0, render_ms=0, dropped=0, content=None, drivers=[]),
            device=None,
            server=record.server_url,
        )

    @classmethod
    def from_display(cls, display: Display) -> DisplayState:
        """Describe a display that is active on this server."""
        drivers = [
            DriverState(**vars(driver), frames_per_s=driver.frame_rate.events_per_s)
            for driver in display.drivers
        ]
        driver_warnings = (driver.warning for driver in drivers if driver.warning)
        return cls(
            name=display.name,
            bench=display.render_config.bench,
            method=display.render_config.method,
            seq=display.seq,
            shown=display.shown_seq,
            drivers=len(drivers),
            depth_reading=display.frame_content.depth_reading if display.frame_content else None,
            pattern=_get_pattern(display),
            notice=display.notice,
            warning=next(driver_warnings, None) or diagnose_missing_levels(display.render_config),
            alignment=display.alignment.to_dict(),
            calibrated=bool(display.render_config.calibrations),
            activity=Activity(
                frames_per_s=display.frame_rate.events_per_s,
                render_ms=display.render_ms,
                dropped=display.dropped_count,
                content=_get_content_kind(display),
                drivers=drivers,
            ),
            device=str(display.render_queue.device_context.device.torch),
            server=None,
        )


def _get_pattern(display: Display) -> dict[str, Any] | None:
    source = display.frame_content.source if display.frame_content else None
    if not isinstance(source, Pattern):
        return None
    return {name: value for name, value in vars(source).items() if value is not None}


def _get_content_kind(display: Display) -> str | None:
    if not (content := display.frame_content):
        return "sequence" if display.playback else None
    if content.blank_reason:
        return "blank"
    if is_scene(content.source):
        return "scene" if content.depth_reading else "picture"
    return "raw" if content.is_raw else "levels"


@router.get("")
async def list_displays(request: Request, displays: DisplayManagerDep) -> list[DisplayState]:
    """List the store's displays. A token with the role drive gets only its own display."""
    states = [*map(DisplayState.from_record, await displays.list_remote_displays())]
    states += map(DisplayState.from_display, displays.list_displays())
    allowed_name = request.state.grant.display
    if allowed_name is not None:
        states = [state for state in states if state.name == allowed_name]
    return sorted(states, key=lambda state: state.name)


@router.put("/{name}", openapi_extra=BENCH_BODY_SCHEMA)
async def put_display(
    name: str, request: DisplayRequest, displays: DisplayManagerDep
) -> DisplayState:
    """Create or update a display. Drivers connect to the websocket /v1/displays/{name}/stream."""
    validate_name(name)
    return DisplayState.from_display(
        await displays.put(name, Bench.parse(request.bench), request.method)
    )


@router.patch("/{name}")
async def change_method(
    name: str, request: MethodRequest, displays: DisplayManagerDep
) -> DisplayState:
    """Change a display's method or model, and render its frame again. Drivers stay connected."""
    return DisplayState.from_display(await displays.put(name, None, request.method))


@router.get("/{name}")
async def get_display(display: DisplayDep) -> DisplayState:
    """Return a display's configuration and state."""
    return DisplayState.from_display(display)


@router.delete("/{name}", status_code=204)
async def delete_display(name: str, displays: DisplayManagerDep) -> None:
    """Delete a display, and disconnect its drivers."""
    await displays.delete(name)


@router.patch("/{name}/alignment", name="align")
async def update_alignment(
    name: str, request: AlignmentRequest, displays: DisplayManagerDep
) -> DisplayState:
    """Update the alignment, and send the current frame again with it."""
    return DisplayState.from_display(
        await updates.update_alignment(displays, name, request.model_dump(exclude_unset=True))
    )


@router.delete("/{name}/alignment")
async def reset_alignment(name: str, displays: DisplayManagerDep) -> DisplayState:
    """Reset the alignment to its defaults."""
    return DisplayState.from_display(await updates.update_alignment(displays, name, {}, reset=True))
